"""Exact search in few dimensions, by SciPy's k-d tree. Host memory only."""

from __future__ import annotations

import numpy as np
from scipy.spatial import cKDTree

from gpuspectral.backends import Array


class TreeIndex:
    name = "tree"
    most_effort = 0

    def __init__(self, points: Array) -> None:
        self.tree = cKDTree(points, balanced_tree=False, compact_nodes=False)
        self.order = self.tree.indices.astype(np.int32)

    def search(
        self, queries: Array, count: int, effort: int = 0, own: slice | None = None
    ) -> tuple[Array, Array]:
        distances, ids = self.tree.query(queries, np.arange(1, count + 1))
        ids[ids == self.tree.n] = -1
        return ids.astype(np.int32), (distances**2).astype(queries.dtype)
