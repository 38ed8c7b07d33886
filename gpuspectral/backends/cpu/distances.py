"""Numba loops over distances between points.

Tiles are computed in registers, ``ROWS`` rows against a transposed panel of ``LANES`` points, and
selection reads them from the first-level cache. With the few dimensions that a search runs in,
BLAS would spend as long packing, writing and re-reading a tile as computing it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import register_jitable

from gpuspectral.backends.base import Array
from gpuspectral.backends.cpu.lanes import (
    LANES,
    add,
    less_bits,
    load,
    load_first,
    loop,
    multiply_add,
    prefetch,
    prefetch_lanes,
    shift_up,
    splat,
    store,
    store_first,
    subtract,
    total,
    where_less,
)

ROWS = 6
"""Rows of a tile: twelve accumulator registers, as in BLAS micro-kernels."""

STRIP = 1024
"""The most points that a row meets at once: ``ROWS`` rows of distances stay in the cache."""

WORD = 64
"""Distances that are tested against a list's worst with one branch."""

_part = register_jitable(_nrt=False, error_model="numpy", forceinline=True)
"""Part of a loop. It needs no entry from Python and counts no references, which cost atomics."""


@_part
def _term(value: Any, column: Any, so_far: Any) -> Any:
    """Add one coordinate: a product in float32, a squared difference in float64."""
    if isinstance(value, np.float64):
        column = subtract(column, splat(value))
        return multiply_add(column, column, so_far)
    return multiply_add(splat(value), column, so_far)


