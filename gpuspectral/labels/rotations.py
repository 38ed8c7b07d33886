"""Labels from a rotation of the eigenvectors that brings each row close to one axis.

The rotation is fitted on the host, on a sample of the rows. Both methods give as many clusters as
there are vectors.
"""

from __future__ import annotations

import numpy as np
from scipy import linalg

from gpuspectral.backends import Array, Backend, to_host
from gpuspectral.labels.embedding import row_squares
from gpuspectral.labels.kmeans import draw_sample

MOST_STEPS = 30
SETTLED = 1e-4
"""The search for a rotation ends when no restart gains this share of its fit in a step."""


def discretize(
    backend: Backend, vectors: Array, rng: np.random.Generator, restarts: int = 10
) -> Array:
    """Alternate between the nearest axes and the best rotation (Yu and Shi, 2003).

    For unit rows X this maximizes ``trace(Zᵀ X R)`` over indicator matrices Z and rotations R.
    """
    rows, weights = _sample(backend, vectors, rng)
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.finfo(rows.dtype).tiny)
    count = rows.shape[1]

    # Each restart begins with axes through rows that are as nearly orthogonal as can be found.
    axes = np.empty((restarts, count, count), rows.dtype)
    overlap = np.where(rows.any(axis=1), 0, np.inf) + np.zeros((restarts, 1))
    chosen = rng.integers(len(rows), size=restarts)
    for axis in range(count):
        axes[:, axis] = rows[chosen]
        overlap += np.abs(axes[:, axis] @ rows.T)
        chosen = overlap.argmin(axis=1)

    points, moments = backend.asarray(rows), backend.asarray(rows * weights[:, None])
    before = np.zeros(restarts)
    for _ in range(MOST_STEPS):
        labels = backend.nearest_centre(points, backend.asarray(axes))[0]
        left, singular, right = np.linalg.svd(to_host(backend.segment_sum(moments, labels, count)))
        axes, fit = (left @ right).astype(rows.dtype), singular.sum(axis=1)
        if (fit - before <= SETTLED * fit).all():
            break
        before = fit
    return _nearest_axis(backend, vectors, axes[fit.argmax()])


def cluster_qr(backend: Backend, vectors: Array) -> Array:
    """Turn the axes towards the rows that a pivoted QR picks (Damle, Minden and Ying, 2019)."""
    rows, _ = _sample(backend, vectors, np.random.default_rng(0))
    count = rows.shape[1]
    pivots = linalg.qr(rows.T, mode="r", pivoting=True, check_finite=False)[1][:count]
    left, _, right = np.linalg.svd(rows[pivots], full_matrices=False)
    axes = left @ right
    return _nearest_axis(backend, vectors, np.vstack([axes, -axes])) % np.int32(len(axes))


def _sample(
    backend: Backend, vectors: Array, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    importance = row_squares(backend, vectors)
    sample = draw_sample(backend, backend.xp.ones(len(vectors)), importance, vectors.shape[1], rng)
    rows = to_host(vectors.take(backend.asarray(sample.rows), axis=0))
    return rows.astype(np.float32), sample.weights.astype(np.float32)


def _nearest_axis(backend: Backend, vectors: Array, axes: np.ndarray) -> Array:
    """By the largest product, not the least distance, in which short rows would drown."""
    turn = backend.asarray(np.ascontiguousarray(axes.T), vectors.dtype)
    return backend.matmul(vectors, turn).argmax(axis=1).astype(np.int32)
