"""From a graph to labels, by the method that the settings name."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuspectral.backends import Array, Backend, Matrix, to_host
from gpuspectral.eigen.solve import TOLERANCE, Spectrum, lowest_eigenpairs
from gpuspectral.graph.base import Graph
from gpuspectral.graph.problem import pose_problem
from gpuspectral.labels.count import Candidate
from gpuspectral.labels.embedding import extra_vectors
from gpuspectral.labels.hierarchy import Tree
from gpuspectral.labels.partition import partition
from gpuspectral.progress import stage
from gpuspectral.settings import Settings


@dataclass(frozen=True)
class Clustering:
    """Clusters of a graph's vertices. Arrays with a row for each vertex are on the device."""

    labels: Array
    """(m,) int32, numbered by falling count of rows."""

    row_labels: Array
    """(n,) int32. Each row has its vertex's label, unless parts of equal size forbid it."""

    n_clusters: int
    """Fewer than were asked for only if the data has fewer distinct rows."""

    embedding: Array
    """(m, c) float32: the coordinates that were clustered."""

    weights: Matrix
    """The graph as it was solved, with its pieces joined."""

    pieces: int
    eigenvalues: np.ndarray
    """Ascending, from the first. Those after the first ``n_clusters`` are rough."""

    residuals: np.ndarray
    solver: str
    iterations: int

    tree: Tree | None = None
    """Of ``assign_labels="recursive"``."""

    candidates: tuple[Candidate, ...] = ()
    """Of ``n_clusters="auto"``: the number chosen, then the runners-up."""

    phases: np.ndarray | None = None
    """Of ``affinity="directed"``: each cluster's angle in [0, 2 pi), which rises along the flow."""


def check_settings(settings: Settings) -> None:
    """Refuse settings that contradict each other, before any work is done."""
    method = settings.assign_labels
    if method == "balanced" and settings.n_clusters == "auto":
        raise ValueError(
            "assign_labels='balanced' cuts any graph into equal parts, whether or not it has "
            "clusters, so n_clusters must be a number."
        )
    if method in ("recursive", "balanced") and settings.n_components:
        raise ValueError(
            f"assign_labels={method!r} chooses its own eigenvectors, so leave n_components unset."
        )
    if settings.n_clusters == "auto" and settings.n_components:
        raise ValueError(
            "n_clusters='auto' chooses the number of eigenvectors, so leave n_components unset."
        )
    if settings.affinity == "directed" and method != "kmeans":
        raise ValueError(
            f"assign_labels={method!r} looks for groups with few edges between them, and "
            "affinity='directed' for groups with flow between them. Use assign_labels='kmeans'."
        )


def cluster_graph(
    backend: Backend, graph: Graph, settings: Settings, seconds: dict[str, float]
) -> Clustering:
    count = min(int(settings.n_clusters), graph.size)
    with stage("graph", seconds, backend.synchronize):
        problem = pose_problem(backend, graph, count, settings.regularization)
    with stage("eigenvectors", seconds, backend.synchronize):
        spectrum: Spectrum = lowest_eigenpairs(
            problem.laplacian,
            settings.n_components or count,
            0 if settings.n_components else extra_vectors(count),
            seed=settings.seed,
            tolerance=TOLERANCE if settings.eigen_tol == "auto" else float(settings.eigen_tol),
            solver=settings.eigen_solver,
        )
    with stage("labels", seconds, backend.synchronize):
        rng = np.random.default_rng(settings.seed)
        found = partition(
            problem.laplacian,
            spectrum.values,
            spectrum.vectors,
            count,
            rng,
            problem.copies,
            settings.n_init,
        )
        labels, count = number_by_size(backend, found.labels, graph.vertex_of_row)
    return Clustering(
        labels,
        labels.take(graph.vertex_of_row),
        count,
        found.embedding,
        problem.laplacian.weights,
        problem.pieces,
        spectrum.values,
        spectrum.residuals,
        spectrum.method,
        spectrum.iterations,
    )


def number_by_size(backend: Backend, labels: Array, vertex_of_row: Array) -> tuple[Array, int]:
    """Renumber clusters by falling count of rows, then by their first row; count those in use."""
    of_row = labels.take(vertex_of_row)
    rows, starts = backend.group(of_row, int(labels.max()) + 1)
    sizes = np.diff(to_host(starts))
    first = to_host(rows.take(backend.xp.minimum(starts[:-1], len(rows) - 1)))
    number = np.argsort(np.lexsort((first, -sizes)))
    return backend.asarray(number, np.int32).take(labels), int(np.count_nonzero(sizes))
