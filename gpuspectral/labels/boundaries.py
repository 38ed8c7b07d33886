"""Shorten the boundaries between parts of a limited size, by many moves at once.

This follows Jet (Gilbert, Madduri, Boman and Rajamanickam, 2024). Moves that gain may overfill a
part; other rounds then move out what costs least, and the best state within the limit is kept.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuspectral.backends import Array, Backend, Matrix, to_host

BOLDNESS = 0.5
"""A move is tried if it loses less than this share of the vertex's links within its part."""

PATIENCE = 2
PROGRESS = 0.01
"""Refinement ends after ``PATIENCE`` rounds that gain less than this share. Twice the time would
shorten cuts by 3% more."""

MOST_ROUNDS = 40

FLOOR = 0.9
"""No part gives up vertices below this share of the mean size."""

FEW_PARTS = 16
"""Up to this many parts, a dense table of each vertex's links to each part is the fastest."""


def refine(
    backend: Backend,
    weights: Matrix,
    mass: Array,
    labels: Array,
    count: int,
    limit: float,
    near: Array,
) -> tuple[Array, Array]:
    """Labels with a shorter cut, and no part's mass above ``limit`` if that can be reached.

    ``near`` is a mask that covers the vertices on a boundary. The new mask is returned too.
    """
    xp = backend.xp
    labels, outside = labels.copy(), xp.zeros(len(labels), np.float32)
    eager = ((1 - BOLDNESS) / (2 - BOLDNESS) * backend.row_sums(weights)).astype(np.float32)
    load = to_host(backend.segment_sum(mass, labels, count))
    floor, resting = max(1.0, FLOOR * load.mean()), xp.zeros(0, np.int64)
    best, kept, stale, excess = (np.inf, np.inf), (labels, near), 0, 0.0
    for _ in range(MOST_ROUNDS):
        rows = _Rows.of(backend, weights, labels, xp.flatnonzero(near))
        outside[rows.vertices] = rows.total(rows.part != rows.own.take(rows.row))
        before, excess = excess, (load - limit).clip(0).sum()
        state = excess, float(outside.sum())
        if state < (best[0], best[1] * (1 - PROGRESS)):
            stale = 0
        elif excess <= best[0] or 0 < before <= excess:
            stale += 1
        if state < best:
            best, kept = state, (labels.copy(), outside > 0)
        if stale >= PATIENCE + (best[0] > 0) or best == (0, 0):
            break
        if excess:
            # A part with no boundary, or one that has stalled, must give up inner vertices too.
            able = xp.flatnonzero((outside > 0) | bool(0 < before <= excess))
            able = able[backend.asarray(load > limit).take(labels.take(able))]
            moved, target = _evictions(_Rows.of(backend, weights, labels, able), mass, limit - load)
        else:
            able = outside > eager
            able[resting] = False
            rows = _Rows.of(backend, weights, labels, xp.flatnonzero(able))
            moved, target = _improvements(rows, mass, load - floor)
            resting = moved
        ends = xp.stack([labels.take(moved), target])
        left, came = to_host(backend.segment_sum(mass.take(moved), ends, count))
        load += came - left
        near = xp.zeros(len(labels), bool)
        labels[moved], near[moved] = target, True
        near[_Rows.of(backend, weights, labels, moved).column] = True
    return kept


def running_totals(backend: Backend, values: Array, keys: Array, count: int) -> Array:
    """Each value plus the earlier ones that have its key."""
    xp = backend.xp
    order, starts = backend.group(keys, count)
    sums = xp.concatenate([xp.zeros(1), xp.cumsum(values.take(order))])
    totals = xp.empty(len(values))
    totals[order] = sums[1:]
    return totals - sums.take(starts).take(keys)


