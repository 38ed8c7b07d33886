"""The built-in approximate search: project, look in the nearest cells, re-rank exactly."""

from __future__ import annotations

from gpuspectral.backends import Array, Backend
from gpuspectral.neighbors.partition import Router, partition
from gpuspectral.neighbors.projection import Projection

CELL_SIZE = 256
"""Smaller cells scan fewer points for the same recall, but cost more to route to and to pack."""


def cell_size(count: int) -> int:
    return max(CELL_SIZE, 2 * count)


class CellIndex:
    name = "cells"

    def __init__(
        self,
        backend: Backend,
        points: Array,
        projection: Projection,
        count: int,
        router: Router | None = None,
    ) -> None:
        """An index for ``count`` neighbours, in cells of its own or in those of ``router``."""
        self.backend, self.points, self.projection = backend, points, projection
        reduced = projection.apply(backend, points)
        self.cells = partition(backend, reduced, cell_size(count), router)
        self.order = self.cells.order
        self.most_effort = len(self.cells.router.centres)

    def search(
        self, queries: Array, count: int, effort: int, own: slice | None = None
    ) -> tuple[Array, Array]:
        backend, cells = self.backend, self.cells
        reduced = cells.points[own] if own else self.projection.apply(backend, queries)
        probes = cells.router.nearest(backend, reduced, effort)
        places, _ = cells.scan(backend, reduced, probes, max(count, self.projection.candidates))
        found = backend.xp.where(places < 0, places, self.order.take(places))
        ids, squares = backend.pair_distances(queries, self.points, found)
        return ids[:, :count], squares[:, :count]
