"""Laplacian eigenmaps (Belkin and Niyogi, 2003) with scikit-learn's interface."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from gpuspectral import extension
from gpuspectral.backends import Array, Backend, get_backend, is_sparse, to_host
from gpuspectral.eigen.solve import lowest_eigenpairs
from gpuspectral.estimators.base import GraphEstimator, has_true_gaps, warn_of_pieces
from gpuspectral.estimators.keywords import to_settings
from gpuspectral.graph.base import Graph
from gpuspectral.graph.build import build_graph, finite_copy
from gpuspectral.graph.components import connected_components
from gpuspectral.graph.kernels import PARAMETERS
from gpuspectral.graph.laplacian import normalized_laplacian
from gpuspectral.graph.validation import check_range, stored_entries
from gpuspectral.inputs import as_table, like_input
from gpuspectral.settings import Settings
from gpuspectral.voting import VOTERS, vote_weights

TOLERANCE = 1e-3
"""Tighter than for clustering, because a vector's error is about the root of its value's."""

PIECES = (
    "The first coordinates only tell them apart. Embed each piece alone, or use more neighbors."
)


class SpectralEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, GraphEstimator):
    """Place the rows by the lowest eigenvectors of their graph, after the constant one.

    The keywords are those of ``SpectralClustering``, with scikit-learn's differences: ``gamma`` is
    ``1 / n_features`` by default, a callable ``affinity`` maps the whole table to its matrix, and
    neighbour edges are ``"uniform"``. The graph is neither joined nor regularized.

    Attributes
    ----------
    embedding_ : (n, n_components), on the GPU if X was.
    eigenvalues_ : of the normalized Laplacian, one for each column of ``embedding_``.
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        affinity: str | Callable[[Any], Any] = "auto",
        n_neighbors: int | None = None,
        metric: str = "euclidean",
        weighting: str = "uniform",
        search: str = "auto",
        gamma: float | None = None,
        eigen_solver: str | None = None,
        eigen_tol: float | str = "auto",
        device: str = "auto",
        n_jobs: int | None = None,
        memory_budget: int | None = None,
        client: Any = None,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.affinity = affinity
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.weighting = weighting
        self.search = search
        self.gamma = gamma
        self.eigen_solver = eigen_solver
        self.eigen_tol = eigen_tol
        self.device = device
        self.n_jobs = n_jobs
        self.memory_budget = memory_budget
        self.client = client
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        table = self._read(X, fitting=True)
        settings = self._to_settings(table.shape[1])
        backend = get_backend(settings.device, settings.threads)
        with backend.active():
            source, how = table, settings
            if callable(self.affinity):
                source = _whole_matrix(self.affinity, table)
                how = replace(settings, affinity="precomputed")
            graph = build_graph(backend, source, how, {})
            coordinates, self.eigenvalues_, pieces = embed(backend, graph, settings)
            if callable(self.affinity):
                graph = replace(graph, features=finite_copy(backend, as_table(table, lazy=False)))
            self._keep(table, backend, settings, graph, graph.weights)
            self._given = source if callable(self.affinity) else self._given
            self.embedding_ = self._deliver(coordinates.astype(self._dtype))
        self._n_features_out = coordinates.shape[1]
        if graph.neighbors is not None:
            self.n_neighbors_ = graph.neighbors.ids.shape[1] + 1
        if "gamma" in (settings.kernel_params or {}):
            self.gamma_ = (settings.kernel_params or {})["gamma"]
        if pieces > 1 and (pieces > self.n_components + 1 or has_true_gaps(source, how)):
            warn_of_pieces(pieces, PIECES)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        return self.fit(X).embedding_

    def transform(self, X: Any) -> Array:
        """Place new rows at a weighted mean of their nearest fitted rows, without fitting again.

        If the fit was on a precomputed matrix, X has a column for each fitted row.
        """
        table = self._read(X, fitting=False)
        backend = self._backend()
        with backend.active():
            rows, weights = self._voters(backend, table)
            weights /= backend.xp.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
            known = backend.asarray(self.embedding_)
            places = backend.map_blocks(
                lambda part: (known[rows[part]] * weights[part, :, None]).sum(axis=1),
                len(rows),
                16 * rows.shape[1] * known.shape[1],
            )
            return like_input(backend.xp.concatenate(places).astype(self._dtype), table)

    def _voters(self, backend: Backend, table: Any) -> tuple[Array, Array]:
        """The fitted rows that place each new row, and their weights."""
        affinity = self._settings.affinity
        if affinity == "precomputed_nearest_neighbors":
            return extension.given_voters(backend, table, distances=True)
        if callable(affinity):
            known, new = to_host(self._graph.features), to_host(table)
            stack = sparse.vstack if is_sparse(known) or is_sparse(new) else np.vstack
            whole, size = _whole_matrix(affinity, stack([known, new])), known.shape[0]
            table = (whole.tocsr() if is_sparse(whole) else whole)[size:, :size]
        if self._given is not None:
            table = self._step(backend, table)
        points, first = self._once("points", self._fitted_points)
        ids, distances = points.nearest(backend, table, min(VOTERS, len(first)))
        return first.take(ids), vote_weights(backend, distances)

    def _fitted_points(self, backend: Backend) -> tuple[extension.FittedPoints, Array]:
        self._require_unchanged()
        if self._given is None:
            graph = extension.neighborhoods(backend, self._graph, self._settings)
        else:
            graph = build_graph(backend, self._step(backend, self._given), Settings(), {})
        return extension.fitted_points(backend, graph), extension.first_rows(backend, graph)

    def _step(self, backend: Backend, affinities: Any) -> Array:
        """The mean coordinates after one step of a walk, which stand in for the rows' features.

        The Nyström formula would divide these by ``1 - eigenvalue``, which can be zero.
        """
        values, indices, indptr = stored_entries(backend, as_table(affinities, lazy=False))
        if len(values):
            check_range(float(values.min()), float(values.max()))
        links = backend.csr(values.astype(np.float64), indices, indptr, affinities.shape)
        sums = backend.multiply(links, backend.asarray(self.embedding_, np.float64))
        return sums / backend.xp.maximum(backend.row_sums(links), 1e-300)[:, None]

    def _to_settings(self, dim: int) -> Settings:
        keywords = self.get_params(deep=False)
        if self.n_components is None or self.affinity == "directed":
            raise ValueError("An embedding needs a number for n_components, and a symmetric graph.")
        if callable(self.affinity):
            # Not refused, because scikit-learn's own tests pass both.
            if keywords.pop("gamma") is not None:
                warnings.warn("gamma has no effect on a callable affinity.", stacklevel=3)
        elif self.gamma is None and "gamma" in PARAMETERS.get(str(self.affinity), ()):
            keywords["gamma"] = 1 / dim
        # Our default for this keyword differs from that of `Settings`, which counts as unset.
        if self.weighting == "uniform":
            del keywords["weighting"]
        return replace(to_settings(keywords), weighting=self.weighting)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def embed(
    backend: Backend,
    graph: Graph,
    settings: Settings,
    normalized: bool = True,
    drop_first: bool = True,
) -> tuple[Array, np.ndarray, int]:
    """The rows' float64 coordinates, their eigenvalues, and the number of components.

    The columns u solve ``(D - W) u = value M u`` with ``uᵀ M u = 1``, where M is the degrees D if
    ``normalized``, and else the identity. Each column's largest entry is positive.
    """
    xp = backend.xp
    count, rows = (settings.n_components or 0) + drop_first, len(graph.vertex_of_row)
    if count > graph.size:
        raise ValueError(
            f"n_components is {settings.n_components}, which takes {count} eigenvectors, but the "
            f"data has only {graph.size} distinct rows (n_samples = {rows})."
        )
    # The solver expects eigenvalues up to 2, so the identity is scaled to the largest degree.
    heaviest = 1.0 if normalized else float(backend.row_sums(graph.weights).max()) or 1.0
    mass = None if normalized else xp.full(graph.size, heaviest)
    laplacian = normalized_laplacian(backend, graph.weights, mass=mass)
    tolerance = TOLERANCE if settings.eigen_tol == "auto" else float(settings.eigen_tol)
    spectrum = lowest_eigenpairs(
        laplacian, count, seed=settings.seed, tolerance=tolerance, solver=settings.eigen_solver
    )
    vectors = spectrum.vectors.astype(np.float64)
    pieces = connected_components(backend, graph.weights)[1]
    closed = laplacian.leak == 0
    if (null := min(pieces - int((~closed).sum()), count)) > 1:
        # The solver gives a vector for each piece. Make the first level, and the others contrasts.
        level = (xp.sqrt(laplacian.mass) * closed)[:, None]
        vectors[:, :null] = xp.linalg.qr(xp.hstack([level, vectors[:, : null - 1]]))[0]
    if normalized:
        unit = graph.unit or 1.0  # Zero, if every similarity is below the range of float64.
        vectors /= (xp.sqrt(laplacian.mass) * unit**0.5)[:, None]
        # Vanishing degrees must not carry the coordinates out of the range of float32.
        vectors *= min(1.0, 1e30 / float(xp.abs(vectors).max()))
    vectors = vectors[:, int(drop_first) :]
    vectors = vectors * xp.sign(
        vectors[xp.abs(vectors).argmax(axis=0), xp.arange(count - drop_first)]
    )
    values = spectrum.values[int(drop_first) : count] * (1 if normalized else heaviest * graph.unit)
    return vectors.take(graph.vertex_of_row, axis=0), values, pieces


def _whole_matrix(affinity: Callable[[Any], Any], table: Any) -> Any:
    matrix = as_table(affinity(table), lazy=False)
    if matrix.shape != (table.shape[0],) * 2:
        raise ValueError(
            f"The callable affinity must return a square matrix with {table.shape[0]} rows, but "
            f"its shape is {matrix.shape}."
        )
    return matrix
