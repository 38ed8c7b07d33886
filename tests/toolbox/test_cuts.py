from itertools import product

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from gpuspectral.backends import is_on_gpu, to_host
from gpuspectral.labels.cuts import RULES, bisect, even_subset
from tests.toolbox.graphs import cliques, conductance, connected, grid, links, path


@given(links())
def test_the_sweep_cut_is_the_best_threshold_and_meets_cheegers_inequality(matrix):
    weights = connected(matrix)
    found = bisect(weights, "sweep", device="cpu")
    value = np.linalg.eigvalsh(sparse.csgraph.laplacian(weights, normed=True))[1]
    assert found.eigenvalue == pytest.approx(value, rel=0.02)
    assert found.conductance == pytest.approx(conductance(weights, found.labels == 1), rel=1e-4)
    assert value / 2 <= found.conductance * (1 + 1e-5) <= np.sqrt(2 * value)
    levels = np.unique(found.fiedler)[:-1]
    assert found.conductance <= 1.0001 * min(
        conductance(weights, found.fiedler > t) for t in levels
    )


@given(links())
def test_the_median_halves_any_graph(matrix):
    assert bisect(matrix, "median", device="cpu").labels.sum() == len(matrix) // 2


@pytest.mark.parametrize("weights", [cliques([9]), nx.adjacency_matrix(nx.star_graph(10))])
def test_the_median_breaks_ties(weights, device):
    assert bisect(weights, "median", device=device).labels.sum() == weights.shape[0] // 2


@pytest.mark.parametrize("rule", RULES)
def test_a_grid_is_cut_across_its_length(rule, device):
    found = bisect(grid(30, 10), rule, device=device)
    assert len(np.unique(found.labels.reshape(10, 2, 15).transpose(1, 0, 2)[0])) == 1
    assert found.conductance == pytest.approx(10 / 560)
    assert found.fiedler[found.labels == 1].min() > found.fiedler[found.labels == 0].max()


def test_a_long_path_has_its_tiny_eigenvalue():
    found = bisect(path(20_000), device="cpu")
    assert found.eigenvalue == pytest.approx(1 - np.cos(np.pi / 19_999), rel=0.02)
    assert abs(found.labels.sum() - 10_000) < 100


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("bridge", [1e-9, 1e-25])
def test_a_faint_bridge_is_the_cut(rule, bridge):
    weights = cliques([6, 6]).toarray()
    weights[0, 6] = weights[6, 0] = bridge
    assert bisect(weights, rule, device="cpu").conductance == pytest.approx(bridge / 30, 1e-6, 0)


@pytest.mark.parametrize("bridge", [1.0, 1e-2, 1e-4, 1e-7, 1e-25])
def test_a_weak_bridge_has_its_eigenvalue(bridge):
    sides = [nx.adjacency_matrix(nx.random_regular_graph(12, n, seed=1)) for n in (200, 100)]
    weights = sparse.block_diag(sides, dtype=float).toarray()
    weights[0, 200] = weights[200, 0] = max(bridge, 1e-7)
    exact = np.linalg.eigvalsh(sparse.csgraph.laplacian(weights, normed=True))[1]
    exact *= bridge / weights[0, 200]  # So low, the eigenvalue is in proportion to the bridge.
    weights[0, 200] = weights[200, 0] = bridge
    assert bisect(weights, device="cpu").eigenvalue == pytest.approx(exact, 0.02, 0)


def test_the_karate_club_splits_by_sign(device):
    club = nx.karate_club_graph()
    truth = np.array([club.nodes[member]["club"] == "Officer" for member in club])
    wrong = (bisect(nx.adjacency_matrix(club, weight=None), device=device).labels != truth).sum()
    assert min(wrong, 34 - wrong) <= 2


@pytest.mark.parametrize("rule", RULES)
def test_components_are_shared_evenly(rule, device):
    # Largest first would give 6 + 4 + 4 against 6 + 4.
    found = bisect(cliques([6, 4, 6, 4, 4]), rule, device=device)
    assert (found.eigenvalue, found.conductance, found.labels.sum()) == (0, 0, 12)
    assert ((found.fiedler > 0) == found.labels).all()


def test_the_median_cuts_a_large_component_at_its_narrowest(device):
    weights = sparse.block_diag([grid(20, 5), cliques([1] * 10)], format="csr")
    side = bisect(weights, "median", device=device).labels == 1
    assert weights[side][:, ~side].sum() == 5


@given(st.lists(st.integers(1, 12), min_size=2, max_size=9))
def test_the_even_subset_is_exact(sizes):
    sizes = np.array(sizes)
    sums = np.array(list(product([0, 1], repeat=len(sizes)))) @ sizes
    assert sizes[even_subset(sizes)].sum() == sums[2 * sums <= sizes.sum()].max()


def test_arrays_stay_on_the_gpu(cuda):
    with cuda.active():
        found = bisect(cuda.asarray(path(8).toarray()))
    assert is_on_gpu(found.labels) and is_on_gpu(found.fiedler)
    assert to_host(found.labels).sum() == 4


@pytest.mark.parametrize(
    ("weights", "rule", "cause"),
    [(path(4), "mean", "rule"), ([[1]], "sign", "two vertices"), (-path(4), "sign", "Negative")],
)
def test_bad_input_is_named(weights, rule, cause):
    with pytest.raises(ValueError, match=cause):
        bisect(weights, rule, device="cpu")
