"""Numba loops over sparse rows and grouped values. Each fills arrays that its caller made."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuspectral.backends.base import Array
from gpuspectral.backends.cpu.lanes import (
    LANES,
    equal_bits,
    load,
    load_first,
    loop,
    multiply_add,
    prefetch,
    prefetch_lanes,
    splat,
    store_first,
    trailing_zeros,
)

LOOK_AHEAD = 24
"""Entries between a prefetch and its use: enough to cover a trip to main memory."""


@loop
def multiply_rows(
    indptr: Array,
    indices: Array,
    data: Array,
    x: Array,
    z: Array,
    a: Array,
    b: Array,
    c: Array,
    out: Array,
    first: int,
    stop: int,
) -> None:
    """Rows of ``a * (matrix @ x) + b * x + c * z``. A factor has n values, one, or none."""
    width = x.shape[1]
    last = np.uint64(len(indices) - 1)
    zero, nothing = x.dtype.type(0), range(np.uint64(0))
    for row in range(first, stop):
        entries = range(np.uint64(indptr[row]), np.uint64(indptr[row + 1]))
        for_sum = a[np.uint64(min(row, len(a) - 1))]
        for_x = b[np.uint64(min(row, len(b) - 1))] if len(b) else zero
        for_z = c[np.uint64(min(row, len(c) - 1))] if len(c) else zero
        if width == 1:
            single = zero
            for entry in entries:
                single += data[entry] * x[np.uint64(indices[entry]), 0]
            single = for_sum * single + (for_x * x[row, 0] if len(b) else zero)
            out[row, 0] = single + (for_z * z[row, 0] if len(c) else zero)
            continue
        # Each pass over the entries fills up to four accumulators, of which the last is partial.
        for column in range(0, width, 4 * LANES):
            span = min(width - column, 4 * LANES)
            tail = (span - 1) // LANES * LANES
            one = two = three = rest = splat(zero)
            for entry in entries if width == 8 else nothing:  # The usual width for few clusters.
                prefetch(x, indices[min(entry + np.uint64(LOOK_AHEAD), last)] * 8)
                rest = multiply_add(splat(data[entry]), load_first(x, indices[entry] * 8, 8), rest)
            for entry in nothing if width == 8 else entries:
                coming = indices[min(entry + np.uint64(LOOK_AHEAD), last)] * width + column
                prefetch(x, coming + span - 1)
                prefetch(x, coming + tail)
                at, weight = indices[entry] * width + column, splat(data[entry])
                rest = multiply_add(weight, load_first(x, at + tail, span - tail), rest)
                if tail:
                    prefetch_lanes(x, coming)
                    one = multiply_add(weight, load(x, at), one)
                if tail > LANES:
                    prefetch_lanes(x, coming + LANES)
                    two = multiply_add(weight, load(x, at + LANES), two)
                if tail > 2 * LANES:
                    prefetch_lanes(x, coming + 2 * LANES)
                    three = multiply_add(weight, load(x, at + 2 * LANES), three)
            for offset in range(0, span, LANES):
                sums = rest if offset == tail else one
                one, two = two, three
                at, left = row * width + column + offset, span - offset
                sums = multiply_add(splat(for_sum), sums, splat(zero))
                if len(b):
                    sums = multiply_add(splat(for_x), load_first(x, at, left), sums)
                if len(c):
                    sums = multiply_add(splat(for_z), load_first(z, at, left), sums)
                store_first(out, at, left, sums)


@loop
def sum_rows(indptr: Array, data: Array, sums: Array, first: int, stop: int) -> None:
    for row in range(first, stop):
        entry, end = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        total = 0.0
        while entry + np.uint64(4) <= end:  # So that only one addition in four waits for the last.
            pair = np.float64(data[entry]) + data[entry + np.uint64(1)]
            total += pair + (np.float64(data[entry + np.uint64(2)]) + data[entry + np.uint64(3)])
            entry += np.uint64(4)
        for rest in range(entry, end):
            total += data[rest]
        sums[row] = total


@loop
def check_rows(indptr: Array, indices: Array, bits: Array, first: int, stop: int) -> Array:
    """The hashes of the entries above the diagonal less those below, and the untidy entries."""
    balance, untidy = np.uint64(0), 0
    unsigned = np.uint64(np.iinfo(bits.dtype).max) >> np.uint64(1)
    for row in range(first, stop):
        before = -1
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            column: Any = np.int64(indices[entry])
            untidy += (column <= before) | (column == row) | (bits[entry] & unsigned == 0)
            before = column
            word = np.uint64(min(row, column) << 32 | max(row, column))
            word = (word * np.uint64(0x9E3779B97F4A7C15)) ^ np.uint64(bits[entry])
            word = (word ^ word >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
            word = (word ^ word >> np.uint64(29)) * np.uint64(0x94D049BB133111EB)
            balance += np.uint64((column > row) - (column < row)) * (word ^ word >> np.uint64(32))
    return balance, untidy


@loop
def scale_rows(
    indptr: Array,
    indices: Array,
    data: Array,
    left: Array,
    right: Array,
    values: Array,
    first: int,
    stop: int,
) -> None:
    for row in range(first, stop):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            values[entry] = data[entry] * left[row] * right[np.uint64(indices[entry])]


@loop
def counting_sort(keys: Array, order: Array, starts: Array) -> None:
    """Order the keys that are not negative. ``starts`` holds count + 2 zeros; its last is spare."""
    for key in keys:
        if key >= 0:
            starts[key + 2] += 1
    for key in range(2, len(starts)):
        starts[key] += starts[key - 1]
    for index in range(len(keys)):
        if keys[index] >= 0:
            order[starts[keys[index] + 1]] = index
            starts[keys[index] + 1] += 1


@loop
def sum_by_key(values: Array, keys: Array, sums: Array) -> None:
    for row in range(len(keys)):
        key = np.uint32(keys[row])
        for column in range(np.uint64(values.shape[1])):
            sums[key, column] += values[np.uint64(row), column]


@loop
def find_reverse(ids: Array, ranks: Array, first: int, stop: int) -> None:
    width = ids.shape[1]
    for row in range(first, stop):
        for slot in range(width):
            prefetch(ids, ids[min(row + 2, stop - 1), slot] * width)
            other = ids[row, slot]
            rank = width
            for place in range(0, width if other >= 0 else 0, LANES):
                listed = load_first(ids, other * width + place, width - place)
                hits = equal_bits(listed, splat(np.int32(row)))
                if hits or width <= LANES:  # No branch on the data in the usual, short lists.
                    rank = place + trailing_zeros(hits)
                    break
            ranks[row, slot] = rank if rank < width else -1


@loop
def mirror_rows(
    indptr: Array, indices: Array, data: Array, starts: Array, columns: Array, values: Array
) -> None:
    """List each nonzero entry in its row and its column. ``starts`` is as for ``counting_sort``."""
    rows = len(indptr) - 1
    for row in range(rows):
        for entry in range(indptr[row], indptr[row + 1]):
            starts[row + 2] += data[entry] != 0
            starts[indices[entry] + 2] += data[entry] != 0
    for row in range(2, len(starts)):
        starts[row] += starts[row - 1]
    for row in range(rows):
        for entry in range(indptr[row], indptr[row + 1]):
            coming = starts[indices[min(entry + LOOK_AHEAD, len(indices) - 1)] + 1]
            prefetch(columns, coming)
            prefetch(values, coming)
            if data[entry] == 0:
                continue
            other = indices[entry]
            for source, target in ((row, np.int64(other)), (np.int64(other), row)):
                columns[starts[source + 1]] = target
                values[starts[source + 1]] = data[entry]
                starts[source + 1] += 1


@loop
def merge_rows(
    indptr: Array,
    indices: Array,
    data: Array,
    groups: Array,
    members: Array,
    starts: Array,
    first: int,
    stop: int,
    seen: Array,
    lengths: Array,
    columns: Array,
    values: Array,
) -> int:
    """Sum the rows of the groups ``first:stop`` by the group of each column; count the entries.

    ``seen[g]`` is one past the place where column g was last written.
    """
    used = 0
    for group in range(first, stop):
        begin = used
        for member in range(starts[group], starts[group + 1]):
            row = members[member]
            for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                other = groups[np.uint64(indices[entry])]
                if other < 0 or other == group or data[entry] == 0:
                    continue
                place = seen[np.uint32(other)]
                if place > begin:
                    values[np.uint64(place - 1)] += data[entry]
                else:
                    columns[np.uint64(used)] = other
                    values[np.uint64(used)] = data[entry]
                    used += 1
                    seen[np.uint32(other)] = used
        lengths[group] = used - begin
    return used


@loop
def find_strongest(
    indptr: Array,
    indices: Array,
    data: Array,
    scale: Array,
    partners: Array,
    strengths: Array,
    first: int,
    stop: int,
) -> None:
    for row in range(first, stop):
        partner, best = row, -1.0
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            other: Any = np.int64(indices[entry])
            mixed = (min(row, other) * 0x9E3779B1 + max(row, other) * 0x85EBCA77) & 0xFFFFFFFF
            mixed = ((mixed ^ mixed >> 15) * 0x2C1B3C6D) & 0xFFFFFFFF
            jitter = 1 + (mixed ^ mixed >> 13) / 2**33
            strength = data[entry] * (scale[row] + scale[np.uint64(other)]) * jitter
            wins = (strength > best) | ((strength == best) & (other < partner))
            partner = other if wins else partner
            best = max(best, strength)
        partners[row], strengths[row] = partner, max(best, 0.0)


@loop
def join_components(indptr: Array, indices: Array, roots: Array, most: int, skipped: Array) -> None:
    """Union-find with path halving, on ``most`` entries of each row. A parent is never higher."""
    for row in range(len(roots)):
        own = row
        if skipped[row]:
            continue
        while roots[own] != own:
            own = roots[own]
        for entry in range(indptr[row], min(indptr[row + 1], indptr[row] + most)):
            other: Any = np.int64(indices[entry])
            while roots[other] != other:
                roots[other] = roots[roots[other]]
                other = roots[other]
            roots[max(own, other)] = min(own, other)
            own = min(own, other)
    for row in range(len(roots)):
        roots[row] = roots[roots[row]]
