"""Compile kernel source for a GPU with NVRTC, or for the host with g++."""

import ctypes
import hashlib
import os
import re
import subprocess
from functools import cache
from pathlib import Path

import numpy as np

HEADER = Path(__file__).with_name("cuda_host.h")
BUILDS = Path(__file__).with_name("__pycache__")
GXX = (
    "g++ -x c++ - -O2 -shared -fPIC -U_FORTIFY_SOURCE -fno-gnu-unique -Wl,-Bsymbolic "
    "-fsanitize=kernel-address --param=asan-instrumentation-with-call-threshold=0 "
    "--param=asan-globals=0 --param=asan-stack=0"
)
FAULTS = {1: "threads wait for others that never come", 2: "access outside its arguments"}


class KernelError(RuntimeError):
    """A kernel does not compile, or did something that is undefined on a GPU."""


def local_memory(source, options, architecture):
    """Compile as CuPy does. Returns the bytes of spills and of stack in all the kernels."""
    from cuda.bindings import nvrtc

    flags = [*options, "-ftz=true", f"-arch={architecture}", "--ptxas-options=-v"]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [f.encode() for f in flags])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    sizes = re.findall(rb"(\d+) bytes (?:spill|stack)", log)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS or b"warning" in log or not sizes:
        raise KernelError(log.decode())
    return sum(map(int, sizes))


@cache
def _build(source, options):
    exports = [f"EXPORT({name})" for name in re.findall(r"^KERNEL (\w+)", source, re.MULTILINE)]
    text = "\n".join([HEADER.read_text(), source, *exports])
    command = [*GXX.split(), *options]
    library = BUILDS / f"{hashlib.sha256(repr((command, text)).encode()).hexdigest()[:20]}.so"
    if not library.exists():
        BUILDS.mkdir(exist_ok=True)
        aside = library.with_suffix(f".{os.getpid()}")
        done = subprocess.run([*command, "-o", aside], input=text, text=True, capture_output=True)
        if done.returncode:
            raise KernelError(done.stderr)
        aside.rename(library)
    # PyDLL keeps the interpreter lock, so one launch runs at a time.
    return ctypes.PyDLL(str(library))


class HostKernel:
    """A kernel that runs on NumPy arrays and scalars, and refuses what a GPU would misread."""

    reverse = False
    """Whether blocks and threads run last to first. A correct kernel cannot tell."""

    def __init__(self, source, options, name):
        library = _build(source, options)
        self.name, self._launch = name, library[f"launch_{name}"]
        describe = library[f"signature_{name}"]
        describe.restype = ctypes.c_char_p
        self._parameters = re.findall("(.)(..)", describe().decode())

    def __call__(self, blocks, threads, arguments):
        """Returns the number of loads and stores to device memory."""
        assert 0 < blocks < 2**31 and threads in (32, 64, 128, 256, 512, 1024)
        cells, ranges = [], []
        for (access, dtype), value in zip(self._parameters, arguments, strict=True):
            if access != "-" and value is None:
                cells.append(np.zeros((), np.uint64))
                continue
            wanted = np.generic if access == "-" else np.ndarray
            if not (isinstance(value, wanted) and value.dtype == dtype and value.flags.contiguous):
                raise KernelError(f"{self.name}: argument {len(cells)} is not {access}{dtype}")
            if access != "-":
                ranges += [value.ctypes.data, value.ctypes.data + value.nbytes, access == "w"]
            cells.append(np.array(value if access == "-" else value.ctypes.data))
        tables = [np.array(t, np.uint64) for t in (ranges, [cell.ctypes.data for cell in cells])]
        fields = blocks, threads, self.reverse, len(ranges) // 3, *(t.ctypes.data for t in tables)
        request = (ctypes.c_uint64 * 7)(*fields)
        if outcome := self._launch(request):
            raise KernelError(f"{self.name}: {FAULTS[outcome]}")
        return request[6]
