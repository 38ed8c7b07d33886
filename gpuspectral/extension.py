"""Find the fitted vertices that speak for new rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuspectral.backends import Array, Backend, get_backend, is_sparse, to_host
from gpuspectral.backends.host import free_host_memory
from gpuspectral.errors import TooLargeError
from gpuspectral.graph.base import Graph
from gpuspectral.graph.build import build_graph
from gpuspectral.graph.distances import smallest_entries
from gpuspectral.neighbors import sparse
from gpuspectral.neighbors.frame import Frame
from gpuspectral.neighbors.rows import Rows
from gpuspectral.neighbors.search import nearest_points
from gpuspectral.settings import KERNELS, NEIGHBOR_AFFINITIES, Settings
from gpuspectral.voting import VOTERS, vote_weights

LINKS = 32
"""The strongest affinities that vote. With all of them, a large cluster would always win."""

SLAB_BYTES = 1 << 28
"""New rows are searched in slabs of this size, so that a mapped file is never copied whole."""


@dataclass(frozen=True)
class FittedPoints:
    """The point of each vertex of a neighbour graph, on the host."""

    frame: Frame
    values: Any
    """(m, d) in the frame: an array, or a CSR matrix of wide sparse rows."""

    def nearest(self, backend: Backend, table: Any, count: int) -> tuple[Array, Array]:
        """For each row of a table, the nearest vertices and their float64 distances."""
        rows, dim = table.shape
        if dim != self.values.shape[1]:
            raise ValueError(
                f"The data has {dim} features, but the model was fitted on {self.values.shape[1]}."
            )
        if is_sparse(self.values):
            queries = sparse.into_frame(sparse.finite_rows(table), self.frame)
            host = get_backend("cpu", getattr(backend, "threads", None))
            found = sparse.nearest_sparse(host, self.values, queries, count, self.frame.metric)
            ids, squares = map(backend.asarray, found[:2])
        else:
            points = backend.asarray(self.values)
            # Each slab builds an index, which one as large as the points pays for.
            step = max(len(points), SLAB_BYTES // points[:1].nbytes)
            table = table.tocsr() if is_sparse(table) else table
            slabs = [
                nearest_points(backend, points, self._framed(backend, table, first, step), count)
                for first in range(0, rows, step)
            ]
            ids, squares = (backend.xp.concatenate(column) for column in zip(*slabs, strict=True))
        return ids, backend.xp.sqrt(squares.astype(np.float64))

    def _framed(self, backend: Backend, table: Any, first: int, most: int) -> Array:
        slab = table[first : first + most]
        slab = slab.toarray() if is_sparse(slab) else slab
        queries = backend.xp.empty(slab.shape, self.frame.dtype)
        backend.map_blocks(
            lambda part: self.frame.apply(backend, slab[part], queries[part], first + part.start),
            len(slab),
            16 * slab.shape[1],
        )
        return queries


def has_features(settings: Settings) -> bool:
    """Whether rows can be compared by their features alone."""
    return settings.affinity in NEIGHBOR_AFFINITIES + KERNELS


def neighborhoods(backend: Backend, graph: Graph, settings: Settings) -> Graph:
    """The graph itself, or for a named kernel a neighbour graph of the same rows."""
    if settings.affinity not in KERNELS:
        return graph
    metric = "cosine" if settings.affinity in ("cosine", "linear") else "euclidean"
    return build_graph(backend, graph.features, Settings(metric=metric), {})


def first_rows(backend: Backend, graph: Graph) -> Array:
    """For each vertex, the first of the rows that it stands for."""
    rows, starts = backend.group(graph.vertex_of_row, graph.size)
    return rows.take(starts[:-1])


def fitted_points(backend: Backend, graph: Graph) -> FittedPoints:
    """Copy the points of a neighbour graph that was made from features."""
    points, neighbors = graph.points, graph.neighbors
    assert points is not None and neighbors is not None
    if graph.features is not None:
        return FittedPoints(points.frame, graph.features[to_host(neighbors.order)])
    return FittedPoints(points.frame, host_copy(backend, points.values, neighbors.order))


def host_copy(backend: Backend, points: Rows | Array, order: Array | None = None) -> np.ndarray:
    """``points[order]`` on the host, read block by block."""
    row_bytes = points.shape[1] * points.dtype.itemsize
    if (needed := len(points) * row_bytes) > 1 << 26 and needed > free_host_memory():
        raise TooLargeError(
            f"A model holds every distinct fitted row, here {needed / 2**30:,.1f} GiB, which is "
            "more than the free memory. Fit a sample of the rows, and predict the rest."
        )
    values = np.empty(points.shape, points.dtype)

    def copy(part: slice) -> None:
        values[part] = to_host(points[part if order is None else order[part]])

    backend.map_blocks(copy, len(values), 4 * row_bytes)
    return values


def given_voters(backend: Backend, matrix: Any, distances: bool) -> tuple[Array, Array]:
    """From new rows' affinities or distances to the fitted rows, the voters and their weights.

    A row with no entry has weights of zero.
    """
    xp = backend.xp
    count = min(VOTERS if distances else LINKS, matrix.shape[1])
    ids, values = smallest_entries(backend, matrix, count, negated=not distances)
    values = xp.where(ids < 0, values[:, :1], values)
    values = xp.abs(xp.where(xp.isfinite(values), values, 0))
    values /= xp.maximum(values.max(axis=1, keepdims=True), np.finfo(np.float64).tiny)
    return xp.maximum(ids, 0), (vote_weights(backend, values) if distances else values) * (ids >= 0)
