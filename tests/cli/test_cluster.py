"""``cluster`` and ``predict``, from files to results."""

import os
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy.cluster.hierarchy import fcluster
from scipy.spatial.distance import cdist

from gpuspectral import pipeline
from gpuspectral.io import resume
from gpuspectral.io.model import VERSION
from tests.cli.conftest import blobs, read_table, report, write_table

POINTS, TRUTH = blobs()
IDS = ["00123", "NA", "9007199254740993", "Zoë #4", 'a,"b"', *map("p{}".format, range(235))]


@pytest.fixture(autouse=True)
def inputs(command):
    write_table("a.csv", ["name", "x", "y"], ([i, *p] for i, p in zip(IDS, POINTS, strict=True)))
    np.save("a.npy", POINTS)


def clusters(path="out/labels.csv"):
    return read_table(path)["cluster"].tolist()


def test_labels_join_back_and_the_report_describes_them(command, device):
    command(f"cluster a.csv -k 3 -o out --id NAME --save-embedding --device {device}")
    labels, said = read_table("out/labels.csv"), report()
    assert list(labels) == ["id", "cluster", "confidence"]
    assert (labels["id"], clusters()) == (IDS, TRUTH.tolist())
    assert 0.5 < labels["confidence"].mean() <= labels["confidence"].max() <= 1
    assert [(c["size"], c["conductance"]) for c in said["clusters"]] == [(120, 0), (80, 0), (40, 0)]
    for cluster in said["clusters"]:
        assert {TRUTH[IDS.index(name)] for name in cluster["typical"]} == {cluster["cluster"]}
    means = (POINTS[TRUTH == 2].mean(axis=0) - POINTS.mean(axis=0)) / POINTS.std(axis=0)
    assert said["clusters"][2]["traits"] == pytest.approx({"x": means[0], "y": means[1]}, abs=0.06)
    assert (said["doubts"], said["recall"], said["device"][:3]) == ([], 1, device[:3])
    assert {"read", "neighbors", "eigenvectors"} <= set(said["seconds"])
    assert len(np.load("out/embedding.npy")) == len(POINTS)
    assert sorted(said["files"]) == ["embedding.npy", "labels.csv", "report.html"]


def test_a_rerun_writes_the_same_bytes_and_removes_only_our_stale_files(command):
    def run():
        command("cluster a.npy -k 5 -o out --save-model")
        return [Path("out", name).read_bytes() for name in ("labels.csv", "model.npz")]

    assert run() == run()
    Path("out/embedding.npy").write_text("the user's")
    command("cluster a.npy -k 3 -o out --format parquet")
    names = {path.name for path in Path("out").glob("[!.]*")}
    assert names == {"labels.parquet", "report.json", "report.html", "embedding.npy"}
    assert parquet.read_table("out/labels.parquet")["id"].to_pylist() == list(range(len(POINTS)))


@pytest.mark.parametrize(
    "options",
    [
        "-k auto",
        "-k 3 --assign-labels cluster_qr",
        "-k 3 --weighting exponential --neighbors 12 --search exact --seed 7",
        "-k 3 --gamma 0.2",
        "-k 3 --regularization 0 --threads 1",
    ],
)
def test_methods(command, options):
    command(f"cluster a.npy -o out {options}")
    assert clusters() == TRUTH.tolist()
    assert bool(report()["candidates"]) == ("auto" in options)


def test_the_tree_is_saved_and_balanced_parts_are_equal(command):
    command("cluster a.npy -k 3 -o out --assign-labels recursive")
    assert clusters() == TRUTH.tolist()
    assert len(set(fcluster(report()["tree"]["linkage"], 2, "maxclust"))) == 2
    command("cluster a.npy -k 4 -o out --assign-labels balanced")
    assert max(cluster["size"] for cluster in report()["clusters"]) <= 61


def test_distances_as_a_matrix_a_table_and_a_list(command):
    distances = cdist(POINTS, POINTS).round(3)
    np.save("d.npy", distances)
    write_table("d.csv", ["", *IDS], ([i, *row] for i, row in zip(IDS, distances, strict=True)))
    pairs = zip(*np.triu_indices(len(POINTS), 1), strict=True)
    write_table("list.csv", ["a", "b", "distance"], ([i, j, distances[i, j]] for i, j in pairs))
    for name in ("d.npy", "list.csv", "d.csv"):
        command(f"cluster {name} --distances -k 3 -o out")
        assert clusters() == TRUTH.tolist()
    assert read_table("out/labels.csv")["id"] == IDS
    assert "precomputed_nearest_neighbors" in command("cluster d.npy --graph -k 3 -o no", 3).err


