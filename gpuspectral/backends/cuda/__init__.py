"""The CUDA backend: CuPy arrays, cuBLAS products, and the kernels in ``kernels/``.

``base.py`` says what each primitive does. Floating-point sums never use atomics, so every run
gives the same bits.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from gpuspectral.backends.base import Array, Matrix, T
from gpuspectral.backends.cpu.threads import single_threaded_blas
from gpuspectral.backends.cuda import blas, search
from gpuspectral.backends.cuda.device import faiss_sees_gpu, open_device
from gpuspectral.backends.cuda.launch import BLOCK, WARP, team_size

SCRATCH_BYTES = 4 << 30
"""The most scratch memory for one batch: its work then takes far longer than its launches."""

SCRATCH_SHARE = 16
"""A smaller device gives this fraction. Free memory plays no part, or results could vary."""

HUB_ENTRIES = 256
"""A row this long would keep its threads busy after the others have finished, so it is split."""

OUT_OF_MEMORY = re.compile("out of memory|OUT_OF_MEMORY|ALLOC_FAILED")
"""How CUDA, its libraries and FAISS report it. CuPy's own pool already raises ``MemoryError``."""


class CudaBackend:
    """One NVIDIA GPU. Raises ``DeviceError`` if it cannot be used."""

    def __init__(self, index: int) -> None:
        self._device = open_device(index)
        self.index = index
        self.name = f"cuda:{index}"
        self.xp, self.sparse = self._device.xp, self._device.sparse
        self.launch = self._device.launch
        self.scratch_bytes = min(SCRATCH_BYTES, self._device.memory // SCRATCH_SHARE)

    @cached_property
    def searches(self) -> tuple[str, ...]:
        return ("faiss",) if faiss_sees_gpu(self.index) else ()

    @contextmanager
    def active(self) -> Iterator[None]:
        try:
            # The host's share is many small dense problems, which BLAS threads only slow down.
            with self.xp.cuda.Device(self.index), single_threaded_blas():
                yield
        except RuntimeError as error:
            if OUT_OF_MEMORY.search(str(error)):
                raise MemoryError(f"{self.name} ran out of memory ({error}).") from error
            raise

    def describe(self) -> str:
        return f"{self._device.model}, {self._device.memory / 2**30:.0f} GiB"

    def free_memory(self) -> int:
        unused, _ = self.xp.cuda.runtime.memGetInfo()
        return int(unused + self.xp.get_default_memory_pool().free_bytes())

    def synchronize(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()

    def asarray(self, array: Any, dtype: Any = None) -> Array:
        return self.xp.asarray(array, dtype)

    def csr(self, data: Array, indices: Array, indptr: Array, shape: tuple[int, int]) -> Matrix:
        width = np.int32 if max(data.size, *shape) < 2**31 else np.int64
        fit = self.xp.ascontiguousarray
        parts = fit(data), fit(indices, width), fit(indptr, width)
        return self.sparse.csr_matrix(parts, shape=shape)

    def map_blocks(
        self, work: Callable[[slice], T], rows: int, row_bytes: int, large: bool = False
    ) -> list[T]:
        step = max(1, self.scratch_bytes // max(1, row_bytes))
        return [work(slice(first, min(first + step, rows))) for first in range(0, rows, step)]

    def noise(self, rows: int, columns: int, seed: int) -> Array:
        values = self.xp.empty((rows, columns), np.float32)
        self.launch("noise", values.size, int(seed) % 2**63, values.size, values)
        return values

    def matmul(self, tall: Array, small: Array) -> Array:
        return tall @ small

    def gram(self, left: Array, right: Array) -> Array:
        return blas.gram(self.xp, left, right)

    def multiply(
        self,
        matrix: Matrix,
        x: Array,
        *,
        a: float | Array = 1.0,
        b: float | Array | None = None,
        c: float | Array = 1.0,
        z: Array | None = None,
        out: Array | None = None,
    ) -> Array:
        rows, width = matrix.shape[0], x.shape[1]
        if out is None:
            out = self.xp.empty((rows, width), x.dtype)

        def factor(value: float | Array | None) -> tuple[float, Array | None]:
            if not isinstance(value, self.xp.ndarray):
                return value or 0.0, None
            return 0.0, value if value.size == rows else self.xp.broadcast_to(value, (rows,))

        x = self.xp.ascontiguousarray(x)
        layout = x, width, matrix.data, matrix.indices, matrix.indptr, rows
        chunks = self._sum_chunks(*layout, self._longest_row(matrix))
        terms = *factor(a), *factor(b), None if b is None else x, *factor(c), z
        self.launch("multiply", out.size, *layout, *chunks, *terms, out)
        return out

    def transposed(self, matrix: Matrix) -> Callable[[Array], Array]:
        order, starts = self._sort(matrix.indices, matrix.shape[1])
        rows = self.xp.searchsorted(matrix.indptr[1:], order, side="right")
        turned = self.csr(matrix.data[order].astype(np.float64), rows, starts, matrix.shape[::-1])
        return lambda x: self.multiply(turned, x[:, None])[:, 0]

    def row_sums(self, matrix: Matrix) -> Array:
        order = self.xp.arange(matrix.data.size, dtype=matrix.indptr.dtype)
        return self._sum_segments(matrix.data, order, matrix.indptr)

    def symmetry(self, matrix: Matrix) -> tuple[bool, bool]:
        entries = matrix.data.size
        if not entries:
            return True, True
        hashes, untidy = self.xp.empty(entries, np.int64), self.xp.zeros(1, np.int32)
        layout = matrix.data, matrix.indices, matrix.indptr, matrix.shape[0], entries
        self.launch("check_entries", entries, *layout, hashes, untidy)
        return int(hashes.sum()) == 0, int(untidy[0]) == 0

    def rescale(self, matrix: Matrix, left: Array, right: Array, dtype: Any) -> Matrix:
        data = self.xp.empty(matrix.data.size, dtype)
        layout = matrix.data, matrix.indices, matrix.indptr, matrix.shape[0], data.size
        targets = (data, None) if data.dtype == np.float32 else (None, data)
        self.launch("rescale", data.size, *layout, left, right, *targets)
        return self.csr(data, matrix.indices, matrix.indptr, matrix.shape)

    def group(self, keys: Array, count: int) -> tuple[Array, Array]:
        order, starts = self._sort(keys, count)
        return order.astype(np.int32), starts

    def segment_sum(self, values: Array, keys: Array, count: int) -> Array:
        shape = (*keys.shape[:-1], count, *values.shape[1:])
        sets = math.prod(keys.shape[:-1])
        if sets > 1:
            keys = keys + count * self.xp.arange(sets)[:, None]
        order, starts = self._sort(keys.ravel(), sets * count)
        if sets > 1 and len(values):
            order %= len(values)
        return self._sum_segments(values, order, starts).reshape(shape)

    def nearest_centre(self, points: Array, centres: Array) -> tuple[Array, Array]:
        rows, (sets, k, dims) = len(points), centres.shape
        labels = self.xp.empty((sets, rows), np.int32)
        distances = self.xp.empty((sets, rows), points.dtype)
        threads = sets * -(-rows // BLOCK) * BLOCK
        sizes = rows, dims, sets, k
        self.launch("nearest_centre", threads, points, centres, *sizes, labels, distances)
        return labels, distances

    def search_cells(
        self,
        queries: Array,
        points: Array,
        starts: Array,
        anchors: Array,
        probes: Array,
        count: int,
        rough: bool = False,
    ) -> tuple[Array, Array]:
        cells = points, starts, anchors
        return search.search_cells(self, queries, *cells, probes, count, rough)

    def pair_distances(self, queries: Array, points: Array, ids: Array) -> tuple[Array, Array]:
        xp, width, dims = self.xp, ids.shape[1], points.shape[1]
        team = team_size(dims)
        measured = xp.empty(ids.shape, queries.dtype)
        sizes = ids.size, width, dims, team
        self.launch("measure_pairs", ids.size * team, queries, points, ids, *sizes, measured)
        ranked = xp.empty(ids.shape, np.int32), xp.empty(ids.shape, queries.dtype)
        self.launch("sort_rows", ids.size, ids, measured, ids.size, width, width, *ranked)
        return ranked

    def reverse_ranks(self, ids: Array) -> Array:
        ranks = self.xp.empty(ids.shape, np.int32)
        self.launch("reverse_ranks", ids.size, ids, ids.size, ids.shape[1], ranks)
        return ranks

    def add_transpose(self, matrix: Matrix) -> Matrix:
        return self._merge(matrix, None, matrix.shape[0], mirror=True)

    def contract(self, matrix: Matrix, groups: Array, count: int) -> Matrix:
        return self._merge(matrix, groups, count, mirror=False)

    def strongest_neighbor(self, matrix: Matrix, scale: Array) -> tuple[Array, Array]:
        rows = matrix.shape[0]
        has_hubs = self._longest_row(matrix) > HUB_ENTRIES
        team = WARP if has_hubs else team_size(matrix.data.size / max(1, rows))
        found = self.xp.empty(rows, np.int32), self.xp.empty(rows, np.float64)
        layout = matrix.data, matrix.indices, matrix.indptr
        self.launch("strongest_neighbor", rows * team, *layout, scale, rows, team, *found)
        return found

    def components(self, matrix: Matrix) -> Array:
        rows, entries = matrix.shape[0], matrix.data.size
        parents, roots = self.xp.arange(rows, dtype=np.int32), self.xp.empty(rows, np.int32)
        self.launch("join_edges", entries, matrix.indices, matrix.indptr, rows, entries, parents)
        self.launch("find_roots", rows, parents, rows, roots)
        return roots

    def _sort(self, keys: Array, count: int) -> tuple[Array, Array]:
        """``group`` with an int64 order. CuPy's sort is stable, and takes a pass for each byte."""
        keys = keys.astype(np.min_scalar_type(count))
        order = self.xp.argsort(keys)
        return order, self.xp.searchsorted(keys[order], self.xp.arange(count + 1, dtype=keys.dtype))

    def _longest_row(self, matrix: Matrix) -> int:
        """Kept on the matrix, to spare a host sync. Only speed depends on its being right."""
        if not hasattr(matrix, "_longest_row"):
            lengths = matrix.indptr[1:] - matrix.indptr[:-1]
            matrix._longest_row = int(lengths.max()) if lengths.size else 0
        return matrix._longest_row

    def _sum_chunks(
        self,
        x: Array,
        width: int,
        weights: Array | None,
        indices: Array,
        indptr: Array,
        rows: int,
        longest: int,
    ) -> tuple[Array | None, int]:
        """Partial sums for long rows (see ``sums.cu``), and the entries in each."""
        if longest <= HUB_ENTRIES:
            return None, 0
        # A row's thread adds longest / chunk partial sums, and up to two chunks of single entries.
        chunk = max(WARP, math.isqrt(longest // 2))
        partials = self.xp.empty((indices.size // chunk, width), np.float64)
        layout = x, width, weights, indices, indptr, rows
        self.launch("sum_chunks", partials.size, *layout, len(partials), chunk, partials)
        return partials, chunk

    def _sum_segments(self, values: Array, order: Array, starts: Array) -> Array:
        segments, width = len(starts) - 1, math.prod(values.shape[1:])
        values = self.xp.ascontiguousarray(values)
        sums = self.xp.empty(segments * width, np.float64)
        chunks = self._sum_chunks(values, width, None, order, starts, segments, len(values))
        self.launch(
            "sum_segments", sums.size, values, width, order, starts, segments, *chunks, sums
        )
        return sums

    def _merge(self, matrix: Matrix, groups: Array | None, count: int, mirror: bool) -> Matrix:
        """Sort the entries by their new row and column, and add up those that coincide."""
        xp, entries = self.xp, matrix.data.size
        keys = xp.empty((1 + mirror, entries), np.int64)
        layout = matrix.indices, matrix.indptr, matrix.shape[0], entries
        mirrored = keys[1] if mirror else None
        self.launch("key_entries", entries, *layout, groups, count, keys[0], mirrored)
        keys, data = keys.ravel(), matrix.data
        if entries:
            order = xp.argsort(keys)
            keys = keys[order]
            if mirror:
                order %= entries
            # Dropped entries sort first, as -1, and so fall before the first segment.
            edge = xp.full(1, -1, np.int64)
            starts = xp.flatnonzero(xp.concatenate([edge, keys]) != xp.concatenate([keys, edge]))
            data = data[:0]
            if starts.size:
                data = self._sum_segments(matrix.data, order, starts).astype(data.dtype)
            kept = xp.flatnonzero(data)
            keys, data = keys[starts[kept]], data[kept]
        indptr = xp.searchsorted(keys, xp.arange(count + 1) * count)
        return self.csr(data, keys % max(1, count), indptr, (count, count))
