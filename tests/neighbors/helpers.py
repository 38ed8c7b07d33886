"""Data, and a slow and obvious search to compare with."""

import numpy as np
from scipy.spatial.distance import cdist

from gpuspectral.backends import to_host
from gpuspectral.neighbors.table import search_table
from gpuspectral.settings import Settings


def manifold(rows, dim=24, latent=4, clusters=4, seed=0):
    """Clusters near a flat of few dimensions, so that a projection pays. Also their labels."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(clusters, size=rows)
    hidden = 5 * np.eye(max(clusters, latent))[truth, :latent] + rng.normal(size=(rows, latent))
    basis = np.linalg.qr(rng.normal(size=(dim, latent)))[0]
    return (hidden @ basis.T + 0.03 * rng.normal(size=(rows, dim))).astype(np.float32), truth


def search(backend, data, count=10, **settings):
    return search_table(backend, data, Settings(**settings), lambda m, d: min(count, m - 1))


def first_rows(points, neighbors):
    """The first row of the data that each vertex stands for."""
    return np.unique(to_host(points.point_of_row), return_index=True)[1][to_host(neighbors.order)]


def true_recall(data, points, neighbors, metric="euclidean", sample=600):
    """Check the lists' form, and return the share that are true neighbours in the data itself."""
    ids, distances = to_host(neighbors.ids), to_host(neighbors.distances)
    size, count = ids.shape
    assert (ids.dtype, distances.dtype) == (np.int32, np.float32)
    assert sorted(to_host(neighbors.order)) == list(range(size))
    assert ids.min() >= 0 and (ids != np.arange(size)[:, None]).all()
    assert (np.diff(np.sort(ids, axis=1), axis=1) > 0).all()
    assert (np.diff(distances, axis=1) >= 0).all()

    values = np.asarray(data, np.float64)[first_rows(points, neighbors)] * points.frame.scale
    if metric == "cosine":
        values *= points.frame.scale / np.linalg.norm(values, axis=1, keepdims=True)
    asked = np.arange(0, size, -(-size // sample))
    table = cdist(values[asked], values)
    table[np.arange(len(asked)), asked] = np.inf
    measured = np.take_along_axis(table, ids[asked], axis=1)
    np.testing.assert_allclose(distances[asked], measured, rtol=1e-3, atol=2e-6)
    return (measured <= np.partition(table, count - 1)[:, count - 1, None] * (1 + 1e-4)).mean()


def assert_same_neighbors(found, expected):
    """Rounding may differ between products of different shapes, so a stray list may too."""
    lists = []
    for neighbors in (found, expected):
        order = to_host(neighbors.order)
        lists.append(order[to_host(neighbors.ids)][np.argsort(order)])
    assert found.method == expected.method
    assert (lists[0] == lists[1]).all(axis=1).mean() > 0.995
