"""From a graph to the eigenproblem whose solution shows a given number of clusters."""

from __future__ import annotations

from dataclasses import dataclass

from gpuspectral.backends import Array, Backend
from gpuspectral.graph.base import Graph
from gpuspectral.graph.joining import join_pieces
from gpuspectral.graph.laplacian import Laplacian, normalized_laplacian
from gpuspectral.graph.regularization import regularize
from gpuspectral.graph.weights import weigh_copies


@dataclass(frozen=True)
class Problem:
    laplacian: Laplacian

    copies: Array
    """(m,) the rows that each vertex stands for, or 0 for debris that should shape no cluster."""

    pieces: int
    """The connected components before any joining."""

    islands: int = 0
    """Small pieces that each use up an eigenvector, whether or not they prove to be clusters."""


def pose_problem(
    backend: Backend, graph: Graph, n_clusters: int, regularization: float | str
) -> Problem:
    """Join a neighbour graph's pieces by where they lie; regularize a graph that was given."""
    copies = backend.xp.bincount(graph.vertex_of_row)
    if graph.points is None or graph.neighbors is None:
        added = regularize(backend, graph.weights, n_clusters, regularization)
        laplacian = normalized_laplacian(backend, graph.weights, added.leak)
        return Problem(laplacian, copies * ~added.stray, added.pieces, added.islands)
    if graph.points.frame.metric == "cosine" and graph.size > 1:
        # Zero rows have no direction, so any number of them is one outlier.
        if graph.features is None:
            zero = graph.neighbors.distances[:, 0] > 1.99 * graph.points.frame.scale
        else:
            zero = backend.asarray(graph.features.getnnz(axis=1) == 0)
        copies = backend.xp.where(zero, 1, copies)
    joined = join_pieces(
        backend, graph.weights, graph.points.values, graph.neighbors.order, n_clusters, copies
    )
    weights, mass = weigh_copies(backend, joined.weights, copies, graph.neighbors)
    leak = 0.0
    if not isinstance(regularization, str) and regularization:
        leak = regularization * float(backend.row_sums(weights).mean())
        mass = None if mass is None else mass + leak
    laplacian = normalized_laplacian(backend, weights, leak, mass)
    return Problem(laplacian, copies, joined.pieces, joined.islands)
