"""The lowest eigenpairs: treat components exactly, try the routes in turn, check the result."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gpuspectral.backends import Array, to_host
from gpuspectral.eigen.chebyshev import filtered_pairs
from gpuspectral.eigen.dense import dense_pairs
from gpuspectral.eigen.outline import outline_spectrum
from gpuspectral.eigen.ritz import Goal, Operator, Pairs, random_block, to_device
from gpuspectral.eigen.routes import MOST_PRODUCTS, attempts
from gpuspectral.errors import ConvergenceError
from gpuspectral.graph.components import connected_components
from gpuspectral.graph.laplacian import Laplacian

TOLERANCE = 0.01
"""Of the wanted eigenvalues' range. Labels do not improve below this."""

DENSE_SIZE = 200
"""Up to this many vertices a dense solve is the fastest."""

LAST_RESORT_SIZE = 4000
"""Up to this many vertices a dense solve is bearable, when all else has failed."""

CHEAP_WORK = 1_000_000
"""Entries times columns up to which time is mostly overhead, and a safety margin is free."""

FLOAT32_SPREAD = 3e-7
"""Below this, rounding the Laplacian to float32 moves its eigenvalues too far."""

FLOAT32_TOLERANCE = 1e-3
"""Tighter tolerances than this are met in float64."""


@dataclass(frozen=True)
class Spectrum:
    """The lowest eigenpairs of a Laplacian, ascending."""

    values: np.ndarray
    vectors: Array
    """(n, count) orthonormal columns on the device, float32 or float64."""

    residuals: np.ndarray
    """``|L x - value x|`` for each pair."""

    method: str
    iterations: int


def lowest_eigenpairs(
    laplacian: Laplacian,
    wanted: int,
    extra: int = 0,
    *,
    seed: int = 0,
    tolerance: float = TOLERANCE,
    solver: str | None = None,
) -> Spectrum:
    """The lowest ``wanted`` eigenpairs, and up to ``extra`` more that are only roughly right.

    Each wanted value is within ``tolerance`` times their range. Without regularization, the
    vectors of eigenvalue zero are exact: one for each component, by falling volume.

    Raises ``ConvergenceError`` rather than return pairs that miss the tolerance.
    """
    count = min(wanted + extra, laplacian.size)
    null = _null_vectors(laplacian, count)
    if null.shape[1] == count:
        return Spectrum(np.zeros(count), null, np.zeros(count), "components", 0)

    cheap = len(laplacian.weights.data) * count < CHEAP_WORK
    goal = Goal(min(wanted, count), extra, tolerance, margin=4.0 if cheap else 1.0)
    for method, held, pairs in _attempts(laplacian, goal, solver, np.random.default_rng(seed)):
        blurred = pairs.vectors.dtype == np.float32 and held.spread(pairs.values) < FLOAT32_SPREAD
        if held.shortfall(pairs) <= 1 and not (blurred and wanted >= null.shape[1]):
            return _with_null_vectors(laplacian, _spectrum(laplacian, pairs, count, method), null)
    raise _failure(held, pairs, method)


def lowest_of_operator(
    operator: Operator, wanted: int, extra: int = 0, *, seed: int = 0, tolerance: float = TOLERANCE
) -> Spectrum:
    """As ``lowest_eigenpairs``, for an operator that is no Laplacian and has no tiny gaps."""
    count = min(wanted + extra, operator.size)
    goal, width = Goal(min(wanted, count), extra, tolerance), block_width(wanted, extra)
    if _is_small(operator, width):
        return _spectrum(operator, _dense(operator, width), count, "dense")
    rng = np.random.default_rng(seed)
    first = outline_spectrum(operator, width, rng).first_filter(operator.size, width)
    block = random_block(operator, width, rng)
    pairs = filtered_pairs(operator, block, first, goal, 4 * MOST_PRODUCTS, rng)
    if not goal.shortfall(pairs) <= 1:
        raise _failure(goal, pairs, "chebyshev")
    return _spectrum(operator, pairs, count, "chebyshev")


def block_width(wanted: int, extra: int = 0) -> int:
    """The columns carried: some beyond the wanted keep a gap above them, and rows stay aligned."""
    return -(-(wanted + max(extra, 3, wanted // 16)) // 8) * 8


def _attempts(
    laplacian: Laplacian, goal: Goal, solver: str | None, rng: np.random.Generator
) -> Iterator[tuple[str, Goal, Pairs]]:
    """The iterative routes, and a dense solve where that is bearable."""
    width = block_width(goal.wanted, goal.extra)
    if not _is_small(laplacian, width):
        if goal.tolerance < FLOAT32_TOLERANCE:
            laplacian = laplacian.astype(np.float64)
        yield from attempts(laplacian, goal, width, solver, rng)
        if laplacian.size > LAST_RESORT_SIZE:
            return
    yield "dense", goal, _dense(laplacian.astype(np.float64), width)


def _is_small(operator: Operator, width: int) -> bool:
    return operator.size <= max(DENSE_SIZE, 4 * width)


def _dense(operator: Operator, width: int) -> Pairs:
    values, vectors = dense_pairs(operator, width)
    return Pairs(values, to_device(operator.backend, vectors, operator), 0 * values, 0 * values)


def _spectrum(operator: Operator, pairs: Pairs, count: int, method: str) -> Spectrum:
    vectors = operator.backend.xp.ascontiguousarray(pairs.vectors[:, :count])
    values, norms = np.maximum(pairs.values[:count], 0), pairs.residuals[:count].copy()
    return Spectrum(values, vectors, norms, method, pairs.iterations)


def _failure(goal: Goal, pairs: Pairs, method: str) -> ConvergenceError:
    return ConvergenceError(
        f"The eigensolver stopped with an error {goal.shortfall(pairs):.3g} times its tolerance, "
        f"after {pairs.iterations} iterations of {method}. Try a larger eigen_tol, more "
        "neighbors, or another eigen_solver."
    )


def _with_null_vectors(laplacian: Laplacian, spectrum: Spectrum, null: Array) -> Spectrum:
    """Put the exact vectors first. Those of tiny values may have mixed with them, and turn away."""
    backend, vectors, exact = laplacian.backend, spectrum.vectors, null.shape[1]
    if not exact:
        return spectrum
    shares = to_host(backend.gram(vectors, null.astype(vectors.dtype, copy=False)))
    if np.abs(shares[exact:]).max() > 1e-3:
        turn = np.linalg.qr(shares, mode="complete")[0]
        vectors = backend.matmul(vectors, to_device(backend, turn, vectors))
    vectors[:, :exact], spectrum.values[:exact], spectrum.residuals[:exact] = null, 0, 0
    return replace(spectrum, vectors=vectors)


def _null_vectors(laplacian: Laplacian, most: int) -> Array:
    """``M^1/2`` times the indicator of each of the largest components that do not leak."""
    backend = laplacian.backend
    xp = backend.xp
    if float(laplacian.leak.min()) > 0:
        return xp.zeros((laplacian.size, 0), np.float32)
    component, count = connected_components(backend, laplacian.weights)
    volume, leak = (
        to_host(backend.segment_sum(x, component, count)) for x in (laplacian.mass, laplacian.leak)
    )
    closed = np.flatnonzero(leak == 0)
    chosen = closed[np.argsort(-volume[closed], kind="stable")[:most]]
    heights = xp.sqrt(laplacian.mass / backend.asarray(volume).take(component)).astype(np.float32)
    return (component[:, None] == backend.asarray(chosen)) * heights[:, None]