def test_parquet_over_the_budget_is_not_held_in_memory(command, monkeypatch):
    seen, cluster = [], pipeline.cluster
    monkeypatch.setattr(pipeline, "cluster", lambda *a: seen.append(a[0]) or cluster(*a))
    wide = np.tile(POINTS, 1000)
    vectors = pa.FixedSizeListArray.from_arrays(wide.ravel(), wide.shape[1])
    parquet.write_table(pa.table({"vector": vectors}), "a.parquet")
    command("cluster a.parquet -k 3 -o out --memory-budget 12M")
    assert isinstance(seen[0], np.memmap)
    assert clusters() == TRUTH.tolist()


def test_a_scheduler_does_the_search(command):
    distributed = pytest.importorskip("distributed")
    here = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, processes=False, **here) as workers:
        command(f"cluster a.npy -k 3 -o out --search cells --scheduler {workers.scheduler_address}")
        assert workers.workers[0].state.executed_count
        assert report()["settings"]["scheduler"] == workers.scheduler_address
    assert clusters() == TRUTH.tolist()


def test_a_model_keeps_columns_scaling_and_matched_numbers(command, device):
    rows = [
        [i, x * 1e6, y, 7 * j % 11] for j, (i, (x, y)) in enumerate(zip(IDS, POINTS, strict=True))
    ]
    rows[0][2] = ""
    write_table("b.csv", ["name", "x", "y", "noise"], rows)
    write_table("old.csv", ["id", "cluster"], zip(IDS, 9 - 2 * TRUTH, strict=True))
    command(
        "cluster b.csv -k 3 -o out --exclude noise --standardize --fill-missing --save-model "
        "--match old.csv --device cpu"
    )
    assert clusters() == (9 - 2 * TRUTH).tolist()
    assert [cluster["cluster"] for cluster in report()["clusters"]] == [9, 7, 5]
    new = [[3, y and y + 0.01, x * 1.001, name] for name, x, y, _ in rows]
    write_table("new.csv", ["other", "Y", "X", "name"], new)
    command(f"predict out/model.npz new.csv -o new-labels.csv --device {device}")
    assert read_table("new-labels.csv")["id"] == IDS
    assert clusters("new-labels.csv") == clusters()
    command("predict out/model.npz new.csv -o swapped.csv --columns Y,X")
    assert clusters("swapped.csv") == clusters()
    write_table("one.csv", ["x", "y"], [rows[-1][1:3]])
    command("predict out/model.npz one.csv -o one-label.csv")
    assert clusters("one-label.csv") == [5]


def test_a_nightly_job_matches_its_own_folder_from_the_first_night(command):
    assert "no such file" in command("cluster a.csv -k 3 -o out --match other", 3).err
    out = command("cluster a.csv -k 3 -o out --match out").out
    assert "Id column: 'name'\nColumns used: 'x', 'y'\n" in out
    write_table("out/labels.csv", ["id", "cluster"], zip(IDS, 2 - TRUTH, strict=True))
    command("cluster a.csv -k 3 -o out --match out")
    assert clusters() == (2 - TRUTH).tolist()


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_model_of_every_released_format_still_opens(command, device, version):
    """Each file was fitted on blobs with x in thousandths, numbered 9, 7, 5. Never remake one."""
    model = Path(__file__).with_name("data") / f"model-{version}.npz"
    rows = [["a", 0.2, 100], ["b", 12.3, 11900], ["c", "", 24200]]
    write_table("new.csv", ["name", "y", "x"], rows)
    command(f"predict '{model}' new.csv -o new-labels.csv --device {device}")
    assert read_table("new-labels.csv")["id"] == ["a", "b", "c"]
    assert clusters("new-labels.csv") == [9, 7, 5]


def test_a_model_takes_the_same_columns_of_an_array(command):
    np.save("b.npy", np.c_[np.arange(len(POINTS)) % 7 * 100, POINTS])
    command("cluster b.npy -k 3 -o out --exclude 1 --save-model")
    command("predict out/model.npz b.npy -o again.csv")
    assert clusters("again.csv") == TRUTH.tolist()
    np.save("swapped.npy", np.load("b.npy")[:, [0, 2, 1]])
    command("predict out/model.npz swapped.npy -o again.csv --columns 3,2")
    assert clusters("again.csv") == TRUTH.tolist()


def test_foreign_and_damaged_models_are_refused(command):
    command("cluster a.npy -k 3 -o out --save-model")
    arrays = dict(np.load("out/model.npz"))
    for change, cause in (({"file_version": 99}, "upgrade"), ({"file_scale": [1.0]}, "damaged")):
        np.savez("bad.npz", **arrays | change)
        assert cause in command("predict bad.npz a.npy -o no.csv", 3).err
    np.savez("bad.npz", POINTS)
    assert "not a model" in command("predict bad.npz a.npy -o no.csv", 3).err
    np.save("b.npy", POINTS[:, :1])
    assert "has 1 features" in command("predict out/model.npz b.npy -o no.csv", 3).err
    assert not Path("no.csv").exists()


