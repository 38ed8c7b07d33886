"""The work on one shard of a search in pieces. It runs in this process or on a Dask worker.

Each task takes and returns host arrays, so that a device holds only what it is working on.
Vertices are numbered in cell order, and a shard is a run of them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuspectral.backends import Array, Backend, to_host
from gpuspectral.neighbors.exact import ExactIndex, nearest_of, sorted_by
from gpuspectral.neighbors.frame import Frame
from gpuspectral.neighbors.partition import Cells, Router
from gpuspectral.neighbors.projection import Projection
from gpuspectral.neighbors.rows import Rows, Table
from gpuspectral.neighbors.search import drop_self

Lists = tuple[np.ndarray, ...]
"""Candidates (q, c) in no order: vertices, squared distances, and squares in the projection."""


@dataclass(frozen=True)
class Plan:
    """What all shards have in common, on the host."""

    frame: Frame | None
    projection: Projection
    router: Router
    effort: int

    cell_starts: np.ndarray
    shard_starts: np.ndarray

    @cached_property
    def shards_of_cell(self) -> np.ndarray:
        """(span, cells + 1): the shards that hold each cell, or -1. The last is for probe -1."""
        first, last = (
            np.searchsorted(self.shard_starts, vertices, side="right") - 1
            for vertices in (self.cell_starts[:-1], self.cell_starts[1:] - 1)
        )
        last[self.cell_starts[:-1] == self.cell_starts[1:]] = -1
        shards = first + np.arange((last - first).max() + 1)[:, None]
        return np.pad(np.where(shards <= last, shards, -1), ((0, 0), (0, 1)), constant_values=-1)


@dataclass(frozen=True)
class Finds:
    """What some vertices found in a shard not their own. Most find little, so rows are packed."""

    vertices: np.ndarray
    starts: np.ndarray
    columns: Lists


class _Shard:
    """The cell search over one shard: the cells are those of all points, and most are empty."""

    def __init__(self, backend: Backend, plan: Plan, piece: Table, number: int) -> None:
        self.backend, self.plan, self.first = backend, plan, int(plan.shard_starts[number])
        self.points = Rows(backend, piece, plan.frame)[:]
        self.projection = plan.projection.moved(backend.asarray)
        starts = backend.asarray(np.clip(plan.cell_starts - self.first, 0, len(piece)))
        reduced = self.projection.apply(backend, self.points)
        self.cells = Cells(reduced, None, starts, plan.router.moved(backend.asarray))
        width = plan.projection.candidates
        self.row_bytes = 16 * piece.shape[1] + 128 * width + 32 * plan.effort

    def scan(self, reduced: Array) -> tuple[Array, Array, Array]:
        """Probes, candidates, and their float32 squares in the projection."""
        probes = self.cells.router.nearest(self.backend, reduced, self.plan.effort)
        places, rough = self.cells.scan(self.backend, reduced, probes, self.projection.candidates)
        return probes, places, rough.astype(np.float32, copy=False)

    def measure(self, queries: Array, places: Array, rough: Array) -> Lists:
        backend, xp, width = self.backend, self.backend.xp, places.shape[1]
        ids, squares = backend.pair_distances(queries, self.points, places)
        # That sorted the ids by distance. Sorting both by id lines the two distances up again.
        ids, squares = sorted_by(backend, ids, ids, squares, count=width, stable=False)
        (rough,) = sorted_by(backend, places, rough, count=width, stable=False)
        columns = xp.where(ids < 0, ids, ids + self.first), squares.astype(np.float32), rough
        return tuple(map(to_host, columns))


def search_home(
    backend: Backend, plan: Plan, piece: Table, number: int
) -> tuple[Lists, tuple[np.ndarray, list[np.ndarray]]]:
    """Search a shard for its own points.

    Returns their lists; the square below which a point of another shard would enter each list;
    and for every shard, the vertices that must visit it.
    """
    xp, shard = backend.xp, _Shard(backend, plan, piece, number)
    shards_of_cell = backend.asarray(plan.shards_of_cell)
    shape = len(piece), plan.projection.candidates
    lists = tuple(np.empty(shape, kind) for kind in (np.int32, np.float32, np.float32))
    bounds, visits = (
        np.empty(len(piece), np.float32),
        np.empty((len(plan.shard_starts), len(piece)), bool),
    )

    def search(part: slice) -> None:
        probes, places, rough = shard.scan(shard.cells.points[part])
        for whole, found in zip(
            lists, shard.measure(shard.points[part], places, rough), strict=True
        ):
            whole[part] = found
        probed = xp.zeros((len(visits), len(probes)), bool)
        for shards in shards_of_cell:
            probed[shards.take(probes), xp.arange(len(probes))[:, None]] = True
        bounds[part], visits[:, part] = to_host(rough[:, -1]), to_host(probed)

    backend.map_blocks(search, len(piece), shard.row_bytes + len(visits), large=True)
    visits[number] = False
    return lists, (
        bounds,
        [shard.first + np.flatnonzero(row).astype(np.int32) for row in visits[:-1]],
    )


def visit(
    backend: Backend,
    plan: Plan,
    piece: Table,
    number: int,
    visitors: Table,
    vertices: np.ndarray,
    bounds: np.ndarray,
) -> Finds:
    """Search a shard for points of other shards. Only what is within a bound is measured."""
    xp, shard = backend.xp, _Shard(backend, plan, piece, number)
    rows = Rows(backend, visitors, plan.frame)

    def search(part: slice) -> Lists:
        queries = rows[part]
        _, places, rough = shard.scan(shard.projection.apply(backend, queries))
        within = rough < backend.asarray(bounds[part])[:, None]
        lucky = xp.flatnonzero(within[:, 0])
        places = xp.where(within[lucky], places[lucky], -1)
        found = shard.measure(queries[lucky], places, rough[lucky])
        real = found[0] >= 0
        return vertices[part][to_host(lucky)], real.sum(axis=1), *(each[real] for each in found)

    parts = backend.map_blocks(search, len(vertices), shard.row_bytes, large=True)
    lucky, sizes, *columns = map(np.concatenate, zip(*parts, strict=True))
    return Finds(lucky, np.append(0, np.cumsum(sizes)), tuple(columns))


def settle(
    backend: Backend, lists: Lists, finds: list[Finds], first: int, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """A shard's neighbours and their squares.

    The candidates are those nearest in the projection over all shards, just as in one piece, so
    the result does not depend on how the points were cut up.
    """
    xp, (rows, width) = backend.xp, lists[0].shape

    def merge(part: slice) -> Lists:
        best = tuple(backend.asarray(column[part]).copy() for column in lists)
        for find in finds:
            low, high = np.searchsorted(find.vertices, [first + part.start, first + part.stop])
            if low < high:
                at = backend.asarray(find.vertices[low:high] - (first + part.start))
                found = tuple(map(backend.asarray, _unpack(find, low, high)))
                known = tuple(column[at] for column in best)
                merged = nearest_of(backend, width, known, found, stable=False)
                for column, values in zip(best, merged, strict=True):
                    column[at] = values
        ids, squares = sorted_by(backend, best[1], *best[:2], count=count + 1, stable=False)
        own = xp.arange(first + part.start, first + part.stop, dtype=np.int32)
        return tuple(map(to_host, drop_self(backend, own, ids, squares)))

    ids, squares = map(
        np.concatenate, zip(*backend.map_blocks(merge, rows, 96 * width, large=True), strict=True)
    )
    return ids, squares


def _unpack(finds: Finds, low: int, high: int) -> Lists:
    starts = finds.starts[low : high + 1]
    sizes = np.diff(starts)
    filled = np.arange(sizes.max()) < sizes[:, None]
    tables = []
    for column, blank in zip(finds.columns, (-1, np.inf, np.inf), strict=True):
        tables.append(np.full(filled.shape, blank, column.dtype))
        tables[-1][filled] = column[starts[0] : starts[-1]]
    return tuple(tables)


def compare_all(
    backend: Backend, frame: Frame | None, queries: Table, piece: Table, first: int, count: int
) -> Lists:
    """The exact nearest rows of a piece that starts at row ``first``, and their squares."""
    rows, index = Rows(backend, queries, frame), ExactIndex(backend, Rows(backend, piece, frame)[:])
    count = min(count, len(piece))
    row_bytes = 16 * piece.shape[1] + 64 * count
    found = backend.map_blocks(
        lambda part: tuple(map(to_host, index.search(rows[part], count))),
        len(rows),
        row_bytes,
        large=True,
    )
    ids, squares = map(np.concatenate, zip(*found, strict=True))
    return ids + first, squares


def combine(backend: Backend, count: int, *lists: Lists) -> Lists:
    """The nearest in several results of ``compare_all``."""
    on_device = (tuple(map(backend.asarray, columns)) for columns in lists)
    return tuple(map(to_host, nearest_of(backend, count, *on_device)))
