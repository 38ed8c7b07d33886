"""Matrices of distances: their neighbour lists, and how to tell them from affinities."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuspectral.backends import Array, Backend, is_sparse, to_host
from gpuspectral.graph.components import rows_of_entries
from gpuspectral.graph.validation import check_range, stored_entries
from gpuspectral.neighbors.frame import sample_rows

SAMPLE_ROWS = 192
"""Enough rows for the shape of a set of points to stand out, in two milliseconds."""

SHAPE = 2.5
"""A kernel without its diagonal has no eigenvalue below about -1 times its largest entry."""

MUTUAL_LEAD = 0.15
"""Near neighbours list each other this much more often than far ones; typically it is 0.3."""


def smallest_entries(
    backend: Backend, matrix: Any, count: int, skip_diagonal: bool = False, negated: bool = False
) -> tuple[Array, Array]:
    """The columns and values of each row's ``count`` smallest stored entries, ascending.

    Short rows are padded with -1 and infinity. ``negated`` takes ``-matrix``, for affinities.
    """
    if is_sparse(matrix):
        return _smallest_stored(backend, matrix, count, skip_diagonal, negated)
    xp = backend.xp

    def select(part: slice) -> tuple[Array, Array]:
        block = backend.asarray(matrix[part]).astype(np.result_type(matrix.dtype, np.float32))
        block = _checked(block, negated)
        if skip_diagonal:
            block[xp.arange(len(block)), xp.arange(part.start, part.stop)] = np.inf
        some = xp.argpartition(block, count - 1, axis=1)[:, :count]
        ids = xp.take_along_axis(some, xp.argsort(xp.take_along_axis(block, some, 1), axis=1), 1)
        return ids.astype(np.int32), xp.take_along_axis(block, ids, 1).astype(np.float64)

    found = backend.map_blocks(select, len(matrix), 24 * matrix.shape[1])
    ids, values = (xp.concatenate(column) for column in zip(*found, strict=True))
    return ids, values


def _smallest_stored(
    backend: Backend, matrix: Any, count: int, skip_diagonal: bool, negated: bool
) -> tuple[Array, Array]:
    xp = backend.xp
    values, columns, starts = stored_entries(backend, matrix)
    values = values.astype(np.float64)
    shape = matrix.shape[0], count
    if not len(values):
        return xp.full(shape, -1, np.int32), xp.full(shape, np.inf)
    values = _checked(values, negated)
    rows = rows_of_entries(backend, backend.csr(values, columns, starts, matrix.shape))
    if skip_diagonal:
        kept = rows != columns
        values, columns, rows = values[kept], columns[kept], rows[kept]
        starts = xp.searchsorted(rows, xp.arange(shape[0] + 1, dtype=np.int32))
    if bool(((values[1:] < values[:-1]) & (rows[1:] == rows[:-1])).any()):
        order = xp.argsort(values)
        order = order.take(backend.group(rows.take(order), shape[0])[0])
        values, columns = values.take(order), columns.take(order)
    places = starts[:-1, None] + xp.arange(count)
    places = xp.where(places < starts[1:, None], places, len(values))
    ids = xp.concatenate([columns.astype(np.int32), xp.full(1, -1, np.int32)])
    return ids.take(places), xp.concatenate([values, xp.full(1, np.inf)]).take(places)


def _checked(values: Array, negated: bool) -> Array:
    check_range(float(values.min()), float(values.max()), "affinity" if negated else "distance")
    return -values if negated else values


def refuse_distances(backend: Backend, data: Any) -> None:
    """Refuse a square matrix that clearly holds distances. A doubtful one passes."""
    size = data.shape[0]
    if is_sparse(data) and data.nnz < 0.75 * size * (size - 1):
        clear = _lists_distances(backend, data)
    else:
        rows = sample_rows(size, SAMPLE_ROWS)
        sample = to_host(data).tocsr()[rows][:, rows].toarray() if is_sparse(data) else None
        clear = _is_metric(to_host(data[rows[:, None], rows]) if sample is None else sample)
    if clear:
        raise ValueError(
            "This looks like a matrix of distances, where near points have small entries, but "
            "affinity='precomputed' needs similarities. Pass it with "
            "affinity='precomputed_nearest_neighbors', or convert it, as by exp(-(D / width)**2)."
        )


def _is_metric(sample: np.ndarray) -> bool:
    """Whether entries are distances or their squares, of points that have some shape.

    Once centred, those have large negative eigenvalues and next to no positive ones (Schoenberg,
    1935), where similarities have the reverse. Their roots also obey the triangle inequality.
    """
    sample = sample.astype(np.float64)
    if not np.isfinite(sample).all() or sample.min() < -1e-6 * sample.max() or not sample.any():
        return False
    sample = np.maximum(sample / sample.max(), 0)
    if sample.diagonal().max() > 1e-3 or np.abs(sample - sample.T).max() > 1e-3:
        return False
    if (sample == 0).mean() > 0.25 or not ((sample > 0) & (sample < 1)).any():
        return False
    roots = np.sqrt(sample)
    if any((roots > row + row[:, None] + 0.01).any() for row in roots[:16]):
        return False
    means = sample.mean(axis=0)
    values = np.linalg.eigvalsh(sample - means - means[:, None] + means.mean())
    return bool(values[0] < -SHAPE and values[-1] < -values[0] / 4)


def _lists_distances(backend: Backend, data: Any) -> bool:
    """Whether rows are neighbour lists by rising entry, whose first are most often mutual."""
    size = data.shape[0]
    width, rest = divmod(data.nnz, size)
    if rest or width < 3 or data.format != "csr":
        return False
    values, columns, starts = stored_entries(backend, data)
    if not bool((backend.xp.diff(starts) == width).all()):
        return False
    values = values[: data.nnz].reshape(size, width)
    rising = float((values[:, 0] < values[:, -1]).mean()) > 0.5
    if not (rising and bool((values[:, :-1] <= values[:, 1:]).all())):
        return False
    ids = columns[: data.nnz].reshape(size, width).astype(np.int32)
    mutual = to_host((backend.reverse_ranks(ids) >= 0).mean(axis=0))
    # The margin for chance matters only on a few dozen rows.
    return bool(mutual[0] - mutual[-1] > max(MUTUAL_LEAD, 2.5 / np.sqrt(size)))
