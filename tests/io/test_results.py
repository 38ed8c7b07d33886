"""Writing results: their bytes, their numbering, and kills at every step."""

import csv
import itertools
import json
import signal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from gpuspectral.io.folder import RESULTS, json_writer, publish, write_file
from gpuspectral.io.labels import labels_writer, matching_numbers, read_earlier


def save(path, ids, labels):
    write_file(
        path, labels_writer(path.name, pa.array(ids), np.array(labels), np.ones(len(ids)) / 3)
    )
    return path


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1))
def test_any_id_is_written_as_it_is(tmp_path, ids):
    with save(tmp_path / "a.csv", ids, [0] * len(ids)).open(newline="", encoding="utf-8") as file:
        assert [row["id"] for row in csv.DictReader(file)] == ids


def test_plain_ids_are_not_quoted_and_parquet_keeps_their_type(tmp_path):
    written = save(tmp_path / "a.csv", ["007", "Zoë #4"], [1, 0]).read_bytes()
    assert written == "id,cluster,confidence\n007,1,0.3333\nZoë #4,0,0.3333\n".encode()
    table = parquet.read_table(save(tmp_path / "a.parquet", [2**60], [3]))
    assert table.to_pylist() == [{"id": 2**60, "cluster": 3, "confidence": 0.3333}]


@pytest.mark.parametrize("name", ["labels.csv", "labels.parquet"])
def test_clusters_keep_their_numbers_and_new_ones_get_unused_numbers(tmp_path, name):
    save(tmp_path / name, ["a", "b", "c", "d", "gone"], [4, 4, 1, 1, 6])
    earlier = read_earlier(tmp_path, pa.array(["d", "new", "c", "b", "a"]))
    assert matching_numbers(np.array([0, 2, 0, 1, 1]), 3, earlier).tolist() == [1, 4, 7]
    with pytest.raises(ValueError, match="shares no id"):
        read_earlier(tmp_path, pa.array([1, 2]))


OLD = ["labels.csv", "model.npz", "report.html"]
NEW = ["labels.parquet", "report.html"]
KILLED_AT_STEP = f"""
import os, signal, sys
from pathlib import Path
from gpuspectral.io.folder import json_writer, publish

steps = iter(range(int(sys.argv[2])))
def step(event, arguments):
    if event in ("open", "os.rename", "os.remove", "write") and next(steps, None) is None:
        os.kill(os.getpid(), signal.SIGKILL)
def write(file):
    file.write(b"n"), file.flush(), sys.audit("write"), file.write(b"ew")
sys.addaudithook(step)
publish(Path(sys.argv[1]), dict.fromkeys({NEW}, write), json_writer({{"files": {NEW}}}))
"""


def run(folder, names, content):
    results = dict.fromkeys(names, lambda file: file.write(content))
    publish(folder, results, json_writer({"files": names}))


def contents(folder):
    return {name: (folder / name).read_bytes() for name in RESULTS if (folder / name).exists()}


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_kill_at_any_step_leaves_no_false_picture(tmp_path):
    seen = set()
    for step in itertools.count():
        folder = tmp_path / str(step)
        run(folder, OLD, b"old")
        (folder / "embedding.npy").write_bytes(b"the user's")
        command = [sys.executable, "-c", KILLED_AT_STEP, folder, str(step)]
        status = subprocess.run(command, check=False).returncode
        assert status in (0, -signal.SIGKILL)
        found = contents(folder)
        assert found.pop("embedding.npy") == b"the user's"
        assert set(found.values()) <= {b"old", b"new"}
        state = "unmarked"
        if (folder / "report.json").exists():
            names = json.loads((folder / "report.json").read_text())["files"]
            state = "old" if names == OLD else "new"
            assert found == dict.fromkeys(names, state.encode())
        seen.add(state)
        run(folder, ["report.html"], b"next")
        assert contents(folder) == {"report.html": b"next", "embedding.npy": b"the user's"}
        if status == 0:
            break
    assert seen == {"old", "unmarked", "new"}


def test_a_failed_write_keeps_the_old_file(tmp_path):
    def fail(file):
        file.write(b"half")
        raise OSError("disk full")

    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        write_file(tmp_path / "a.csv", fail)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.csv": "old"}
