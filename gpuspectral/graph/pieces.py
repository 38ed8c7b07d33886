"""Which connected components of a graph are too small to be clusters."""

from __future__ import annotations

import numpy as np

SMALL = 0.2
"""A piece under this share of an average cluster is small."""


def are_small(sizes: np.ndarray, n_clusters: int) -> np.ndarray:
    return np.asarray(sizes < SMALL * sizes.sum() / n_clusters)


def find_debris(sizes: np.ndarray, n_clusters: int) -> np.ndarray:
    """A mask of the pieces that may not take a label of their own.

    These are the small pieces, except any among the ``n_clusters`` largest: whether those are
    clusters depends on the cuts that the rest offers, which only the spectrum shows. If most
    vertices lie in small pieces, none of them stands out, and all are debris.
    """
    small = are_small(sizes, n_clusters)
    if 2 * sizes[small].sum() < sizes.sum():
        small[np.argsort(-sizes, kind="stable")[:n_clusters]] = False
    return small
