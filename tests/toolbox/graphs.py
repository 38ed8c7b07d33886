"""Small graphs with known answers."""

import numpy as np
from hypothesis import strategies as st
from scipy import sparse

from gpuspectral.pipeline import cluster
from gpuspectral.settings import Settings


def fit(data, n_clusters, device="cpu", **settings):
    settings.setdefault("affinity", "precomputed" if sparse.issparse(data) else "auto")
    return cluster(data, Settings(n_clusters, device=device, **settings))


def path(n):
    return sparse.diags([1.0, 1.0], [-1, 1], shape=(n, n), format="csr")


def grid(rows, columns):
    return sparse.kronsum(path(rows), path(columns), format="csr")


def cliques(sizes):
    return sparse.block_diag([1 - np.eye(size) for size in sizes], format="csr")


def blobs(sizes, dim, gap, seed=0):
    """Unit Gaussians on the points of a square lattice."""
    truth = np.repeat(np.arange(len(sizes)), sizes)
    points = np.random.default_rng(seed).normal(size=(len(truth), dim))
    side = len(sizes) if dim == 1 else int(np.ceil(np.sqrt(len(sizes))))
    points[:, 0] += gap * (truth % side)
    points[:, -1] += gap * (truth // side)
    return points, truth


@st.composite
def links(draw, least=2, most=40):
    """A dense directed matrix with loops, empty rows, and weights of very different sizes."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    n, density = draw(st.integers(least, most)), draw(st.sampled_from([0.02, 0.1, 0.5]))
    weights = 10 ** rng.uniform(-draw(st.sampled_from([0, 1, 5])), 0, (n, n))
    return weights * (rng.random((n, n)) < density)


def symmetric(matrix):
    return np.triu(matrix, 1) + np.triu(matrix, 1).T


def connected(matrix):
    return symmetric(matrix) + 0.01 * path(len(matrix)).toarray()


def conductance(weights, side):
    degree = np.asarray(weights.sum(axis=1)).ravel()
    return weights[side][:, ~side].sum() / min(degree[side].sum(), degree[~side].sum())
