"""From neighbour lists to a weighted graph."""

from __future__ import annotations

import numpy as np

from gpuspectral.backends import Array, Backend, Matrix
from gpuspectral.graph.components import from_lists

FEW_NEIGHBORS = 10
"""Enough to hold a plane or a solid together; more would bridge thin gaps."""

MANY_NEIGHBORS = 16
"""In many dimensions only half the neighbours are mutual. Beyond this, search time buys little."""

ONE_WAY = 0.1
"""An edge that is not returned, beside one returned from the last place. Good from 0.03 to 0.2."""


def default_neighbors(rows: int, dim: int) -> int:
    """The default ``n_neighbors``, which counts the point itself, for ``rows`` distinct points."""
    wide = int(np.clip(round(1.4 * np.log2(rows)), FEW_NEIGHBORS, MANY_NEIGHBORS))
    return min(rows, max(2, rows // 2), FEW_NEIGHBORS + 1 if dim <= 3 and rows > 200 else wide)


def neighbor_graph(backend: Backend, ids: Array) -> Matrix:
    """Symmetric float32 weights in (0, 1] from neighbour lists (n, count), nearest first.

    If j is i's r-th neighbour and i is j's s-th, the edge weighs ``1 / sqrt(r s)``. If only one
    lists the other, it weighs ``ONE_WAY / (2 sqrt(r count))``. Ranks need no length scale, and
    one-way edges are those that lead to hubs, from outliers, and from sparse clusters to dense.
    """
    count = ids.shape[1]
    forth = 1 / np.sqrt(np.arange(1, count + 1, dtype=np.float32))
    # Each side brings half of the weight. The last entry serves the reverse rank -1.
    back = backend.asarray(np.append(forth, ONE_WAY * forth[-1:]) / 2, np.float32)
    halves = back[backend.reverse_ranks(ids)]
    halves *= backend.asarray(forth)
    return backend.add_transpose(from_lists(backend, ids, halves))


def vertex_mass(backend: Backend, weights: Matrix, copies: Array) -> Array | None:
    """The Laplacian's masses when vertex i stands for ``copies[i]`` equal rows; None for degrees.

    Each copy beyond the usual number adds a mean degree, as if the copies were joined to each
    other. A row that is repeated often enough can then be a cluster.
    """
    xp = backend.xp
    if int(copies.max()) == 1:
        return None
    excess = xp.maximum(copies / xp.sort(copies)[len(copies) // 2] - 1, 0)
    degree = backend.row_sums(weights)
    return degree + degree.mean() * excess
