"""Exact search: every query against every point."""

from __future__ import annotations

import numpy as np

from gpuspectral.backends import Array, Backend

SPARE = 4
"""Extra candidates, so that rounding in the products cannot push a true neighbour out."""

BLURRED = 1e-4
"""Below this share of a query's squared norm, float32 products cannot rank squared distances."""


def scan_all(backend: Backend, queries: Array, points: Array, count: int) -> tuple[Array, Array]:
    """``search_cells`` with one cell that holds everything."""
    xp = backend.xp
    starts = backend.asarray(np.array([0, len(points)], np.int64))
    origin = xp.zeros((1, points.shape[1]), points.dtype)
    probes = xp.zeros((len(queries), 1), np.int32)
    return backend.search_cells(queries, points, starts, origin, probes, count)


class ExactIndex:
    name = "exact"
    most_effort = 0

    def __init__(self, backend: Backend, points: Array) -> None:
        self.backend, self.points = backend, points
        self.order = backend.xp.arange(len(points), dtype=np.int32)

    def search(
        self, queries: Array, count: int, effort: int = 0, own: slice | None = None
    ) -> tuple[Array, Array]:
        backend, points = self.backend, self.points
        candidates, _ = scan_all(backend, queries, points, count + SPARE)
        ids, squares = backend.pair_distances(queries, points, candidates)
        if points.dtype == np.float32:
            blurred = squares[:, -1] < BLURRED * (queries * queries).sum(axis=1)
            again = backend.xp.flatnonzero(blurred)
            if len(again):
                wide = ExactIndex(backend, points.astype(np.float64))
                found = wide.search(queries[again].astype(np.float64), count)
                ids[again, :count], squares[again, :count] = found
        return ids[:, :count], squares[:, :count]


def nearest_of(
    backend: Backend, count: int, *lists: tuple[Array, ...], stable: bool = True
) -> tuple[Array, ...]:
    """Merge lists for the same queries. Each is columns (q, any); its last holds the distances."""
    columns = [backend.xp.concatenate(parts, axis=1) for parts in zip(*lists, strict=True)]
    return sorted_by(backend, columns[-1], *columns, count=count, stable=stable)


def sorted_by(
    backend: Backend, keys: Array, *columns: Array, count: int, stable: bool = True
) -> tuple[Array, ...]:
    """The first ``count`` entries in each row of the columns, in the order of the keys.

    Keys in no order sort several times faster if ties may fall either way.
    """
    xp = backend.xp
    places = xp.argsort(keys, axis=1, kind="stable" if stable else None)[:, :count]
    places = places + xp.arange(len(keys))[:, None] * keys.shape[1]
    return tuple(column.take(places) for column in columns)
