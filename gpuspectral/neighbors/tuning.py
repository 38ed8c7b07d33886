"""Measure an approximate search on a sample of queries, and find the effort that it needs."""

from __future__ import annotations

import numpy as np

from gpuspectral.backends import Array, to_host
from gpuspectral.neighbors.base import Index, Reference
from gpuspectral.neighbors.frame import sample_rows

RECALL = 0.95
"""The least share of true neighbours that an approximate search must find."""

REFERENCE_QUERIES = 256
"""Measures recall to about 0.005."""

WIDE = 256
"""Beyond this many dimensions, half the queries save more than their wider margin costs."""


def reference_rows(rows: int, dim: int) -> np.ndarray:
    """The queries whose true neighbours are worked out."""
    return sample_rows(rows, REFERENCE_QUERIES // (2 if dim > WIDE else 1), seed=2)


def pool_size(rows: int, count: int) -> int:
    """The true neighbours kept for each: enough to see which of them a projection confuses."""
    return min(rows, 48 + 2 * count)


def hit_rates(reference: Reference, squares: Array, count: int) -> np.ndarray:
    """Each query's share of ``squares`` within its true ``count``-th: so a tie counts as a hit."""
    limit = to_host(reference.squares[:, count - 1 : count]) * (1 + 1e-5)
    return np.asarray((to_host(squares) <= limit).mean(axis=1))


def tune(index: Index, reference: Reference, count: int, own: bool) -> tuple[int, float] | None:
    """The least effort whose recall is two standard errors above ``RECALL``, and that recall.

    None if there is no such effort. With ``own``, a point finding itself does not count.
    """

    def attempt(effort: int) -> tuple[int, float] | None:
        squares = index.search(reference.queries, count, effort)[1]
        hits = hit_rates(reference, squares[:, int(own and count > 1) :], count)
        enough = hits.mean() - 2 * hits.std() / np.sqrt(len(hits)) >= RECALL
        return (effort, float(hits.mean())) if enough else None

    low, high = 2, min(8, index.most_effort)
    while (best := attempt(high)) is None:
        if high >= index.most_effort:
            return None
        low, high = high, min(2 * high, index.most_effort)
    while high - low > max(1, high // 16):
        middle = (low + high) // 2
        if (tuned := attempt(middle)) is None:
            low = middle
        else:
            best, high = tuned, middle
    return best
