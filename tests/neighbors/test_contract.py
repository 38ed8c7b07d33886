"""What every index promises, on every backend that runs it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from gpuspectral.backends import get_backend, to_host
from gpuspectral.neighbors import partition, projection
from gpuspectral.neighbors import search as searches
from gpuspectral.neighbors.search import build_searcher, nearest_points
from tests.neighbors.helpers import manifold, search, true_recall

INDEXES = [
    "cpu-exact",
    "cpu-tree",
    "cpu-cells",
    "cuda-exact",
    "cuda-cells",
    "cuda-faiss",
    "cuda-ivf",
]


@pytest.fixture(params=INDEXES)
def index(request, monkeypatch):
    """An active backend, a search, and the recall that it must reach."""
    device, method = request.param.split("-")
    least = 0.94 if method in ("cells", "ivf") else 1  # 0.95, less the sampling error
    if method in ("faiss", "ivf"):
        backend = request.getfixturevalue("with_faiss")
        if method == "ivf":
            monkeypatch.setattr("gpuspectral.neighbors.faiss.FLAT_WORK", 0)
        method = "faiss"
    else:
        backend = request.getfixturevalue("cuda") if device == "cuda" else get_backend("cpu")
    with backend.active():
        yield backend, method, least


@pytest.fixture
def cpu():
    backend = get_backend("cpu")
    with backend.active():
        yield backend


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_neighbors_are_true_and_the_recall_is_reported(index, metric):
    backend, method, least = index
    data, _ = manifold(1400)
    data *= np.random.default_rng(1).uniform(0.8, 1.25, (len(data), 1)).astype(np.float32)
    before = data.copy()
    points, neighbors = search(backend, data, search=method, metric=metric)
    recall = true_recall(data, points, neighbors, metric)
    assert neighbors.method == method and recall >= least
    assert neighbors.recall >= 0.95 and neighbors.recall == pytest.approx(recall, abs=0.02)
    assert_array_equal(data, before)


def test_ties_and_copies(index):
    backend, method, least = index
    data = np.random.default_rng(0).integers(4, size=(900, 5)).astype(np.uint8)
    points, neighbors = search(backend, data, search=method)
    assert len(neighbors.ids) == len(np.unique(data, axis=0))
    assert true_recall(data, points, neighbors) >= least


@pytest.mark.parametrize(("rows", "count"), [(2, 1), (17, 16), (150, 149)])
def test_every_other_point_can_be_asked_for(index, rows, count):
    backend, method, _ = index
    data, _ = manifold(rows, 5)
    assert true_recall(data, *search(backend, data, count, search=method)) == 1


def test_other_queries_however_far_get_whole_lists(index):
    backend, method, least = index
    points, queries = np.split(manifold(900, 6)[0], [800])
    queries[-1] += 1000
    points_there, queries_there = map(backend.asarray, (points, queries))
    searcher = build_searcher(backend, points_there, 5, method, queries_there)
    ids, squares = map(to_host, searcher.search(queries_there))
    table = cdist(queries, points, "sqeuclidean")
    assert ids.min() >= 0
    assert_allclose(squares, np.take_along_axis(table, ids, 1), rtol=1e-4)
    assert (squares <= np.sort(table)[:, 4:5] * (1 + 1e-4)).mean() >= least


def test_a_list_longer_than_the_points_is_padded(index):
    backend, method, _ = index
    points = backend.asarray(manifold(20, 5)[0])
    built = build_searcher(backend, points, 3, method).index
    ids, squares = map(to_host, built.search(points, 25, built.most_effort))
    assert_array_equal(np.sort(ids[:, :20]), np.tile(np.arange(20), (20, 1)))
    assert (ids[:, 20:] == -1).all() and np.isinf(squares[:, 20:]).all()


@pytest.mark.parametrize("method", ["exact", "cells"])
def test_detail_far_from_the_origin(backend, method):
    data = manifold(700)[0].astype(np.float64)
    data[::2] += 1e7
    assert true_recall(data, *search(backend, data, search=method)) >= 0.94


@given(st.integers(2, 700), st.integers(1, 40), st.integers(1, 70), st.integers(-20, 20))
def test_exact_on_any_shape_and_scale(cpu, rows, dim, count, exponent):
    data = np.random.default_rng(rows).normal(size=(rows, dim)) * 10.0**exponent
    data = data.astype(np.float32)
    assert true_recall(data, *search(cpu, data, count, search="exact")) == 1


@pytest.mark.parametrize("kind", ["isotropic", "wide", "uneven", "heavy tails"])
def test_cells_reach_the_recall_on_hard_shapes(cpu, kind):
    rng = np.random.default_rng(0)
    data = {
        "isotropic": lambda: rng.normal(size=(5000, 40)),
        "wide": lambda: manifold(4000, 400, 40)[0],
        "uneven": lambda: rng.normal(size=(6000, 8)) * 10.0 ** rng.integers(-3, 1, (6000, 1)),
        "heavy tails": lambda: rng.standard_cauchy((6000, 12)),
    }[kind]()
    points, neighbors = search(cpu, data, search="cells")
    assert neighbors.method == "cells" and true_recall(data, points, neighbors) >= 0.94


def test_routing_through_several_levels(backend, monkeypatch):
    monkeypatch.setattr(partition, "FLAT_CENTRES", 8)
    monkeypatch.setattr(partition, "CENTRES_PER_CELL", 6)
    monkeypatch.setattr("gpuspectral.neighbors.cells.CELL_SIZE", 24)
    data, _ = manifold(1500, 6)
    router = build_searcher(backend, backend.asarray(data), 11, "cells").index.cells.router
    assert router.cells.router.cells is not None
    assert true_recall(data, *search(backend, data, search="cells")) >= 0.94


def test_a_projection_that_loses_neighbors_is_dropped(cpu, monkeypatch):
    data, _ = manifold(2000)
    blind = projection.Projection(np.eye(24, 1, dtype=np.float32), 12)
    monkeypatch.setattr(searches, "choose_projection", lambda *arguments: blind)
    points, neighbors = search(cpu, data, search="cells")
    assert neighbors.method == "cells" and true_recall(data, points, neighbors) >= 0.94


def test_neighbors_get_near_numbers(cpu):
    data, _ = manifold(30_000, 8, clusters=4)
    ids = search(cpu, data)[1].ids
    gaps = np.abs(ids - np.arange(len(ids))[:, None])
    assert np.quantile(gaps, 0.85) < len(ids) / 30


def test_the_thread_count_changes_nothing():
    data, _ = manifold(9000)
    one, three = (search(get_backend("cpu", n), data, search="cells")[1] for n in (1, 3))
    assert_array_equal(one.ids, three.ids)


def test_nearest_points_of_a_table_that_does_not_fit(backend):
    data, queries = np.split(manifold(1000)[0], [950])
    points, _ = search(backend, data, 0, memory_budget=1)
    assert not points.values.fits
    ids, _ = nearest_points(backend, points.values, points.frame.apply(backend, queries), 300)
    assert (to_host(ids) == cdist(queries, data).argsort(axis=1)[:, :300]).mean() > 0.995


def test_a_search_that_the_backend_lacks_is_named(cpu):
    with pytest.raises(ValueError, match="'faiss' does not run on cpu"):
        search(cpu, manifold(50)[0], search="faiss")


def test_rows_past_two_to_the_31_values(cpu, tmp_path):
    rows, dim = 2**21 + 40, 1024
    table = np.memmap(tmp_path / "mostly_holes", np.float32, "w+", shape=(rows, dim))
    (tmp_path / "mostly_holes").unlink()
    table[-40:] = last = np.random.default_rng(0).normal(size=(40, dim)).astype(np.float32)
    starts, anchors = np.array([0, rows - 40, rows]), np.zeros((2, dim), np.float32)
    found, _ = cpu.search_cells(last, table, starts, anchors, np.ones((40, 1), np.int32), 3)
    ids, squares = cpu.pair_distances(last, table, found)
    assert_array_equal(ids - (rows - 40), cdist(last, last).argsort(axis=1)[:, :3])
    assert (squares[:, 0] == 0).all()
