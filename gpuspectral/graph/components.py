"""Connected components, and other ways to number groups of vertices."""

from __future__ import annotations

import numpy as np

from gpuspectral.backends import Array, Backend, Matrix


def connected_components(backend: Backend, weights: Matrix) -> tuple[Array, int]:
    """Each vertex's component, numbered in the order of their lowest vertices, and their count."""
    return renumber(backend, backend.components(weights))


def renumber(backend: Backend, names: Array, bound: int | None = None) -> tuple[Array, int]:
    """Close the gaps in names from ``range(bound)``, keeping their order; count those in use."""
    xp = backend.xp
    used = xp.zeros(bound or len(names), np.int32)
    used[names] = 1
    number = xp.cumsum(used, dtype=np.int32)
    return number.take(names) - 1, int(number[-1])


def rows_of_entries(backend: Backend, matrix: Matrix) -> Array:
    """The int32 row of each stored entry."""
    xp = backend.xp
    return xp.repeat(xp.arange(matrix.shape[0], dtype=np.int32), xp.diff(matrix.indptr))


def from_edges(
    backend: Backend, rows: Array, columns: Array, values: Array, shape: tuple[int, int]
) -> Matrix:
    """A matrix from its entries, in any order. Repeated entries stay apart, and act as a sum."""
    order, starts = backend.group(rows, shape[0])
    return backend.csr(values.take(order), columns.take(order), starts, shape)


def from_lists(backend: Backend, ids: Array, values: Array, columns: int | None = None) -> Matrix:
    """A matrix whose row i holds ``values[i]`` in the columns ``ids[i]``."""
    rows, width = ids.shape
    starts = backend.xp.arange(rows + 1, dtype=np.int64) * width
    return backend.csr(values.ravel(), ids.ravel(), starts, (rows, columns or rows))