@dataclass(frozen=True)
class _Rows:
    """The links of some vertices, and the parts that they lead to."""

    backend: Backend
    vertices: Array
    own: Array
    starts: Array
    row: Array
    """For each link, the place of its vertex in ``vertices``."""

    column: Array
    part: Array
    weight: Array

    @classmethod
    def of(cls, backend: Backend, weights: Matrix, labels: Array, vertices: Array) -> _Rows:
        xp = backend.xp
        first = weights.indptr.take(vertices)
        lengths = weights.indptr.take(vertices + 1) - first
        starts = xp.concatenate([xp.zeros(1, np.int64), lengths.cumsum()])
        row = xp.repeat(xp.arange(len(vertices)), lengths)
        entries = xp.arange(len(row)) + (first - starts[:-1]).take(row)
        column = weights.indices.take(entries)
        own, part = labels.take(vertices), labels.take(column)
        return cls(backend, vertices, own, starts, row, column, part, weights.data.take(entries))

    def total(self, factors: Array) -> Array:
        """For each vertex, the sum of its links' weights times their factors."""
        return self.backend.segment_sum(self.weight * factors, self.row, len(self.vertices))

    def best_part(self, allowed: Array, count: int) -> tuple[Array, Array]:
        """The part in which each vertex's allowed links weigh most, and that weight."""
        backend, xp, size = self.backend, self.backend.xp, len(self.vertices)
        weight = self.weight * allowed
        if count <= FEW_PARTS:
            sums = backend.segment_sum(weight, self.row * count + self.part, size * count)
            best = sums.reshape(size, count).argmax(axis=1)
            return best.astype(np.int32), sums.take(xp.arange(size) * count + best)
        # In a graph of the parts followed by these vertices, links to one part merge into one.
        starts, nodes = xp.concatenate([xp.zeros(count, np.int64), self.starts]), count + size
        links = backend.csr(weight, self.part, starts, (nodes, nodes))
        links = backend.contract(links, xp.arange(nodes, dtype=np.int32), nodes)
        best, strength = backend.strongest_neighbor(links, xp.ones(nodes))
        best = xp.where(strength > 0, best, 0)[count:]
        return best, self.total(allowed & (self.part == best.take(self.row)))


def _improvements(rows: _Rows, mass: Array, spare: np.ndarray) -> tuple[Array, Array]:
    """The moves that lose nothing if all neighbours with better moves make theirs."""
    backend, xp, count = rows.backend, rows.backend.xp, len(spare)
    own = rows.own.take(rows.row)
    target, pull = rows.best_part(rows.part != own, count)
    hold = rows.total(rows.part == own)
    tried = xp.flatnonzero(pull > (1 - BOLDNESS) * hold)
    tried = tried.take(xp.argsort((hold - pull).take(tried), kind="stable"))
    turn = xp.full(len(mass), len(tried), np.int32)
    turn[rows.vertices.take(tried)] = xp.arange(len(tried), dtype=np.int32)
    theirs = turn.take(rows.column)
    bound = xp.concatenate([target.take(tried), xp.zeros(1, np.int32)]).take(theirs)
    part = xp.where(theirs < turn.take(rows.vertices).take(rows.row), bound, rows.part)
    gain = rows.total((part == target.take(rows.row)).astype(np.int8) - (part == own))
    made = tried[gain.take(tried) >= 0]
    moved, own = rows.vertices.take(made), rows.own.take(made)
    fits = running_totals(backend, mass.take(moved), own, count) <= backend.asarray(spare).take(own)
    return moved[fits], target.take(made)[fits]


def _evictions(rows: _Rows, mass: Array, room: np.ndarray) -> tuple[Array, Array]:
    """The cheapest moves that take the excess out of overfull parts, and overfill no other."""
    backend, xp, count = rows.backend, rows.backend.xp, len(room)
    size, space = mass.take(rows.vertices), backend.asarray(room)
    target, pull = rows.best_part(space.take(rows.part) >= size.take(rows.row), count)
    loss = (rows.total(rows.part == rows.own.take(rows.row)) - pull) / size
    order = xp.flatnonzero(size <= float(room.max()))
    order = order.take(xp.argsort(loss.take(order), kind="stable"))
    weight, own = size.take(order), rows.own.take(order)
    order = order[running_totals(backend, weight, own, count) - weight < -space.take(own)]

    # Vertices that touch no part with room fill the emptiest parts.
    size, adrift = size.take(order), pull.take(order) == 0
    roomy = np.argsort(-room, kind="stable")
    ladder = backend.asarray(np.cumsum(room[roomy].clip(0))[:-1])
    far = backend.asarray(roomy, np.int32).take(xp.searchsorted(ladder, xp.cumsum(size * adrift)))
    target = xp.where(adrift, far, target.take(order))
    fits = running_totals(backend, size, target, count) <= space.take(target)
    return rows.vertices.take(order[fits]), target[fits]
