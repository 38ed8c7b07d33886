"""The commands on graphs, and those that need no input."""

from pathlib import Path

import networkx as nx
import numpy as np
import pytest

from gpuspectral import pipeline
from tests.cli.conftest import blobs, read_table, report

KARATE = nx.relabel_nodes(nx.karate_club_graph(), "m{}".format)


@pytest.fixture(autouse=True)
def inputs(command):
    nx.write_weighted_edgelist(KARATE, "karate.txt")


def by_id(column, path="o.csv"):
    table = read_table(path)
    return dict(zip(table["id"], table[column], strict=True))


def test_every_command_that_example_prints_finds_the_planted_groups(command):
    lines = command("example").out.splitlines()
    for line in lines:
        command(line.removeprefix("gpuspectral"))
    for path in ("out/labels.csv", "more-labels.csv"):
        assert len({(int(i[1:]) % 3, c) for i, c in by_id("cluster", path).items()}) == 3
    for folder, k in (("out-friends", 4), ("out-flow", 3)):
        found = by_id("cluster", f"{folder}/labels.csv")
        assert len({(i[0], c) for i, c in found.items()}) == report(folder)["n_clusters"] == k
    phases = np.sort([cluster["phase"] for cluster in report("out-flow")["clusters"]])
    np.testing.assert_allclose(np.diff(phases), 2 * np.pi / 3, atol=0.2)
    command("example")
    Path("example/flow.csv").write_text("the user's")
    command("example", 4)
    assert Path("example/flow.csv").read_text() == "the user's"


def test_a_vertex_with_only_a_loop_is_kept(command, device):
    with Path("karate.txt").open("a") as file:
        file.write("alone alone 1\n")
    command(f"cluster karate.txt --graph -k 2 -o out --device {device}")
    assert set(by_id("cluster", "out/labels.csv")) == {*KARATE, "alone"}


def test_bisect(command, device):
    said = command(f"bisect karate.txt -o o.csv --rule sweep --device {device}").err
    side = [name for name, cluster in by_id("cluster").items() if cluster]
    assert f"conductance {nx.conductance(KARATE, side, weight='weight'):.6g}"[:-2] in said
    command("bisect karate.txt -o o.csv --rule median")
    assert sum(by_id("cluster").values()) == 17


def test_rank(command, device):
    directed = nx.read_weighted_edgelist("karate.txt", create_using=nx.DiGraph)
    Path("jumps.csv").write_text("id;weight\nm3;0,5\nm9;2\n")
    for options, graph, settings in (
        (f"--device {device}", directed, {}),
        ("--undirected --damping 0.5", KARATE, {"alpha": 0.5}),
        ("--personalize m3,m9", directed, {"personalization": {"m3": 1, "m9": 1}}),
        ("--personalize-file jumps.csv", directed, {"personalization": {"m3": 1, "m9": 4}}),
    ):
        command(f"rank karate.txt -o o.csv {options}")
        expected = nx.pagerank(graph, tol=1e-10, **settings)
        assert by_id("pagerank") == pytest.approx(expected, abs=1e-5)
    assert "'nobody'" in command("rank karate.txt -o o.csv --personalize nobody", 3).err


def test_walk(command):
    degrees = dict(KARATE.degree(weight="weight"))
    command("walk karate.txt -o o.csv")
    total = sum(degrees.values())
    assert by_id("share") == pytest.approx({name: d / total for name, d in degrees.items()})
    command("walk karate.txt -o o.csv --start m9 --steps 1")
    reached = {name: edge["weight"] / degrees["m9"] for name, edge in KARATE["m9"].items()}
    assert by_id("share") == pytest.approx(dict.fromkeys(KARATE, 0) | reached)
    command("walk karate.txt -o o.csv --steps 1", 2)


def test_a_walk_on_points_stays_in_its_cluster_and_equal_points_share(command):
    points, truth = blobs()
    np.save("a.npy", np.r_[points, points[:1]])
    command("walk a.npy --points -o o.csv --start 0 --steps 50")
    shares = read_table("o.csv")["share"]
    assert shares[np.r_[truth, 0] == 0].sum() == pytest.approx(1)
    assert shares[0] == shares[-1] > 0


def test_doctor_checks_each_device(command, device):
    out = command("doctor").out
    assert f"numpy {np.__version__}" in out
    assert "search: ok" in out.partition({"cpu": "\ncpu: ", "cuda": "\ncuda:0: "}[device])[2]


def test_doctor_fails_when_a_job_does(command, monkeypatch):
    monkeypatch.setattr(pipeline, "cluster", lambda *_: 1 / 0)
    assert "FAILED: ZeroDivisionError" in command("doctor", 4).out
