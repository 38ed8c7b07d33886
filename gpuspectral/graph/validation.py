"""Check a matrix that the caller gave, and bring it into the form that the stages rely on."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuspectral.backends import Array, Backend, Matrix, is_sparse

FLOAT32_RANGE = 1e30
"""Weights whose largest is more than this times their smallest stay in float64."""


def checked_matrix(backend: Backend, data: Any) -> Matrix:
    """A square table or sparse matrix as CSR on the device, with finite, non-negative entries.

    The entries are scaled by a power of two if they are extreme. Loops, repeated entries and
    stored zeros remain, and the result may share memory with ``data``.
    """
    return checked_with_unit(backend, data)[0]


def checked_with_unit(backend: Backend, data: Any) -> tuple[Matrix, float]:
    """``checked_matrix``, and the factor that turns its entries back into the caller's."""
    require_square(data)
    values, indices, indptr = stored_entries(backend, data)
    values, unit = _normalized(backend, values)
    return backend.csr(values, indices, indptr, data.shape), unit


def require_square(data: Any) -> None:
    if data.shape[0] != data.shape[1]:
        raise ValueError(
            f"An affinity matrix must be square, but its shape is {data.shape}. For a table of "
            "features, leave affinity at its default."
        )


def check_range(low: float, high: float, what: str = "affinity") -> None:
    """Refuse a matrix, given its least and greatest entries."""
    if not np.isfinite([low, high]).all():
        found = "NaN" if np.isnan([low, high]).any() else "infinity"
        raise ValueError(f"The {what} matrix contains {found}. Every entry must be finite.")
    if low < 0:
        raise ValueError(
            f"Negative values in data: the {what} matrix holds {low:g}, and every entry must be "
            "zero or more. Clip the negative entries, or shift them all."
        )


def _normalized(backend: Backend, values: Array) -> tuple[Array, float]:
    """Checked weights in a range and type that are safe to compute with, and their unit."""
    xp = backend.xp
    low, high = (float(values.min()), float(values.max())) if len(values) else (1.0, 1.0)
    check_range(low, high)
    if low == 0:
        low = float(xp.where(values > 0, values, values.max()).min())
    power = int(np.frexp(high)[1]) - 1 if high and not 1e-4 < high < 1e4 else 0
    dtype = np.float64 if high > FLOAT32_RANGE * low else np.float32
    if not power:
        return values.astype(dtype, copy=False), 1.0
    scaled = xp.empty(len(values), dtype)

    def scale(part: slice) -> None:
        # In two steps, because the whole factor may lie outside the range of float64.
        block = values[part].astype(np.float64) * 2.0 ** -(power // 2)
        scaled[part] = block * 2.0 ** (power // 2 - power)

    backend.map_blocks(scale, len(values), 32)
    return scaled, 2.0**power


def undirected(backend: Backend, matrix: Matrix) -> Matrix:
    """``(matrix + matrix.T) / 2``, tidied. A matrix that needs no change is not copied."""
    symmetric, tidy = backend.symmetry(matrix)
    if symmetric:
        return matrix if tidy else tidied(backend, matrix)
    both = backend.add_transpose(matrix)
    both.data *= 0.5
    return both


def tidied(backend: Backend, matrix: Matrix) -> Matrix:
    """A copy without loops, repeated entries or stored zeros."""
    size = matrix.shape[0]
    return backend.contract(matrix, backend.xp.arange(size, dtype=np.int32), size)


def stored_entries(backend: Backend, data: Any) -> tuple[Array, Array, Array]:
    """The values, columns and row starts of the entries that are stored, or not zero."""
    if is_sparse(data):
        data = data.tocsr()
        return (
            backend.asarray(data.data),
            backend.asarray(data.indices),
            backend.asarray(data.indptr),
        )

    xp = backend.xp
    columns = xp.arange(data.shape[1], dtype=np.int32)

    def pick(part: slice) -> tuple[Array, Array, Array]:
        block = backend.asarray(data[part])
        kept = block != 0
        return block[kept], xp.broadcast_to(columns, kept.shape)[kept], kept.sum(axis=1)

    pieces = backend.map_blocks(pick, len(data), 24 * len(columns))
    values, indices, lengths = (xp.concatenate(column) for column in zip(*pieces, strict=True))
    return values, indices, xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(lengths)])
