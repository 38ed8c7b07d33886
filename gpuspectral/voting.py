"""How neighbours vote on a label, and how sure that makes it.

A confidence is the share of the vote that a label gets, times the point's closeness: how far its
neighbours lie from theirs, over how far it lies from them, and one at most (after the local outlier
factor of Breunig, Kriegel, Ng and Sander, 2000). A cut runs where few neighbours disagree, so one
vote would show little of a border: each voter counts only as far as its own neighbours agree.
"""

from __future__ import annotations

import numpy as np

from gpuspectral.backends import Array, Backend, Matrix
from gpuspectral.graph.base import Graph
from gpuspectral.graph.components import connected_components, rows_of_entries
from gpuspectral.neighbors.search import Neighbors

VOTERS = 10
"""Enough to outvote a stray label; more would swamp small clusters."""

DOUBT = 0.05
"""This share of a cluster's mean degree votes for no label, so that weak links say little."""

TINY = 1e-30


def vote_weights(backend: Backend, distances: Array) -> Array:
    """Weights for lists (q, c) of ascending distances: ``1 / (d² sqrt(rank))``, the first being 1.

    Distance decides in few dimensions, and rank in many, where all distances are much alike.
    """
    ranks = backend.asarray(np.arange(1, distances.shape[1] + 1) ** -0.5, distances.dtype)
    return ((distances[:, :1] + TINY) / (distances + TINY)) ** 2 * ranks


def elect(
    backend: Backend, choices: Array, weights: Array, confidence: Array
) -> tuple[Array, Array]:
    """In each row of ``choices`` (q, c), the one with the most weight, and its share.

    A voter's ``confidence`` is the product of two shares, so its root stands for one.
    """
    xp = backend.xp
    winners = choices[:, 0].copy()
    split = xp.flatnonzero((choices != choices[:, :1]).any(axis=1))

    def count(part: slice) -> None:
        rows = split[part]
        some = choices[rows]
        votes = ((some[:, :, None] == some[:, None]) * weights[rows][:, None]).sum(axis=2)
        winners[rows] = xp.take_along_axis(some, votes.argmax(axis=1)[:, None], 1)[:, 0]

    backend.map_blocks(count, len(split), 16 * choices.shape[1] ** 2)
    won = (weights * xp.sqrt(confidence) * (choices == winners[:, None])).sum(axis=1)
    return winners, won / xp.maximum(weights.sum(axis=1), TINY)


def closeness(backend: Backend, theirs: Array, weights: Array, own: Array) -> Array:
    """From the voters' radii (q, c), which are their mean distances to their own voters."""
    usual = (theirs * weights).sum(axis=1) / weights.sum(axis=1)
    return backend.xp.minimum((usual + TINY) / (own + TINY), 1)


def radii(neighbors: Neighbors) -> Array:
    voters = neighbors.distances[:, :VOTERS]
    return voters.sum(axis=1) / max(1, voters.shape[1])


def neighbor_confidence(backend: Backend, graph: Graph, labels: Array) -> Array:
    """For each vertex of a neighbour graph. A row's copies vote too, each as its nearest does."""
    xp = backend.xp
    assert graph.neighbors is not None
    ids, distances = graph.neighbors.ids[:, :VOTERS], graph.neighbors.distances[:, :VOTERS]
    plain, sure = xp.ones(len(ids), np.float32), xp.ones(len(ids), np.float32)
    if not ids.size:
        return sure * (len(ids) == 1)
    radius, copies = radii(graph.neighbors), xp.bincount(graph.vertex_of_row)

    def share(part: slice, trust: Array | float) -> tuple[Array, Array]:
        weights = vote_weights(backend, distances[part].astype(np.float64))
        # A short list ends with the vertex itself, which has no say.
        weights *= ids[part] != xp.arange(part.start, part.stop)[:, None]
        agreeing = (weights * trust * (labels.take(ids[part]) == labels[part, None])).sum(axis=1)
        others = copies[part] - 1
        return (agreeing + others) / (weights.sum(axis=1) + others + TINY), weights

    def first_round(part: slice) -> None:
        plain[part] = share(part, 1.0)[0]

    def second_round(part: slice) -> None:
        won, weights = share(part, plain.take(ids[part]))
        theirs = radius.take(ids[part])
        sure[part] = won * closeness(backend, theirs, weights + TINY, radius[part] / copies[part])

    for work in first_round, second_round:
        backend.map_blocks(work, len(ids), 64 * VOTERS)
    return sure


def edge_confidence(backend: Backend, weights: Matrix, labels: Array, count: int) -> Array:
    """The share of each vertex's weight that stays in its cluster.

    It is less in a component that holds little of the cluster, as no edge says that it belongs.
    """
    xp = backend.xp
    inside = labels.take(weights.indices) == labels.take(rows_of_entries(backend, weights))
    kept = backend.csr(weights.data * inside, weights.indices, weights.indptr, weights.shape)
    degree, sizes = backend.row_sums(weights), xp.bincount(labels, minlength=count)
    mean = backend.segment_sum(degree, labels, count) / xp.maximum(sizes, 1)
    doubt = DOUBT * mean.take(labels) + np.finfo(np.float64).tiny
    component = connected_components(backend, weights)[0]
    bulk = xp.minimum(2 * xp.bincount(component).take(component) / sizes.take(labels), 1)
    return (backend.row_sums(kept) / (degree + doubt) * bulk).astype(np.float32)


def centre_confidence(backend: Backend, embedding: Array, labels: Array, count: int) -> Array:
    """``b² / (a² + b²)`` for the distances a to a vertex's own centre and b to the next."""
    xp = backend.xp
    sure = xp.ones(len(labels), np.float32)
    if count == 1:
        return sure
    sizes = xp.maximum(xp.bincount(labels, minlength=count), 1)
    centres = backend.segment_sum(embedding, labels, count) / sizes[:, None]

    def judge(part: slice) -> None:
        squares = ((embedding[part, None] - centres) ** 2).sum(axis=2)
        own = labels[part, None] == xp.arange(count)
        near, far = (squares * own).sum(axis=1), xp.where(own, np.inf, squares).min(axis=1)
        sure[part] = far / (near + far + TINY)

    backend.map_blocks(judge, len(labels), 16 * centres.size)
    return sure
