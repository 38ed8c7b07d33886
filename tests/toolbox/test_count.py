import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from scipy import sparse
from sklearn.datasets import load_digits, make_circles

from benchmarks.workloads import communities
from gpuspectral.labels import count
from tests.toolbox.graphs import blobs, cliques, fit, grid, links


def chosen(data, device="cpu", **settings):
    found = fit(data, "auto", device, **settings).clustering
    assert found.n_clusters == found.candidates[0].n_clusters
    return found.n_clusters


@pytest.mark.parametrize(
    ("sizes", "dim"),
    [([150, 150], 1), ([5, 5], 2), ([400, 100, 40], 2), ([50] * 17, 20), ([25] * 100, 3)],
)
def test_separated_blobs_are_counted_exactly(sizes, dim):
    assert chosen(blobs(sizes, dim, 14)[0]) == len(sizes)


@pytest.mark.filterwarnings("ignore:.*not fully connected")
@pytest.mark.parametrize("graph", [nx.star_graph(900), nx.empty_graph(5000)])
def test_a_graph_without_communities_is_one_cluster(graph):
    assert chosen(nx.adjacency_matrix(graph), affinity="precomputed") == 1


@pytest.mark.parametrize("dim", [1, 2, 3, 10, 100])
@pytest.mark.parametrize("rows", [80, 800])
def test_a_single_blob_is_one_cluster(rows, dim):
    assert chosen(blobs([rows], dim, 0)[0]) == 1


def test_chance_bottlenecks_do_not_break_thin_rings():
    assert chosen(make_circles(1500, noise=0.02, factor=0.5, random_state=2)[0]) == 2


def test_the_finer_of_two_clear_levels_wins_and_the_other_is_a_runner_up():
    points, truth = blobs([120] * 6, 6, 6.5)
    points[truth >= 3, 1] += 100
    first, *others = fit(points, "auto").clustering.candidates
    assert first.n_clusters == 6 and first.separation > 5
    assert 2 in [each.n_clusters for each in others]


def test_overlapping_classes_get_about_their_number():
    assert 8 <= chosen(load_digits().data) <= 17


def test_communities_are_counted(device):
    assert chosen(communities(240, 4, mixing=0.15)[0], device, max_clusters=8) == 4


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        (cliques([6] * 9), 9),
        (cliques([40, 40, 40, 1, 1, 2]), 3),
        (cliques([30]), 1),
        (grid(20, 25), 1),
        (nx.adjacency_matrix(nx.barabasi_albert_graph(500, 3, 0)), 1),
        (communities(2000, 20, mixing=0.25)[0], 20),
    ],
)
def test_graphs_are_counted(weights, expected):
    assert chosen(weights) == expected


def test_a_large_table_is_counted_on_a_sample(monkeypatch, device):
    monkeypatch.setattr(count, "POINTS_PER_CLUSTER", 2)
    assert chosen(blobs([150] * 3, 4, 12)[0], device, max_clusters=6) == 3


def test_repeated_rows_are_clusters():
    assert chosen(np.eye(3).repeat(50, axis=0)) == 3
    assert chosen(np.ones((50, 3))) == 1


@pytest.mark.parametrize("most", [1, 3, 6])
def test_the_limit_holds(most):
    assert chosen(blobs([40] * 6, 2, 20)[0], max_clusters=most) in (
        {6} if most == 6 else range(1, most + 1)
    )


@given(links(least=1))
def test_any_graph_gets_distinct_candidates_with_finite_evidence(matrix):
    candidates = fit(sparse.csr_matrix(matrix), "auto").clustering.candidates
    assert len({each.n_clusters for each in candidates}) == len(candidates) > 0
    assert np.isfinite([list(vars(each).values()) for each in candidates]).all()
