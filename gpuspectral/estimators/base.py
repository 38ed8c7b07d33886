"""What the two estimators share: input, results on demand, new rows, and pickling."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuspectral.backends import Array, Backend, Matrix, get_backend, is_on_gpu, is_sparse, to_host
from gpuspectral.errors import require
from gpuspectral.extension import first_rows, host_copy
from gpuspectral.graph.base import Graph
from gpuspectral.graph.components import from_edges, rows_of_entries
from gpuspectral.graph.kernels import kernel_matrix
from gpuspectral.inputs import as_table, is_dask
from gpuspectral.neighbors.frame import sample_rows
from gpuspectral.neighbors.rows import Rows
from gpuspectral.settings import GIVEN_AFFINITIES, Settings

T = TypeVar("T")

COPIED_BYTES = 1 << 26
"""Points up to this size are copied after a fit. Larger ones are read from X again when needed."""

WITNESSES = 16
"""The rows of a large X that are kept, to notice if it has been changed since the fit."""


class GraphEstimator(BaseEstimator):
    """A fit leaves its stages on their device. Arrays for the rows are made when first read."""

    affinity: Any
    client: Any

    _device: str
    _settings: Settings
    _graph: Graph
    _weights: Matrix
    """The graph as it was solved."""

    _given: Any
    """The caller's own affinity matrix, if there was one."""

    _witnesses: np.ndarray | None
    _on_gpu: bool
    _dtype: Any
    _made: dict[str, Any]

    @property
    def affinity_matrix_(self) -> Any:
        """(n, n): the matrix that was given, a kernel's dense one, or a sparse neighbour graph."""
        return self._once("affinity_matrix", self._affinity_matrix)

    def _affinity_matrix(self, backend: Backend) -> Any:
        graph, settings = self._graph, self._settings
        if self._given is not None:
            return self._given
        if graph.neighbors is None:
            whole = kernel_matrix(
                backend, graph.features, settings.affinity, settings.kernel_params
            )
            return self._deliver(whole.astype(self._dtype, copy=False))
        return self._deliver(by_rows(backend, graph, self._weights, self._dtype))

    def _read(self, X: Any, fitting: bool) -> Any:
        """The table in X. Its columns are noted when fitting, and checked later."""
        if not fitting:
            check_is_fitted(self)
        table = as_table(X, lazy=fitting)
        if fitting:  # A fit that fails must not leave the last one's results behind.
            for name in [name for name in vars(self) if name.endswith("_") or name in STATE]:
                delattr(self, name)
        named = hasattr(X, "columns") and not hasattr(X, "dask")
        validate_data(self, X if named else table, reset=fitting, skip_check_array=True)
        return table

    def _keep(
        self, table: Any, backend: Backend, settings: Settings, graph: Graph, weights: Matrix
    ) -> None:
        self._witnesses = None
        if graph.points is not None and isinstance(view := graph.points.values, Rows):
            with backend.active():
                if view.fits and np.prod(view.shape) * view.dtype.itemsize <= COPIED_BYTES:
                    graph = replace(graph, points=replace(graph.points, values=view[:].copy()))
                elif not is_dask(table):
                    self._witnesses = _witnesses(view)
        self._device, self._settings, self._graph = backend.name, settings, graph
        self._weights, self._on_gpu, self._made = weights, is_on_gpu(table), {}
        self._given = table if settings.affinity in ("precomputed", "directed") else None
        self._dtype = np.float32 if table.dtype == np.float32 else np.float64

    def _require_unchanged(self) -> None:
        """Call before the fitted points are read again."""
        if self._witnesses is None or self._graph.points is None:
            return
        with self._backend().active():
            if not np.array_equal(self._witnesses, _witnesses(self._graph.points.values)):
                raise ValueError(
                    "X has been changed since the fit, and was too large to be copied then. Fit "
                    "again, on a copy if X must change."
                )

    def _backend(self) -> Backend:
        return get_backend(self._device, self._settings.threads)

    def _once(self, name: str, make: Callable[[Backend], T]) -> T:
        check_is_fitted(self)
        if name not in self._made:
            backend = self._backend()
            with backend.active():
                self._made[name] = make(backend)
        return self._made[name]

    def _deliver(self, result: Any) -> Any:
        return deliver(result, self._on_gpu)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_made")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.affinity in GIVEN_AFFINITIES
        return tags

    def __sklearn_clone__(self) -> Self:
        """A Dask client is a connection, so clones share it."""
        keywords = self.get_params(deep=False)
        client = keywords.pop("client")
        twin = type(self)(client=client, **{k: clone(v, safe=False) for k, v in keywords.items()})
        for name in ("_sklearn_output_config", "_metadata_request"):
            if hasattr(self, name):
                setattr(twin, name, clone(getattr(self, name), safe=False))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """Everything on the host and no client, so that any machine can load it."""
        state = dict(super().__getstate__(), client=None)
        if self.__sklearn_is_fitted__():
            self._require_unchanged()
            state |= {"_device": "cpu", "_on_gpu": False, "_witnesses": None, "_made": {}}
            moved: dict[int, Any] = {}
            with self._backend().active():
                return {name: _hosted(value, moved) for name, value in state.items()}
        return state


