"""The cell search on points that no one device holds.

The projection, the cells and the effort are chosen from samples, as they are in one piece. The
points are then sorted by cell and cut into shards. Each shard is searched for its own points, and
then for the visitors from other shards that probe one of its cells. Only a shard and as many
visitors are on a device at once.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpuspectral.backends import Backend, to_host
from gpuspectral.neighbors import lists
from gpuspectral.neighbors.base import Reference
from gpuspectral.neighbors.cells import CellIndex, cell_size
from gpuspectral.neighbors.frame import Frame
from gpuspectral.neighbors.partition import Router, train_router, training_rows
from gpuspectral.neighbors.projection import Projection, choose_projection
from gpuspectral.neighbors.rows import Rows, Table
from gpuspectral.neighbors.search import Neighbors, drop_self, invert
from gpuspectral.neighbors.store import Handle, Store, even_starts, slices
from gpuspectral.neighbors.tuning import RECALL, hit_rates, pool_size, reference_rows, tune
from gpuspectral.progress import advance, log


def search_in_pieces(store: Store, frame: Frame | None, count: int, exact: bool) -> Neighbors:
    """The ``count >= 1`` nearest others of each of a store's distinct rows."""
    found = None if exact else _search_cells(store, frame, count)
    if found is None:
        order = np.arange(len(store), dtype=np.int32)
        found = order, *_search_exactly(store, frame, order, count), 1.0, "exact"
    order, ids, squares, recall, method = found
    order, ids, distances = map(store.backend.asarray, (order, ids, np.sqrt(squares, out=squares)))
    return Neighbors(order, ids, distances, recall, method)


def _search_cells(
    store: Store, frame: Frame | None, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float, str] | None:
    """The order, neighbours, squares, recall and method; None if cells cannot reach ``RECALL``."""
    backend, points = store.backend, Rows(store.backend, store.table, frame)
    sample = reference_rows(*store.shape)
    pool = _nearest(store, frame, store.pick(sample), pool_size(len(store), count + 1))
    reference = Reference(points[sample], *map(backend.asarray, next(store.gather([pool]))))
    projection = choose_projection(backend, points, reference, count + 1)
    router = _train(store, frame, projection, count + 1)
    # No index holds all the points, but only those near the sample can get into its lists.
    near = points[backend.xp.unique(reference.ids)]
    tuned = tune(
        CellIndex(backend, near, projection, count + 1, router), reference, count + 1, True
    )
    del near
    if tuned is None:
        return None

    projection, router = projection.moved(to_host), router.moved(to_host)
    common = store.share((frame, projection, router))
    cell = np.concatenate([*store.gather(store.submit(_assign, common, p) for p in store.pieces)])
    order, starts = map(to_host, backend.group(backend.asarray(cell), len(router.centres)))
    shards = store.regroup(order, _cut(starts, store.starts))
    plan = lists.Plan(frame, projection, router, tuned[0], starts, shards.starts)
    vertices = to_host(invert(backend, backend.asarray(order)))[sample]
    while True:
        ids, squares = _search_shards(shards, plan, count)
        if len(short := np.flatnonzero(ids[:, -1] < 0)):  # They met nothing but tiny cells.
            ids[short], squares[short] = _search_exactly(shards, frame, short, count)
        recall = float(hit_rates(reference, squares[vertices], count + 1).mean())
        if recall >= RECALL:
            return order, ids, squares, recall, "cells"
        if plan.effort >= len(router.centres):
            return None
        wider = replace(
            plan.projection, candidates=min(2 * plan.projection.candidates, 8 * (count + 8))
        )
        plan = replace(plan, projection=wider, effort=2 * plan.effort)


