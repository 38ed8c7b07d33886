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

NEAR = 0.1
"""Inverse weights level off below this share of the usual neighbourhood's radius."""

LIGHTEST = 1e-3
"""The least weight by distance. Lighter edges would cut outliers loose, to take labels."""


def default_neighbors(rows: int, dim: int) -> int:
    """The default ``n_neighbors``, which counts the point itself, for ``rows`` distinct points."""
    wide = int(np.clip(round(1.4 * np.log2(rows)), FEW_NEIGHBORS, MANY_NEIGHBORS))
    return min(rows, max(2, rows // 2), FEW_NEIGHBORS + 1 if dim <= 3 and rows > 200 else wide)


def neighbor_graph(
    backend: Backend, ids: Array, distances: Array | None = None, weighting: str = "rank"
) -> Matrix:
    """Symmetric float32 weights in (0, 1] from neighbour lists (n, count), nearest first.

    Each end that lists the other brings half of an edge's weight. The whole weight is:

    - ``"rank"``: ``1 / sqrt(r s)``, if j is i's r-th neighbour and i is j's s-th. If only one lists
      the other, s is ``count`` and the weight shrinks by ``ONE_WAY``. Ranks need no length scale,
      and one-way edges are those that lead to hubs, from outliers, and from sparse to dense parts.
    - ``"uniform"``: 1, as in scikit-learn.
    - ``"exponential"``: ``exp(-d² / (a b))``, where a and b are the two ends' distances to their
      last neighbours (Zelnik-Manor and Perona, 2004).
    - ``"inverse"``: ``1 / (1 + d / e)``, where e is ``NEAR`` times the median of those distances.
      This falls as ``1 / d``, but stays finite for rows that nearly coincide.
    """
    if weighting == "uniform" or not ids.size:
        halves = backend.xp.full(ids.shape, 0.5, np.float32)
    elif weighting == "rank":
        halves = _rank_halves(backend, ids)
    elif distances is None:
        raise ValueError(f"The weighting {weighting!r} needs the neighbours' distances.")
    else:
        halves = _distance_halves(backend, ids, distances, weighting)
    return backend.add_transpose(from_lists(backend, ids, halves))


def _rank_halves(backend: Backend, ids: Array) -> Array:
    forth = 1 / np.sqrt(np.arange(1, ids.shape[1] + 1, dtype=np.float32))
    # The last entry serves the reverse rank -1.
    back = backend.asarray(np.append(forth, ONE_WAY * forth[-1:]) / 2, np.float32)
    halves = back[backend.reverse_ranks(ids)]
    halves *= backend.asarray(forth)
    return halves


def _distance_halves(backend: Backend, ids: Array, distances: Array, weighting: str) -> Array:
    xp = backend.xp
    reach = xp.maximum(distances[:, -1].astype(np.float64), np.finfo(np.float32).tiny)
    if weighting == "exponential":
        weights = xp.exp(-(distances / reach[:, None]) * (distances / reach.take(ids)))
    else:
        weights = 1 / (1 + distances / (NEAR * xp.median(reach)))
    return (xp.maximum(weights, LIGHTEST) / 2).astype(np.float32)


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
