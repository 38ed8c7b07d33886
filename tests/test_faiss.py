"""The FAISS search: on faiss-gpu where it sees a GPU, else on the stand-ins."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import gpuspectral.neighbors.faiss as search
from gpuspectral.backends import get_backend, to_host
from gpuspectral.neighbors.search import find_neighbors, nearest_points


def cloud(rows=900, dtype=np.float32):
    return np.random.default_rng(0).normal(size=(rows, 6)).astype(dtype)


def recall(points, found, count):
    points = points[to_host(found.order)]
    table = cdist(points, points)
    np.fill_diagonal(table, np.inf)
    distances = np.take_along_axis(table, to_host(found.ids), 1)
    assert_allclose(to_host(found.distances), distances, rtol=1e-5)
    return (distances <= np.sort(table, axis=1)[:, count - 1 : count]).mean()


def test_a_flat_index_is_exact(with_faiss):
    found = find_neighbors(with_faiss, with_faiss.asarray(cloud()), 10, "faiss")
    assert (found.method, found.recall, recall(cloud(), found, 10)) == ("faiss", 1, 1)


def test_inverted_lists_reach_the_recall(with_faiss, monkeypatch):
    monkeypatch.setattr(search, "FLAT_WORK", 0)
    points = cloud(2500)
    found = find_neighbors(with_faiss, with_faiss.asarray(points), 10)
    assert found.method == "faiss"
    assert 0.95 <= recall(points, found, 10) < 1


@pytest.mark.parametrize("work", [0, np.inf])
def test_missing_hits_are_padded(with_faiss, monkeypatch, work):
    monkeypatch.setattr(search, "FLAT_WORK", work)
    points = with_faiss.asarray(cloud(100))
    ids, squares = map(to_host, search.faiss_index(with_faiss, points, 120).search(points, 120, 2))
    assert_array_equal(ids[:, 0], np.arange(100))
    assert (ids[:, 100:] == -1).all()
    assert_array_equal(ids < 0, np.isinf(squares))


def test_other_queries(with_faiss):
    points, queries = np.split(cloud(2600), [300])
    ids, _ = nearest_points(with_faiss, *map(with_faiss.asarray, (points, queries)), 3)
    assert_array_equal(to_host(ids), cdist(queries, points).argsort(axis=1)[:, :3])


def test_faiss_is_not_asked_for_what_would_abort_it(with_faiss):
    assert search.faiss_index(with_faiss, with_faiss.asarray(cloud()), 2045) is None
    assert search.faiss_index(with_faiss, with_faiss.asarray(cloud(9, np.float64)), 3) is None


@pytest.mark.parametrize(("rows", "offset"), [(4, 0), (400, 1e9)])
def test_the_built_in_search_takes_over(with_faiss, rows, offset):
    points = cloud(rows, np.float64) + offset
    found = find_neighbors(with_faiss, with_faiss.asarray(points), 3)
    assert found.method != "faiss" and recall(points, found, 3) >= 0.95


def test_faiss_is_offered_only_with_a_gpu(standin, monkeypatch):
    pytest.importorskip("faiss")
    from tests.rig import faiss_gpu

    faiss_gpu.install(monkeypatch)
    assert get_backend("cuda").searches == ("faiss",)
    sys.modules["faiss"].get_num_gpus = lambda: 0
    assert get_backend("cuda").searches == ()
    monkeypatch.setitem(sys.modules, "faiss", None)
    assert get_backend("cuda").searches == ()