def _search_shards(shards: Store, plan: lists.Plan, count: int) -> tuple[np.ndarray, np.ndarray]:
    shared, numbers = shards.share(plan), range(len(shards.pieces))

    def search_home(number: int) -> Handle:
        return shards.submit(lists.search_home, shared, shards.pieces[number], number)

    homes = shards.keep(map(search_home, numbers), progress=0.6 / len(numbers))
    bounds, visitors = zip(*shards.gather(shards.submit(_item, h, 1) for h in homes), strict=True)
    bound, most = np.concatenate(bounds), shards.largest

    batches = []
    for number, guests in enumerate(map(np.concatenate, zip(*visitors, strict=True))):
        batches += [
            (number, guests[at]) for at in slices(even_starts(len(guests), most)) if len(guests)
        ]
    visits = sum(len(guests) for _, guests in batches) / len(shards)
    log.info("%d shards; a point visits %.2f beside its own", len(numbers), visits)

    def visit(number: int, guests: np.ndarray) -> Handle:
        visitors = shards.pick(guests), guests, bound[guests]
        return shards.submit(lists.visit, shared, shards.pieces[number], number, *visitors)

    finds = shards.keep((visit(*batch) for batch in batches), progress=0.4 / max(1, len(batches)))
    hosts = [set(np.unique(shards.owners(guests)).tolist()) for _, guests in batches]

    def settle(number: int, part: slice) -> Handle:
        found = [find for find, owners in zip(finds, hosts, strict=True) if number in owners]
        home, homes[number] = shards.submit(_item, homes[number], 0), None  # To free it.
        return shards.submit(lists.settle, home, found, part.start, count)

    ids, squares = (np.empty((len(shards), count), kind) for kind in (np.int32, np.float32))
    settled = shards.gather(map(settle, numbers, shards.parts))
    for part, found in zip(shards.parts, settled, strict=True):
        ids[part], squares[part] = found
    return ids, squares


def _search_exactly(
    store: Store, frame: Frame | None, rows: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The true nearest others of these rows."""
    backend, parts = store.backend, slices(even_starts(len(rows), store.largest))
    ids, squares = (np.empty((len(rows), count), kind) for kind in (np.int32, np.float32))
    found = store.gather(_nearest(store, frame, store.pick(rows[at]), count + 1) for at in parts)
    for at, columns in zip(parts, found, strict=True):
        ids[at], squares[at] = map(
            to_host, drop_self(backend, *map(backend.asarray, (rows[at], *columns)))
        )
        advance(len(columns[0]) / len(store))
    return ids, squares


def _nearest(store: Store, frame: Frame | None, queries: Handle, count: int) -> Handle:
    """The true nearest rows to a table of queries, and their squares."""
    best = None
    for piece, part in zip(store.pieces, store.parts, strict=True):
        found = store.submit(lists.compare_all, frame, queries, piece, part.start, count)
        best = found if best is None else store.submit(lists.combine, count, best, found)
    return best


def _train(store: Store, frame: Frame | None, projection: Projection, count: int) -> Router:
    """Place the cells, by a projected sample that takes no more room than two pieces."""
    width = store.shape[1] if projection.basis is None else projection.basis.shape[1]
    most = 2 * store.largest * store.shape[1] // width
    cells, rows = training_rows(len(store), cell_size(count), most)
    common = store.share((frame, projection.moved(to_host)))
    jobs = zip(store.pieces, store.within(rows), strict=True)
    found = store.gather(store.submit(_project, common, *job) for job in jobs if len(job[1]))
    return train_router(store.backend, store.backend.asarray(np.concatenate([*found])), cells)


def _cut(cell_starts: np.ndarray, even: np.ndarray) -> np.ndarray:
    """Move each cut back to the start of its cell, unless that cell is a good part of a shard."""
    snapped = cell_starts[np.searchsorted(cell_starts, even, side="right") - 1]
    return np.where(8 * (even - snapped) < np.diff(even).min(), snapped, even)


def _project(
    backend: Backend, common: tuple[Frame | None, Projection], piece: Table, rows: np.ndarray
) -> np.ndarray:
    frame, projection = common
    points = Rows(backend, piece, frame)[rows]
    return to_host(projection.moved(backend.asarray).apply(backend, points))


def _assign(
    backend: Backend, common: tuple[Frame | None, Projection, Router], piece: Table
) -> np.ndarray:
    frame, projection, router = common
    reduced = projection.moved(backend.asarray).apply(backend, Rows(backend, piece, frame)[:])
    return to_host(router.moved(backend.asarray).assign(backend, reduced))


def _item(backend: Backend, pair: tuple[object, object], index: int) -> object:
    return pair[index]
