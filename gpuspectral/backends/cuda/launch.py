"""The one way to launch a kernel of ``kernels/``, with its arguments checked.

CuPy passes whatever it is given: it ignores strides and dtypes, and sends Python numbers as 64
bits. The launcher reads the kernel's signature from its source, and makes each argument fit.
"""

from __future__ import annotations

import operator
import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

BLOCK = 256
"""Threads in a block, as in ``common.cuh``."""

WARP = 32

DTYPES: dict[str, np.dtype[Any]] = {
    "int": np.dtype(np.int32),
    "int64": np.dtype(np.int64),
    "float": np.dtype(np.float32),
    "double": np.dtype(np.float64),
}

GENERIC = {"real": ("float", "double"), "offset": ("int", "int64")}
"""What each generic type may be. The first array of that type in a call decides."""


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: str
    is_array: bool
    is_const: bool


@cache
def sources() -> dict[str, str]:
    """Each kernel file, with the header pasted in so that CuPy's disk cache sees its changes."""
    folder = files(__package__) / "kernels"
    header = (folder / "common.cuh").read_text("utf-8")
    return {
        file.name: file.read_text("utf-8").replace('#include "common.cuh"', header)
        for file in folder.iterdir()
        if file.name.endswith(".cu")
    }


@cache
def signatures() -> dict[str, tuple[str, tuple[Parameter, ...]]]:
    """Each kernel's file and parameters."""

    def parse(text: str) -> Parameter:
        words = re.findall(r"\w+", text)
        is_const = words[0] == "const"
        return Parameter(words[-1], words[is_const], "*" in text, is_const)

    return {
        name: (file, tuple(map(parse, parameters.split(","))))
        for file, source in sources().items()
        for name, parameters in re.findall(r"^KERNEL (\w+)\(([^)]*)\)", source, re.MULTILINE)
    }


def options(real: str, offset: str) -> tuple[str, ...]:
    return "--std=c++17", f"-DREAL={real}", f"-DOFFSET={offset}"


def team_size(work: float) -> int:
    """The power of two, up to a warp, of lanes that share ``work`` loads at about four each."""
    return min(WARP, 1 << (int(work) // 5).bit_length())


class Launcher:
    """Compiles kernels for one device on first use, and launches them on the current stream."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp
        self._module = cache(lambda file, flags: xp.RawModule(code=sources()[file], options=flags))
        self._variant = cache(self._compile)

    def __call__(self, name: str, threads: int, *arguments: Any) -> None:
        """Run at least ``threads`` threads.

        Arrays that the kernel only reads are made contiguous and of its dtype, and those that it
        writes must be so already. None is the null pointer.
        """
        if threads == 0:
            return
        wide = [place is not None and arguments[place].itemsize == 8 for place in _deciders(name)]
        kernel, slots = self._variant(name, *wide)
        values = []
        for (parameter, dtype), value in zip(slots, arguments, strict=True):
            if not parameter.is_array:
                value = dtype.type(float(value) if dtype.kind == "f" else operator.index(value))
            elif value is not None:
                on_device = isinstance(value, self.xp.ndarray)
                if not (on_device and value.dtype == dtype and value.flags.c_contiguous):
                    if not (on_device and parameter.is_const and value.dtype.kind == dtype.kind):
                        wanted = f"a contiguous device array of {dtype}"
                        raise TypeError(f"{name}: {parameter.name} must be {wanted}.")
                    value = self.xp.ascontiguousarray(value, dtype)
            values.append(value)
        kernel((-(-int(threads) // BLOCK),), (BLOCK,), tuple(values))

    def _compile(self, name: str, *wide: bool) -> tuple[Any, list[tuple[Parameter, np.dtype[Any]]]]:
        """A kernel for one choice of the generic types, and the dtype of each parameter."""
        file, parameters = signatures()[name]
        chosen = {kind: GENERIC[kind][is_wide] for kind, is_wide in zip(GENERIC, wide, strict=True)}
        slots = [(each, DTYPES[chosen.get(each.kind, each.kind)]) for each in parameters]
        return self._module(file, options(**chosen)).get_function(name), slots


@cache
def _deciders(name: str) -> list[int | None]:
    """For each generic type, the place of the kernel's first array of it, which is never null."""
    arrays = [each.is_array and each.kind for each in signatures()[name][1]]
    return [arrays.index(kind) if kind in arrays else None for kind in GENERIC]
