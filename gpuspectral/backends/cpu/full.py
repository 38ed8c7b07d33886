"""Products with a complete graph, such as a wide kernel's. BLAS is twice as fast there."""

from __future__ import annotations

import numpy as np

from gpuspectral.backends.base import Array, Matrix
from gpuspectral.backends.cpu.threads import run_slices

BAND = 128
"""Rows in each product. The squares on the diagonal, which need a copy, grow with this."""

THREADED = 1500
"""With fewer rows, the threads would only wait for each other between the products."""

_BELOW = np.tri(BAND, BAND - 1, -1, dtype=bool)


def is_complete(matrix: Matrix) -> bool:
    """Whether each row holds every column but its own, in order."""
    size = matrix.shape[0]
    if size < 3 * BAND or matrix.shape[1] != size or len(matrix.data) != size * (size - 1):
        return False
    if not (matrix.has_canonical_format and (np.diff(matrix.indptr) == size - 1).all()):
        return False
    columns, rows = matrix.indices.reshape(size, size - 1), np.arange(size - 1)
    return bool((columns.diagonal() == rows + 1).all() and (columns.diagonal(-1) == rows).all())


def multiply(
    matrix: Matrix, x: Array, a: Array, b: Array, c: Array, z: Array, out: Array, threads: int
) -> Array:
    """``Backend.multiply`` for a matrix that ``is_complete``."""
    size = len(x)
    # Right of the diagonal, each entry lies one place before its column.
    entries, product = matrix.data.reshape(size, size - 1), np.empty_like(x)

    def band(part: slice) -> None:
        first, last = part.start, part.stop - 1
        rows = entries[part]
        below = rows[:, first:last] * _BELOW[: last - first + 1, : last - first]
        sums = below @ x[first:last] + (rows[:, first:last] - below) @ x[first + 1 : last + 1]
        product[part] = sums + rows[:, :first] @ x[:first] + rows[:, last:] @ x[last + 1 :]

    run_slices(band, size, BAND, threads if size >= THREADED else 1)
    product *= np.asarray(a, x.dtype).reshape(-1, 1)
    for factor, term in (b, x), (c, z):
        if factor is not None and term is not None:
            product += np.asarray(factor, x.dtype).reshape(-1, 1) * term
    out[...] = product
    return out
