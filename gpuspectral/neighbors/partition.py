"""Cells of nearby points, and the way from a query to its nearest cells.

The centres of the cells are themselves sorted into cells, and so on, so that no step compares
every point with every centre.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from gpuspectral.backends import Array, Backend, to_host
from gpuspectral.neighbors.exact import scan_all
from gpuspectral.neighbors.frame import sample_rows

FLAT_CENTRES = 768
"""Up to this many centres, comparing with them all beats another level."""

CENTRES_PER_CELL = 128
"""The size of the cells that hold centres."""

TRAINING_ROWS = 32
"""Sampled points for each centre."""

LLOYD_STEPS = 3
"""Later steps cost more than their rounder cells save."""

CENTRES_PER_PROBE = 24
"""Centres compared for each one returned, beside two cells of them in any case."""


@dataclass(frozen=True)
class Router:
    """Centres, and the cells that they lie in when they are many."""

    centres: Array
    cells: Cells | None

    def nearest(self, backend: Backend, queries: Array, count: int) -> Array:
        """About the ``count`` nearest centres to each query, nearest first."""
        count = min(count, len(self.centres))
        if self.cells is None:
            return scan_all(backend, queries, self.centres, count)[0]
        wider = 2 + CENTRES_PER_PROBE * count // CENTRES_PER_CELL
        probes = self.cells.router.nearest(backend, queries, wider)
        return self.cells.scan(backend, queries, probes, count, rough=False)[0]

    def assign(self, backend: Backend, points: Array) -> Array:
        """The cell of each point."""
        if self.cells is None and points.dtype == np.float32:
            return backend.nearest_centre(points, self.centres[None])[0][0]
        found = backend.map_blocks(
            lambda part: self.nearest(backend, points[part], 1)[:, 0], len(points), 256, large=True
        )
        # A query whose nearest cells are all empty may go anywhere.
        return backend.xp.maximum(backend.xp.concatenate(found), 0)

    def moved(self, move: Callable[[Array], Array]) -> Router:
        """The same router on another device."""
        centres, cells = move(self.centres), self.cells
        if cells is not None:
            cells = Cells(centres, None, move(cells.starts), cells.router.moved(move))
        return Router(centres, cells)


@dataclass(frozen=True)
class Cells:
    """Points sorted by cell: cell c holds ``points[starts[c]:starts[c + 1]]``."""

    points: Array
    order: Array
    """The row that each sorted point came from, where that is needed."""

    starts: Array
    router: Router

    def scan(
        self, backend: Backend, queries: Array, probes: Array, count: int, rough: bool = True
    ) -> tuple[Array, Array]:
        """Each query's nearest in the cells that it probes: places in ``points``, and squares."""
        cells = self.points, self.starts, self.router.centres
        return backend.search_cells(queries, *cells, probes, count, rough)


def partition(
    backend: Backend, points: Array, cell_size: int, router: Router | None = None
) -> Cells:
    """Sort points into new cells of about ``cell_size``, or into those of a router."""
    if router is None:
        count, rows = training_rows(len(points), cell_size)
        router = train_router(backend, take_rows(backend, points, backend.asarray(rows)), count)
    order, starts = backend.group(router.assign(backend, points), len(router.centres))
    return Cells(take_rows(backend, points, order), order, starts, router)


def training_rows(rows: int, cell_size: int, most: int = 2**31) -> tuple[int, np.ndarray]:
    """How many cells to make, and the rows to place them by: at least one each."""
    count = max(1, rows // cell_size)
    return count, sample_rows(rows, max(count, min(most, TRAINING_ROWS * count)))


def train_router(backend: Backend, sample: Array, count: int, tidy: bool = True) -> Router:
    """Place centres by a few k-means steps. ``tidy`` numbers neighbouring cells side by side."""
    xp = backend.xp
    centres = sample[backend.asarray(sample_rows(len(sample), count, seed=1))]
    for _ in range(LLOYD_STEPS):
        router = _router(backend, centres, tidy=False)
        cell = router.assign(backend, sample)
        sizes = xp.bincount(cell, minlength=count)[:, None]
        means = backend.segment_sum(sample, cell, count) / xp.maximum(sizes, 1)
        centres = xp.where(sizes > 0, means, router.centres).astype(sample.dtype)
    return _router(backend, centres, tidy)


def take_rows(backend: Backend, table: Array, rows: Array) -> Array:
    """``table[rows]``, on all threads."""
    out = backend.xp.empty((len(rows), table.shape[1]), table.dtype)

    def take(part: slice) -> None:
        out[part] = table.take(rows[part], axis=0)

    backend.map_blocks(take, len(rows), table.itemsize * table.shape[1] + 8)
    return out


def _router(backend: Backend, centres: Array, tidy: bool) -> Router:
    """Index centres, which reorders them."""
    if len(centres) <= FLAT_CENTRES:
        return Router(_tidied(backend, centres, [0, len(centres)]) if tidy else centres, None)
    count, rows = training_rows(len(centres), CENTRES_PER_CELL)
    upper = train_router(backend, centres[backend.asarray(rows)], count, tidy)
    cells = partition(backend, centres, CENTRES_PER_CELL, upper)
    if tidy:
        points = _tidied(backend, cells.points, to_host(cells.starts).tolist())
        cells = replace(cells, points=points, order=None)
    return Router(cells.points, cells)


def _tidied(backend: Backend, centres: Array, starts: list[int]) -> Array:
    """Put each run of centres in the order of the leaves of its Ward tree, on the host.

    A stretch of cells is then a compact region: sparse products on the graph find their rows in
    the cache, and few queries probe a shard other than their own.
    """
    from scipy.cluster.hierarchy import leaves_list, ward

    host, order = to_host(centres), np.arange(len(centres))
    for first, stop in pairwise(starts):
        if 2 < stop - first <= 2 * FLAT_CENTRES:  # Its time is quadratic.
            order[first:stop] = first + leaves_list(ward(_condensed(host[first:stop])))
    return centres[backend.asarray(order)]


def _condensed(points: np.ndarray) -> np.ndarray:
    """The upper triangle of the distances, by one product."""
    points = (points - points[0]).astype(np.float64)
    products = points @ points.T
    norms = products.diagonal()
    squares = (norms[:, None] + norms - 2 * products)[~np.tri(len(points), dtype=bool)]
    return np.asarray(np.sqrt(np.maximum(squares, 0)))
