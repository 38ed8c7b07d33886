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
    if data.shape[0] != data.shape[1]:
        raise ValueError(
            f"An affinity matrix must be square, but its shape is {data.shape}. For a table of "
            "features, leave affinity at its default."
        )
    values, indices, indptr = _entries(backend, data)
    xp = backend.xp
    low, high = (float(values.min()), float(values.max())) if len(values) else (1.0, 1.0)
    if not np.isfinite([low, high]).all():
        found = "NaN" if np.isnan([low, high]).any() else "infinity"
        raise ValueError(f"The affinity matrix contains {found}. Every weight must be finite.")
    if low < 0:
        raise ValueError(
            f"Negative values in data: the affinity matrix holds {low:g}, and a weight must be "
            "zero or more. Clip the negative entries, or shift the similarity."
        )
    if low == 0:
        low = float(xp.where(values > 0, values, values.max()).min())
    if high and not 1e-4 < high < 1e4:
        values = xp.ldexp(values.astype(np.float64), np.int32(-np.frexp(high)[1]))
    dtype = np.float64 if high > FLOAT32_RANGE * low else np.float32
    return backend.csr(values.astype(dtype, copy=False), indices, indptr, data.shape)


def undirected(backend: Backend, matrix: Matrix) -> Matrix:
    """``(matrix + matrix.T) / 2``, without loops, repeated entries or stored zeros."""
    if _is_symmetric(backend, matrix):
        size = matrix.shape[0]
        return backend.contract(matrix, backend.xp.arange(size, dtype=np.int32), size)
    both = backend.add_transpose(matrix)
    both.data *= 0.5
    return both


def _is_symmetric(backend: Backend, matrix: Matrix) -> bool:
    """Whether ``Xᵀ A X`` is symmetric for a random X. This is far cheaper than a transpose.

    Only for equal weights: sums of small integers are exact, so no stray edge can hide in rounding.
    """
    data = matrix.data
    if not len(data) or float(data.min()) != float(data.max()):
        return False
    pattern = backend.csr(backend.xp.ones(len(data)), matrix.indices, matrix.indptr, matrix.shape)
    probe = backend.xp.rint(100 * backend.noise(matrix.shape[0], 4, 0)).astype(np.float64)
    form = backend.gram(probe, backend.multiply(pattern, probe))
    return bool((form == form.T).all())


def _entries(backend: Backend, data: Any) -> tuple[Array, Array, Array]:
    """The values, columns and row starts of the entries that are stored, or not zero."""
    if is_sparse(data):
        data = data.tocsr()
        return (
            backend.asarray(data.data),
            backend.asarray(data.indices),
            backend.asarray(data.indptr),
        )
    xp = backend.xp
    size = len(data)

    def compress(part: slice) -> tuple[Array, Array, Array]:
        block = backend.asarray(data[part])
        kept = block != 0
        columns = xp.broadcast_to(xp.arange(size, dtype=np.int32), kept.shape)
        return block[kept], columns[kept], kept.sum(axis=1)

    pieces = backend.map_blocks(compress, size, 24 * size)
    values, indices, lengths = (xp.concatenate(column) for column in zip(*pieces, strict=True))
    return values, indices, xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(lengths)])
