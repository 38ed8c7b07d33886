"""From whatever the caller holds to a table or matrix that the stages can read. Nothing is copied
that need not be."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuspectral.backends import is_on_gpu, is_sparse
from gpuspectral.errors import require

DLPACK_CUDA = (2, 13)
"""DLPack's codes for device and managed memory."""


def as_table(data: Any) -> Any:
    """A two-dimensional NumPy or CuPy array of real numbers, or a sparse matrix of either kind."""
    if not is_sparse(data):
        data = _as_array(data)
    if data.dtype.kind not in "biuf":
        raise ValueError(f"The data must hold real numbers, not values of type {data.dtype}.")
    if data.ndim != 2:
        raise ValueError(
            f"The data must be 2-D, with one row for each sample, but its shape is {data.shape}. "
            "Reshape your data: reshape(-1, 1) gives one feature, and reshape(1, -1) one sample."
        )
    if 0 in data.shape:
        raise ValueError(
            f"The data is empty: {data.shape[0]} sample(s), {data.shape[1]} feature(s)."
        )
    return data


def _as_array(data: Any) -> Any:
    if hasattr(data, "__dlpack_device__") and not isinstance(data, np.ndarray):
        if data.__dlpack_device__()[0] not in DLPACK_CUDA:
            return np.from_dlpack(data)
        cupy = require("cupy", "cuda12")
        return data if isinstance(data, cupy.ndarray) else cupy.from_dlpack(data)
    if is_on_gpu(data):
        return require("cupy", "cuda12").asarray(data)
    if np.ma.is_masked(data):
        raise ValueError("The data has masked values. Fill them, or drop their rows.")
    array = np.asarray(data)
    return array.astype(np.float64) if array.dtype == object else array
