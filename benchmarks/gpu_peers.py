"""What a user would run instead on a GPU. Each takes CuPy data and returns CuPy labels."""

from __future__ import annotations

from typing import Any

import numpy as np

from benchmarks.peers import NEIGHBORS, Trace
from gpuspectral.backends import is_sparse
from gpuspectral.progress import stage

TABLE_ENTRIES = 1 << 28
"""Distances held at once by the plain search."""

RESTARTS, LLOYD_STEPS = 3, 20


def cuml(data: Any, k: int) -> Any:
    from cuml.cluster import SpectralClustering

    affinity = "precomputed" if is_sparse(data) else "nearest_neighbors"
    model = SpectralClustering(n_clusters=k, affinity=affinity, random_state=0)
    return model.fit_predict(data)


def plain(data: Any, k: int, trace: Trace) -> Any:
    """The textbook method in stock CuPy: exact neighbours, ``eigsh``, and k-means on arrays."""
    import cupy as xp
    from cupyx.scipy import sparse
    from cupyx.scipy.sparse.linalg import eigsh

    clock = trace.seconds, xp.cuda.get_current_stream().synchronize
    graph, size = data, data.shape[0]
    if not is_sparse(data):
        with stage("neighbors", *clock):
            ids = _neighbors(xp, data - data.mean(axis=0))
    with stage("graph", *clock):
        if not is_sparse(data):
            parts = xp.ones(ids.size, np.float32), ids.ravel(), NEIGHBORS * xp.arange(size + 1)
            half = sparse.csr_matrix(parts, shape=(size, size))
            graph = half + half.T
        scale = sparse.diags((graph @ xp.ones(size, graph.dtype)) ** -0.5, format="csr")
        walk = scale @ graph @ scale
    with stage("eigenvectors", *clock):
        vectors = eigsh(walk, k, which="LA", tol=1e-3)[1]
    with stage("labels", *clock):
        vectors = vectors / (xp.linalg.norm(vectors, axis=1, keepdims=True) + 1e-30)
        rng = np.random.default_rng(0)
        return min((_kmeans(xp, vectors, k, rng) for _ in range(RESTARTS)), key=lambda r: r[0])[1]


def _neighbors(xp: Any, points: Any) -> Any:
    halves, step = (points * points).sum(axis=1) / 2, max(1, TABLE_ENTRIES // len(points))
    tables = (halves - points[i : i + step] @ points.T for i in range(0, len(points), step))
    return xp.concatenate(
        [xp.argpartition(table, NEIGHBORS, axis=1)[:, :NEIGHBORS].astype("i") for table in tables]
    )


def _kmeans(xp: Any, rows: Any, k: int, rng: np.random.Generator) -> tuple[float, Any]:
    """One run from k-means++ seeds, on unit rows: its cost and its labels."""
    centres, squares = xp.empty((k, rows.shape[1]), rows.dtype), xp.full(len(rows), 4.0)
    for index in range(k):
        ladder = xp.cumsum(squares)
        centres[index] = rows[xp.searchsorted(ladder, ladder[-1:] * rng.random())][0]
        squares = xp.minimum(squares, xp.maximum(2 - 2 * (rows @ centres[index]), 0))
    for _ in range(LLOYD_STEPS):
        table = (centres * centres).sum(axis=1) - 2 * (rows @ centres.T)
        labels = table.argmin(axis=1)
        members = (labels[:, None] == xp.arange(k)).astype(rows.dtype)
        centres = members.T @ rows / xp.maximum(members.sum(axis=0), 1)[:, None]
    return float(table.min(axis=1).sum()), labels
