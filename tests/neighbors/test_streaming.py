"""The search under a memory budget."""

import signal
import subprocess
import sys
import tempfile
import tracemalloc
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from gpuspectral.backends import get_backend, to_host
from gpuspectral.errors import TooLargeError
from gpuspectral.neighbors import files, lists, shards
from gpuspectral.pipeline import cluster
from gpuspectral.settings import Settings
from tests.neighbors.helpers import assert_same_neighbors, manifold, search, true_recall

CPU = get_backend("cpu")
BUDGET = 500_000


def arranged(kind, rows=3000):
    data, truth = manifold(rows)
    if kind == "sorted":
        return data[np.lexsort((data[:, 0], truth))]
    if kind == "copies":
        return np.concatenate([np.tile(data[0], (rows, 1)), data, data[::-2]])
    return data


def mapped(data, folder):
    np.save(folder / "points.npy", data)
    return np.load(folder / "points.npy", mmap_mode="r")


@pytest.fixture
def shard_sizes(monkeypatch):
    """The rows of each shard that is searched."""
    sizes, home = [], lists.search_home

    def spy(backend, plan, piece, number):
        sizes.append(len(piece))
        return home(backend, plan, piece, number)

    monkeypatch.setattr(lists, "search_home", spy)
    return sizes


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


def open_in(folder, process=None):
    return [m.path for m in psutil.Process(process).memory_maps() if m.path.startswith(str(folder))]


@pytest.mark.parametrize("kind", ["shuffled", "sorted", "copies"])
def test_pieces_find_what_one_piece_finds(backend, kind, shard_sizes, tmp_path):
    data = np.tile(arranged(kind, 1500), 4)  # So that the file is larger than the budget.
    whole = search(backend, data, search="cells")[1]
    assert not shard_sizes
    points, neighbors = search(
        backend, mapped(data, tmp_path), search="cells", memory_budget=BUDGET
    )
    assert len(shard_sizes) > 3 and 4 * max(shard_sizes) * data[0].nbytes < BUDGET
    assert_same_neighbors(neighbors, whole)
    assert neighbors.recall >= 0.95 and true_recall(data, points, neighbors) >= 0.94


@settings(max_examples=8)
@given(
    st.integers(300, 2500),
    st.integers(4, 40),
    st.integers(1, 40),
    st.sampled_from(["euclidean", "cosine"]),
    st.sampled_from([np.float32, np.float64, np.int16]),
)
def test_any_shape_in_the_smallest_pieces(rows, dim, count, metric, dtype):
    data = (100 * manifold(rows, dim)[0]).astype(dtype)
    found = search(CPU, data, count, search="cells", metric=metric, memory_budget=1)
    assert true_recall(data, *found, metric) >= 0.93


@pytest.mark.parametrize("count", [10, 400])
def test_an_exact_search_stays_exact(backend, count):
    data = arranged("copies", 600)
    found = search(backend, data, count, search="exact", memory_budget=1)
    assert found[1].method == "exact" and true_recall(data, *found) == 1


def test_a_cell_larger_than_a_shard(monkeypatch, shard_sizes):
    monkeypatch.setattr("gpuspectral.neighbors.cells.CELL_SIZE", 1000)
    data = arranged("shuffled")
    found = search(CPU, data, search="cells", memory_budget=1)
    assert max(shard_sizes) < 300
    assert_same_neighbors(found[1], search(CPU, data, search="cells")[1])


def test_too_little_effort_is_noticed_and_raised(monkeypatch):
    """With one probe, the points of tiny cells do not even fill their lists."""
    monkeypatch.setattr("gpuspectral.neighbors.cells.CELL_SIZE", 1)
    monkeypatch.setattr(shards, "tune", lambda *arguments: (1, 1.0))
    data = arranged("shuffled", 2000)
    points, neighbors = search(CPU, data, search="cells", memory_budget=BUDGET)
    assert neighbors.method == "cells" and true_recall(data, points, neighbors) >= 0.94


def test_the_budget_follows_free_memory_and_is_kept(monkeypatch, shard_sizes, tmp_path):
    data = mapped(manifold(32_000, 300)[0].astype(np.float64), tmp_path)
    search(CPU, data[:600], search="cells")  # Compiling allocates too.
    free = data.nbytes // 2
    monkeypatch.setattr(type(CPU), "free_memory", lambda self: free)
    tracemalloc.start()
    try:
        search(CPU, data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(shard_sizes) > 1 and peak < free


def test_the_whole_job_gives_the_same_labels(device, tmp_path):
    data, _ = manifold(1500)
    jobs = (Settings(4, device=device, search="cells", memory_budget=b) for b in (None, BUDGET))
    whole, streamed = (
        to_host(cluster(mapped(data, tmp_path), s).clustering.row_labels) for s in jobs
    )
    assert adjusted_rand_score(whole, streamed) > 0.98


@pytest.mark.parametrize("budget", [None, 400_000])
def test_each_chunk_of_a_dask_array_is_computed_once(budget):
    array = pytest.importorskip("dask.array")
    data, computed = arranged("sorted"), []

    def note(block):
        computed.append(len(block))
        return block

    lazy = array.from_array(data, chunks=(700, 24)).map_blocks(note, meta=data[:0])
    found = search(CPU, lazy, search="cells", memory_budget=budget)[1]
    assert sum(computed) == len(data)
    assert_same_neighbors(found, search(CPU, data, search="cells")[1])


@pytest.mark.skipif(not psutil.LINUX, reason="reads the process's mappings")
def test_scratch_is_nameless_and_goes_after_a_failure(monkeypatch, scratch, tmp_path):
    def fail(*arguments):
        assert open_in(scratch) and not list(scratch.iterdir())
        raise ZeroDivisionError

    monkeypatch.setattr(lists, "visit", fail)
    with pytest.raises(ZeroDivisionError):
        search(CPU, mapped(arranged("shuffled"), tmp_path), search="cells", memory_budget=1)
    assert not open_in(scratch)


def test_a_kill_leaves_no_scratch(scratch):
    program = (
        "import os, tempfile, numpy; from gpuspectral.neighbors.files import spool\n"
        f"tempfile.tempdir = {str(scratch)!r}\n"
        "def blocks(): yield numpy.ones((9000, 9)); os.kill(os.getpid(), 9)\n"
        "spool(blocks(), (18000, 9), float)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert not list(scratch.iterdir())


def test_a_full_disk_is_named_before_writing(monkeypatch, tmp_path):
    monkeypatch.setattr(files.shutil, "disk_usage", lambda folder: SimpleNamespace(free=1000))
    with pytest.raises(TooLargeError, match="Set TMPDIR"):
        search(CPU, mapped(arranged("shuffled"), tmp_path), search="cells", memory_budget=1)


def test_a_hopeless_budget_is_refused():
    data = np.broadcast_to(np.float32(1), (10**6, 100))
    with pytest.raises(TooLargeError, match=r"Raise it to 1\.1 MB"):
        search(CPU, data, memory_budget=1000)
