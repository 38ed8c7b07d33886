"""The built-in approximate search: project, look in the nearest cells, re-rank exactly."""

from __future__ import annotations

from gpuspectral.backends import Array, Backend
from gpuspectral.neighbors.base import Reference
from gpuspectral.neighbors.partition import partition
from gpuspectral.neighbors.projection import choose_projection

CELL_SIZE = 256
"""Smaller cells scan fewer points for the same recall, but cost more to route to and to pack."""


class CellIndex:
    name = "cells"

    def __init__(self, backend: Backend, points: Array, reference: Reference, count: int) -> None:
        self.backend, self.points = backend, points
        self.projection = choose_projection(backend, points, reference, count)
        reduced = self.projection.apply(backend, points)
        self.cells = partition(backend, reduced, max(CELL_SIZE, 2 * count))
        self.order = self.cells.order
        self.most_effort = len(self.cells.router.centres)

    def search(
        self, queries: Array, count: int, effort: int, own: slice | None = None
    ) -> tuple[Array, Array]:
        backend = self.backend
        reduced = self.cells.points[own] if own else self.projection.apply(backend, queries)
        candidates = max(count, self.projection.candidates)
        places = self.cells.search(backend, reduced, candidates, effort, rough=True)
        found = backend.xp.where(places < 0, places, self.order.take(places))
        ids, squares = backend.pair_distances(queries, self.points, found)
        return ids[:, :count], squares[:, :count]
