"""Recursive bisection, and the tree that it leaves."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Tree:
    """The k - 1 splits that made k clusters, the last one first, as SciPy lists merges.

    Nodes below k are the clusters, by label. Node ``k + i`` is the part that split i divided.
    """

    children: np.ndarray
    """(k - 1, 2) nodes."""

    sizes: np.ndarray
    """The rows in the part that was split."""

    eigenvalues: np.ndarray
    """The second eigenvalue of that part's normalized Laplacian."""

    conductances: np.ndarray
    linkage: np.ndarray
