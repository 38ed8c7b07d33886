"""Improve labels by looking at the graph itself."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuspectral.backends import Array, to_host
from gpuspectral.graph.laplacian import Laplacian

WALK_STEPS = 2
"""One step lets neighbours swap labels for ever, and fails on bipartite graphs."""

BIAS = 0.5


@dataclass(frozen=True)
class Quotient:
    """A graph with each group of vertices merged into one, on the host."""

    links: np.ndarray
    """(g, g) weights between groups, with a zero diagonal."""

    volume: np.ndarray
    size: np.ndarray

    @property
    def escape(self) -> float:
        """The chance that one step of a walk leaves its group, with groups weighted by size."""
        return float(self.size @ (self.links.sum(axis=1) / self.volume) / self.size.sum())

    @property
    def evenness(self) -> float:
        """How many equal groups would hold as many pairs of rows as these do."""
        return float(self.size.sum() ** 2 / (self.size @ self.size))


def quotient(laplacian: Laplacian, labels: Array, count: int, copies: Array) -> Quotient:
    """Merge the vertices that share a label from ``range(count)``."""
    backend = laplacian.backend
    links = to_host(backend.contract(laplacian.weights, labels, count)).toarray().astype(np.float64)
    volume, size = (
        to_host(backend.segment_sum(x, labels, count)) for x in (laplacian.mass, copies)
    )
    return Quotient(links, np.where(volume > 0, volume, 1), size)


def agglomerate(graph: Quotient, count: int) -> tuple[np.ndarray, Quotient]:
    """Merge groups until ``count`` are left; return each one's new group, and the new graph.

    The pair with the most weight between them for the product of their volumes goes first, which
    is average linkage on a graph (Bonald et al., 2018). Empty groups go before any other.
    """
    links, volume, size = graph.links.copy(), graph.volume.copy(), graph.size.copy()
    group = np.arange(len(size))
    while len(size) > count:
        closeness = links / volume / volume[:, None]
        closeness[size == 0] = np.inf
        np.fill_diagonal(closeness, -1)
        kept, gone = sorted(divmod(int(closeness.argmax()), len(size)))
        volume[kept] = volume[[kept, gone]] @ (size[[kept, gone]] > 0) or 1
        size[kept] += size[gone]
        links[kept] += links[gone]
        links[:, kept] += links[:, gone]
        links[kept, kept] = 0
        rest = np.arange(len(size)) != gone
        links, volume, size = links[rest][:, rest], volume[rest], size[rest]
        group = np.where(group == gone, kept, group - (group > gone))
    return group, Quotient(links, volume, size)


def vote(laplacian: Laplacian, labels: Array, count: int) -> Array:
    """Give each vertex the label at which a short random walk from it most likely ends.

    Votes are divided by the root of their cluster's size, or large clusters would swallow small
    ones. This mends vertices of low degree, whose rows in the eigenvectors are mostly noise.
    """
    backend = laplacian.backend
    xp = backend.xp
    size = xp.bincount(labels, minlength=count)
    height = xp.sqrt(laplacian.mass / laplacian.mass.max()) / size.take(labels) ** BIAS
    own = xp.arange(len(labels)), labels
    votes = xp.zeros((len(labels), count), laplacian.dtype)
    votes[own] = height
    for _ in range(WALK_STEPS):
        votes = laplacian.apply(votes, scale=-1.0, shift=1.0)
    winners = votes.argmax(axis=1).astype(np.int32)
    return xp.where(votes[own[0], winners] > votes[own], winners, labels)
