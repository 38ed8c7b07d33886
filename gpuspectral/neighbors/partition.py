"""Cells of nearby points, and the way from a query to its nearest cells.

The centres of the cells are themselves sorted into cells, and so on, so that no step compares
every point with every centre.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuspectral.backends import Array, Backend
from gpuspectral.neighbors.exact import scan_all
from gpuspectral.neighbors.frame import sample_rows

FLAT_CENTRES = 512
"""Up to this many centres, comparing with them all beats another level."""

CENTRES_PER_CELL = 64
"""The size of the cells that hold centres."""

TRAINING_ROWS = 32
"""Sampled points for each centre."""

LLOYD_STEPS = 3
"""Later steps cost more than their rounder cells save."""

CENTRES_PER_PROBE = 24
"""Centres compared for each one returned, beside ``FLAT_CENTRES / 2`` in any case."""


@dataclass(frozen=True)
class Router:
    """Centres, and the cells that they lie in when they are many."""

    centres: Array
    cells: Cells | None

    def nearest(self, backend: Backend, queries: Array, count: int) -> Array:
        """About the ``count`` nearest centres to each query, nearest first."""
        if self.cells is not None:
            probes = (FLAT_CENTRES // 2 + CENTRES_PER_PROBE * count) // CENTRES_PER_CELL
            return self.cells.search(backend, queries, count, probes, rough=False)
        return scan_all(backend, queries, self.centres, count)[0]


@dataclass(frozen=True)
class Cells:
    """Points sorted by cell: cell c holds ``points[starts[c]:starts[c + 1]]``."""

    points: Array
    order: Array
    """The row that each sorted point came from."""

    starts: Array
    router: Router

    def search(
        self, backend: Backend, queries: Array, count: int, probes: int, rough: bool
    ) -> Array:
        """The places in ``points`` of each query's nearest, among its nearest ``probes`` cells."""
        centres = self.router.centres
        probed = self.router.nearest(backend, queries, min(probes, len(centres)))
        return backend.search_cells(
            queries, self.points, self.starts, centres, probed, count, rough
        )[0]


def partition(backend: Backend, points: Array, cell_size: int) -> Cells:
    """Sort points into cells of about ``cell_size``, by a few k-means steps on a sample."""
    xp = backend.xp
    count = max(1, len(points) // cell_size)
    sample = points[backend.asarray(sample_rows(len(points), TRAINING_ROWS * count))]
    router = _router(backend, sample[backend.asarray(sample_rows(len(sample), count, seed=1))])
    for _ in range(LLOYD_STEPS):
        cell = _assign(backend, router, sample)
        sizes = xp.bincount(cell, minlength=count)[:, None]
        means = backend.segment_sum(sample, cell, count) / xp.maximum(sizes, 1)
        router = _router(backend, xp.where(sizes > 0, means, router.centres).astype(points.dtype))
    order, starts = backend.group(_assign(backend, router, points), count)
    return Cells(take_rows(backend, points, order), order, starts, router)


def take_rows(backend: Backend, table: Array, rows: Array) -> Array:
    """``table[rows]``, on all threads."""
    out = backend.xp.empty((len(rows), table.shape[1]), table.dtype)

    def take(part: slice) -> None:
        out[part] = table.take(rows[part], axis=0)

    backend.map_blocks(take, len(rows), table.itemsize * table.shape[1] + 8)
    return out


def _router(backend: Backend, centres: Array) -> Router:
    """Index centres. They are reordered, which puts neighbouring cells side by side."""
    if len(centres) <= FLAT_CENTRES:
        return Router(centres, None)
    cells = partition(backend, centres, CENTRES_PER_CELL)
    return Router(cells.points, cells)


def _assign(backend: Backend, router: Router, points: Array) -> Array:
    if router.cells is None and points.dtype == np.float32:
        return backend.nearest_centre(points, router.centres[None])[0][0]
    found = backend.map_blocks(
        lambda part: router.nearest(backend, points[part], 1)[:, 0], len(points), 256, large=True
    )
    # A query whose nearest cells are all empty may go anywhere.
    return backend.xp.maximum(backend.xp.concatenate(found), 0)
