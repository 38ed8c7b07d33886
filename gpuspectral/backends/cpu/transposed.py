"""Products with a matrix's transpose. Forming it would cost as much as ten of them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpuspectral.backends.base import Array, Matrix
from gpuspectral.backends.cpu.lanes import loop
from gpuspectral.backends.cpu.threads import run_slices

SHARED_ENTRIES = 1 << 18
"""Below this, waking another thread costs more than it saves."""

ENTRIES_PER_SUM = 8
"""Each band of rows adds into a vector of its own, which pays if it takes this many a column."""

MOST_BANDS = 16


def product(matrix: Matrix, threads: int) -> Callable[[Array], Array]:
    """``x -> matrix.T @ x`` in float64. The matrix alone sets the bands, and so the bits."""
    indptr, indices, data = map(np.ascontiguousarray, (matrix.indptr, matrix.indices, matrix.data))
    columns = matrix.shape[1]
    pairs = np.clip(len(data) // (2 * ENTRIES_PER_SUM * columns), 1, MOST_BANDS // 2)
    bands = 1 if len(data) < SHARED_ENTRIES else 2 * int(pairs)
    bounds = np.searchsorted(
        indptr, (np.arange(bands + 1) * len(data) // bands).astype(indptr.dtype)
    )
    spare = np.empty((bands - 1, columns))

    def multiply(x: Array) -> Array:
        x, total = np.ascontiguousarray(x), np.empty(columns)
        sums = [total, *spare]

        def scatter(part: slice) -> None:
            first, stop = bounds[part.start : part.stop + 1]
            _scatter_rows(indptr, indices, data, x, sums[part.start], first, stop)

        def add_up(part: slice) -> None:
            for partial in spare:
                total[part] += partial[part]

        run_slices(scatter, bands, 1, threads)
        run_slices(add_up, columns, SHARED_ENTRIES // 2, threads)
        return total

    return multiply


@loop
def _scatter_rows(
    indptr: Array, indices: Array, data: Array, x: Array, sums: Array, first: int, stop: int
) -> None:
    for column in range(len(sums)):
        sums[column] = 0
    for row in range(first, stop):
        share = x[row]
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            sums[np.uint64(indices[entry])] += data[entry] * share
