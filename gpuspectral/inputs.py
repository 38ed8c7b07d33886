"""From whatever the caller holds to a table or matrix that the stages can read. Nothing is copied
that need not be, and no value is read."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuspectral.backends import Array, is_on_gpu, is_sparse, to_host
from gpuspectral.errors import require

DLPACK_CUDA = (2, 13)
"""DLPack's codes for device and managed memory."""


def as_table(data: Any, lazy: bool = True) -> Any:
    """A two-dimensional NumPy or CuPy array of real numbers, or a sparse matrix of either kind.

    A Dask array stays uncomputed, if ``lazy``.
    """
    if hasattr(data, "columns") and not is_dask(data):
        data = _from_frame(data)
    if is_dask(data) and lazy:
        data = data.copy().compute_chunk_sizes() if np.isnan(data.shape).any() else data
    elif not is_sparse(data):
        data = _as_array(data)
    if data.dtype.kind == "c":
        raise ValueError("Complex data not supported: the data must hold real numbers.")
    if data.dtype.kind not in "biuf":
        raise ValueError(f"The data must hold real numbers, not values of type {data.dtype}.")
    if data.ndim != 2:
        raise ValueError(
            f"The data must be 2-D, with one row for each sample, but its shape is {data.shape}. "
            "Reshape your data: reshape(-1, 1) gives one feature, and reshape(1, -1) one sample."
        )
    if 0 in data.shape:
        raise ValueError(
            f"The data is empty: it has 0 {'feature' if data.shape[0] else 'sample'}(s) "
            f"(shape={data.shape}) while a minimum of 1 is required."
        )
    # Neither CuPy nor Numba takes extended precision or a foreign byte order.
    if data.dtype.itemsize > 8 or not data.dtype.isnative:
        return data.astype(np.float64 if data.dtype.itemsize > 8 else data.dtype.newbyteorder())
    return data


def is_dask(data: Any) -> bool:
    return hasattr(data, "__dask_graph__") and hasattr(data, "chunks")


def like_input(array: Array, data: Any) -> Array:
    """An array on the GPU if the table ``data`` is there, and else on the host."""
    return require("cupy", "cuda12").asarray(array) if is_on_gpu(data) else to_host(array)


def _from_frame(frame: Any) -> Any:
    """The numbers of a data frame of pandas, cuDF, Dask, Polars or Arrow."""
    if hasattr(type(frame), "to_cupy"):
        return frame.to_cupy()
    if hasattr(type(frame), "to_dask_array"):
        return frame.to_dask_array(lengths=True)
    if not hasattr(type(frame), "iloc"):
        return frame
    for name, dtype in frame.dtypes.items():
        if dtype.kind in "mM" or dtype.name in ("str", "string"):
            raise ValueError(f"The column {name!r} holds values of type {dtype}, not numbers.")
    if frame.shape[1] and all(getattr(dtype, "fill_value", 1) == 0 for dtype in frame.dtypes):
        return frame.sparse.to_coo()
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iufc" for dtype in frame.dtypes):
        return frame.to_numpy()
    return frame.to_numpy(np.float64, na_value=np.nan)


def _as_array(data: Any) -> Any:
    if hasattr(data, "__dlpack_device__") and not isinstance(data, np.ndarray):
        if getattr(data, "requires_grad", False):
            data = data.detach()
        if data.__dlpack_device__()[0] not in DLPACK_CUDA:
            return np.from_dlpack(data)
        cupy = require("cupy", "cuda12")
        return data if isinstance(data, cupy.ndarray) else cupy.from_dlpack(data)
    if is_on_gpu(data):
        return require("cupy", "cuda12").asarray(data)
    if np.ma.is_masked(data):
        raise ValueError("The data has masked values. Fill them, or drop their rows.")
    array = data if isinstance(data, np.memmap) else np.asarray(data)
    return array.astype(np.float64) if array.dtype == object else array
