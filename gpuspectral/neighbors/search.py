"""Choose a search, tune it until its measured recall is high enough, and run it in one piece."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpuspectral.backends import Array, Backend
from gpuspectral.neighbors.base import Index, Reference
from gpuspectral.neighbors.cells import CellIndex
from gpuspectral.neighbors.exact import ExactIndex, nearest_of
from gpuspectral.neighbors.projection import Projection, choose_projection
from gpuspectral.neighbors.rows import Rows
from gpuspectral.neighbors.store import even_starts, slices
from gpuspectral.neighbors.tuning import REFERENCE_QUERIES, pool_size, reference_rows, tune
from gpuspectral.progress import advance

EXACT_WORK = 3e9
"""Multiply-adds up to which an exact search ends sooner than an index is built and tuned."""

EXACT_PAIRS = 1e7
"""The same for wide points, whose index takes longer to build as well."""

TREE_DIMENSIONS = 3
"""Beyond this a k-d tree is far slower than cells."""


@dataclass(frozen=True)
class Neighbors:
    """Each point's nearest others. Vertex v is the point ``order[v]``, and ids are vertices.

    The order keeps near points together, so that products with the graph hit the cache.
    """

    order: Array
    ids: Array
    """(m, count) int32, nearest first, without the vertex itself."""

    distances: Array
    """(m, count) float32 Euclidean distances, in the points' frame."""

    recall: float
    method: str


@dataclass(frozen=True)
class Searcher:
    """An index with the effort that it needs, and the recall measured at that effort."""

    backend: Backend
    points: Array
    index: Index
    count: int
    effort: int = 0
    recall: float = 1.0

    def search(self, queries: Array, own: slice | None = None) -> tuple[Array, Array]:
        """Rows of the points and squared distances, (q, count), with none missing."""
        ids, squares = self.index.search(queries, self.count, self.effort, own)
        short = self.backend.xp.flatnonzero(ids[:, -1] < 0)
        if len(short):  # Far-off queries can meet nothing but tiny cells.
            exact = ExactIndex(self.backend, self.points)
            ids[short], squares[short] = exact.search(queries[short], self.count)
        return ids, squares

    @property
    def row_bytes(self) -> int:
        """Scratch memory for one query."""
        return 2 * self.points.itemsize * self.points.shape[1] + 64 * self.count + 16 * self.effort


def find_neighbors(
    backend: Backend, points: Rows | Array, count: int, method: str = "auto"
) -> Neighbors:
    """The ``count`` nearest others of each of the distinct points (m, d), for ``count < m``."""
    xp = backend.xp
    if not count:
        alone = xp.zeros((1, 0), np.int32)
        return Neighbors(xp.zeros(1, np.int32), alone, alone.astype(np.float32), 1.0, "exact")
    points = points[:]
    searcher = build_searcher(backend, points, count + 1, method)
    order = searcher.index.order
    vertex = invert(backend, order)
    ids = xp.empty((len(points), count), np.int32)
    distances = xp.empty(ids.shape, np.float32)

    def search(part: slice) -> None:
        found, squares = searcher.search(points.take(order[part], axis=0), part)
        found, squares = drop_self(backend, order[part], found, squares)
        ids[part], distances[part] = vertex.take(found), xp.sqrt(squares)
        advance(len(found) / len(points))

    backend.map_blocks(search, len(points), searcher.row_bytes, large=True)
    return Neighbors(order, ids, distances, searcher.recall, searcher.index.name)


def nearest_points(
    backend: Backend, points: Rows | Array, queries: Array, count: int
) -> tuple[Array, Array]:
    """The ``count <= m`` nearest of the points to other queries: rows and squared distances."""

    def among(piece: slice) -> tuple[Array, Array]:
        most = min(count, piece.stop - piece.start)
        searcher = build_searcher(backend, points[piece], most, queries=queries)
        found = backend.map_blocks(
            lambda at: searcher.search(queries[at]), len(queries), searcher.row_bytes, large=True
        )
        ids, squares = (backend.xp.concatenate(parts) for parts in zip(*found, strict=True))
        return ids + piece.start, squares

    first, *others = slices(even_starts(len(points), getattr(points, "piece_rows", len(points))))
    best = among(first)
    for piece in others:
        ids, squares = nearest_of(backend, count, best, among(piece))
        best = ids, squares
    return best


def resolve_method(backend: Backend, method: str, queries: int, rows: int, dim: int) -> str:
    """``"tree"`` or ``"exact"`` where one of them should serve, and else ``method`` as it is."""
    if method not in ("auto", "exact", "cells", *backend.searches):
        raise ValueError(
            f"The neighbor search {method!r} does not run on {backend.name}: 'tree' needs the CPU, "
            "and 'faiss' needs CUDA with faiss-gpu (the cuda12 extra)."
        )
    if method in ("auto", "exact") and dim <= TREE_DIMENSIONS and "tree" in backend.searches:
        return "tree"
    small = (
        queries * rows <= max(EXACT_WORK / (dim + 16), EXACT_PAIRS)
        or queries <= 8 * REFERENCE_QUERIES
    )
    return "exact" if method == "auto" and small and "faiss" not in backend.searches else method


def build_searcher(
    backend: Backend, points: Array, count: int, method: str = "auto", queries: Array | None = None
) -> Searcher:
    """The fastest search that reaches ``RECALL`` on the queries, or on the points themselves."""
    own = queries is None
    queries = points if queries is None else queries
    method = resolve_method(backend, method, len(queries), *points.shape)
    if method == "tree":
        from gpuspectral.neighbors.tree import TreeIndex

        return Searcher(backend, points, TreeIndex(points), count)
    exact = Searcher(backend, points, ExactIndex(backend, points), count)
    if method == "exact":
        return exact

    sample = queries[backend.asarray(reference_rows(*queries.shape))]
    reference = Reference(sample, *exact.index.search(sample, pool_size(len(points), count), 0))
    for index in _indexes(backend, points, reference, count, method):
        if tuned := tune(index, reference, count, own):
            return Searcher(backend, points, index, count, *tuned)
    return exact


def invert(backend: Backend, order: Array) -> Array:
    """The permutation that undoes ``order``."""
    inverse = backend.xp.empty_like(order)
    inverse[order] = backend.xp.arange(len(order), dtype=order.dtype)
    return inverse


def drop_self(backend: Backend, own: Array, ids: Array, squares: Array) -> tuple[Array, Array]:
    """Take ``own[i]`` out of list i, or the last entry where a search missed it."""
    xp = backend.xp
    if int(xp.abs(ids[:, 0] - own).max()) == 0:  # CuPy would compile for seconds for ``all``.
        return ids[:, 1:], squares[:, 1:]
    passed = xp.cumsum(ids[:, :-1] == own[:, None], axis=1) > 0
    return xp.where(passed, ids[:, 1:], ids[:, :-1]), xp.where(
        passed, squares[:, 1:], squares[:, :-1]
    )


def _indexes(
    backend: Backend, points: Array, reference: Reference, count: int, method: str
) -> Iterator[Index]:
    """The indexes to try, in turn."""
    if method != "cells" and "faiss" in backend.searches:
        from gpuspectral.neighbors.faiss import faiss_index

        index = faiss_index(backend, points, count)
        if index is not None:
            yield index
    projection = choose_projection(backend, points, reference, count)
    yield CellIndex(backend, points, projection, count)
    if projection.basis is not None:
        yield CellIndex(backend, points, Projection(None, count + 1), count)
