"""From the input to its graph, for each kind of affinity."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from gpuspectral.backends import Array, Backend, Matrix, get_backend, is_sparse, to_host
from gpuspectral.graph.base import Graph
from gpuspectral.graph.dense import from_similarities
from gpuspectral.graph.distances import refuse_distances, smallest_entries
from gpuspectral.graph.kernels import kernel_graph, require_kernel_room
from gpuspectral.graph.validation import (
    checked_with_unit,
    require_square,
    stored_entries,
    tidied,
    undirected,
)
from gpuspectral.graph.weights import default_neighbors, neighbor_graph
from gpuspectral.inputs import as_table
from gpuspectral.neighbors import sparse
from gpuspectral.neighbors.frame import Frame, sample_rows
from gpuspectral.neighbors.points import Points
from gpuspectral.neighbors.search import Neighbors, drop_self, invert
from gpuspectral.neighbors.table import search_table
from gpuspectral.progress import stage
from gpuspectral.settings import GIVEN_AFFINITIES, NEIGHBOR_AFFINITIES, Settings

UNKNOWN_DIM = 32
"""A matrix of distances shows no dimension. Its distances to this many rows place the others."""

Found = tuple[Points | None, Neighbors, Matrix | None]
"""A graph's ``points``, ``neighbors`` and ``features``."""


def build_graph(
    backend: Backend,
    data: Any,
    settings: Settings,
    seconds: dict[str, float],
    neighbors: Neighbors | None = None,
) -> Graph:
    """The graph of a table from ``as_table``. ``neighbors`` from an equal job spare the search."""
    if settings.affinity in GIVEN_AFFINITIES:
        require_square(data)
        data = as_table(data, lazy=False)
    if settings.affinity in (*NEIGHBOR_AFFINITIES, "precomputed_nearest_neighbors"):
        return _neighbor_graph(backend, data, settings, seconds, neighbors)
    with stage("graph", seconds, backend.synchronize):
        features = None
        if settings.affinity in GIVEN_AFFINITIES:
            weights, unit = _given_weights(backend, data, settings)
        else:
            require_kernel_room(backend, data.shape[0])
            features = finite_copy(backend, as_table(data, lazy=False))
            weights, unit = kernel_graph(
                backend, features, settings.affinity, settings.kernel_params
            )
        rows = backend.xp.arange(data.shape[0], dtype=np.int32)
    return Graph(weights, rows, features=features, unit=unit)


def _given_weights(backend: Backend, data: Any, settings: Settings) -> tuple[Matrix, float]:
    directed = settings.affinity == "directed"
    if not directed:
        refuse_distances(backend, data)
        if not is_sparse(data):
            return from_similarities(backend, data, symmetric=False)
    matrix, unit = checked_with_unit(backend, data)
    return (tidied if directed else undirected)(backend, matrix), unit


def finite_copy(backend: Backend, data: Any) -> Array | Matrix:
    """A kernel's table, as float64 on the device."""
    if sparse.is_wide_sparse(data):
        rows = sparse.finite_rows(data)
        return backend.csr(*stored_entries(backend, rows), rows.shape)
    table = backend.asarray(data.toarray() if is_sparse(data) else data).astype(np.float64, "C")
    if not bool(backend.xp.isfinite(table).all()):
        sparse.finite_rows(table)  # Raises, with the place.
    return table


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
        if settings.affinity == "precomputed_nearest_neighbors":
            points, neighbors, features = _from_distances(backend, data, settings)
        elif sparse.is_wide_sparse(data):
            points, neighbors, features = _search_sparse(backend, data, settings, neighbors)
        else:
            points, neighbors, features = _search_dense(backend, data, settings, neighbors)
    with stage("graph", seconds, backend.synchronize):
        weights = neighbor_graph(backend, neighbors.ids, neighbors.distances, settings.weighting)
        vertex_of_row = invert(backend, neighbors.order)
        if points is not None:
            vertex_of_row = vertex_of_row.take(points.point_of_row)
    return Graph(weights, vertex_of_row, points, neighbors, features)


def _others(settings: Settings, size: int, dim: int) -> int:
    """How many neighbours to find for each of ``size`` distinct points, besides itself."""
    return min(settings.n_neighbors or default_neighbors(size, dim), size) - 1


