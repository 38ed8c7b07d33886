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

SHARE = 0.05
"""Of the links that a typical neighbour has, added to each vertex of a network."""

ROUGH = 0.35
"""Mean squared log ratio of adjacent vertices' links: meshes and kernels are under 0.2, networks
over 0.5."""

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
    """``SHARE`` of the links at the end of a typical edge, each as heavy as the vertex's own.

    A vertex has ``degree² / sum(weight²)`` links, so no scale of weights enters, global or local.
    Where that number varies smoothly, the graph is geometric. Its eigenvalues are then tiny, and
    an uneven leak would drown them, so only its twigs leak.
    """
    xp = backend.xp
    linked = degree > 0
    if not bool(linked.any()):
        return xp.zeros_like(degree)
    walk = backend.rescale(
        weights, 1 / xp.where(linked, degree, 1), xp.ones_like(degree), np.float32
    )
    squares = backend.csr(walk.data**2, walk.indices, walk.indptr, walk.shape)
    links = 1 / xp.where(linked, backend.row_sums(squares), 1)
    del squares
    level = xp.log(links)
    around = backend.multiply(walk, xp.stack([level, level**2], axis=1).astype(np.float32))
    steps = level**2 - 2 * level * around[:, 0] + around[:, 1]
    roughness, mean = (float((x * linked).sum() / linked.sum()) for x in (steps, links))
    # A geometric mean over edges: it grows with the hubs, but no single hub rules it.
    typical = xp.exp((links * level).sum() / (links * linked).sum())
    leak = SHARE * typical * degree / links
    return leak if roughness > ROUGH else leak * (links < min(TWIG_LINKS, mean / 3))
