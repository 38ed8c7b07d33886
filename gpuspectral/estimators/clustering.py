"""Spectral clustering with scikit-learn's interface."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from gpuspectral import model, pipeline, progress
from gpuspectral.backends import Array, Backend
from gpuspectral.diagnostics import Diagnostics, diagnose
from gpuspectral.estimators.base import GraphEstimator, has_true_gaps, warn_of_pieces
from gpuspectral.estimators.keywords import to_settings
from gpuspectral.extension import given_voters, has_features
from gpuspectral.graph.build import finite_copy
from gpuspectral.graph.kernels import call_on_pairs
from gpuspectral.inputs import like_input
from gpuspectral.voting import elect

LATER_KEYWORDS = (
    *("max_clusters", "regularization", "assign_labels", "n_components", "n_init"),
    *("eigen_solver", "eigen_tol", "random_state"),
)
"""Those that come into play once the graph is built."""


class SpectralClustering(ClusterMixin, GraphEstimator):
    """Cluster the rows of a table, or the vertices of a graph, by the graph's eigenvectors.

    Parameters
    ----------
    n_clusters : int or "auto"
        ``"auto"`` chooses from 1 to ``max_clusters``.
    affinity : str or callable
        ``"auto"`` is ``"nearest_neighbors"``, or ``"rbf"`` if ``gamma`` is given. The other dense
        kernels are ``"laplacian"``, ``"chi2"``, ``"cosine"``, ``"linear"``, ``"poly"``,
        ``"sigmoid"`` and a callable of two rows. With ``"precomputed"``, X holds similarities;
        with ``"precomputed_nearest_neighbors"``, distances; with ``"directed"``, flows from row
        to column.
    n_neighbors : int or None
        Counts the point itself. By default it is chosen from the size of the data.
    metric : "euclidean" or "cosine"
    weighting : "rank", "uniform", "exponential" or "inverse"
        How the edges of a neighbour graph are weighted. scikit-learn's are ``"uniform"``.
    search : "auto", "exact", "cells", "tree" or "faiss"
    gamma, degree, coef0 : float or None
        For the kernels that have them; by default 1, 3 and 1.
    kernel_params : dict or None
        Keywords for a callable ``affinity``.
    regularization : float or "auto"
        The share of the mean degree that is added to each degree; 0 for none.
    assign_labels : "kmeans", "discretize", "cluster_qr", "recursive" or "balanced"
    n_components : int or None
        The eigenvectors to use. By default there are some more than ``n_clusters``.
    n_init : int
        Restarts of ``"kmeans"`` and ``"discretize"``.
    eigen_solver : None, "lobpcg", "amg" or "arpack"
    eigen_tol : float or "auto"
        The error allowed in each eigenvalue, as a share of the wanted ones' range.
    device : "auto", "cpu", "cuda" or "cuda:N"
    n_jobs : int or None
        CPU threads; by default all.
    memory_budget : int or None
        Bytes that the neighbour search may hold on the device; by default, what is free.
    client : distributed.Client or None
        A Dask cluster to spread the neighbour search over.
    random_state : int, generator or None
    verbose : bool
        Print each stage's time.

    Attributes
    ----------
    labels_ : (n,) int32, numbered by falling size. On the GPU if X was.
    n_clusters_ : int
    eigenvalues_ : the first ``n_clusters_`` of the normalized Laplacian as solved, ascending.
    candidates_ : with ``n_clusters="auto"``, the number chosen and then the runners-up.
    tree_, linkage_ : with ``"recursive"``, the splits and their matrix for SciPy; else None.
    phases_ : with ``"directed"``, each cluster's angle in the cycle of flow; else None.
    """

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        max_clusters: int = 100,
        affinity: str | Callable[..., float] = "auto",
        n_neighbors: int | None = None,
        metric: str = "euclidean",
        weighting: str = "rank",
        search: str = "auto",
        gamma: float | None = None,
        degree: float | None = None,
        coef0: float | None = None,
        kernel_params: dict[str, Any] | None = None,
        regularization: float | str = "auto",
        assign_labels: str = "kmeans",
        n_components: int | None = None,
        n_init: int = 10,
        eigen_solver: str | None = None,
        eigen_tol: float | str = "auto",
        device: str = "auto",
        n_jobs: int | None = None,
        memory_budget: int | None = None,
        client: Any = None,
        random_state: Any = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.max_clusters = max_clusters
        self.affinity = affinity
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.weighting = weighting
        self.search = search
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.regularization = regularization
        self.assign_labels = assign_labels
        self.n_components = n_components
        self.n_init = n_init
        self.eigen_solver = eigen_solver
        self.eigen_tol = eigen_tol
        self.device = device
        self.n_jobs = n_jobs
        self.memory_budget = memory_budget
        self.client = client
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster an array of NumPy, CuPy, Dask or DLPack, a data frame, or a sparse matrix."""
        settings = to_settings(self._keywords())
        table = self._read(X, fitting=True)
        with self._reporting():
            result = pipeline.cluster(table, settings)
        found = result.clustering
        self._keep(table, result.backend, settings, result.graph, found.weights)
        self._adopt(result)
        if found.pieces > 1 and settings.affinity != "auto":
            if result.graph.points is not None:
                warn_of_pieces(found.pieces, "They were joined by where their points lie.")
            elif found.pieces > found.n_clusters or has_true_gaps(table, settings):
                remedy = "The largest were clustered, and any strays share the smallest cluster."
                warn_of_pieces(found.pieces, remedy)
        return self

    def relabel(self, n_clusters: int | str, **keywords: Any) -> Self:
        """A new fitted estimator, from the same graph with another number of clusters.

        Keywords for the later stages, such as ``assign_labels``, may change too.
        """
        check_is_fitted(self)
        self._require_unchanged()
        if early := keywords.keys() - set(LATER_KEYWORDS):
            raise ValueError(f"{min(early)} cannot change without a new graph: call fit again.")
        if n_clusters != "auto":
            keywords = {"max_clusters": pipeline.Settings.max_clusters} | keywords
        twin = copy(self).set_params(n_clusters=n_clusters, **keywords)
        asked = to_settings(twin._keywords())
        later = {name: getattr(asked, name) for name in (*LATER_KEYWORDS[:-1], "seed")}
        settings = replace(self._settings, n_clusters=n_clusters, **later)
        with self._reporting():
            twin._adopt(pipeline.relabel(self._result(self._backend()), settings))
        return twin

    def predict(self, X: Any, return_confidence: bool = False) -> Any:
        """Label new rows by the vote of their nearest fitted rows, without fitting again.

        If the fit was on a precomputed matrix, X has a column for each fitted row. With
        ``return_confidence``, returns the labels and how sure each is, from 0 to 1.
        """
        table = self._read(X, fitting=False)
        settings = self._settings
        if has_features(settings):
            fitted = self._once("model", self._model)
            answer = model.predict(fitted, table, self._device, settings.threads)
        else:
            answer = self._predict_by_links(table)
        return answer if return_confidence else answer[0]

    def _model(self, backend: Backend) -> model.Model:
        self._require_unchanged()
        return model.Model.from_result(self._result(backend))

    def _predict_by_links(self, table: Any) -> tuple[Array, Array]:
        settings, backend, links = self._settings, self._backend(), table
        if settings.affinity == "directed":
            raise ValueError("A vertex's place in a flow depends on the whole graph: fit again.")
        with backend.active():
            if callable(settings.affinity):
                rows = self._graph.features, finite_copy(backend, table)
                links = call_on_pairs(settings.affinity, settings.kernel_params, *rows)
            distances = settings.affinity == "precomputed_nearest_neighbors"
            rows, weights = given_voters(backend, links, distances)
            known, trusted = self._clustering.row_labels, backend.asarray(self.confidence_)
            labels, share = elect(backend, known.take(rows), weights, trusted.take(rows))
            return like_input(labels, table), like_input(share.astype(np.float32), table)

    @property
    def embedding_(self) -> Array:
        """(n, c) float32: the coordinates that were clustered."""
        return self._once(
            "embedding",
            lambda backend: self._deliver(self._result(backend).by_row(self._clustering.embedding)),
        )

    @property
    def confidence_(self) -> Array:
        """(n,) float32 from 0 to 1: lower on the borders of clusters, and for far-off rows."""
        return self._once(
            "confidence", lambda backend: self._deliver(model.confidence(self._result(backend)))
        )

    @property
    def diagnostics_(self) -> Diagnostics:
        """The gap, each cluster's size and conductance, recall, residuals and times."""
        return self._once("diagnostics", lambda backend: diagnose(self._result(backend)))

    def _keywords(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in KEYWORDS if name != "verbose"}

    def _reporting(self) -> AbstractContextManager[None]:
        if not isinstance(self.verbose, int | np.integer | np.bool_):
            raise ValueError(f"verbose must be a bool or a whole number, not {self.verbose!r}.")
        return progress.listening(_Printer()) if self.verbose else nullcontext()

    def _adopt(self, result: pipeline.Result) -> None:
        found = self._clustering = result.clustering
        self._settings, self._seconds = result.settings, result.seconds
        self._weights, self._made = found.weights, {}
        with result.backend.active():
            self.labels_ = self._deliver(found.row_labels.copy())
        self.n_clusters_ = found.n_clusters
        self.eigenvalues_ = found.eigenvalues[: found.n_clusters].copy()
        self.candidates_, self.tree_, self.phases_ = found.candidates, found.tree, found.phases
        self.linkage_ = found.tree.linkage if found.tree else None

    def _result(self, backend: Backend) -> pipeline.Result:
        return pipeline.Result(
            backend, self._settings, self._graph, self._clustering, self._seconds
        )

    def __copy__(self) -> Self:
        """Share the stages where they are. Pickling would bring them to the host."""
        twin = object.__new__(type(self))
        twin.__dict__ = dict(vars(self))
        return twin


KEYWORDS = tuple(SpectralClustering().get_params())


class _Printer:
    def start(self, stage: str) -> None:
        pass

    def advance(self, share: float) -> None:
        pass

    def finish(self, stage: str, seconds: float) -> None:
        print(f"[SpectralClustering] {stage}: {seconds:.3f} s", flush=True)
