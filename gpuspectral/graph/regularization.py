"""What to add to the degrees of a given graph, so that its fringe takes no cluster.

Adding to the degrees raises the eigenvalue of every set of weakly linked vertices, such as a
dangling tree, above those of the communities (Qin and Rohe, 2013; Zhang and Rohe, 2018).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuspectral.backends import Array, Backend, Matrix, to_host
from gpuspectral.graph.components import connected_components
from gpuspectral.graph.pieces import are_small, find_debris
from gpuspectral.neighbors.frame import sample_rows

SHARE = 0.07
"""Of the links that a typical neighbour has, added to each vertex of a network."""

ROUGH = 0.35
"""Mean squared log ratio of adjacent vertices' links. Meshes, kernels and neighbour graphs measure
up to 0.25, and networks with hubs 0.85 and more."""

ROUGHNESS_EDGES = 10_000
"""The effective size of the sample that roughness is measured on."""

TWIG_LINKS = 8
"""A vertex with fewer links than this, and under a third of the mean, is fringe in any graph."""


@dataclass(frozen=True)
class Regularization:
    leak: Array
    """(n,) float64: what to add to each degree."""

    stray: Array
    """(n,) bool: the vertices of debris, about which the graph says nothing."""

    pieces: int
    """The number of connected components."""

    islands: int
    """The small ones that do not leak, because they may yet be clusters."""


def regularize(
    backend: Backend, weights: Matrix, n_clusters: int, share: float | str = "auto"
) -> Regularization:
    """Regularize symmetric weights with no diagonal, by a ``share`` of the mean degree or "auto".

    Whatever the share, debris leaks as much as its degree, so that it uses up no eigenvector.
    """
    xp = backend.xp
    degree = backend.row_sums(weights)
    if isinstance(share, str):
        leak = _automatic_leak(backend, weights, degree)
    else:
        leak = xp.zeros_like(degree) + share * degree.mean()
    component, count = connected_components(backend, weights)
    sizes = to_host(xp.bincount(component))
    debris = find_debris(sizes, n_clusters)
    # With no geometry to group them by, the largest pieces have to stand for the clusters.
    debris[np.argsort(-sizes, kind="stable")[:n_clusters]] = False
    stray = backend.asarray(debris).take(component)
    leak = leak + stray * degree
    islands = are_small(sizes, n_clusters) & (sizes > 1) & ~debris
    if islands.any():
        islands &= to_host(backend.segment_sum(leak, component, count)) == 0
    return Regularization(leak, stray, count, int(islands.sum()))


def _automatic_leak(backend: Backend, weights: Matrix, degree: Array) -> Array:
    """``SHARE`` of the links at the end of a typical edge, for every vertex.

    Each is as heavy as the vertex's own, so no scale of weights enters, global or local. Where
    the number of links varies smoothly, the graph may be geometric. Its eigenvalues are then tiny,
    and an uneven leak would drown them, so only its twigs leak.
    """
    xp = backend.xp
    if not len(weights.data):
        return xp.zeros_like(degree)
    links = _links(backend, weights, degree)
    divisor = xp.maximum(links, 1)
    # A geometric mean over edges: it grows with the hubs, but no single hub rules it.
    typical = xp.exp((links * xp.log(divisor)).sum() / links.sum())
    leak = SHARE * typical * degree / divisor
    if _roughness(backend, weights, degree, links) > ROUGH:
        return leak
    return leak * (links < min(TWIG_LINKS, float(links.sum() / (links > 0).sum()) / 3))


def _links(backend: Backend, weights: Matrix, degree: Array) -> Array:
    """Each vertex's effective number of edges, ``degree² / sum(weight²)``; 0 if it has none."""
    xp = backend.xp
    if bool(weights.data.min() == weights.data.max()):
        return xp.diff(weights.indptr).astype(np.float64)
    linked = degree > 0
    inverse = 1 / xp.where(linked, degree, 1)
    squares = backend.rescale(weights, inverse, xp.ones_like(degree), np.float32)
    squares.data *= squares.data
    return linked / xp.where(linked, backend.row_sums(squares), 1)


def _roughness(backend: Backend, weights: Matrix, degree: Array, links: Array) -> float:
    """The mean squared change of ``log(links)`` in one step of a walk from any vertex."""
    xp = backend.xp
    stored = len(weights.data)
    size = int(ROUGHNESS_EDGES * stored / float(links.sum()))
    entries = backend.asarray(sample_rows(stored, size), weights.indptr.dtype)
    rows = xp.searchsorted(weights.indptr, entries, side="right") - 1
    chance = weights.data[entries] / degree[rows]
    steps = xp.log(links[rows] / links[weights.indices[entries]])
    return float((chance * steps**2).sum() / (chance.sum() + np.finfo(np.float64).tiny))
