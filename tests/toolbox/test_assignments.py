"""Recursive, balanced and directed clustering, and the diagnostics of each."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.cluster import hierarchy
from sklearn.metrics import adjusted_rand_score as ari

from benchmarks.workloads import communities, flow_cycle
from gpuspectral.backends import to_host
from gpuspectral.diagnostics import diagnose
from tests.toolbox.graphs import blobs, cliques, conductance, fit, grid, links, symmetric


def labels_of(result):
    return to_host(result.clustering.row_labels)


def cut(weights, labels):
    edges = weights.tocoo()
    return edges.data[labels[edges.row] != labels[edges.col]].sum() / 2


def test_the_tree_splits_the_weakest_link_first(device):
    weights, truth = cliques([9, 8, 7, 6]).tolil(), np.repeat(range(4), [9, 8, 7, 6])
    weights[0, 17], weights[9, 24], weights[1, 10] = 2, 1, 0.02
    result = fit(weights.tocsr(), 4, device, assign_labels="recursive")
    tree = result.clustering.tree
    assert (labels_of(result) == truth).all()
    assert tree.children.tolist() == [[0, 2], [1, 3], [4, 5]]
    assert tree.sizes.tolist() == [16, 14, 30]
    assert tree.conductances == pytest.approx([1 / 43, 0.5 / 30.5, 0.01 / 87.01], rel=1e-4)
    assert (tree.eigenvalues <= 2 * tree.conductances).all()
    assert ari(hierarchy.fcluster(tree.linkage, 2, "maxclust"), [0, 1, 0, 1]) == 1
    assert sorted(hierarchy.dendrogram(tree.linkage, no_plot=True)["leaves"]) == [0, 1, 2, 3]


@given(links(most=25), st.integers(2, 25))
def test_any_graph_has_a_tree_that_scipy_can_cut_at_every_level(matrix, k):
    k = min(k, len(matrix))
    result = fit(sparse.csr_matrix(matrix), k, assign_labels="recursive")
    tree = result.clustering.tree
    assert len(np.unique(labels_of(result))) == k and tree.sizes[-1] == len(matrix)
    assert hierarchy.is_valid_linkage(tree.linkage) and hierarchy.is_monotonic(tree.linkage)
    assert all(hierarchy.fcluster(tree.linkage, j, "maxclust").max() == j for j in range(1, k + 1))


def test_recursion_finds_many_equal_communities():
    weights, truth = communities(2400, 12, mixing=0.2)
    assert ari(truth, labels_of(fit(weights, 12, assign_labels="recursive"))) > 0.98


def test_more_islands_than_eigenvectors_take_no_split():
    points, truth = blobs([250] * 16, 2, 5.5)
    islands = np.random.default_rng(0).normal(0, 300, (14, 2)).repeat(13, axis=0)
    islands += np.random.default_rng(1).normal(0, 0.1, islands.shape)
    labels = labels_of(fit(np.vstack([points, islands]), 16, assign_labels="recursive"))
    assert ari(truth, labels[: len(truth)]) > 0.93


def test_a_small_cluster_survives_when_the_rest_offers_no_cut():
    points, truth = blobs([2000, 200, 20], 8, 20)
    assert ari(truth, labels_of(fit(points, 3, assign_labels="recursive"))) == 1


def test_debris_of_a_graph_takes_no_split(device):
    weights, truth = communities(180, 3, mixing=0.1)
    weights = sparse.block_diag([weights, cliques([1, 2, 3] * 4)], format="csr")
    assert ari(truth, labels_of(fit(weights, 3, device, assign_labels="recursive"))[:180]) > 0.95


def assert_balanced(labels, k):
    sizes = np.bincount(labels, minlength=k)
    assert len(sizes) == k and sizes.min() > 0
    assert sizes.max() <= max(np.ceil(len(labels) / k), 1.03 * len(labels) / k)


@given(links(most=60), st.integers(1, 60))
def test_parts_of_any_graph_are_equal(matrix, k):
    k = min(k, len(matrix))
    assert_balanced(labels_of(fit(sparse.csr_matrix(matrix), k, assign_labels="balanced")), k)


@given(st.lists(st.integers(1, 60), min_size=1, max_size=30), st.integers(1, 12))
def test_parts_are_equal_however_often_rows_repeat(copies, k):
    points = np.random.default_rng(0).normal(size=(len(copies), 2)).repeat(copies, axis=0)
    k = min(k, len(points))
    result = fit(points, k, assign_labels="balanced")
    assert_balanced(labels_of(result), k)
    assert diagnose(result).sizes.sum() == len(points)


@pytest.mark.parametrize(("k", "straight"), [(2, 60), (6, 210), (24, 570)])
def test_a_grid_is_cut_nearly_along_straight_lines(k, straight):
    labels = labels_of(fit(weights := grid(90, 60), k, assign_labels="balanced"))
    assert_balanced(labels, k)
    assert cut(weights, labels) <= 1.35 * straight


@pytest.mark.parametrize(("k", "straight"), [(3, 60), (18, 330)])
def test_balancing_through_coarse_levels(k, straight, device):
    labels = labels_of(fit(weights := grid(60, 30), k, device, assign_labels="balanced"))
    assert_balanced(labels, k)
    assert cut(weights, labels) <= 1.35 * straight


def test_balancing_keeps_shuffled_components_whole():
    order = np.random.default_rng(0).permutation(400)
    weights = cliques([10] * 40)[order][:, order]
    assert cut(weights, labels_of(fit(weights, 4, assign_labels="balanced"))) == 0


def assert_cycle(links, truth, k, device):
    result = fit(links, k, device, affinity="directed")
    labels = labels_of(result)
    assert ari(truth, labels) > 0.95
    phases = result.clustering.phases[[np.bincount(labels[truth == j]).argmax() for j in range(k)]]
    assert np.diff(phases) % (2 * np.pi) == pytest.approx(2 * np.pi / k, abs=0.15)


@pytest.mark.parametrize(("k", "degree"), [(4, 70), (5, 80), (8, 160)])
def test_phases_go_once_round_a_cycle(k, degree):
    assert_cycle(*flow_cycle(2000, k, degree), k, "cpu")


def test_flow_is_found_on_each_device(device):
    assert_cycle(*flow_cycle(300, 3, 40), 3, device)


@pytest.mark.parametrize("k", [2, 3, 6])
def test_phases_rise_down_a_chain_of_layers(k):
    rng, truth = np.random.default_rng(0), np.arange(600) % k
    matrix = (truth[:, None] + 1 == truth) & (rng.random((600, 600)) < 0.15)
    assert_cycle(sparse.csr_matrix(matrix), truth, k, "cpu")


@given(links(), st.integers(1, 6))
def test_any_directed_graph_gets_labels_and_no_symmetric_one_does(matrix, k):
    k = min(k, len(matrix))
    with pytest.raises(ValueError, match="no direction"):
        fit(symmetric(matrix), k, affinity="directed")
    matrix[0, 1] = 2
    found = diagnose(fit(matrix, k, affinity="directed"))
    assert len(found.phases) == len(found.sizes) <= k and np.isfinite(found.phases).all()


@pytest.mark.parametrize(
    "settings",
    [
        {"n_clusters": "auto", "assign_labels": "balanced"},
        {"n_clusters": "auto", "affinity": "directed"},
        {"n_clusters": "auto", "n_components": 2},
        {"n_clusters": 2, "assign_labels": "recursive", "n_components": 2},
        {"n_clusters": 2, "assign_labels": "discretize", "n_components": 3},
        {"n_clusters": 2, "assign_labels": "recursive", "affinity": "directed"},
        {"n_clusters": 2, "eigen_solver": "amg", "affinity": "directed"},
    ],
)
def test_contradictions_are_refused_before_the_data_is_read(settings):
    with pytest.raises(ValueError, match=list(settings)[-1]):
        fit(np.full((5, 5), np.nan), **settings)


def test_diagnostics_describe_the_clusters(device):
    weights, _ = communities(150, 3, mixing=0.1)
    weights = sparse.block_diag([weights, cliques([1])], format="csr")
    result = fit(weights, 3, device)
    found, labels = diagnose(result), labels_of(result)
    assert found.sizes.tolist() == np.bincount(labels).tolist()
    assert found.conductances == pytest.approx(
        [conductance(weights, labels == j) for j in range(3)]
    )
    assert found.gap == found.eigenvalues[3] - found.eigenvalues[2] > 0.2
    assert (found.components, found.recall) == (2, None)


@pytest.mark.parametrize("k", [1, "auto"])
def test_diagnostics_are_strict_json(k):
    found = diagnose(fit(blobs([60, 40, 30], 2, 20)[0], k, assign_labels="recursive")).as_dict()
    assert json.loads(json.dumps(found, allow_nan=False)) == found
    assert (found["components"], found["recall"]) == (3, 1)
    assert len(found["tree"]["linkage"]) == len(found["sizes"]) - 1 == (0 if k == 1 else 2)
