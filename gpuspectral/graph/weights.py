"""From neighbour lists to a weighted graph."""

from __future__ import annotations

import numpy as np

from gpuspectral.backends import Array, Backend, Matrix
from gpuspectral.graph.components import from_lists
from gpuspectral.neighbors.search import Neighbors

FEW_NEIGHBORS = 10
"""Enough to hold a plane or a solid together; more would bridge thin gaps."""

MANY_NEIGHBORS = 16
"""In many dimensions only half the neighbours are mutual. Beyond this, search time buys little."""

ONE_WAY = 0.2
"""An edge that is not returned, beside one returned from the last place."""

ONE_WAY_PLACES = 8
"""Past this place, and half the list, one-way edges go: they only cost solver time."""

SPARSITY_POWER = 3
"""How fast edges fade where the points are sparser than usual."""

NEAR = 0.1
"""Inverse weights level off below this share of the usual neighbourhood's radius."""

LIGHTEST = 1e-3
"""The least factor from distance. Lighter edges would cut outliers loose, to take labels."""

MOST_COPIES = 3
"""A row among others weighs no more than this many, or it would be cheaper to cut off than a
cluster."""

APART_POWER = 8
"""That limit rises as this power of how much wider its neighbourhood is than its neighbours'."""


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
      the other, s is ``count`` and the weight shrinks by ``ONE_WAY``: such edges lead to hubs, from
      outliers, and from sparse to dense parts. Given ``distances``, it shrinks again by the cube of
      how much farther than usual the sparser end's neighbours lie, so that cuts follow valleys.
    - ``"uniform"``: 1, as in scikit-learn.
    - ``"exponential"``: ``exp(-d² / (a b))``, where a and b are the two ends' distances to their
      last neighbours (Zelnik-Manor and Perona, 2004).
    - ``"inverse"``: ``1 / (1 + d / e)``, where e is ``NEAR`` times the median of those distances.
      This falls as ``1 / d``, but stays finite for rows that nearly coincide.
    """
    if weighting == "uniform" or not ids.size:
        halves = backend.xp.full(ids.shape, 0.5, np.float32)
    elif weighting == "rank":
        halves = _rank_halves(backend, ids, distances)
    elif distances is None:
        raise ValueError(f"The weighting {weighting!r} needs the neighbours' distances.")
    else:
        halves = _distance_halves(backend, ids, distances, weighting)
    return backend.add_transpose(from_lists(backend, ids, halves))


def _rank_halves(backend: Backend, ids: Array, distances: Array | None) -> Array:
    xp = backend.xp
    rows, count = ids.shape
    forth = 1 / np.sqrt(np.arange(1, count + 1))
    # By reverse rank and place; the last row serves the rank -1. The lower end of a mutual edge
    # brings both halves, and the higher reads the row of zeros, which halves the work of mirroring.
    table = np.outer([*forth, 0, ONE_WAY * forth[-1] / 2], forth)
    table[-1, max(ONE_WAY_PLACES, count // 2) :] = 0
    table, places = backend.asarray(table.ravel(), np.float32), xp.arange(count, dtype=np.int32)
    density = xp.ones(rows, np.float32)
    if distances is not None:
        reach = _reach(backend, distances)
        density = xp.clip((_usual(backend, reach) / reach) ** SPARSITY_POWER, LIGHTEST, 1)
        density = density.astype(np.float32)
    ranks, halves = backend.reverse_ranks(ids), xp.empty(ids.shape, np.float32)

    def weigh(part: slice) -> None:
        own = xp.arange(part.start, part.stop, dtype=np.int32)[:, None]
        back = xp.where((ids[part] < own) & (ranks[part] >= 0), count, ranks[part])
        halves[part] = table.take(back * count + places)
        halves[part] *= xp.minimum(density[part, None], density.take(ids[part]))

    backend.map_blocks(weigh, rows, 32 * count)
    return halves


def _distance_halves(backend: Backend, ids: Array, distances: Array, weighting: str) -> Array:
    xp = backend.xp
    reach = _reach(backend, distances)
    if weighting == "exponential":
        weights = xp.exp(-(distances / reach[:, None]) * (distances / reach.take(ids)))
    else:
        weights = 1 / (1 + distances / (NEAR * _usual(backend, reach)))
    return (xp.maximum(weights, LIGHTEST) / 2).astype(np.float32)


def _reach(backend: Backend, distances: Array) -> Array:
    """The distance to each point's last neighbour: float64, positive and finite."""
    limits = np.finfo(np.float32)
    return backend.xp.clip(distances[:, -1], limits.tiny, limits.max).astype(np.float64)


def _usual(backend: Backend, values: Array) -> Array:
    """The median of a few thousand evenly spaced values."""
    some = backend.xp.sort(values[:: len(values) // 8192 + 1])
    return some[len(some) // 2]


def weigh_copies(
    backend: Backend, weights: Matrix, copies: Array, neighbors: Neighbors
) -> tuple[Matrix, Array | None]:
    """The weights, and the Laplacian's masses, when vertex i stands for ``copies[i]`` equal rows.

    Each copy beyond the usual number adds the vertex's degree to its mass, as if the copies were
    joined to each other, and is linked to one copy of each neighbour. So a row that is repeated
    often enough can be a cluster, but only if it lies apart.
    """
    if len(copies) == 1 or int(copies.max()) == 1:
        return weights, None
    xp, reach = backend.xp, _reach(backend, neighbors.distances)
    apart = xp.minimum(reach / reach.take(neighbors.ids[:, -1]), 10)
    most = xp.maximum(apart**APART_POWER, MOST_COPIES)
    factor = xp.clip(copies / _usual(backend, copies), 1, most).astype(weights.dtype)
    pairs = xp.minimum(xp.repeat(factor, xp.diff(weights.indptr)), factor.take(weights.indices))
    linked = backend.csr(weights.data * pairs, weights.indices, weights.indptr, weights.shape)
    return linked, xp.maximum(backend.row_sums(weights) * factor, backend.row_sums(linked))
