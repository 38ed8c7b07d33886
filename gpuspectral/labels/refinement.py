"""Improve labels by looking at the graph itself."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuspectral.backends import Array, to_host
from gpuspectral.graph.laplacian import Laplacian

BALLOT_WIDTH = 32
"""Clusters that are voted on at once, which bounds the memory."""


@dataclass(frozen=True)
class Quotient:
    """A graph with each group of vertices merged into one, on the host."""

    links: np.ndarray
    """(g, g) weights between groups, with a zero diagonal."""

    volume: np.ndarray
    size: np.ndarray

    @property
    def escape(self) -> float:
        """The normalized cut with groups weighted by size: the chance that a step leaves one."""
        return float(self.size @ (self.links.sum(axis=1) / self.volume) / self.size.sum())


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

    The pair between which a walk most likely steps goes first. That chance is divided by the root
    of their joint size, so that small groups find a home before large ones meet. Empty groups go
    before any other.
    """
    links, volume, size = graph.links.copy(), graph.volume.copy(), graph.size.copy()
    group = np.arange(len(size))
    while len(size) > count:
        steps = links / volume[:, None]
        closeness = (steps + steps.T) / np.sqrt(np.maximum(size + size[:, None], 1))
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


def vote(laplacian: Laplacian, labels: Array, count: int, mixing: float = 0.0) -> Array:
    """Give each vertex the label that a walk from it meets most in two steps, beyond chance.

    This mends the vertices of a network that have few links, whose rows in the eigenvectors are
    mostly noise. With one step, neighbours would swap labels; without the allowance for chance,
    large clusters would swallow small ones. That allowance is from half to all of a cluster's
    share of the volume, as ``mixing``, the clusters' highest eigenvalue, goes from 0 to 1.
    """
    backend = laplacian.backend
    xp = backend.xp
    volume = backend.segment_sum(laplacian.mass, labels, count)
    chance = (volume / volume.sum() * (1 + min(float(mixing), 1)) / 2).astype(laplacian.dtype)
    # Products are fastest eight columns at a time. The spare ones can never win.
    chance = xp.concatenate([chance, xp.ones(-count % 8, chance.dtype)])
    # The coupling is the walk, seen through these heights.
    height = xp.sqrt(laplacian.mass / laplacian.mass.max()).astype(laplacian.dtype)
    winners, most = labels.copy(), xp.zeros_like(height)
    for first in range(0, count, BALLOT_WIDTH):
        votes = height[:, None] * -chance[first : first + BALLOT_WIDTH]
        own = xp.flatnonzero((labels >= first) & (labels < first + BALLOT_WIDTH))
        votes[own, labels[own] - first] += height[own]
        reached = backend.multiply(laplacian.coupling, votes)
        backend.multiply(laplacian.coupling, reached, b=1.0, out=votes)
        best = votes.argmax(axis=1)
        score = votes[xp.arange(len(best)), best]
        winners, most = xp.where(score > most, best + first, winners), xp.maximum(score, most)
    return winners.astype(np.int32)
