"""Weights, joining and regularization, against slow and obvious references."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import connected_components, laplacian
from scipy.spatial.distance import cdist
from sklearn.neighbors import kneighbors_graph

from benchmarks.workloads import communities
from gpuspectral.backends import get_backend, to_host
from gpuspectral.graph import weights as rules
from gpuspectral.graph.base import Graph
from gpuspectral.graph.joining import join_pieces
from gpuspectral.graph.pieces import find_debris
from gpuspectral.graph.problem import pose_problem
from gpuspectral.graph.regularization import regularize
from gpuspectral.graph.weights import MOST_COPIES, default_neighbors, neighbor_graph, weigh_copies
from gpuspectral.neighbors.search import Neighbors

WEIGHTINGS = ("rank", "uniform", "exponential", "inverse")


def lists(points, count):
    distances = cdist(points, points)
    ids = np.argsort(distances, axis=1)[:, 1 : count + 1]
    return ids.astype(np.int32), np.take_along_axis(distances, ids, 1).astype(np.float32)


def weigh(backend, points, count, weighting="rank"):
    return neighbor_graph(backend, *map(backend.asarray, lists(points, count)), weighting)


def on_device(backend, matrix):
    parts = matrix.data, matrix.indices, matrix.indptr
    return backend.csr(*map(backend.asarray, parts), matrix.shape)


def leak_of(backend, matrix, n_clusters=2, share="auto"):
    return to_host(regularize(backend, on_device(backend, matrix), n_clusters, share).leak)


def grid(side):
    line = sparse.diags([np.ones(side - 1)] * 2, [-1, 1])
    return sparse.kronsum(line, line, format="csr")


@pytest.mark.parametrize("weighting", ["rank", "exponential", "inverse"])
def test_weights_follow_their_formulas(backend, weighting):
    points, count = np.random.default_rng(0).normal(size=(61, 5)), 12
    ids, distances = lists(points, count)
    reach = distances[:, -1].astype(float)
    usual, half = np.median(reach), np.zeros((61, 61))
    for (i, place), j in np.ndenumerate(ids):
        if weighting == "exponential":
            weight = np.exp(-(distances[i, place] ** 2) / (reach[i] * reach[j]))
        elif weighting == "inverse":
            weight = 1 / (1 + distances[i, place] / (rules.NEAR * usual))
        else:
            weight = min(1, usual / max(reach[i], reach[j])) ** 3 / np.sqrt(place + 1)
            if i in ids[j]:
                weight /= np.sqrt(list(ids[j]).index(i) + 1)
            else:
                weight *= rules.ONE_WAY / np.sqrt(count) * (place < rules.ONE_WAY_PLACES)
        half[i, j] = weight / 2
    found = to_host(weigh(backend, points, count, weighting))
    np.testing.assert_allclose(found.toarray(), half + half.T, rtol=1e-5)
    assert found.nnz == np.count_nonzero(half + half.T)


def test_uniform_weights_are_those_of_scikit_learn(backend):
    points = np.random.default_rng(0).normal(size=(80, 3))
    half = kneighbors_graph(points, 6).toarray()
    found = to_host(weigh(backend, points, 6, "uniform")).toarray()
    np.testing.assert_array_equal(found, (half + half.T) / 2)


@given(st.integers(0, 999), st.integers(2, 40), st.integers(-20, 20), st.sampled_from(WEIGHTINGS))
def test_weights_are_symmetric_bounded_and_free_of_scale(seed, rows, exponent, weighting):
    backend, count = get_backend("cpu"), min(rows - 1, 10)
    points = np.random.default_rng(seed).standard_cauchy((rows, 2))
    plain, scaled = (weigh(backend, points * s, count, weighting) for s in (1, 10.0**exponent))
    np.testing.assert_allclose(scaled.toarray(), plain.toarray(), rtol=1e-4)
    assert (plain != plain.T).nnz == 0
    assert 0 < plain.data.min() <= plain.data.max() <= 1
    assert np.diff(plain.indptr).min() > 0


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("distance", [0, np.inf])
def test_distances_that_underflow_or_overflow_give_finite_weights(weighting, distance):
    ids, distances = lists(np.arange(20.0)[:, None] ** 2, 4)
    distances[:15] = distance
    assert np.isfinite(neighbor_graph(get_backend("cpu"), ids, distances, weighting).data).all()


def test_weights_by_distance_need_distances():
    with pytest.raises(ValueError, match="distances"):
        neighbor_graph(get_backend("cpu"), np.array([[1], [0]], np.int32), None, "inverse")


@given(st.integers(1, 10**9), st.integers(1, 1000))
def test_the_default_neighbours_exist(rows, dim):
    assert min(rows, 2) <= default_neighbors(rows, dim) <= min(rows, 10 if rows < 100 else 16)


@pytest.mark.parametrize(("reach", "mass"), [(1, 2 * MOST_COPIES), (5, 20)])
def test_only_unusually_many_copies_of_a_far_row_add_all_their_mass(backend, reach, mass):
    weights = on_device(backend, grid(2))
    lists = np.arange(4), np.array([[1], [0], [0], [1]], np.int32), np.c_[[1.0, 1, 1, reach]]
    near = Neighbors(*map(backend.asarray, lists), 1.0, "exact")
    assert weigh_copies(backend, weights, backend.asarray(np.ones(4, int)), near)[1] is None
    found = weigh_copies(backend, weights, backend.asarray(np.array([1, 3, 3, 30])), near)[1]
    np.testing.assert_allclose(to_host(found), [2, 2, 2, mass])


@pytest.mark.parametrize(
    ("sizes", "n_clusters", "debris"),
    [
        ([500, 500, 9, 8], 2, [2, 3]),
        ([500, 500, 8, 9], 3, [2]),
        ([500, 500, 400], 2, []),
        ([10] * 50, 2, list(range(50))),
    ],
)
def test_debris_is_small_and_not_needed_as_a_cluster(sizes, n_clusters, debris):
    assert list(np.flatnonzero(find_debris(np.array(sizes), n_clusters))) == debris


def joined(backend, points, n_clusters):
    weights = weigh(backend, points, 4)
    values, order = backend.asarray(points, np.float32), backend.xp.arange(len(points))
    return to_host(weights), join_pieces(backend, weights, values, order, n_clusters)


@given(
    st.integers(0, 999), st.lists(st.integers(5, 80), min_size=1, max_size=12), st.integers(1, 6)
)
def test_joining_connects_any_pieces_and_drops_no_edge(seed, sizes, n_clusters):
    rng = np.random.default_rng(seed)
    points = rng.normal(0, 100, (len(sizes), 2)).repeat(sizes, axis=0)
    before, after = joined(get_backend("cpu"), points + rng.normal(size=points.shape), n_clusters)
    dense = after.weights.toarray()
    assert after.pieces == connected_components(before)[0]
    assert connected_components(after.weights)[0] == 1
    assert np.count_nonzero(dense) == after.weights.nnz
    assert (dense[before.nonzero()] > 0).all()
    np.testing.assert_array_equal(dense, dense.T)


def test_debris_is_light_and_tied_to_the_nearest_piece_alone(backend):
    piece = np.repeat([0, 1, 2], [100, 100, 6])
    x = np.concatenate([np.arange(100), 500 + np.arange(100), 620 + np.arange(6)])
    after = joined(backend, x[:, None] ** 1.01, 2)[1]
    member = np.eye(3)[piece]
    links = member.T @ to_host(after.weights) @ member
    assert (after.pieces, after.islands) == (3, 0)
    assert links[2, 0] == 0
    assert links[2, 1] > 0.3 * links[2, 2]
    assert links[2, 2] / 6 < 0.01 * links[1, 1] / 100
    assert 0 < links[0, 1] < 1e-5 * links[0, 0]


def test_no_regularization_gives_the_plain_laplacian(backend):
    matrix = communities(200, 2)[0]
    graph = Graph(on_device(backend, matrix), backend.xp.arange(200, dtype=np.int32))
    found = pose_problem(backend, graph, 2, 0).laplacian.to_host()
    np.testing.assert_allclose(found.toarray(), laplacian(matrix, True).toarray(), atol=1e-6)


def test_a_share_is_of_the_mean_degree(backend):
    np.testing.assert_allclose(leak_of(backend, 5 * grid(2), share=0.3), 3.0)


def test_a_mesh_does_not_leak(backend):
    assert not leak_of(backend, grid(15)).any()


def test_a_network_leaks_on_the_scale_of_each_of_its_parts(backend):
    part = communities(600, 2, 6)[0].astype(float)
    plain = leak_of(backend, sparse.block_diag([part, part], format="csr"))
    scaled = leak_of(backend, sparse.block_diag([part, 1e-20 * part], format="csr"))
    assert plain.min() > 0
    np.testing.assert_allclose(scaled, plain * np.repeat([1, 1e-20], 600), rtol=1e-4)


def test_small_components_are_strays_unless_needed_as_clusters(backend):
    matrix = on_device(backend, sparse.block_diag([grid(15), grid(3), grid(2)], format="csr"))
    found = regularize(backend, matrix, 2)
    assert (found.pieces, found.islands) == (3, 1)
    assert list(np.flatnonzero(to_host(found.stray))) == [234, 235, 236, 237]
