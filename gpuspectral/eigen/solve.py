"""Choose a route to the eigenpairs, check the result, and recover when a route fails."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpuspectral.backends import Array, to_host
from gpuspectral.eigen.chebyshev import filtered_pairs, outline_spectrum
from gpuspectral.eigen.dense import dense_pairs
from gpuspectral.eigen.lobpcg import lobpcg
from gpuspectral.eigen.multilevel import build_hierarchy, multilevel_start, preconditioner
from gpuspectral.eigen.ritz import Goal, Pairs, column_dots, rayleigh_ritz, residuals, to_device
from gpuspectral.errors import ConvergenceError
from gpuspectral.graph.components import connected_components
from gpuspectral.graph.laplacian import Laplacian

TOLERANCE = 0.01
"""Of the wanted eigenvalues' range. Labels do not improve below this."""

DENSE_SIZE = 200
"""Up to this many vertices a dense solve is the fastest."""

LAST_RESORT_SIZE = 4000
"""Up to this many vertices a dense solve is bearable, when all else has failed."""

TINY = 0.015
"""If the whole block lies below this, multigrid beats a polynomial."""

FLOAT32_SPREAD = 3e-7
"""Below this, rounding the Laplacian to float32 moves its eigenvalues too far."""

FLOAT32_TOLERANCE = 1e-3
"""Tighter tolerances than this are met in float64."""

MOST_ITERATIONS = {"float32": 30, "float64": 300}
"""LOBPCG normally takes under five; in float32 a long run means that rounding is in the way."""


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

    goal = Goal(min(wanted, count), extra, tolerance)
    for method, used, pairs in _attempts(laplacian, goal, solver, np.random.default_rng(seed)):
        blurred = used.dtype == np.float32 and goal.spread(pairs.values) < FLOAT32_SPREAD
        if goal.shortfall(pairs) <= 1 and not (blurred and wanted >= null.shape[1]):
            break
    else:
        raise ConvergenceError(
            f"The eigensolver stopped with an error {goal.shortfall(pairs):.3g} times its "
            f"tolerance, after {pairs.iterations} iterations of {method} in float64. Try a larger "
            "eigen_tol, more neighbors, or eigen_solver='arpack'."
        )

    backend = laplacian.backend
    values = np.maximum(pairs.values[:count], 0)
    vectors = backend.xp.ascontiguousarray(pairs.vectors[:, :count])
    vectors[:, : null.shape[1]], values[: null.shape[1]] = null, 0
    used = used if used.dtype == vectors.dtype else used.astype(vectors.dtype)
    rest = residuals(used, values, vectors)
    norms = np.sqrt(column_dots(backend, rest, rest))
    return Spectrum(values, vectors, norms, method, pairs.iterations)


def block_width(count: int) -> int:
    """Columns carried for ``count`` pairs. The guards keep a gap above the last one."""
    return count + max(4, count // 16)


def _attempts(
    laplacian: Laplacian, goal: Goal, solver: str | None, rng: np.random.Generator
) -> Iterator[tuple[str, Laplacian, Pairs]]:
    """Results from ever more careful routes."""
    count = goal.wanted + goal.extra
    width = block_width(count)
    if laplacian.size > max(DENSE_SIZE, 4 * width):
        if goal.tolerance < FLOAT32_TOLERANCE:
            laplacian = laplacian.astype(np.float64)
        outline = outline_spectrum(laplacian, width, rng)
        tiny = outline.block_end - outline.lowest < TINY and outline.lowest < 0.3
        start = None
        if solver == "arpack":
            from gpuspectral.eigen.arpack import arpack_start

            start = arpack_start(laplacian, count, width, tiny, rng)
        if solver != "amg" and not tiny:
            yield (
                "chebyshev",
                laplacian,
                filtered_pairs(laplacian, outline, goal, width, rng, start),
            )
            start = None
        if laplacian.dtype == np.float32:
            yield "multilevel", laplacian, _multilevel(laplacian, goal, width, rng, start)
            laplacian, start = laplacian.astype(np.float64), None
        yield "multilevel", laplacian, _multilevel(laplacian, goal, width, rng, start)
        if laplacian.size > LAST_RESORT_SIZE:
            return
    values, vectors = dense_pairs(laplacian, width)
    exact = laplacian.astype(np.float64)
    yield "dense", exact, Pairs(values, to_device(exact.backend, vectors, exact), 0 * values)


def _multilevel(
    laplacian: Laplacian, goal: Goal, width: int, rng: np.random.Generator, start: Array | None
) -> Pairs:
    hierarchy = build_hierarchy(laplacian, width)
    if start is None:
        start = multilevel_start(hierarchy, goal, width, rng)
    values, start = rayleigh_ritz(laplacian, start, width, rng)
    most = MOST_ITERATIONS[laplacian.dtype.name]
    return lobpcg(laplacian, values, start, preconditioner(hierarchy), goal, most)


def _null_vectors(laplacian: Laplacian, most: int) -> Array:
    """``M^1/2`` times the indicator of each of the largest components that do not leak."""
    backend = laplacian.backend
    xp = backend.xp
    if not bool((laplacian.leak == 0).any()):
        return xp.zeros((laplacian.size, 0), np.float32)
    component, count = connected_components(backend, laplacian.weights)
    volume, leak = (
        to_host(backend.segment_sum(x, component, count)) for x in (laplacian.mass, laplacian.leak)
    )
    closed = np.flatnonzero(leak == 0)
    chosen = closed[np.argsort(-volume[closed], kind="stable")[:most]]
    heights = xp.sqrt(laplacian.mass / backend.asarray(volume).take(component)).astype(np.float32)
    return (component[:, None] == backend.asarray(chosen)) * heights[:, None]
