"""scikit-learn's two functions on an affinity matrix, and the neighbour graph of a table."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuspectral.backends import Array, Matrix, get_backend, is_on_gpu
from gpuspectral.estimators.base import by_rows, deliver, has_true_gaps, warn_of_pieces
from gpuspectral.estimators.clustering import SpectralClustering
from gpuspectral.estimators.embedding import PIECES, embed
from gpuspectral.estimators.keywords import to_settings
from gpuspectral.graph.build import build_graph
from gpuspectral.inputs import as_table, like_input
from gpuspectral.settings import Settings


def spectral_clustering(affinity: Any, *, n_clusters: int | str = 8, **keywords: Any) -> Array:
    """The labels of ``SpectralClustering(affinity="precomputed")``, which has the keywords."""
    if isinstance(affinity, np.matrix):
        raise TypeError("np.matrix is not supported. Please convert to a numpy array.")
    return SpectralClustering(n_clusters, affinity="precomputed", **keywords).fit(affinity).labels_


def spectral_embedding(
    adjacency: Any,
    *,
    n_components: int = 8,
    eigen_solver: str | None = None,
    random_state: Any = None,
    eigen_tol: float | str = "auto",
    norm_laplacian: bool = True,
    drop_first: bool = True,
    device: str = "auto",
) -> Array:
    """The lowest eigenvectors u of ``(D - W) u = value D u``, as (n, n_components).

    Without ``norm_laplacian`` the right side is ``value u``. ``drop_first`` skips the constant one.
    """
    if n_components is None:
        raise ValueError("n_components must be a whole number of at least 1, not None.")
    solver = {"eigen_solver": eigen_solver, "eigen_tol": eigen_tol, "random_state": random_state}
    settings = to_settings({"affinity": "precomputed", "n_components": n_components, **solver})
    backend = get_backend(device)
    with backend.active():
        table = as_table(adjacency, lazy=False)
        graph = build_graph(backend, table, settings, {})
        places, _, pieces = embed(backend, graph, settings, bool(norm_laplacian), bool(drop_first))
        if pieces > 1 and (pieces > n_components + 1 or has_true_gaps(table, settings)):
            warn_of_pieces(pieces, PIECES)
        return like_input(places.astype(np.float32) if table.dtype == np.float32 else places, table)


def knn_graph(
    X: Any,
    n_neighbors: int | None = None,
    metric: str = "euclidean",
    *,
    weighting: str = "rank",
    search: str = "auto",
    device: str = "auto",
) -> Matrix:
    """The symmetric float32 neighbour graph that ``SpectralClustering`` starts from, as CSR.

    Its pieces are not joined. Of several equal rows, the first has the neighbours, and the others
    are tied to it.
    """
    settings = Settings(n_neighbors=n_neighbors, metric=metric, weighting=weighting, search=search)
    backend = get_backend(device)
    with backend.active():
        table = as_table(X)
        graph = build_graph(backend, table, settings, {})
        return deliver(by_rows(backend, graph, graph.weights, np.float32), is_on_gpu(table))
