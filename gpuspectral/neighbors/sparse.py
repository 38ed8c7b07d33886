"""Neighbours among wide sparse rows, such as term counts, without making them dense.

This search runs on the host for both backends: it follows short lists, and multiplies no tiles.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from gpuspectral.backends import Array, Backend, Matrix, is_sparse, to_host
from gpuspectral.neighbors.frame import FARTHEST, Frame, sample_rows
from gpuspectral.neighbors.tuning import RECALL, REFERENCE_QUERIES

NARROW = 64
DENSE_SHARE = 1 / 16
"""With no more columns than ``NARROW``, or this share of entries stored, dense rows are faster."""

FULL = 0.9
"""Columns with this share of entries stored are centred, which costs next to no memory."""

EXACT_WORK = 5e7
"""Products up to which an exact search ends sooner than a shorter one is tuned."""

SKETCH_COLUMNS = 64
"""Enough to tell which pieces of a graph lie near each other."""


def is_wide_sparse(data: Any) -> bool:
    rows, dim = data.shape
    return is_sparse(data) and dim > NARROW and data.nnz < DENSE_SHARE * rows * dim


def finite_rows(data: Any) -> Matrix:
    """A float64 CSR copy on the host, with sorted columns and no repeated entry or stored zero."""
    rows = sparse.csr_matrix(to_host(data), dtype=np.float64, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    if not np.isfinite(rows.data).all():
        entry = int(np.isfinite(rows.data).argmin())
        row = int(np.searchsorted(rows.indptr, entry, side="right")) - 1
        raise ValueError(
            f"The data contains {'NaN' if np.isnan(rows.data[entry]) else 'infinity'} in row "
            f"{row}, column {rows.indices[entry]} (counted from 0). Every value must be finite."
        )
    return rows


def fit_sparse_frame(rows: Matrix, metric: str) -> Frame:
    """A frame for ``finite_rows``, whose centre is zero in all but the fullest columns."""
    centre = np.zeros(rows.shape[1])
    if metric == "cosine" or not rows.nnz:
        return Frame(metric, centre, 1.0, "float32")
    sample = rows[sample_rows(rows.shape[0], REFERENCE_QUERIES)]
    sample = sample if sample.nnz else rows
    full = np.flatnonzero(np.bincount(sample.indices) > FULL * sample.shape[0])
    centre[full] = np.median(sample[:, full].toarray(), axis=0)
    steps = np.abs(sample.data - centre[sample.indices])
    unit = np.median(steps[steps > 0]) if steps.any() else 1.0
    return Frame(metric, centre, 2.0 ** -int(np.clip(np.frexp(unit)[1], -1000, 1000)), "float32")


def into_frame(rows: Matrix, frame: Frame) -> Matrix:
    """``finite_rows`` in a frame, as float32. ``rows`` is used up."""
    if frame.metric == "cosine" and rows.nnz:
        lengths = np.diff(rows.indptr)
        starts, lengths = rows.indptr[:-1][lengths > 0], lengths[lengths > 0]
        # First by the largest entry, so that no square overflows or vanishes.
        rows.data /= np.repeat(np.maximum.reduceat(np.abs(rows.data), starts), lengths)
        rows.data /= np.repeat(np.sqrt(np.add.reduceat(rows.data**2, starts)), lengths)
    if frame.centre.any():
        rows = rows - sparse.csr_matrix(frame.centre)[np.zeros(rows.shape[0], int)]
    with np.errstate(over="ignore"):
        rows.data = np.clip(rows.data * frame.scale, -FARTHEST, FARTHEST).astype(np.float32)
    return rows


def distinct_rows(rows: Matrix) -> tuple[Matrix, np.ndarray]:
    """Each different row once, and where each row went. Rows are told apart by a 64-bit hash."""
    words = rows.indices.astype(np.uint64) << np.uint64(32)
    words |= rows.data.view(np.uint32)
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # The mixer of SplitMix64.
        words ^= words >> np.uint64(30)
        words *= np.uint64(factor)
    words ^= words >> np.uint64(31)
    keys = np.diff(np.concatenate([np.zeros(1, np.uint64), np.cumsum(words)])[rows.indptr])
    _, first, place = np.unique(keys, return_index=True, return_inverse=True)
    if len(first) == len(keys):
        return rows, np.arange(len(keys), dtype=np.int32)
    return rows[first], place.astype(np.int32)


def sketch(rows: Matrix) -> np.ndarray:
    """A few dense columns that roughly keep distances: each column is added to one, with a sign."""
    slots = np.random.default_rng(0).integers(
        2 * SKETCH_COLUMNS, size=rows.shape[1], dtype=np.uint8
    )
    parts = rows.data, slots.take(rows.indices).astype(rows.indices.dtype), rows.indptr
    both = sparse.csr_matrix(parts, (rows.shape[0], 2 * SKETCH_COLUMNS)).toarray()
    return np.asarray(both[:, :SKETCH_COLUMNS] - both[:, SKETCH_COLUMNS:])


def nearest_sparse(
    host: Backend, points: Matrix, queries: Matrix, count: int, metric: str, exact: bool = False
) -> tuple[Array, Array, float]:
    """The ``count`` nearest points to each query, their squared distances, and the recall."""
    from gpuspectral.neighbors.postings import PostingIndex  # A job on a GPU seldom needs Numba.

    index = PostingIndex(host, points, metric)
    size, work = queries.shape[0], index.work(queries)
    if not (exact or work <= EXACT_WORK or size <= 4 * REFERENCE_QUERIES):
        sample = queries[sample_rows(size, REFERENCE_QUERIES, seed=2)]
        # By distance, so that a tie counts as a hit. A point finding itself does not count.
        limit = index.search(sample, count, None)[1][:, -1:] * (1 + 1e-6)
        effort = 32
        while 1.5 * effort * queries.nnz < work:
            hits = index.search(sample, count, effort)[1] <= limit
            hits = hits[:, int(queries is points and count > 1) :].mean(axis=1)
            if hits.mean() - 2 * hits.std() / np.sqrt(len(hits)) >= RECALL:
                return *index.search(queries, count, effort), float(hits.mean())
            effort += effort // 3
    return *index.search(queries, count, None), 1.0
