"""The eigensolver, against dense ``eigh``, ARPACK and spectra known in closed form."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import eigsh
from sklearn.neighbors import kneighbors_graph

from benchmarks.workloads import communities, sheets
from gpuspectral.backends import get_backend, to_host
from gpuspectral.eigen import nested, solve
from gpuspectral.eigen.solve import lowest_eigenpairs
from gpuspectral.errors import ConvergenceError
from gpuspectral.graph.laplacian import normalized_laplacian


def path(n):
    return sparse.diags([np.ones(n - 1)] * 2, [-1, 1], format="csr")


def ring(n):
    return (path(n) + sparse.diags([[1.0], [1.0]], [1 - n, n - 1], (n, n))).tocsr()


def knn(points, count=8):
    half = kneighbors_graph(points, count)
    return (half + half.T).tocsr()


def laplacian_of(backend, weights, leak=0.0):
    weights = sparse.csr_matrix(weights, dtype=np.float32)
    parts = (backend.asarray(x) for x in (weights.data, weights.indices, weights.indptr))
    return normalized_laplacian(backend, backend.csr(*parts, weights.shape), leak)


def reference(weights, leak=0.0):
    scale = sparse.diags((np.asarray(weights.sum(axis=1), float).ravel() + leak) ** -0.5)
    return sparse.identity(weights.shape[0]) - scale @ weights @ scale


def check(spectrum, weights, expected, leak=0.0, share=0.02):
    """The values are right, and the vectors are orthonormal and have the residuals reported."""
    count = len(expected)
    values, vectors = spectrum.values[:count], to_host(spectrum.vectors)[:, :count].astype(float)
    assert np.abs(values - expected).max() <= share * np.ptp(expected) + 1e-12
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(count), atol=0.02)
    rest = np.linalg.norm(reference(weights, leak) @ vectors - vectors * values, axis=0)
    np.testing.assert_allclose(spectrum.residuals[:count], rest, rtol=0.05, atol=1e-5)


@pytest.mark.parametrize("n", [50, 3000])
def test_path(backend, n):
    spectrum = lowest_eigenpairs(laplacian_of(backend, path(n)), 4)
    check(spectrum, path(n), 1 - np.cos(np.pi * np.arange(4) / (n - 1)))


def test_path_whose_eigenvalues_are_below_float32(backend):
    n = 30_000 if backend.name == "cpu" else 7000
    spectrum = lowest_eigenpairs(laplacian_of(backend, path(n)), 2)
    check(spectrum, path(n), 1 - np.cos(np.pi * np.arange(2) / (n - 1)))


def test_ring_has_pairs(backend):
    spectrum = lowest_eigenpairs(laplacian_of(backend, ring(1000)), 5)
    check(spectrum, ring(1000), 1 - np.cos(2 * np.pi * np.array([0, 1, 1, 2, 2]) / 1000))


def test_torus_has_fourfold_values(backend):
    torus = sparse.kronsum(ring(40), ring(40), format="csr")
    side = 1 - np.cos(2 * np.pi * np.arange(40) / 40)
    expected = np.sort((side[:, None] + side).ravel() / 2)[:9]
    check(lowest_eigenpairs(laplacian_of(backend, torus), 9), torus, expected)


@pytest.mark.parametrize("solver", [None, "lobpcg", "amg", "arpack"])
@pytest.mark.parametrize("kind", ["communities", "sheets", "plane"])
def test_every_solver_agrees_with_arpack(backend, kind, solver):
    weights = {
        "communities": lambda: communities(1200, 6)[0],
        "sheets": lambda: knn(sheets(1200, 16, 6, 6, 1.0)[0]),
        "plane": lambda: knn(np.random.default_rng(0).random((1200, 2))),
    }[kind]()
    expected = np.sort(eigsh(reference(weights), 6, which="SA", v0=np.arange(1.0, 1201))[0])
    spectrum = lowest_eigenpairs(laplacian_of(backend, weights), 6, 4, solver=solver)
    assert len(spectrum.values) == 10
    check(spectrum, weights, expected)


def test_a_common_shift_does_not_loosen_the_tolerance(backend):
    expected = 1 - 2 * np.cos(2 * np.pi * np.array([0, 1, 1]) / 900) / 2.06
    spectrum = lowest_eigenpairs(laplacian_of(backend, ring(900), 0.06), 3)
    check(spectrum, ring(900), expected, leak=0.06)


@pytest.mark.parametrize("solver", [None, "lobpcg", "amg", "arpack"])
def test_a_flat_spectrum_does_not_pass_noise(backend, solver):
    points = sheets(300, 16, 4)[0] + 5
    weights = (points @ points.T * (1 - np.eye(300))).astype(np.float32).astype(float)
    values, vectors = np.linalg.eigh(reference(weights))
    spectrum = lowest_eigenpairs(laplacian_of(backend, weights), 4, solver=solver)
    assert values[1] > 0.99
    assert np.linalg.svd(vectors[:, :4].T @ to_host(spectrum.vectors))[1].min() > 0.98


@pytest.mark.parametrize("extra", [0, 5])
def test_arpack_is_made_to_find_nearly_repeated_values(backend, extra):
    parts = [knn(np.random.default_rng(seed).normal(size=(90, 4))) for seed in range(3)]
    weights = sparse.block_diag(parts, format="csr") + 1e-3 * path(270)
    expected = np.linalg.eigvalsh(reference(weights).toarray())[:3]
    spectrum = lowest_eigenpairs(laplacian_of(backend, weights), 3, extra, solver="arpack")
    np.testing.assert_allclose(spectrum.values[:3], expected, atol=2e-5)


def test_communities_near_the_bulk_are_resolved():
    weights = communities(20_000, 4, 10, 0.6)[0]
    vectors = eigsh(reference(weights), 4, which="SA", v0=np.arange(1.0, 20_001))[1]
    spectrum = lowest_eigenpairs(laplacian_of(get_backend("cpu"), weights), 4, 4)
    assert np.linalg.svd(vectors.T @ spectrum.vectors)[1].min() > 0.9


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("solver", [None, "lobpcg", "amg", "arpack"])
@pytest.mark.parametrize("kind", ["empty", "one edge", "star", "complete", "pairs"])
@pytest.mark.parametrize("leak", [0, 1])
def test_hugely_repeated_values(kind, solver, leak):
    n = 260
    weights = np.zeros((n, n))
    ends = {
        "empty": np.s_[:0],
        "one edge": np.s_[0, 1],
        "star": np.s_[0, 1:],
        "complete": np.triu_indices(n, 1),
        "pairs": (np.arange(0, n, 2), np.arange(1, n, 2)),
    }
    weights[ends[kind]] = 1
    laplacian = laplacian_of(get_backend("cpu"), weights + weights.T, leak)
    spectrum = lowest_eigenpairs(laplacian, 5, 3, solver=solver)
    expected = np.linalg.eigvalsh(laplacian.to_host().toarray())[:5]
    np.testing.assert_allclose(spectrum.values[:5], expected, atol=0.005)
    np.testing.assert_allclose(spectrum.vectors.T @ spectrum.vectors, np.eye(8), atol=0.005)


def test_components_are_exact(backend):
    weights = sparse.block_diag([ring(100), ring(300), ring(200)], format="csr")
    spectrum = lowest_eigenpairs(laplacian_of(backend, weights), 4)
    check(spectrum, weights, [0, 0, 0, 1 - np.cos(2 * np.pi / 300)])
    assert np.count_nonzero(to_host(spectrum.vectors)[:, :3], axis=0).tolist() == [300, 200, 100]


def test_a_tight_tolerance_is_met(backend):
    weights = knn(np.random.default_rng(1).random((600, 3)))
    spectrum = lowest_eigenpairs(laplacian_of(backend, weights), 5, tolerance=1e-8)
    check(spectrum, weights, np.linalg.eigvalsh(reference(weights).toarray())[:5], share=1e-7)


def test_failure_is_never_silent(monkeypatch):
    monkeypatch.setitem(nested.MOST_ITERATIONS, "float32", 0)
    monkeypatch.setitem(nested.MOST_ITERATIONS, "float64", 0)
    laplacian = laplacian_of(get_backend("cpu"), path(solve.LAST_RESORT_SIZE + 1))
    with pytest.raises(ConvergenceError, match="eigen_tol"):
        lowest_eigenpairs(laplacian, 3)
    small = lowest_eigenpairs(laplacian_of(get_backend("cpu"), path(900)), 3)
    assert small.method == "dense"


def random_graph(seed, n, dim, spread, islands):
    """Clumps of points, with weights that vary by ``spread`` and some small, tight islands."""
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(n, dim)) + 2 * rng.normal(size=(5, dim))[rng.integers(5, size=n)]
    half = sparse.triu(knn(points) + 0.01 * path(n)).tolil()
    for first in rng.choice(n - 1, islands, replace=False):
        half[first, first + 1] = 10 ** rng.uniform(1, 4)
    half = half.tocsr()
    half.data *= np.exp(spread * rng.normal(size=half.nnz))
    return (half + half.T).astype(np.float32).astype(float)


@settings(max_examples=30)
@given(
    seed=st.integers(0, 1000),
    dim=st.sampled_from([1, 2, 4, 30]),
    spread=st.sampled_from([0, 1, 3]),
    islands=st.sampled_from([0, 3, 40]),
    wanted=st.integers(2, 20),
    leak=st.sampled_from([0, 0.5]),
)
def test_random_graphs_agree_with_dense(seed, dim, spread, islands, wanted, leak):
    weights = random_graph(seed, 700, dim, spread, islands)
    expected = np.linalg.eigvalsh(reference(weights, leak).toarray())[:wanted]
    backend = get_backend("cpu")
    with backend.active():
        spectrum = lowest_eigenpairs(laplacian_of(backend, weights, leak), wanted, seed=seed)
    check(spectrum, weights, expected, leak)
