"""The product with a nearly dense graph, such as a kernel's.

Its reads stay in the cache, so it needs no prefetch, and what limits it is that each addition waits
for the last. Four entries are therefore added side by side.
"""

from __future__ import annotations

import numpy as np

from gpuspectral.backends.base import Array, Matrix
from gpuspectral.backends.cpu.lanes import (
    LANES,
    load_first,
    loop,
    multiply_add,
    splat,
    store_first,
)

LONG = 96
"""The least mean length of a row, for which the four sums pay for their joining."""

FILLED = 1 / 32
"""With this share of the entries stored, a row's reads lie close together."""


def suits(matrix: Matrix, width: int) -> bool:
    """Wider blocks have several sums to add to as it is."""
    rows, columns = matrix.shape
    return width <= LANES and len(matrix.data) >= rows * max(LONG, FILLED * columns)


@loop
def multiply_rows(
    indptr: Array, indices: Array, data: Array, x: Array, out: Array, first: int, stop: int
) -> None:
    """Rows of ``matrix @ x``, for a width that ``suits``."""
    width, zero, unit = x.shape[1], x.dtype.type(0), splat(x.dtype.type(1))
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    for row in range(first, stop):
        start, end = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        middle = end - ((end - start) & three)
        fours, rest = range(start, middle, np.uint64(4)), range(middle, end)
        if width == 1:
            a = b = c = d = zero
            for e in fours:
                a += data[e] * x[np.uint32(indices[e]), 0]
                b += data[e + one] * x[np.uint32(indices[e + one]), 0]
                c += data[e + two] * x[np.uint32(indices[e + two]), 0]
                d += data[e + three] * x[np.uint32(indices[e + three]), 0]
            for e in rest:
                a += data[e] * x[np.uint32(indices[e]), 0]
            out[row, 0] = (a + b) + (c + d)
            continue
        p = q = r = s = splat(zero)
        for e in fours:
            f, g, h = e + one, e + two, e + three
            p = multiply_add(splat(data[e]), load_first(x, indices[e] * width, width), p)
            q = multiply_add(splat(data[f]), load_first(x, indices[f] * width, width), q)
            r = multiply_add(splat(data[g]), load_first(x, indices[g] * width, width), r)
            s = multiply_add(splat(data[h]), load_first(x, indices[h] * width, width), s)
        for e in rest:
            p = multiply_add(splat(data[e]), load_first(x, indices[e] * width, width), p)
        sums = multiply_add(unit, multiply_add(unit, p, q), multiply_add(unit, r, s))
        store_first(out, row * width, width, sums)
