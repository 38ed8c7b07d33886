"""The rest of the stand-in: one device, raw kernels and cuBLAS; and how to install it all."""

import ctypes
import sys
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace

import numpy as np

from gpuspectral.backends import get_backend
from tests.rig.arrays import counts, cupy, record, unwrap, wrap
from tests.rig.kernels import HostKernel
from tests.rig.sparse import sparse

MEMORY = 80 << 30


class RawModule:
    def __init__(self, *, code, options):
        self._build = code, options

    def get_function(self, name):
        kernel = HostKernel(*self._build, name)

        def launch(grid, block, arguments):
            arguments = unwrap(arguments)
            record(arguments, operations=kernel(*grid, *block, arguments))

        return launch


def _view(address, dtype, rows, columns=1, pitch=0):
    """A column-major matrix at a raw address."""
    size = np.dtype(dtype).itemsize
    memory = (ctypes.c_char * (size * (pitch * (columns - 1) + rows))).from_address(int(address))
    return np.ndarray((rows, columns), dtype, memory, strides=(size, size * pitch))


def multiply_tile(dtype, layouts, transposed, factor, tf32):
    *sides, out = (_view(address, dtype, *shape, pitch) for address, shape, pitch in layouts)
    if tf32:  # which keeps ten bits of the mantissa
        assert not any(part.ctypes.data % 16 for part in (*sides, out)), "not for tensor cores"
        sides = [(side.view(np.uint32) & 0xFFFFE000).view(dtype) for side in sides]
    left, right = (side.T if turn else side for side, turn in zip(sides, transposed, strict=True))
    with np.errstate(all="ignore"):
        out[...] = factor * (left @ right)


class Cublas:
    """The calls that we make, with the limits that NVIDIA documents for them."""

    CUBLAS_OP_N, CUBLAS_OP_T = 0, 1
    CUBLAS_DEFAULT_MATH = _mode = 0

    def getMathMode(self, handle):
        return self._mode

    def setMathMode(self, handle, mode):
        assert mode in (0, 3)
        self._mode = mode

    def sgemmBatched(self, _, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, batch):
        tables = [_view(table, np.int64, batch)[:, 0] for table in (a, b, c)]
        self._gemm(np.float32, (ta, tb), m, n, k, alpha, beta, tables, (lda, ldb, ldc))

    def sgemmStridedBatched(self, _, *arguments):
        self._strided(np.float32, *arguments)

    def dgemmStridedBatched(self, _, *arguments):
        self._strided(np.float64, *arguments)

    def _strided(self, dtype, ta, tb, m, n, k, alpha, a, lda, sa, b, ldb, sb, beta, *output):
        c, ldc, sc, batch = output
        steps = np.arange(batch) * np.dtype(dtype).itemsize
        tables = a + sa * steps, b + sb * steps, c + sc * steps
        self._gemm(dtype, (ta, tb), m, n, k, alpha, beta, tables, (lda, ldb, ldc))

    def _gemm(self, dtype, transposed, m, n, k, alpha, beta, tables, pitches):
        shapes = (k, m) if transposed[0] else (m, k), (n, k) if transposed[1] else (k, n), (m, n)
        assert all(2**31 > p >= shape[0] > 0 for p, shape in zip(pitches, shapes, strict=True))
        assert _view(beta, dtype, 1).item() == 0 and 0 < len(tables[0]) < 2**16
        factor = _view(alpha, dtype, 1).item()
        for addresses in zip(*tables, strict=True):
            layouts = zip(addresses, shapes, pitches, strict=True)
            multiply_tile(dtype, layouts, transposed, factor, self._mode and dtype == np.float32)
        size = len(tables[0]) * np.dtype(dtype).itemsize * (m * k + k * n + m * n)
        counts.update(launches=1, operations=2 * m * n * k * len(tables[0]), bytes=size)


_stream = SimpleNamespace(ptr=0, synchronize=lambda: counts.update(syncs=1))
cupy.RawModule = RawModule
cupy.get_default_memory_pool = lambda: SimpleNamespace(
    free_bytes=lambda: 0, total_bytes=lambda: 0, free_all_blocks=lambda: None
)
cupy.cuda = SimpleNamespace(
    Device=nullcontext,
    cublas=Cublas(),
    device=SimpleNamespace(get_cublas_handle=lambda: 1),
    get_current_stream=lambda: _stream,
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda _: {"name": b"Stand-in on the host", "totalGlobalMem": MEMORY},
        memGetInfo=lambda: (MEMORY, MEMORY),
    ),
)


def on_cpu(primitive):
    """A method for ``CudaBackend`` that borrows the CPU's, where emulation would take too long."""

    def method(_, *arguments, **options):
        host, given = get_backend("cpu"), {key: unwrap(value) for key, value in options.items()}
        with host.active():
            return wrap(getattr(host, primitive)(*unwrap(arguments), **given))

    return method


def install(monkeypatch):
    """Make ``import cupy`` and ``import cupyx.scipy.sparse`` give the stand-in."""
    cupyx, scipy = ModuleType("cupyx"), ModuleType("cupyx.scipy")
    cupyx.scipy, scipy.sparse = scipy, sparse
    for module in cupy, cupyx, scipy, sparse:
        monkeypatch.setitem(sys.modules, module.__name__, module)
