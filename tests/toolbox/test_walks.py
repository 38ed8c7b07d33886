import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from gpuspectral import walks
from gpuspectral.backends import is_on_gpu
from gpuspectral.errors import ConvergenceError
from gpuspectral.walks import pagerank, spread, stationary_distribution
from tests.toolbox.graphs import connected, grid, links, path


def reference(matrix, damping, jump=None):
    graph = nx.from_numpy_array(matrix, create_using=nx.DiGraph)
    jump = None if jump is None else dict(enumerate(jump))
    return np.array([*nx.pagerank(graph, damping, jump, max_iter=10**4, tol=1e-12).values()])


@given(links(least=1), st.sampled_from([0, 0.5, 0.85, 0.99]), st.booleans())
def test_pagerank_agrees_with_networkx(matrix, damping, personal):
    jump = np.arange(1, len(matrix) + 1) % 3 if personal else None
    ranks = pagerank(sparse.coo_array(matrix), damping, personalization=jump, device="cpu")
    assert np.abs(ranks - reference(matrix, damping, jump)).sum() < 2e-6
    assert ranks.min() >= 0 and ranks.sum() == pytest.approx(1, abs=1e-12)


def test_pagerank_with_loops_and_dead_ends(device):
    matrix = np.triu(np.random.default_rng(0).random((30, 30)) ** 8)
    matrix[::7] = 0
    before = matrix.copy()
    assert np.abs(pagerank(matrix, device=device) - reference(matrix, 0.85)).sum() < 1e-6
    assert (matrix == before).all()


def test_a_hub_of_many_equal_links_keeps_its_digits():
    n = 300_000
    star = sparse.csr_matrix((np.ones(n, np.float32), np.zeros(n, int), np.arange(n + 1)), (n, n))
    assert pagerank(star, device="cpu")[0] == pytest.approx(0.85 + 0.15 / n, abs=1e-9)


def test_extrapolation_saves_most_steps_of_a_slow_walk(monkeypatch):
    # Plain steps would need over 300.
    monkeypatch.setattr(walks, "MOST_STEPS", 104)
    matrix, jump = grid(20, 20).toarray(), np.eye(400)[0]
    ranks = pagerank(matrix, 0.95, personalization=jump, device="cpu")
    assert np.abs(ranks - reference(matrix, 0.95, jump)).sum() < 1e-6


@given(links())
def test_an_undirected_walk_rests_at_the_degrees(matrix):
    weights = connected(matrix) + np.diag(matrix.diagonal())
    shares = weights.sum(axis=1) / weights.sum()
    assert stationary_distribution(weights, device="cpu") == pytest.approx(shares, rel=1e-5)


def test_a_directed_walk_settles_even_round_a_cycle(device):
    matrix = np.array([[0, 1, 3, 0], [0, 0, 0, 1], [0, 0, 0, 1], [1, 0, 0, 0]])
    assert stationary_distribution(matrix, device=device) == pytest.approx(np.r_[4, 1, 3, 4] / 12)


def test_a_walk_that_will_not_settle_says_so(monkeypatch):
    monkeypatch.setattr(walks, "MOST_STEPS", 16)
    monkeypatch.setattr(walks, "DIRECT_SIZE", 100)
    with pytest.raises(ConvergenceError, match="mixes too slowly"):
        stationary_distribution(path(200) + sparse.eye(200, k=1), device="cpu")


def test_long_cycles_keep_their_walkers_and_share_them_evenly(monkeypatch, device):
    monkeypatch.setattr(walks, "MOST_STEPS", 16)
    weights = np.random.default_rng(0).random(500) + 0.1
    cycles = [np.roll(np.diag(each), 1, axis=1) for each in (weights[:300], weights[300:])]
    shares = np.repeat([weights[:300].mean(), weights[300:].mean()], [300, 200]) / weights.sum()
    found = stationary_distribution(sparse.block_diag(cycles), device=device)
    assert found == pytest.approx(shares, 1e-5)


def test_the_spread_along_a_path_is_binomial(device):
    assert spread(path(9), 4, 4, device=device) * 16 == pytest.approx([1, 0, 4, 0, 6, 0, 4, 0, 1])


@given(links(), st.integers(0, 6))
def test_the_spread_is_a_matrix_power(matrix, steps):
    walk = matrix + np.diag(matrix.sum(axis=1) == 0)
    walk /= walk.sum(axis=1, keepdims=True)
    start = np.arange(len(matrix))
    expected = start / start.sum() @ np.linalg.matrix_power(walk, steps)
    assert spread(matrix, start, steps, device="cpu") == pytest.approx(expected, abs=1e-6)


def test_arrays_stay_on_the_gpu(cuda):
    with cuda.active():
        matrix, start = cuda.asarray(path(5).toarray()), cuda.xp.ones(5)
    assert is_on_gpu(pagerank(matrix, personalization=start))
    assert is_on_gpu(stationary_distribution(matrix)) and is_on_gpu(spread(matrix, start, 2))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda W: pagerank(W, 1.0), "damping"),
        (lambda W: pagerank(W, float("nan")), "damping"),
        (lambda W: pagerank(W, tol=0), "tol"),
        (lambda W: pagerank(W, personalization={0: 1}), "each of the 3"),
        (lambda W: pagerank(W, personalization=[0, 0, 0]), "not all zero"),
        (lambda W: pagerank(W, personalization=[1, np.nan, 0]), "finite"),
        (lambda W: pagerank(W[:2]), "square"),
        (lambda W: spread(W, 3, 1), "from 0 to 2"),
        (lambda W: spread(W, 0, -1), "steps"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(path(3))