def test_a_finished_search_serves_the_same_job_alone(command, monkeypatch, device):
    monkeypatch.setattr(resume, "LONG_SECONDS", 0)

    def reuses(options="-k 5"):
        command(f"cluster a.npy -o out --device {device} {options}")
        return report()["search_reused"]

    assert not reuses()
    first = Path("out/labels.csv").read_bytes()
    assert reuses()
    assert Path("out/labels.csv").read_bytes() == first
    if device != "cpu":
        return
    assert reuses("-k 3 --seed 1")
    for other in ("--neighbors 7", "--metric cosine", "--standardize"):
        assert not reuses(f"-k 3 {other}")
        assert not reuses()
    before = Path("a.npy").stat()
    np.save("a.npy", POINTS[::-1])
    os.utime("a.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not reuses()
    saved = Path("out/.gpuspectral/neighbors.npz")
    saved.write_bytes(saved.read_bytes()[:-999])
    assert not reuses()


def test_doubts_are_raised_in_words(command):
    rng = np.random.default_rng(0)
    write_table("b.csv", ["age", "income"], rng.random((400, 2)) * [50, 1e5])
    assert "'income' makes up 100%" in command("cluster b.csv -k 5 -o out").err
    assert "no clear step" in command("cluster b.csv -k 5 -o out --standardize").err
    np.savetxt("edges.txt", rng.integers(50, size=(200, 2)), "%d")
    assert "pass --graph" in command("cluster edges.txt -k 2 -o out").err
    assert "3 unconnected pieces" in command("cluster a.npy -k 2 -o out").err
    assert "3 unconnected pieces" in Path("out/report.html").read_text("utf-8")


def test_the_page_fetches_nothing_and_keeps_text_as_text(command):
    mark = "<b title='x'>&amp;</td>"
    rows = ([f"{mark}{j}", x * 100, y, "z"] for j, (x, y) in enumerate(POINTS))
    write_table("<b>.csv", [f"id{mark}", f"x{mark}", "y", f"note{mark}"], rows)
    command("cluster <b>.csv -k 3 -o out")
    tags, texts, reader = [], [], HTMLParser()
    reader.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    reader.handle_data = texts.append
    reader.feed(Path("out/report.html").read_text("utf-8"))
    assert tags.count("svg") == 3
    assert not {"b", "script", "src", "href"} & set(tags)
    assert {f"x{mark}", f"note{mark}", report()["clusters"][0]["typical"][0]} <= set(texts)


def test_a_dry_run_says_what_was_read_and_writes_nothing(command):
    out = command("cluster a.csv -k 3 -o out --dry-run").out
    assert all(part in out for part in ("240 rows of 2 features", "'name'", "'x', 'y'", "MiB"))
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("a.csv -o out", 2, "-k"),
        ("a.csv -k 0 -o out", 2, "at least 1"),
        ("a.csv -k 3 -o out --device gpu", 2, "cuda:N"),
        ("a.csv -k 3 -o out --memory-budget lots", 2, "8G"),
        ("a.csv -k 3 -o out --encoding nope", 2, "encoding"),
        ("a.csv -k 3 -o out --graph --save-model", 2, "for points"),
        ("missing.csv -k 3 -o out", 3, "no such file"),
        ("a.csv -k 999 -o out", 3, "240 rows"),
        ("a.csv -k 3 -o out --id nope", 3, "'name', 'x', 'y'"),
        ("nan.npy -k 3 -o out", 3, "column 2, row 2 has a missing value (NaN)"),
        ("a.csv -k 3 -o out --device cuda:99", 4, "cu"),
        ("missing.csv -k 3 -o a.csv/out", 4, "cannot write"),
    ],
)
def test_a_refusal_is_one_line_and_writes_nothing(command, line, code, cause):
    np.save("nan.npy", [[0, 1], [2, np.nan], [3, 4]])
    (error,) = command(f"cluster {line}", code).err.splitlines()
    assert cause.lower() in error.lower()
    assert not Path("out").exists()


def test_no_input_is_replaced_or_removed(command):
    command("cluster a.npy -k 3 -o out --save-embedding --save-model")
    assert "is an input" in command("cluster out/embedding.npy -k 3 -o out", 3).err
    assert "is an input" in command("predict out/model.npz a.csv -o a.csv", 3).err
    assert "is an input" in command("predict out/model.npz a.csv -o out/model.npz", 3).err
