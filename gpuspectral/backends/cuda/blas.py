"""The batched cuBLAS products that ``cupy.matmul`` would only do on copies.

cuBLAS is column-major: it sees a row-major (n, d) array as (d, n), with a pitch of d.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuspectral.backends.base import Array

MAX_BATCH = 65_535
"""A batch is a grid's third dimension, and not every cuBLAS kernel splits a longer one."""

TF32_MATH = 3
"""``CUBLAS_TF32_TENSOR_OP_MATH`` in ``cublas_api.h``, which CuPy does not name."""

GRAM_ROWS = 512
"""The fewest rows in one partial Gram product: short runs fill the device, and round less."""

GRAM_RUNS = 4096
"""The most partial products: many times what the device runs at once."""

GRAM_ENTRIES = 1 << 26
"""The most entries in all partial products together, which bounds their memory."""


def gram(xp: Any, left: Array, right: Array) -> Array:
    """``left.T @ right`` as one product for each run of rows, added up in float64."""
    (rows, a), b = left.shape, right.shape[1]
    if rows * a * b == 0:
        return xp.zeros((a, b), np.float64)
    dtype = np.result_type(left.dtype, right.dtype, np.float32)
    (left, left_pitch), (right, right_pitch) = _pitched(xp, left, dtype), _pitched(xp, right, dtype)
    length = max(GRAM_ROWS, -(-rows // min(GRAM_RUNS, max(1, GRAM_ENTRIES // (a * b)))))
    runs, rest = divmod(rows, length)
    partials = xp.empty((runs + bool(rest), a, b), dtype)

    blas = xp.cuda.cublas
    product = blas.sgemmStridedBatched if dtype == np.float32 else blas.dgemmStridedBatched
    one, zero = np.ones(1, dtype), np.zeros(1, dtype)
    for first, batch, depth in (0, runs, length), (runs, 1, rest):
        if batch and depth:
            product(
                xp.cuda.device.get_cublas_handle(), blas.CUBLAS_OP_N, blas.CUBLAS_OP_T,
                b, a, depth, one.ctypes.data,
                right[first * length :].data.ptr, right_pitch, length * right_pitch,
                left[first * length :].data.ptr, left_pitch, length * left_pitch,
                zero.ctypes.data, partials[first:].data.ptr, b, a * b, batch,
            )  # fmt: skip
    return partials.sum(axis=0, dtype=np.float64)


def _pitched(xp: Any, block: Array, dtype: np.dtype[Any]) -> tuple[Array, int]:
    """The block and the elements from row to row. A range of columns needs no copy."""
    down, across = block.strides
    pitch, misfit = divmod(down, dtype.itemsize)
    if block.dtype == dtype and across == dtype.itemsize and not misfit and pitch >= block.shape[1]:
        return block, pitch
    return xp.ascontiguousarray(block, dtype), block.shape[1]


def tile_products(xp: Any, addresses: Array, shape: tuple[int, int, int], rough: bool) -> None:
    """For each column (p, q, out) of ``addresses``: ``out = -2 * q @ p.T``, in float32.

    ``shape`` is the rows of q, the rows of p, and the length of both. Tensor cores need every
    address to be a multiple of 16 bytes.
    """
    height, width, pitch = shape
    blas, handle = xp.cuda.cublas, xp.cuda.device.get_cublas_handle()
    factor, zero = np.full(1, -2, np.float32), np.zeros(1, np.float32)
    # CuPy keeps a handle for each thread, so nobody else sees this mode before it is put back.
    mode = blas.getMathMode(handle)
    blas.setMathMode(handle, TF32_MATH if rough else blas.CUBLAS_DEFAULT_MATH)
    try:
        for first in range(0, addresses.shape[1], MAX_BATCH):
            batch = addresses[:, first : first + MAX_BATCH]
            blas.sgemmBatched(
                handle, blas.CUBLAS_OP_T, blas.CUBLAS_OP_N, width, height, pitch,
                factor.ctypes.data, batch[0].data.ptr, pitch, batch[1].data.ptr, pitch,
                zero.ctypes.data, batch[2].data.ptr, width, batch.shape[1],
            )  # fmt: skip
    finally:
        blas.setMathMode(handle, mode)
