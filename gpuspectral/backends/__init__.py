"""Devices: choosing one, and moving arrays off it."""

from __future__ import annotations

import re
from typing import Any

from gpuspectral.backends.base import Array, Backend, Matrix
from gpuspectral.errors import DeviceError

__all__ = ["Array", "Backend", "Matrix", "get_backend", "is_on_gpu", "is_sparse", "to_host"]


def get_backend(device: str = "auto", threads: int | None = None) -> Backend:
    """The backend for ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.

    Only ``"auto"`` falls back to the CPU. ``threads`` limits the CPU backend's threads.
    """
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    if device != "cpu":
        from gpuspectral.backends.cuda import CudaBackend
        from gpuspectral.backends.cuda.device import ForkError

        try:
            return CudaBackend(int(device.partition(":")[2] or 0))
        except DeviceError as error:
            if device != "auto" or isinstance(error, ForkError):
                raise
    from gpuspectral.backends.cpu import CpuBackend

    return CpuBackend(threads)


def is_sparse(data: Any) -> bool:
    """Whether this is a sparse matrix of SciPy or CuPy."""
    return hasattr(data, "tocsr")


def is_on_gpu(data: Any) -> bool:
    """Whether this array or sparse matrix lives in CUDA memory."""
    return hasattr(
        getattr(data, "data", None) if is_sparse(data) else data, "__cuda_array_interface__"
    )


def to_host(data: Any) -> Any:
    """A CuPy array or sparse matrix as its NumPy or SciPy twin; anything else as it is."""
    return data.get() if is_on_gpu(data) else data
