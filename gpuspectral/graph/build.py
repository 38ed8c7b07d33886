"""From the input to its graph, for each kind of affinity."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuspectral.backends import Backend, Matrix, is_sparse
from gpuspectral.graph.base import Graph
from gpuspectral.graph.validation import checked_matrix, undirected
from gpuspectral.graph.weights import default_neighbors, neighbor_graph
from gpuspectral.neighbors.points import condition_points
from gpuspectral.neighbors.search import Neighbors, find_neighbors, invert
from gpuspectral.progress import stage
from gpuspectral.settings import NEIGHBOR_AFFINITIES, Settings


def build_graph(
    backend: Backend,
    data: Any,
    settings: Settings,
    seconds: dict[str, float],
    neighbors: Neighbors | None = None,
) -> Graph:
    """The graph of a table from ``as_table``. ``neighbors`` from an equal job spare the search."""
    if settings.affinity in NEIGHBOR_AFFINITIES:
        return _neighbor_graph(backend, data, settings, seconds, neighbors)
    with stage("graph", seconds, backend.synchronize):
        weights = _given_weights(backend, data, settings)
        return Graph(weights, backend.xp.arange(data.shape[0], dtype=np.int32))


def _given_weights(backend: Backend, data: Any, settings: Settings) -> Matrix:
    matrix = checked_matrix(backend, data)
    if settings.affinity == "directed":
        size = matrix.shape[0]
        return backend.contract(matrix, backend.xp.arange(size, dtype=np.int32), size)
    return undirected(backend, matrix)


def _neighbor_graph(
    backend: Backend,
    data: Any,
    settings: Settings,
    seconds: dict[str, float],
    neighbors: Neighbors | None,
) -> Graph:
    if (settings.n_neighbors or 0) > data.shape[0]:
        raise ValueError(
            f"n_neighbors is {settings.n_neighbors}, but n_samples = {data.shape[0]}. Lower it, "
            "or leave it to be chosen from the data."
        )
    with stage("neighbors", seconds, backend.synchronize):
        points = condition_points(
            backend, data.toarray() if is_sparse(data) else data, settings.metric
        )
        size, dim = points.values.shape
        count = min(settings.n_neighbors or default_neighbors(size, dim), size) - 1
        if neighbors is None:
            neighbors = find_neighbors(backend, points.values, count, settings.search)
    with stage("graph", seconds, backend.synchronize):
        weights = neighbor_graph(backend, neighbors.ids)
        vertex_of_row = invert(backend, neighbors.order).take(points.point_of_row)
    return Graph(weights, vertex_of_row, points, neighbors)