@_part
def _pack(points: Array, first: int, stop: int, anchor: Array, panels: Array) -> None:
    """Transpose points into panels (count, d + 1, LANES), whose last row starts each sum."""
    dim = points.shape[1]
    expand = isinstance(points[0, 0], np.float32)
    for panel in range((stop - first + LANES - 1) // LANES):
        filled = min(LANES, stop - first - panel * LANES)
        for j in range(np.uint64(dim)):
            for lane in range(LANES):
                source = np.uint64(first + panel * LANES + min(lane, filled - 1))
                panels[np.uint64(panel), j, lane] = points[source, j]
        at = panel * (dim + 1) * LANES
        zero = splat(points.dtype.type(0))
        norms = zero
        for j in range(dim if expand else 0):
            column = subtract(load(panels, at + j * LANES), splat(anchor[j]))
            norms = multiply_add(column, column, norms)
            store(panels, at + j * LANES, subtract(zero, add(column, column)))
        store(panels, at + dim * LANES, norms)
        for lane in range(filled, LANES):
            panels[panel, dim, lane] = np.inf


@_part
def _place(points: Array, source: int, anchor: Array, rows: Array, row: int) -> None:
    """Copy a point into ``rows`` (count, d + 1), whose last column completes each sum.

    The rows after it are spoiled, so they are placed in order.
    """
    dim = points.shape[1]
    norm = splat(points.dtype.type(0))
    for j in range(0, dim, LANES):
        part = load_first(points, source * dim + j, dim - j)
        if isinstance(points[0, 0], np.float32):
            part = subtract(part, load_first(anchor, j, dim - j))
            norm = multiply_add(part, part, norm)
        store(rows, row * (dim + 1) + j, part)
    rows[row, dim] = total(norm)


@_part
def _tile(rows: Array, first: int, panels: Array, panel: int, tile: Array) -> None:
    """Fill one panel's columns of ``tile`` with its squared distances from six rows."""
    dim = rows.shape[1] - 1
    at = panel * (dim + 1) * LANES
    a = b = c = d = e = f = load(panels, at + dim * LANES)
    top = np.uint64(first)  # Unsigned indices spare the test for negative ones.
    one = np.uint64(1)
    for j in range(np.uint64(dim)):
        column = load(panels, at + np.int64(j) * LANES)
        a = _term(rows[top, j], column, a)
        b = _term(rows[top + one, j], column, b)
        c = _term(rows[top + one + one, j], column, c)
        d = _term(rows[top + np.uint64(3), j], column, d)
        e = _term(rows[top + np.uint64(4), j], column, e)
        f = _term(rows[top + np.uint64(5), j], column, f)
    for row, sums in enumerate((a, b, c, d, e, f)):
        norm = splat(rows[top + np.uint64(row), np.uint64(dim)])
        store(tile, row * tile.shape[1] + panel * LANES, add(sums, norm))


@_part
def _insert(ids: Array, distances: Array, query: int, point: int, distance: Any) -> None:
    """Put a point in its place in a sorted list, without branches."""
    new, new_id = splat(distance), splat(np.int32(point))
    before, before_ids = new, new_id
    width = ids.shape[1]
    for at in range(query * width, (query + 1) * width, LANES):
        kept, kept_ids = load(distances, at), load(ids, at)
        moved, moved_ids = shift_up(before, kept), shift_up(before_ids, kept_ids)
        entering = where_less(new, moved, moved, new)
        entering_ids = where_less(new, moved, moved_ids, new_id)
        store(distances, at, where_less(new, kept, entering, kept))
        store(ids, at, where_less(new, kept, entering_ids, kept_ids))
        before, before_ids = kept, kept_ids


@_part
def _cutoff(tile: Array, row: int, size: int, count: int) -> Any:
    """A distance that little more than ``count`` of a row lie below, or else infinity.

    Filling an empty list in arrival order would take several times ``count`` insertions. The
    least of each lane gives a first guess, and counting corrects it.
    """
    real, first, spare = tile.dtype.type, row * tile.shape[1], ROWS * tile.shape[1]
    least = load(tile, first)
    for at in range(first + LANES, first + size, LANES):
        least = where_less(load(tile, at), least, load(tile, at), least)
    store(tile, spare, least)
    lowest = tile[ROWS, 0]
    for lane in range(1, LANES):
        lowest = min(lowest, tile[ROWS, lane])
    low, high = lowest, real(np.inf)
    guess = real(lowest + (total(least) / LANES - lowest) * np.log2(count + 0.1) / np.log2(LANES))
    zero, one = splat(real(0)), splat(real(1))
    for _ in range(6):
        below = zero
        for at in range(first, first + size, LANES):
            below = add(below, where_less(load(tile, at), splat(guess), one, zero))
        surplus = total(below) - count
        low, high = (guess, high) if surplus < 0 else (low, guess)
        if 0 <= surplus <= 2 + count // 4:
            break
        guess = real(min(0.5 * (low + high), guess + 0.4 * (guess - lowest)))
    return high


@_part
def _select(
    tile: Array, row: int, size: int, first: int, ids: Array, lists: Array, query: Any, count: int
) -> None:
    """Offer a row of distances, to the points from ``first`` on, to one query's list."""
    limit = lists[np.uint64(query), np.uint64(count - 1)]
    if limit == np.inf and size > max(2 * count, LANES):
        limit = _cutoff(tile, row, size, count)
    for start in range(0, size, WORD):
        hits: Any = 0
        for at in range(0, WORD, LANES):
            hits |= less_bits(load(tile, row * tile.shape[1] + start + at), splat(limit)) << at
        hits &= np.int64(np.uint64(2**64 - 1) >> np.uint64(max(0, start + WORD - size)))
        if hits:
            while hits:
                place = start + trailing_zeros(hits)  # type: ignore[call-arg]
                hits &= hits - 1
                _insert(ids, lists, query, first + place, tile[np.uint64(row), np.uint64(place)])
            limit = min(limit, lists[np.uint64(query), np.uint64(count - 1)])


@loop
def scan_cells(
    queries: Array,
    points: Array,
    starts: Array,
    anchors: Array,
    visitors: Array,
    visits: Array,
    count: int,
    ids: Array,
    distances: Array,
    panels: Array,
    rows: Array,
    tile: Array,
) -> None:
    """Offer each cell c to the sorted lists of its queries, ``visitors[visits[c]:visits[c + 1]]``.

    ``tile`` has a spare row, and a column for each packed point, in whole words.
    """
    span = len(panels) * LANES
    for cell in range(len(starts) - 1):
        if visits[cell] == visits[cell + 1]:
            continue
        anchor = anchors[cell]
        for first in range(starts[cell], starts[cell + 1], span):
            stop = min(first + span, starts[cell + 1])
            _pack(points, first, stop, anchor, panels)
            for visit in range(visits[cell], visits[cell + 1], ROWS):
                height = min(ROWS, visits[cell + 1] - visit)
                for row in range(height):
                    _place(queries, visitors[visit + row], anchor, rows, row)
                for coming in range(visit + ROWS, min(visit + 2 * ROWS, len(visitors))):
                    prefetch(distances, visitors[coming] * ids.shape[1] + count - 1)
                    for j in range(0, min(queries.shape[1], 128), 16):
                        prefetch(queries, visitors[coming] * queries.shape[1] + j)
                for panel in range((stop - first + LANES - 1) // LANES):
                    _tile(rows, 0, panels, panel, tile)
                for row in range(height):
                    query = np.int64(visitors[visit + row])
                    _select(tile, row, stop - first, first, ids, distances, query, count)


@loop
def nearest_centres(
    points: Array,
    first: int,
    stop: int,
    centres: Array,
    labels: Array,
    distances: Array,
    panels: Array,
    rows: Array,
    tile: Array,
) -> None:
    """Label the points ``first:stop``. ``rows`` has room for each set, padded to whole tiles."""
    sets, count, _ = centres.shape
    padded = len(rows) // sets
    anchor = centres[0, 0]
    for group in range(sets):
        for centre in range(count):
            _place(centres[group], centre, anchor, rows, group * padded + centre)
    zero = splat(points.dtype.type(0))
    for start in range(first, stop, LANES):
        _pack(points, start, min(start + LANES, stop), anchor, panels)
        for group in range(sets):
            best, label = splat(points.dtype.type(np.inf)), splat(np.int32(0))
            for top in range(0, count, ROWS):
                _tile(rows, group * padded + top, panels, 0, tile)
                for row in range(min(ROWS, count - top)):
                    distance = load(tile, row * tile.shape[1])
                    label = where_less(distance, best, splat(np.int32(top + row)), label)
                    best = where_less(distance, best, distance, best)
            at = group * len(points) + start
            store_first(labels, at, stop - start, label)
            store_first(distances, at, stop - start, where_less(best, zero, zero, best))


@loop
def rerank(
    queries: Array,
    points: Array,
    candidates: Array,
    ids: Array,
    distances: Array,
    list_ids: Array,
    list_distances: Array,
) -> None:
    """Measure each candidate by plain differences, and sort each row in a list of whole vectors."""
    dim, width = points.shape[1], candidates.shape[1]
    whole = dim - dim % LANES
    for query in range(len(queries)):
        for slot in range(width):
            point = candidates[query, slot]
            coming = candidates[min(query + 1, len(queries) - 1), slot] * dim
            if point < 0:
                continue
            sums = splat(points.dtype.type(0))
            for j in range(0, whole, LANES):
                prefetch_lanes(points, coming + j)
                step = subtract(load(queries, query * dim + j), load(points, point * dim + j))
                sums = multiply_add(step, step, sums)
            prefetch(points, coming + dim - 1)
            if whole < dim:
                prefetch(points, coming + whole)
                step = subtract(
                    load_first(queries, query * dim + whole, dim - whole),
                    load_first(points, point * dim + whole, dim - whole),
                )
                sums = multiply_add(step, step, sums)
            _insert(list_ids, list_distances, 0, point, total(sums))
        for slot in range(width):
            ids[query, slot], distances[query, slot] = list_ids[0, slot], list_distances[0, slot]
            list_ids[0, slot], list_distances[0, slot] = -1, np.inf