def _search_dense(
    backend: Backend, data: Any, settings: Settings, neighbors: Neighbors | None
) -> Found:
    table = data.toarray() if is_sparse(data) else data
    return *search_table(backend, table, settings, partial(_others, settings), neighbors), None


def _search_sparse(
    backend: Backend, data: Any, settings: Settings, neighbors: Neighbors | None
) -> Found:
    if settings.search not in ("auto", "exact") or settings.client or settings.memory_budget:
        raise ValueError(
            "Wide sparse features are searched in the memory of this process, by their own method. "
            "Leave client and memory_budget unset, and search at 'auto' or 'exact'."
        )
    rows = sparse.finite_rows(data)
    frame = sparse.fit_sparse_frame(rows, settings.metric)
    rows, point_of_row = sparse.distinct_rows(sparse.into_frame(rows, frame))
    if neighbors is None:
        host, exact = get_backend("cpu", settings.threads), settings.search == "exact"
        count = _others(settings, *rows.shape) + 1
        ids, squares, recall = sparse.nearest_sparse(host, rows, rows, count, frame.metric, exact)
        order = np.arange(len(ids), dtype=np.int32)
        ids, squares = drop_self(host, order, ids, squares)
        lists = map(backend.asarray, (order, np.ascontiguousarray(ids), np.sqrt(squares)))
        neighbors = Neighbors(next(lists), next(lists), next(lists), recall, "postings")
    values = backend.asarray(sparse.sketch(rows))
    return Points(values, frame, backend.asarray(point_of_row)), neighbors, rows


def _from_distances(backend: Backend, data: Any, settings: Settings) -> Found:
    xp = backend.xp
    points = None
    if not is_sparse(data):
        data, points = _distinct_by_distance(backend, data)
    size = data.shape[0]
    own = xp.arange(size, dtype=np.int32)
    count = _others(settings, size, UNKNOWN_DIM)
    ids, distances = smallest_entries(backend, data, max(count, 1), skip_diagonal=True)
    stored = (ids >= 0).sum(axis=1)
    if settings.n_neighbors and int(stored.min()) < count:
        raise ValueError(
            f"n_neighbors is {settings.n_neighbors}, which counts the point itself, but row "
            f"{int(stored.argmin())} of the matrix holds only {int(stored.min())} distances to "
            "others. Lower it, or leave it unset to use what each row has."
        )
    count = min(count, int(stored.max()))
    # A short list is filled up with the point itself, which makes no edge.
    distances = xp.where(ids < 0, 0, distances)
    distances = xp.where(ids < 0, distances.max(axis=1, keepdims=True), distances)
    distances = (distances[:, :count] / (float(distances.max()) or 1.0)).astype(np.float32)
    ids = xp.where(ids < 0, own[:, None], ids)[:, :count]
    return points, Neighbors(own, xp.ascontiguousarray(ids), distances, 1.0, "given"), None


def _distinct_by_distance(backend: Backend, data: Array) -> tuple[Array, Points]:
    """Merge equal rows of dense distances, and place each by its distances to a few others."""
    columns = to_host(data[:, sample_rows(len(data), UNKNOWN_DIM)]).astype(np.float64)
    places = np.nan_to_num(columns, posinf=0)  # Refused, by name, when the lists are made.
    places = (places / (np.abs(places).max() or 1.0)).astype(np.float32)

    def first_equal(part: slice) -> np.ndarray:
        block = data[part]
        first = (block == 0).argmax(axis=1)
        equal = (block == data[first]).all(axis=1) & (block == 0).any(axis=1)
        return np.where(to_host(equal), to_host(first), np.arange(part.start, part.stop))

    original = np.concatenate(backend.map_blocks(first_equal, len(data), 16 * len(data)))
    kept, point_of_row = np.unique(original, return_inverse=True)
    if len(kept) < len(data):
        data = data[kept[:, None], kept]
    frame = Frame("euclidean", np.zeros(places.shape[1]), 1.0, "float32")
    return data, Points(
        backend.asarray(places[kept]), frame, backend.asarray(point_of_row, np.int32)
    )
