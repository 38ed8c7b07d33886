"""Dense similarities between all rows of a table, by scikit-learn's names and formulas."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from gpuspectral.backends import Array, Backend, Matrix, is_sparse, to_host
from gpuspectral.graph.dense import from_exponents, from_similarities, map_bands, require_room

PARAMETERS = {
    "rbf": ("gamma",),
    "laplacian": ("gamma",),
    "chi2": ("gamma",),
    "poly": ("gamma", "degree", "coef0"),
    "polynomial": ("gamma", "degree", "coef0"),
    "sigmoid": ("gamma", "coef0"),
}
DEFAULTS = {"gamma": 1.0, "degree": 3, "coef0": 1}
"""Those of scikit-learn's ``SpectralClustering``."""

EXPONENTIAL = ("rbf", "laplacian", "chi2")

FLOAT32_REACH = 100.0
"""Coordinates up to this many kernel widths give exponents good to 1e-5 in float32."""

Band = Callable[[slice], Array]
"""From a slice of rows, their entries in the columns from ``part.start`` on."""


def require_kernel_room(backend: Backend, size: int) -> None:
    advice = "Use affinity='nearest_neighbors', whose memory grows only with the number of rows."
    require_room(backend, size, size * size, advice)


def kernel_graph(
    backend: Backend, table: Any, kernel: Any, params: dict[str, Any] | None
) -> tuple[Matrix, float]:
    """The graph of a finite float64 table on the device, dense or CSR; and its weights' unit."""
    matrix = _evaluate(backend, table, kernel, params)
    if kernel in EXPONENTIAL:
        return from_exponents(backend, matrix)
    return from_similarities(backend, matrix, symmetric=True)


def kernel_matrix(
    backend: Backend, table: Any, kernel: Any, params: dict[str, Any] | None
) -> Array:
    """The whole float64 matrix, with its diagonal."""
    matrix = _evaluate(backend, table, kernel, params)
    return backend.xp.exp(matrix, dtype=np.float64) if kernel in EXPONENTIAL else matrix


def _evaluate(backend: Backend, table: Any, kernel: Any, params: dict[str, Any] | None) -> Array:
    """The kernel matrix, or its float32 exponents. Only one triangle is computed."""
    size = table.shape[0]
    if callable(kernel):
        return backend.asarray(call_on_pairs(kernel, params, table))
    band = _formula(backend, table, kernel, **_checked(kernel, params or {}))
    matrix = backend.xp.empty((size, size), np.float32 if kernel in EXPONENTIAL else np.float64)

    def fill(part: slice) -> None:
        with np.errstate(over="ignore", invalid="ignore"):  # Refused by name when it is checked.
            matrix[part, part.start :] = band(part)
        matrix[part.stop :, part] = matrix[part, part.stop :].T
        corner = matrix[part, part]
        corner[...] = backend.xp.maximum(corner, corner.T)

    map_bands(backend, fill, size, size)
    return matrix


def _checked(kernel: str, params: dict[str, Any]) -> dict[str, float]:
    if kernel == "additive_chi2":
        raise ValueError(
            "The 'additive_chi2' kernel is never positive, and an affinity is never negative. "
            "Use affinity='chi2', its exponential."
        )
    for name, value in params.items():
        if name not in PARAMETERS.get(kernel, ()):
            raise ValueError(f"The {kernel!r} kernel has no parameter {name!r}.")
        least = -np.inf if name == "coef0" else 0
        if not (isinstance(value, Real) and np.isfinite(float(value)) and float(value) >= least):
            kind = "finite number" if name == "coef0" else "number of at least 0"
            raise ValueError(f"{name} must be a {kind}, not {value!r}.")
    return DEFAULTS | {name: float(value) for name, value in params.items()}


def _formula(
    backend: Backend, table: Any, kernel: str, gamma: float, degree: float, coef0: float
) -> Band:
    xp = backend.xp
    if kernel in ("laplacian", "chi2"):
        return _summed_by_feature(backend, table * gamma, kernel)
    if kernel == "rbf":
        table = _centred(xp, table) * gamma**0.5
    elif kernel == "cosine":
        table = _unit_rows(backend, table)

    def products(part: slice) -> Array:
        if is_sparse(table):
            return (table[part.start :] @ table[part].T).toarray().T
        return table[part] @ table[part.start :].T

    if kernel == "rbf":
        squares = _row_squares(backend, table)
        _require_reach(float(squares.max()))

        def exponents(part: slice) -> Array:
            block = products(part)
            block *= 2
            block -= squares[part, None]
            block -= squares[part.start :]
            return xp.minimum(block, 0, out=block)

        return exponents
    if kernel == "sigmoid":
        return lambda part: xp.tanh(gamma * products(part) + coef0)
    if kernel in ("poly", "polynomial"):
        return lambda part: _power(gamma * products(part) + coef0, degree)
    return products


