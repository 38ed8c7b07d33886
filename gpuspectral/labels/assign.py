"""From a graph to labels, by the method that the settings name."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np

from gpuspectral.backends import Array, Backend, Matrix, to_host
from gpuspectral.eigen.solve import TOLERANCE, Spectrum, lowest_eigenpairs, lowest_of_operator
from gpuspectral.graph.base import Graph
from gpuspectral.graph.components import connected_components
from gpuspectral.graph.laplacian import Laplacian
from gpuspectral.graph.problem import Problem, pose_problem
from gpuspectral.labels import balance, direction
from gpuspectral.labels.count import Candidate, rank_counts
from gpuspectral.labels.embedding import diffusion_scales, extra_vectors, unit_rows
from gpuspectral.labels.hierarchy import Tree, split_recursively
from gpuspectral.labels.partition import more_vectors, partition
from gpuspectral.labels.rotations import cluster_qr, discretize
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
    method, auto = settings.assign_labels, settings.n_clusters == "auto"
    directed, vectors = settings.affinity == "directed", settings.n_components
    conflicts = {
        "n_clusters='auto' chooses the number of eigenvectors, so leave n_components unset.": (
            auto and vectors
        ),
        f"assign_labels={method!r} chooses its own eigenvectors, so leave n_components unset.": (
            method in ("recursive", "balanced") and vectors
        ),
        f"assign_labels={method!r} makes one cluster of each eigenvector, so n_components must "
        "be unset or equal n_clusters.": (
            method in ("discretize", "cluster_qr") and vectors not in (None, settings.n_clusters)
        ),
        "assign_labels='balanced' cuts any graph into equal parts, whether or not it has "
        "clusters, so n_clusters must be a number.": auto and method == "balanced",
        "affinity='directed' needs a number for n_clusters: cycles of three and of four groups "
        "both show as one pair of eigenvalues.": directed and auto,
        f"assign_labels={method!r} looks for groups with few edges between them, and "
        "affinity='directed' for groups with flow between them. Use assign_labels='kmeans'.": (
            directed and method != "kmeans"
        ),
        "affinity='directed' has one eigensolver, so leave eigen_solver unset.": (
            directed and settings.eigen_solver
        ),
    }
    for reason, applies in conflicts.items():
        if applies:
            raise ValueError(reason)


def cluster_graph(
    backend: Backend, graph: Graph, settings: Settings, seconds: dict[str, float]
) -> Clustering:
    job = _Job(backend, graph, settings, seconds, np.random.default_rng(settings.seed))
    candidates: tuple[Candidate, ...] = ()
    if settings.n_clusters == "auto":
        with job.stage("count"):
            candidates = rank_counts(backend, graph, settings, job.solve)
    count = candidates[0].n_clusters if candidates else int(settings.n_clusters)
    if settings.assign_labels == "balanced":
        return _balanced(job, count)
    method = {"recursive": _recursive}.get(settings.assign_labels, _flat)
    found = (_directed if settings.affinity == "directed" else method)(job, min(count, graph.size))
    return replace(found, candidates=candidates)


@dataclass(frozen=True)
class _Job:
    """What all methods share."""

    backend: Backend
    graph: Graph
    settings: Settings
    seconds: dict[str, float]
    rng: np.random.Generator

    def stage(self, name: str) -> AbstractContextManager[None]:
        return stage(name, self.seconds, self.backend.synchronize)

    def pose(self, count: int) -> Problem:
        with self.stage("graph"):
            return pose_problem(self.backend, self.graph, count, self.settings.regularization)

    def tolerance(self, default: float) -> float:
        return default if self.settings.eigen_tol == "auto" else float(self.settings.eigen_tol)

    def solve(self, laplacian: Laplacian, wanted: int, extra: int) -> Spectrum:
        return lowest_eigenpairs(
            laplacian,
            wanted,
            extra,
            seed=self.settings.seed,
            tolerance=self.tolerance(TOLERANCE),
            solver=self.settings.eigen_solver,
        )

    def finish(
        self,
        labels: Array,
        embedding: Array,
        weights: Matrix,
        pieces: int,
        spectrum: Spectrum,
        row_labels: Array | None = None,
    ) -> tuple[Clustering, np.ndarray]:
        """Number the clusters by size. Also returns the new number of each old label."""
        of_row = labels.take(self.graph.vertex_of_row) if row_labels is None else row_labels
        number, count = number_by_size(self.backend, of_row)
        renumber = self.backend.asarray(number, np.int32).take
        found = Clustering(
            labels=renumber(labels),
            row_labels=renumber(of_row),
            n_clusters=count,
            embedding=embedding,
            weights=weights,
            pieces=pieces,
            eigenvalues=spectrum.values,
            residuals=spectrum.residuals,
            solver=spectrum.method,
            iterations=spectrum.iterations,
        )
        return found, number


def _flat(job: _Job, count: int) -> Clustering:
    """All clusters at once, from one set of eigenvectors."""
    backend, settings, problem = job.backend, job.settings, job.pose(count)
    method, laplacian = settings.assign_labels, problem.laplacian
    with job.stage("eigenvectors"):
        extra = extra_vectors(count, problem.islands) if method == "kmeans" else 1
        extra = 0 if settings.n_components else extra
        spectrum = job.solve(laplacian, settings.n_components or count, extra)
        if extra > 1 and (more := more_vectors(problem, spectrum.values, spectrum.vectors, count)):
            spectrum = job.solve(laplacian, count, extra + more)
    with job.stage("labels"):
        values, vectors = spectrum.values, spectrum.vectors
        if method == "kmeans":
            found = partition(
                laplacian, values, vectors, count, job.rng, problem.copies, settings.n_init
            )
            labels, embedding = found.labels, found.embedding
        else:
            vectors = backend.xp.ascontiguousarray(vectors[:, :count])
            embedding = unit_rows(backend, vectors, np.ones(count))
            if method == "discretize":
                labels = discretize(backend, vectors, job.rng, settings.n_init)
            else:
                labels = cluster_qr(backend, vectors)
        return job.finish(labels, embedding, laplacian.weights, problem.pieces, spectrum)[0]


def _recursive(job: _Job, count: int) -> Clustering:
    problem = job.pose(count)
    with job.stage("eigenvectors"):
        piece = job.backend.components(job.graph.weights)
        splits = split_recursively(
            problem.laplacian, problem.copies, piece, count, job.solve, job.rng
        )
    with job.stage("labels"):
        spectrum = splits.spectrum
        embedding = unit_rows(job.backend, spectrum.vectors, diffusion_scales(spectrum.values))
        found, number = job.finish(
            splits.labels, embedding, problem.laplacian.weights, problem.pieces, spectrum
        )
        sizes = to_host(job.backend.xp.bincount(found.row_labels))
        return replace(found, tree=splits.tree(number, sizes))


def _balanced(job: _Job, count: int) -> Clustering:
    backend, vertex_of_row = job.backend, job.graph.vertex_of_row
    problem = job.pose(min(count, job.graph.size))
    with job.stage("eigenvectors"):
        levels, coarse = balance.coarsen(problem.laplacian, vertex_of_row, count)
        spectrum = job.solve(coarse, 2, balance.VECTORS - 1)
    with job.stage("labels"):
        of_row, embedding = balance.equal_parts(coarse, levels, spectrum.vectors, count, job.rng)
        rows, starts = backend.group(vertex_of_row, job.graph.size)
        labels, weights = of_row.take(rows.take(starts[:-1])), problem.laplacian.weights
        return job.finish(labels, embedding, weights, problem.pieces, spectrum, of_row)[0]


def _directed(job: _Job, count: int) -> Clustering:
    backend, settings, links = job.backend, job.settings, job.graph.weights
    with job.stage("graph"):
        flow = direction.net_flow(backend, links, settings.regularization)
        pieces = connected_components(backend, flow.weights)[1]
    with job.stage("eigenvectors"):
        wanted = settings.n_components or direction.flow_vectors(count)
        tolerance = job.tolerance(direction.TOLERANCE)
        spectrum = lowest_of_operator(flow, wanted, 1, seed=settings.seed, tolerance=tolerance)
    with job.stage("labels"):
        labels, embedding = direction.flow_clusters(flow, spectrum, count, job.rng, settings.n_init)
        found = job.finish(labels, embedding, flow.weights, pieces, spectrum)[0]
        phases = direction.cycle_phases(backend, links, found.labels, found.n_clusters)
        return replace(found, phases=phases)


def number_by_size(backend: Backend, labels: Array) -> tuple[np.ndarray, int]:
    """A number for each label, by falling count of rows, then by first row; and those in use."""
    rows, starts = backend.group(labels, int(labels.max()) + 1)
    sizes = np.diff(to_host(starts))
    first = to_host(rows.take(backend.xp.minimum(starts[:-1], len(rows) - 1)))
    return np.argsort(np.lexsort((first, -sizes))), int(np.count_nonzero(sizes))
