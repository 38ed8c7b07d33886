"""FAISS on the GPU: a flat index for small inputs, inverted lists for large ones.

FAISS reads and writes CuPy's memory through pointers, so nothing passes through the host.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpuspectral.backends import Array, Backend
from gpuspectral.errors import require
from gpuspectral.neighbors.base import Index
from gpuspectral.neighbors.exact import SPARE
from gpuspectral.neighbors.partition import partition

MOST_SELECTED = 2048
"""FAISS's limit on neighbours and on probed lists. Beyond it, FAISS may abort the process."""

FLAT_WORK = 2e11
"""Multiply-adds up to which a GPU compares all pairs sooner than lists are built and tuned."""

LISTS_PER_ROOT = 4
"""Lists, over the square root of the rows: the low end of what FAISS's guidelines advise."""

SCRATCH_BYTES = 512 << 20
"""FAISS's own scratch memory, which is apart from CuPy's pool. It would take 1.5 GiB."""


def faiss_index(backend: Backend, points: Array, count: int) -> Index | None:
    """An index for ``count`` neighbours, or None where FAISS cannot serve."""
    if points.dtype != np.float32 or count + SPARE > MOST_SELECTED:
        return None
    return FaissIndex(backend, points)


class FaissIndex:
    name = "faiss"

    def __init__(self, backend: Backend, points: Array) -> None:
        xp, faiss = backend.xp, require("faiss", "cuda12")
        self.backend, self.points, self._faiss = backend, xp.ascontiguousarray(points), faiss
        self._lock = threading.Lock()
        self._resources = faiss.StandardGpuResources()
        self._resources.setTempMemory(SCRATCH_BYTES)
        self._resources.setPinnedMemory(0)  # only for data on the host, and slow to allocate

        rows, dim = points.shape
        if rows * rows * (dim + 16) <= FLAT_WORK:
            self.order, self.most_effort = xp.arange(rows, dtype=np.int32), 0
            self._index = self._flat(self.points)
            return

        # Our own cells stand in for FAISS's training, which works from a copy on the host.
        cells = partition(backend, points, max(1, math.isqrt(rows) // LISTS_PER_ROOT))
        self.order, centres = cells.order, xp.ascontiguousarray(cells.router.centres)
        del cells
        xp.get_default_memory_pool().free_all_blocks()  # FAISS cannot draw on CuPy's pool
        self.most_effort = min(len(centres), MOST_SELECTED)
        self._router = self._flat(centres)
        config = faiss.GpuIndexIVFFlatConfig()
        config.device = points.device.id
        with self._turn():
            self._index = faiss.GpuIndexIVFFlat(
                self._resources, self._router, dim, len(centres), faiss.METRIC_L2, config
            )
            self._index.reserveMemory(rows)  # or every list is reallocated as it grows
            self._index.add_c(rows, self._floats(self.points))

    def search(
        self, queries: Array, count: int, effort: int, own: slice | None = None
    ) -> tuple[Array, Array]:
        xp, faiss = self.backend.xp, self._faiss
        queries = xp.ascontiguousarray(queries, np.float32)
        shape = (len(queries), int(count) + SPARE)
        found, rough = xp.empty(shape, np.int64), xp.empty(shape, np.float32)
        lists = None
        if self.most_effort:
            lists = faiss.SearchParametersIVF(nprobe=min(max(1, int(effort)), self.most_effort))
        with self._turn():
            ids = faiss.cast_integer_to_idx_t_ptr(found.data.ptr)
            source = len(queries), self._floats(queries)
            self._index.search_c(*source, shape[1], self._floats(rough), ids, lists)
        # FAISS expands the norms, so its distances only choose the candidates.
        ids, squares = self.backend.pair_distances(queries, self.points, found.astype(np.int32))
        return ids[:, :count], squares[:, :count]

    def _flat(self, rows: Array) -> Any:
        config = self._faiss.GpuIndexFlatConfig()
        config.device = rows.device.id
        with self._turn():
            index = self._faiss.GpuIndexFlatL2(self._resources, rows.shape[1], config)
            index.add_c(len(rows), self._floats(rows))
        return index

    def _floats(self, array: Array) -> Any:
        return self._faiss.cast_integer_to_float_ptr(array.data.ptr)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Use FAISS from one thread at a time, and on that thread's CuPy stream."""
        stream = self.backend.xp.cuda.get_current_stream().ptr
        with self._lock:
            self._resources.setDefaultStream(
                self.points.device.id, self._faiss.cast_integer_to_cudastream_t(stream)
            )
            yield
