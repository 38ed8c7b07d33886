"""Search sparse rows through the lists of rows that use each column. Host memory only.

A query adds up its products with the heaviest entries of each of its columns, and the rows that
lead are re-ranked by their true distances. With whole lists the search is exact. With lists cut
short, the time for a query does not grow with the number of rows.
"""

from __future__ import annotations

import numpy as np

from gpuspectral.backends import Array, Backend, Matrix
from gpuspectral.backends.cpu.lanes import loop, prefetch

SPARE = 8
"""Extra candidates, so that rounding in the products cannot push a true neighbour out."""

RERANKED = 10
"""One more candidate for this many entries read from an average list."""

ZERO_ROW = 8.0
"""Under "cosine", a zero row's squared length: it lies farther off than any opposite row."""

SCAN_SPEED = 4
"""Looking at this many rows in order costs as much as noting one that was met."""

TINY = np.float32(1e-30)


class PostingIndex:
    def __init__(self, backend: Backend, points: Matrix, metric: str) -> None:
        self.backend, self.points, self.metric = backend, points, metric
        self.norms = self._norms(points)
        self.halves = (self.norms / 2).astype(np.float32)
        # The top bits of a float32 rank its size well enough, and a counting sort is linear.
        sizes = np.abs(points.data).view(np.int32) >> 17
        order = backend.group(sizes.max(initial=0) - sizes, 1 << 14)[0]
        by_column, self.starts = backend.group(points.indices.take(order), points.shape[1])
        order = order.take(by_column)
        owners = np.repeat(np.arange(points.shape[0], dtype=np.int32), np.diff(points.indptr))
        self.rows, self.values = owners.take(order).view(np.uint32), points.data.take(order)
        lengths = np.diff(self.starts)
        sums = backend.segment_sum(np.abs(points.data), points.indices, points.shape[1])
        self.typical = sums / np.maximum(lengths, 1)
        # A row that shares no column with a query is as near as it is short.
        self.shortest = np.argsort(self.norms, kind="stable").astype(np.int32)

    def work(self, queries: Matrix) -> int:
        """The products that an exact search takes."""
        return int(np.diff(self.starts).take(queries.indices).sum())

    def search(self, queries: Matrix, count: int, effort: int | None) -> tuple[Array, Array]:
        """Rows and squared distances (q, count), reading about ``effort`` entries of each list."""
        size = self.points.shape[0]
        kept = min(size, count + SPARE + (effort or 0) // RERANKED)
        ids = np.empty((queries.shape[0], count), np.int32)
        squares = np.empty(ids.shape, np.float32)
        asked, stored = (
            (*_parts(queries), self._norms(queries)),
            (*_parts(self.points), self.norms, self.halves),
        )
        lists = self.starts, self.rows, self.values, self.typical, self.shortest[:count]

        def search(part: slice) -> None:
            sums, dense = np.zeros(size, np.float32), np.zeros(queries.shape[1], np.float32)
            met, best, keys = (
                np.empty(size + 1, np.uint32),
                np.empty(kept, np.int32),
                np.empty(kept),
            )
            scratch = sums, dense, met, best, keys
            _search(
                asked, stored, lists, effort or 0, part.start, scratch, ids[part], squares[part]
            )

        self.backend.map_blocks(search, len(ids), 1 << 14, large=True)
        return ids, squares

    def _norms(self, rows: Matrix) -> Array:
        squares = self.backend.csr(
            rows.data.astype(np.float64), rows.indices, rows.indptr, rows.shape
        )
        squares.data *= squares.data
        norms = self.backend.row_sums(squares)
        return norms + ZERO_ROW * (norms == 0) if self.metric == "cosine" else norms


def _parts(matrix: Matrix) -> tuple[Array, Array, Array]:
    """Unsigned indices spare the loops a test for negative ones."""
    columns = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    return matrix.indptr.astype(np.int64), columns, matrix.data


@loop
def _replace_top(ids: Array, keys: Array, size: int, item: Array, key: Array) -> None:
    """In a heap with its largest key on top, put an item in the place of the top one."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and keys[child + 1] > keys[child]
        if keys[child] <= key:
            break
        ids[place], keys[place] = ids[child], keys[child]
        place = child
    ids[place], keys[place] = item, key


@loop
def _gather(
    columns: Array, weights: Array, lists: Array, effort: int, sums: Array, met: Array
) -> int:
    """Add a query's products to ``sums``. List the rows that were met, or return -1 if many."""
    starts, rows, values, typical, shortest = lists
    promise, whole = 1e-300, 0
    for entry in range(len(columns)):
        promise += abs(weights[entry]) * typical[columns[entry]]
        whole += starts[columns[entry] + 1] - starts[columns[entry]]
    listed = SCAN_SPEED * (min(whole, effort * len(columns)) if effort else whole) < len(sums)

    # A sum of zero marks a row that was not met, so none is left at exactly zero.
    count = len(shortest)
    for place in range(count):
        met[place], sums[shortest[place]] = shortest[place], TINY
    for entry in range(len(columns)):
        column, weight = columns[entry], weights[entry]
        length = starts[column + 1] - starts[column]
        if effort:
            share = len(columns) * abs(weight) * typical[column] / promise
            length = min(length, int(effort * share) + 1)
        users, amounts = rows[starts[column] :], values[starts[column] :]
        for place in range(0 if listed else length):
            sums[users[place]] += weight * amounts[place]
        for place in range(length if listed else 0):
            row = users[place]
            before = sums[row]
            met[count] = row
            count += before == 0
            after = before + weight * amounts[place]
            sums[row] = after if after != 0 else TINY
    return count if listed else -1


@loop
def _shortlist(
    sums: Array, halves: Array, met: Array, count: int, best: Array, keys: Array
) -> None:
    """Keep the rows with the least ``halves - sums`` in a heap, and clear the sums."""
    for place in range(len(best)):
        best[place], keys[place] = -1, np.inf
    worst = np.float32(np.inf)
    for place in range(count if count >= 0 else len(sums)):
        row = np.uint64(met[place]) if count >= 0 else np.uint64(place)
        key = halves[row] - sums[row]
        sums[row] = 0
        if key < worst:
            _replace_top(best, keys, len(best), np.int64(row), np.float64(key))
            worst = np.float32(keys[0])


@loop
def _search(
    queries: Array,
    points: Array,
    lists: Array,
    effort: int,
    first: int,
    scratch: Array,
    ids: Array,
    squares: Array,
) -> None:
    query_starts, query_columns, query_values, query_norms = queries
    point_starts, point_columns, point_values, norms, halves = points
    sums, dense, met, best, keys = scratch
    for index in range(len(ids)):
        own = slice(query_starts[first + index], query_starts[first + index + 1])
        columns, weights = query_columns[own], query_values[own]
        _shortlist(
            sums, halves, met, _gather(columns, weights, lists, effort, sums, met), best, keys
        )

        # The candidates move to `met`, and the head of the heap serves for their true distances.
        count, wanted = 0, ids.shape[1]
        for place in range(len(best)):
            met[count] = best[place]
            count += best[place] >= 0
            keys[place] = np.inf
        for entry in range(len(columns)):
            dense[columns[entry]] = weights[entry]
        for place in range(count):
            row, coming = met[place], point_starts[met[min(place + 2, count - 1)]]
            for line in range(coming, coming + 128, 16):
                prefetch(point_columns, line)
                prefetch(point_values, line)
            span = slice(point_starts[row], point_starts[row + 1])
            used, amounts = point_columns[span], point_values[span]
            product = 0.0
            for entry in range(len(used)):
                product += np.float64(dense[used[entry]]) * amounts[entry]
            key = query_norms[first + index] + norms[row] - 2 * product
            if key < 1e-14 * norms[row] or len(used) + len(columns) == 0:
                key = 0.0
            if key < keys[0]:
                _replace_top(best, keys, wanted, np.int64(row), key)
        for last in range(wanted - 1, -1, -1):
            ids[index, last], squares[index, last] = best[0], keys[0]
            _replace_top(best, keys, last, np.int64(best[last]), keys[last])
        for entry in range(len(columns)):
            dense[columns[entry]] = 0
