"""The CPU backend: NumPy, SciPy and a few Numba loops. ``base.Backend`` documents each method."""

from __future__ import annotations

import math
import platform
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from llvmlite import binding
from scipy import sparse

from gpuspectral.backends import to_host
from gpuspectral.backends.base import Array, Matrix, T
from gpuspectral.backends.cpu import distances, graphs, long_rows, transposed
from gpuspectral.backends.cpu.lanes import LANES
from gpuspectral.backends.cpu.threads import available_threads, run_slices, single_threaded_blas
from gpuspectral.backends.host import free_host_memory

BLOCK_BYTES = 2 << 20
"""Scratch for one slice of array work: near the cache, yet far above the cost of a call."""

PANEL_BYTES = 256 << 10
"""Packed points that are searched at once: well inside a second-level cache."""

QUERIES_PER_TASK = 8192
"""So many queries visit each cell that packing it costs little."""

TASK_WORK = 1 << 20
"""Multiply-adds below which waking another thread costs more than it saves."""

_dense = np.ascontiguousarray
_BLANK = vars(sparse.csr_matrix((1, 1)))


def _aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """An empty array that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + 64, np.uint8)
    skip = -buffer.ctypes.data % 64
    return buffer[skip : skip + size].view(dtype).reshape(shape)


def _tile_scratch(points: Array, panels: int, rows: int) -> tuple[Array, Array, Array]:
    dim = points.shape[1]
    packed = _aligned((panels, dim + 1, LANES), points.dtype)
    packed.fill(0)
    columns = -(-panels * LANES // distances.WORD) * distances.WORD
    tile = _aligned((distances.ROWS + 1, columns + LANES), points.dtype)
    # Rows are written in whole vectors, so the last may run over.
    return packed, np.zeros((rows + LANES, dim + 1), points.dtype)[:rows], tile


def _empty_lists(rows: int, count: int, dtype: Any) -> tuple[Array, Array]:
    shape = (rows, -(-count // LANES) * LANES)
    ids, squares = _aligned(shape, np.int32), _aligned(shape, dtype)
    ids.fill(-1)
    squares.fill(np.inf)
    return ids, squares


def _read_only(array: Array) -> Array:
    """Numba would compile a loop once more for each read-only argument, such as a mapped file."""
    view = _dense(array).view()
    view.flags.writeable = False
    return view


def _parts(matrix: Matrix) -> tuple[Array, Array, Array]:
    return _dense(matrix.indptr), _dense(matrix.indices), _dense(matrix.data)


class CpuBackend:
    name = "cpu"
    xp: Any = np
    sparse: Any = sparse
    searches: tuple[str, ...] = ("tree",)

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or available_threads()

    def active(self) -> AbstractContextManager[None]:
        return single_threaded_blas()

    def describe(self) -> str:
        return f"{platform.machine()} CPU ({binding.get_host_cpu_name()}), threads: {self.threads}"

    def free_memory(self) -> int:
        return free_host_memory()

    def synchronize(self) -> None:
        pass

    def asarray(self, array: Any, dtype: Any = None) -> Array:
        return np.asarray(to_host(array), dtype)

    def csr(self, data: Array, indices: Array, indptr: Array, shape: tuple[int, int]) -> Matrix:
        width = np.int32 if max(len(data), *shape) < 2**31 else np.int64
        # SciPy's constructor would take a fifth of a small job's time, on checks that we make.
        matrix = object.__new__(sparse.csr_matrix)
        vars(matrix).update(_BLANK, _shape=(int(shape[0]), int(shape[1])))
        matrix.data, matrix.indices = data, indices.astype(width, copy=False)
        matrix.indptr = indptr.astype(width, copy=False)
        return matrix

    def map_blocks(
        self, work: Callable[[slice], T], rows: int, row_bytes: int, large: bool = False
    ) -> list[T]:
        if large:
            return self._share(work, rows, rows * row_bytes * 8, QUERIES_PER_TASK)
        return run_slices(work, rows, max(1, BLOCK_BYTES // max(1, row_bytes)), self.threads)

    def _share(self, work: Callable[[slice], T], rows: int, effort: int, most: int = 0) -> list[T]:
        """Spread independent rows, of ``effort`` multiply-adds in all, evenly over the threads."""
        rounds = -(-rows // (most * self.threads)) if most else 4
        tasks = 1 if effort < TASK_WORK else self.threads * rounds
        return run_slices(work, rows, max(1, -(-rows // max(1, tasks))), self.threads)

    def noise(self, rows: int, columns: int, seed: int) -> Array:
        block = _aligned((rows, columns), np.float32)

        def fill(part: slice) -> None:
            np.random.default_rng([seed, part.start]).random(dtype=np.float32, out=block[part])
            block[part] *= 2
            block[part] -= 1

        self.map_blocks(fill, rows, 4 * columns)
        return block

    def matmul(self, tall: Array, small: Array) -> Array:
        out = _aligned((len(tall), small.shape[1]), tall.dtype)
        self.map_blocks(
            lambda part: np.matmul(tall[part], small, out=out[part]),
            len(tall),
            min(tall.itemsize * sum(small.shape), BLOCK_BYTES // 1024),
        )
        return out

    def gram(self, left: Array, right: Array) -> Array:
        step = 2048  # Short float32 sums keep their digits.

        def add_up(part: slice) -> Array:
            total = np.zeros((left.shape[1], right.shape[1]))
            for start in range(part.start, part.stop, step):
                rows = slice(start, min(start + step, part.stop))
                total += left[rows].T @ right[rows]
            return total

        partial = run_slices(add_up, len(left), max(step, -(-len(left) // 64)), self.threads)
        return sum(partial, np.zeros((left.shape[1], right.shape[1])))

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
        x = _dense(x)
        rows, width = matrix.shape[0], x.shape[1]
        if out is None:
            out = _aligned((rows, width), x.dtype)
        if long_rows.suits(matrix, width):
            product, layout = np.empty_like(out), _parts(matrix)
            self._share(
                lambda part: long_rows.multiply_rows(*layout, x, product, part.start, part.stop),
                rows,
                len(matrix.data) * max(width, 16) // 16,
            )
            product *= np.asarray(a, x.dtype).reshape(-1, 1)
            for factor, term in (b, x), (c, z):
                if factor is not None and term is not None:
                    product += np.asarray(factor, x.dtype).reshape(-1, 1) * term
            out[...] = product
            return out
        factors = (a, () if b is None else b, () if z is None else c)
        terms = (x, x if z is None else _dense(z), *(_dense(f, x.dtype) for f in factors), out)
        parts = _parts(matrix)
        self._share(
            lambda part: graphs.multiply_rows(*parts, *terms, part.start, part.stop),
            rows,
            len(parts[2]) * max(width, 16) // 4,
        )
        return out

    def transposed(self, matrix: Matrix) -> Callable[[Array], Array]:
        return transposed.product(matrix, self.threads)

    def row_sums(self, matrix: Matrix) -> Array:
        (indptr, _, data), sums = _parts(matrix), np.empty(matrix.shape[0])
        self._share(
            lambda part: graphs.sum_rows(indptr, data, sums, part.start, part.stop),
            len(sums),
            len(data),
        )
        return sums

    def symmetry(self, matrix: Matrix) -> tuple[bool, bool]:
        indptr, indices, data = _parts(matrix)
        bits = data.view(f"u{data.itemsize}")
        found = self._share(
            lambda part: graphs.check_rows(indptr, indices, bits, part.start, part.stop),
            matrix.shape[0],
            4 * len(bits),
        )
        balance, untidy = (sum(int(pair[side]) for pair in found) for side in (0, 1))
        return balance % 2**64 == 0, untidy == 0

    def rescale(self, matrix: Matrix, left: Array, right: Array, dtype: Any) -> Matrix:
        values = np.empty(len(matrix.data), dtype)
        arrays = (*_parts(matrix), _dense(left), _dense(right), values)
        self._share(
            lambda part: graphs.scale_rows(*arrays, part.start, part.stop), len(left), len(values)
        )
        return self.csr(values, matrix.indices, matrix.indptr, matrix.shape)

    def group(self, keys: Array, count: int) -> tuple[Array, Array]:
        order, starts = np.empty(len(keys), np.int32), np.zeros(count + 2, np.int64)
        graphs.counting_sort(_dense(keys, np.int32), order, starts)
        return order, starts[:-1]

    def segment_sum(self, values: Array, keys: Array, count: int) -> Array:
        table = _dense(values if values.ndim == 2 else values[:, None])
        groupings = _dense(np.atleast_2d(keys), np.int32)
        sums = np.zeros((len(groupings), count, table.shape[1]))

        def add_up(part: slice) -> None:
            for index in range(part.start, part.stop):
                graphs.sum_by_key(table, groupings[index], sums[index])

        self._share(add_up, len(groupings), len(groupings) * table.size)
        return sums.reshape(*keys.shape[:-1], count, *values.shape[1:])

    def nearest_centre(self, points: Array, centres: Array) -> tuple[Array, Array]:
        points, centres = _read_only(points), _read_only(centres)
        sets, count, _ = centres.shape
        labels = np.empty((sets, len(points)), np.int32)
        squares = np.empty(labels.shape, points.dtype)
        padded = sets * -(-count // distances.ROWS) * distances.ROWS

        def label(part: slice) -> None:
            scratch = _tile_scratch(points, 1, padded)
            distances.nearest_centres(
                points, part.start, part.stop, centres, labels, squares, *scratch
            )

        self._share(label, len(points), len(points) * centres.size // 16)
        return labels, squares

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
        queries, *cells = map(_read_only, (queries, points, starts, anchors))
        found = np.empty((len(queries), count), np.int32)
        squares = np.empty(found.shape, points.dtype)
        panels = max(1, PANEL_BYTES // (LANES * points.itemsize * (points.shape[1] + 1)))
        panels = min(panels, min(len(points), distances.STRIP - 1) // LANES + 1)

        def search(part: slice) -> None:
            ids, best = _empty_lists(part.stop - part.start, count, points.dtype)
            scratch = _tile_scratch(points, panels, distances.ROWS)
            # The likeliest cell goes first: after it, few points get into a list.
            for batch in (probes[part, :1], probes[part, 1:]):
                visitors, visits = self.group(batch.ravel(), len(anchors))
                visitors = visitors[: visits[-1]] // max(1, batch.shape[1])
                distances.scan_cells(
                    queries[part], *cells, visitors, visits, count, ids, best, *scratch
                )
            found[part] = ids[:, :count]
            np.maximum(best[:, :count], 0, out=squares[part])

        effort = probes.size * points.size // max(1, len(anchors)) // 4
        self._share(search, len(queries), effort, QUERIES_PER_TASK)
        return found, squares

    def pair_distances(self, queries: Array, points: Array, ids: Array) -> tuple[Array, Array]:
        queries, points, ids = map(_read_only, (queries, points, ids))
        ranked, squares = np.empty_like(ids), np.empty(ids.shape, points.dtype)

        def rerank(part: slice) -> None:
            scratch = _empty_lists(1, ids.shape[1], points.dtype)
            distances.rerank(
                queries[part], points, ids[part], ranked[part], squares[part], *scratch
            )

        self._share(rerank, len(ids), ids.size * points.shape[1])
        return ranked, squares

    def reverse_ranks(self, ids: Array) -> Array:
        ids = _dense(ids)
        ranks = np.empty_like(ids)
        self._share(
            lambda part: graphs.find_reverse(ids, ranks, part.start, part.stop),
            len(ids),
            ids.size * ids.shape[1],
        )
        return ranks

    def add_transpose(self, matrix: Matrix) -> Matrix:
        rows, size = matrix.shape[0], 2 * np.count_nonzero(matrix.data)
        starts = np.zeros(rows + 2, np.int64)
        columns, values = np.empty(size, np.int32), np.empty(size, matrix.dtype)
        graphs.mirror_rows(*_parts(matrix), starts, columns, values)
        mirrored = self.csr(values, columns, starts[:-1], matrix.shape)
        return self.contract(mirrored, np.arange(rows, dtype=np.int32), rows)

    def contract(self, matrix: Matrix, groups: Array, count: int) -> Matrix:
        parts, groups = _parts(matrix), _dense(groups, np.int32)
        members, starts = self.group(groups, count)
        sizes = np.diff(matrix.indptr).take(members[: starts[-1]])
        rooms = np.append(0, np.cumsum(sizes, dtype=np.int64))
        indptr = np.zeros(count + 1, np.int64)
        columns, values = np.empty(rooms[-1], np.int32), np.empty(rooms[-1], matrix.dtype)

        def merge(part: slice) -> slice:
            room = slice(*rooms[starts[[part.start, part.stop]]].tolist())
            seen = np.zeros(count, np.int32 if rooms[-1] < 2**31 else np.int64)
            grouping = (groups, members, starts, part.start, part.stop, seen, indptr[1:])
            used = graphs.merge_rows(*parts, *grouping, columns[room], values[room])
            return slice(room.start, room.start + used)

        # The pieces close ranks in place, since fresh memory costs more than the merging.
        end = 0
        for piece in self._share(merge, count, 8 * len(parts[2])):
            place = slice(end, end := end + piece.stop - piece.start)
            columns[place], values[place] = columns[piece], values[piece]
        for column in columns, values:
            column.resize(end, refcheck=False)
        return self.csr(values, columns, np.cumsum(indptr), (count, count))

    def strongest_neighbor(self, matrix: Matrix, scale: Array) -> tuple[Array, Array]:
        rows = matrix.shape[0]
        partners, strengths = np.empty(rows, np.int32), np.empty(rows)
        arrays = (*_parts(matrix), _dense(scale), partners, strengths)
        self._share(
            lambda part: graphs.find_strongest(*arrays, part.start, part.stop),
            rows,
            8 * len(matrix.data),
        )
        return partners, strengths

    def components(self, matrix: Matrix) -> Array:
        roots = np.arange(matrix.shape[0], dtype=np.int32)
        layout = _parts(matrix)[:2]
        # Two edges each join most of a giant, whose other edges then go unread, as in Afforest.
        graphs.join_components(*layout, roots, 2, roots < 0)
        giant = np.bincount(roots, minlength=1).argmax()
        graphs.join_components(*layout, roots, len(matrix.data), roots == giant)
        return roots