STATE = frozenset(GraphEstimator.__annotations__) - {"affinity", "client"}


def deliver(result: Any, on_gpu: bool) -> Any:
    """An array or CSR matrix, on the GPU or on the host."""
    if not on_gpu or is_on_gpu(result):
        return result if on_gpu else to_host(result)
    if is_sparse(result):
        return require("cupyx.scipy.sparse", "cuda12").csr_matrix(result)
    return require("cupy", "cuda12").asarray(result)


def by_rows(backend: Backend, graph: Graph, weights: Matrix, dtype: Any) -> Matrix:
    """The weights between vertices, as a matrix between the input's rows, with sorted columns.

    The first of several equal rows takes their edges, and each other one is tied to it with weight
    one. To give them all every edge would take memory that grows with the square of their number.
    """
    xp = backend.xp
    size = len(graph.vertex_of_row)
    first = first_rows(backend, graph)
    leader = first.take(graph.vertex_of_row)
    copies = xp.flatnonzero(leader != xp.arange(size)).astype(np.int32)
    ends = first.take(rows_of_entries(backend, weights)), first.take(weights.indices)
    rows = xp.concatenate([ends[0], copies, leader.take(copies)])
    columns = xp.concatenate([ends[1], leader.take(copies), copies])
    values = xp.concatenate([weights.data.astype(dtype), xp.ones(2 * len(copies), dtype)])
    matrix = from_edges(backend, rows, columns, values, (size, size))
    matrix.sort_indices()
    return matrix


def warn_of_pieces(pieces: int, remedy: str, depth: int = 3) -> None:
    message = f"Graph is not fully connected: it has {pieces:,} pieces. {remedy}"
    warnings.warn(message, UserWarning, stacklevel=depth)


def has_true_gaps(table: Any, settings: Settings) -> bool:
    """Whether missing edges are absent from the input, and were not just too faint to keep."""
    if settings.affinity == "precomputed":
        return is_sparse(table) or int((table == 0).sum()) > len(table)
    return settings.affinity in ("auto", "nearest_neighbors", *GIVEN_AFFINITIES)


def _witnesses(points: Rows) -> np.ndarray:
    return np.array(to_host(points[sample_rows(len(points), WITNESSES)]))


def _hosted(value: Any, moved: dict[int, Any]) -> Array:
    """A stage's result with its arrays on the host. What was shared stays shared."""
    if id(value) not in moved:
        if isinstance(value, Settings):
            twin: Any = replace(value, client=None, device="cpu")
        elif isinstance(value, Rows):
            twin = host_copy(value.backend, value)
        elif is_dataclass(value) and not isinstance(value, type):
            parts = {f.name: _hosted(getattr(value, f.name), moved) for f in fields(value)}
            twin = replace(value, **parts)
        else:
            twin = to_host(value)
        moved[id(value)] = twin
    return moved[id(value)]