def _summed_by_feature(backend: Backend, table: Any, kernel: str) -> Band:
    """``-sum(|x - y|)``, or ``-sum((x - y)² / (x + y))`` for chi2."""
    xp = backend.xp
    if kernel == "chi2" and float(table.min()) < 0:
        raise ValueError("The 'chi2' kernel compares histograms, but the data has negative values.")
    _require_reach(float(abs(table).max()) * table.shape[1])
    if is_sparse(table):
        return _summed_where_stored(backend, table, kernel)
    if kernel == "laplacian":
        table = _centred(xp, table)
    if float(xp.abs(table).max()) < FLOAT32_REACH:
        table = table.astype(np.float32)

    def band(part: slice) -> Array:
        rows, others = xp.ascontiguousarray(table[part].T), table[part.start :, :, None]
        sums = backend.map_blocks(
            lambda some: _terms(xp, others[some], rows, kernel).sum(axis=1),
            len(others),
            4 * rows.nbytes,
        )
        return -xp.concatenate(sums).T

    return band


def _summed_where_stored(backend: Backend, table: Matrix, kernel: str) -> Band:
    """Against a zero, both kernels' term is ``|x|``. So only stored entries need a correction."""
    xp = backend.xp
    lengths = backend.row_sums(abs(table))
    owner = xp.repeat(xp.arange(table.shape[0], dtype=np.int32), xp.diff(table.indptr))

    def band(part: slice) -> Array:
        rows = table[part].T.tocsr()
        first = int(table.indptr[part.start])
        block = xp.zeros((table.shape[0] - part.start, rows.shape[1]))

        def shared(some: slice) -> tuple[Array, Array]:
            entries = slice(first + some.start, first + some.stop)
            met = rows[table.indices[entries]].tocoo()
            mine = table.data[entries].take(met.row)
            saved = xp.abs(mine) + xp.abs(met.data) - _terms(xp, mine, met.data, kernel)
            return saved, (owner[entries].take(met.row) - part.start) * rows.shape[1] + met.col

        found = backend.map_blocks(shared, len(owner) - first, 64)
        if found:
            saved, places = (xp.concatenate(column) for column in zip(*found, strict=True))
            block = backend.segment_sum(saved, places, block.size).reshape(block.shape)
        return xp.minimum(block.T - lengths[part, None] - lengths[part.start :], 0)

    return band


def _require_reach(exponent: float) -> None:
    if not exponent < 1e37:  # Four times this overflows float32.
        raise ValueError("The data's values are too large for this gamma. Scale them down.")


def _terms(xp: Any, left: Array, right: Array, kernel: str) -> Array:
    steps = left - right
    if kernel == "laplacian":
        return xp.abs(steps, out=steps)
    steps *= steps
    steps /= left + (right + np.finfo(steps.dtype).tiny)
    return steps


def _centred(xp: Any, table: Any) -> Any:
    """About the median of some rows, so that an offset cancels no digits."""
    if is_sparse(table):
        return table
    sample = table[:: max(1, len(table) // 64)]
    return table - xp.sort(sample, axis=0)[len(sample) // 2]


def _row_squares(backend: Backend, table: Any) -> Array:
    with np.errstate(over="ignore"):
        return backend.row_sums(table.power(2)) if is_sparse(table) else (table * table).sum(axis=1)


def _unit_rows(backend: Backend, table: Any) -> Any:
    xp = backend.xp
    table = table / (float(abs(table).max()) or 1.0)
    lengths = xp.sqrt(_row_squares(backend, table))
    scale = 1 / (lengths + (lengths == 0))
    if is_sparse(table):
        return backend.rescale(table, scale, xp.ones(table.shape[1]), np.float64)
    return table * scale[:, None]


def _power(block: Array, degree: float) -> Array:
    """The usual degree by products, which are ten times as fast as ``pow``."""
    return block * block * block if degree == 3 else block**degree


def call_on_pairs(
    kernel: Callable[..., float], params: dict[str, Any] | None, table: Any, new: Any = None
) -> np.ndarray:
    """A callable's value for each new row and row of a table; by default, for each pair of rows."""
    params = params or {}
    rows = list(to_host(table).copy())
    if new is not None:
        return np.array([np.ravel([kernel(x, y, **params) for y in rows]) for x in to_host(new)])
    matrix = np.empty((len(rows), len(rows)))
    for index, x in enumerate(rows):
        values = [kernel(x, y, **params) for y in rows[index:]]
        matrix[index, index:] = matrix[index:, index] = np.ravel(values)
    return matrix
