"""Numba loops over distances between points.

Tiles are computed in registers, ``ROWS`` rows against a transposed panel of ``LANES`` points, and
selection reads them there. With the few dimensions that a search runs in, BLAS would spend as
long writing and re-reading a tile as computing it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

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


@loop
def _term(value: Any, column: Any, so_far: Any) -> Any:
    """Add one coordinate: a product in float32, a squared difference in float64."""
    if isinstance(value, np.float64):
        column = subtract(column, splat(value))
        return multiply_add(column, column, so_far)
    return multiply_add(splat(value), column, so_far)


@loop
def _pack(points: Array, first: int, stop: int, anchor: Array, panels: Array) -> None:
    """Transpose points into panels (count, d + 1, LANES), whose last row starts each sum."""
    dim = points.shape[1]
    expand = isinstance(points[0, 0], np.float32)
    for panel in range((stop - first + LANES - 1) // LANES):
        filled = min(LANES, stop - first - panel * LANES)
        for lane in range(filled):
            for j in range(dim):
                panels[panel, j, lane] = points[first + panel * LANES + lane, j]
        at = panel * (dim + 1) * LANES
        zero = splat(points.dtype.type(0))
        norms = zero
        for j in range(dim if expand else 0):
            column = subtract(load_first(panels, at + j * LANES, filled), splat(anchor[j]))
            norms = multiply_add(column, column, norms)
            store(panels, at + j * LANES, subtract(zero, add(column, column)))
        store(panels, at + dim * LANES, norms)
        for lane in range(filled, LANES):
            panels[panel, dim, lane] = np.inf


@loop
def _place(points: Array, source: int, anchor: Array, rows: Array, row: int) -> None:
    """Copy a point into ``rows`` (count, d + 1), whose last column completes each sum."""
    dim = points.shape[1]
    norm = splat(points.dtype.type(0))
    for j in range(0, dim, LANES):
        part = load_first(points, source * dim + j, dim - j)
        if isinstance(points[0, 0], np.float32):
            part = subtract(part, load_first(anchor, j, dim - j))
            norm = multiply_add(part, part, norm)
        store_first(rows, row * (dim + 1) + j, dim - j, part)
    rows[row, dim] = total(norm)


@loop
def _tile(rows: Array, first: int, panels: Array, panel: int, tile: Array) -> None:
    """Fill ``tile`` (ROWS, LANES) with squared distances from six rows to one panel."""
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
        store(tile, row * LANES, add(sums, splat(rows[first + row, dim])))


@loop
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
    """Offer each cell c to the sorted lists of the queries ``visitors[visits[c]:visits[c + 1]]``."""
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
                        query = np.uint32(visitors[visit + row])
                        worst = distances[query, np.uint64(count - 1)]
                        hits = less_bits(load(tile, row * LANES), splat(worst))
                        while hits:
                            lane = trailing_zeros(hits)
                            hits &= hits - 1
                            point = first + panel * LANES + lane
                            _insert(ids, distances, np.int64(query), point, tile[row, lane])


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
    sets, count, dim = centres.shape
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
                    distance = load(tile, row * LANES)
                    label = where_less(distance, best, splat(np.int32(top + row)), label)
                    best = where_less(distance, best, distance, best)
            at = group * len(points) + start
            store_first(labels, at, stop - start, label)
            store_first(distances, at, stop - start, where_less(best, zero, zero, best))


@loop
def rerank(queries: Array, points: Array, candidates: Array, ids: Array, distances: Array) -> None:
    """Measure each candidate by plain differences, and sort each row by insertion."""
    dim = points.shape[1]
    width = candidates.shape[1]
    for query in range(len(queries)):
        for slot in range(width):
            coming = candidates[min(query + 1, len(queries) - 1), slot] * dim
            point = candidates[query, slot]
            sums = splat(points.dtype.type(0 if point >= 0 else np.inf))
            for j in range(0, dim if point >= 0 else 0, LANES):
                prefetch(points, coming + j)
                prefetch(points, coming + j + LANES // 2)
                step = subtract(
                    load_first(queries, query * dim + j, dim - j),
                    load_first(points, point * dim + j, dim - j),
                )
                sums = multiply_add(step, step, sums)
            distance = total(sums)
            place = slot
            while place and distances[query, place - 1] > distance:
                distances[query, place] = distances[query, place - 1]
                ids[query, place] = ids[query, place - 1]
                place -= 1
            distances[query, place] = distance
            ids[query, place] = point
