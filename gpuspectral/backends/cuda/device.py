"""Opening a CUDA device, or saying exactly why it cannot be used."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from gpuspectral.backends.cuda.blas import gram
from gpuspectral.backends.cuda.launch import Launcher
from gpuspectral.errors import DeviceError

INSTALL = 'In a clone of gpuspectral, run: pip install ".[cuda12]" (or ".[cuda13]" for CUDA 13)'

FORKED = (
    "CUDA was started before this process was forked, and cannot be used in it. Start worker "
    'processes with the "spawn" method, as in multiprocessing.get_context("spawn").'
)

INITIALIZATION_ERROR = 3
"""The status that CUDA returns in a forked child, whichever library started it in the parent."""


class ForkError(DeviceError):
    """There is a GPU, but a fork has cut this process off from it."""


@dataclass(frozen=True)
class Device:
    """A device that has passed its checks, with its compiled kernels."""

    xp: Any
    sparse: Any
    launch: Launcher
    model: str
    memory: int


def open_device(index: int) -> Device:
    try:
        xp = import_module("cupy")
    except ImportError as error:
        raise DeviceError(f"CuPy cannot be imported ({_first_line(error)}). {INSTALL}") from error
    if _starter(xp) != os.getpid():
        raise ForkError(FORKED)
    return _open(xp, index)


@cache
def _starter(xp: Any) -> int:
    """Start CUDA, and remember the process that did."""
    try:
        xp.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        if getattr(error, "status", None) == INITIALIZATION_ERROR:
            raise ForkError(f"CUDA cannot start ({error}). Most likely, {FORKED}") from error
        raise DeviceError(
            f"CuPy finds no NVIDIA driver and GPU that it can use ({error}). Check that "
            "nvidia-smi lists a GPU, and a CUDA version no older than CuPy's."
        ) from error
    return os.getpid()


@cache
def _open(xp: Any, index: int) -> Device:
    count = xp.cuda.runtime.getDeviceCount()
    if not 0 <= index < count:
        raise DeviceError(f"There is no device cuda:{index}: CUDA sees {count}, numbered from 0.")
    try:
        with xp.cuda.Device(index):
            properties = xp.cuda.runtime.getDeviceProperties(index)
            sparse, launch = import_module("cupyx.scipy.sparse"), Launcher(xp)
            # A small job through NVRTC, cuBLAS and cuSPARSE, each of which is installed apart.
            block = xp.zeros((8, 2), np.float32)
            launch("noise", block.size, 0, block.size, block)
            sparse.csr_matrix((1, 1), dtype=np.float32)
            values = block.get()
            if not values.any() or not np.allclose(
                gram(xp, block, block).get(), values.T @ values, atol=0.01
            ):
                raise RuntimeError("the result is wrong")
    except Exception as error:  # CuPy's compiler, loader and libraries share no narrower class
        raise DeviceError(
            f"A test kernel failed to compile or run on cuda:{index} "
            f"({type(error).__name__}: {_first_line(error)}). A library may be missing. {INSTALL}"
        ) from error
    return Device(xp, sparse, launch, properties["name"].decode(), properties["totalGlobalMem"])


def faiss_sees_gpu(index: int) -> bool:
    """Whether FAISS can search on this device. Without one, its GPU calls abort the process."""
    try:
        faiss = import_module("faiss")
    except (ImportError, RuntimeError):  # the latter, when its CUDA libraries are missing
        return False
    return hasattr(faiss, "StandardGpuResources") and faiss.get_num_gpus() > index


def _first_line(error: Exception) -> str:
    return next((line for line in str(error).splitlines() if line.strip("= ")), "")
