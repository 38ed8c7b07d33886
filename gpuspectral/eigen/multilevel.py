"""Aggregation multigrid: ever coarser graphs, and the preconditioner that cycles over them.

Groups are not smoothed, so that no sparse matrix product is needed. A W-cycle with a scaled-up
coarse correction makes up for that (Braess, 1995).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpuspectral.backends import Array, Matrix
from gpuspectral.eigen.coarsening import merge_with_partners
from gpuspectral.eigen.dense import dense_pairs
from gpuspectral.eigen.lobpcg import Preconditioner
from gpuspectral.graph.components import from_edges, from_lists
from gpuspectral.graph.laplacian import Laplacian, normalized_laplacian

LEVEL_RATIO = 6
"""Each level is at least this much smaller, so that visiting it twice stays cheap."""

JACOBI_WEIGHTS = (1 / 1.7, 1 / 0.6)
"""Two steps with the roots of a Chebyshev polynomial on [0.3, 2]."""

OVERCORRECTION = 1.7
"""Piecewise-constant vectors overstate energy by two or more; below 2 the cycle stays definite."""


@dataclass(frozen=True)
class Level:
    laplacian: Laplacian
    prolong: Matrix
    """From the next coarser level to this one, with orthonormal columns."""

    restrict: Matrix


@dataclass(frozen=True)
class Hierarchy:
    """The levels, finest first, and every eigenpair of the graph below the last of them."""

    levels: list[Level]
    values: Array
    vectors: Array
    """Both float64."""

    lost: float
    """The lowest Rayleigh quotient of any group that was merged into a larger one."""


def build_hierarchy(laplacian: Laplacian, width: int) -> Hierarchy:
    """Coarsen until a dense solve is cheap, but still holds several times ``width`` vectors."""
    backend = laplacian.backend
    xp = backend.xp
    smallest = max(200, min(8 * width, 4 * width + 200))
    levels: list[Level] = []
    lost = []
    while laplacian.size > smallest or not levels:
        weights, mass, leak = laplacian.weights, laplacian.mass, laplacian.leak
        own = group = xp.arange(laplacian.size, dtype=np.int32)
        while group is own or len(mass) > max(smallest, laplacian.size / LEVEL_RATIO):
            merged, count = merge_with_partners(backend, weights, mass, leak, width)
            joined = xp.bincount(merged).take(merged) > 1
            lost.append(xp.where(joined, (backend.row_sums(weights) + leak) / mass, 1.0).min())
            weights, group = backend.contract(weights, merged, count), merged.take(group)
            mass, leak = (backend.segment_sum(x, merged, count) for x in (mass, leak))
        levels.append(_level(laplacian, group, count))
        laplacian = normalized_laplacian(backend, weights, leak, mass, laplacian.dtype)
    values, vectors = map(backend.asarray, dense_pairs(laplacian.astype(np.float64)))
    return Hierarchy(levels, values, vectors, float(xp.stack(lost).min()))


def in_float64(hierarchy: Hierarchy) -> Hierarchy:
    """The same groups, without coarsening again."""
    levels = [
        _level(level.laplacian.astype(np.float64), level.prolong.indices, level.prolong.shape[1])
        for level in hierarchy.levels
    ]
    return replace(hierarchy, levels=levels)


def _level(laplacian: Laplacian, group: Array, count: int) -> Level:
    backend, mass = laplacian.backend, laplacian.mass
    share = backend.xp.sqrt(mass / backend.segment_sum(mass, group, count).take(group))
    share, own = share.astype(laplacian.dtype), backend.xp.arange(len(mass), dtype=np.int32)
    prolong = from_lists(backend, group[:, None], share, count)
    return Level(laplacian, prolong, from_edges(backend, group, own, share, (count, len(mass))))


def smooth(laplacian: Laplacian, block: Array) -> Array:
    """Take the edges off a block that is constant on each group, in place."""
    step, spare = _inverse_diagonal(laplacian, 0.0), None
    for weight in JACOBI_WEIGHTS * 2:
        block, spare = _relax(laplacian, block, None, weight * step, 0.0, spare), block
    return block


def preconditioner(hierarchy: Hierarchy, depth: int = 0) -> Preconditioner:
    """One cycle from the level at ``depth`` down."""

    def precondition(right: Array, shift: float) -> Array:
        steps = {}
        for index, level in list(enumerate(hierarchy.levels))[depth:]:
            inverse = _inverse_diagonal(level.laplacian, shift)
            steps[index] = [weight * inverse for weight in JACOBI_WEIGHTS]
        return _cycle(hierarchy, steps, depth, right, shift)

    return precondition


def _cycle(
    hierarchy: Hierarchy, steps: dict[int, list[Array]], depth: int, right: Array, shift: float
) -> Array:
    """About ``(L - shift)^-1 @ right`` on one level."""
    level = hierarchy.levels[depth]
    laplacian = level.laplacian
    backend = laplacian.backend
    first, second = steps[depth]

    spare = right * first[:, None]
    x = _relax(laplacian, spare, right, second, shift)
    spare = laplacian.apply(x, scale=-1.0, shift=shift, z=right, out=spare)
    rest = backend.multiply(level.restrict, spare)
    if depth + 1 == len(hierarchy.levels):
        vectors = hierarchy.vectors.astype(x.dtype, copy=False)
        gaps = backend.xp.maximum(hierarchy.values - shift, abs(hierarchy.values[0] - shift))
        correction = vectors @ ((vectors.T @ rest) / gaps.astype(x.dtype)[:, None])
    else:
        coarse = hierarchy.levels[depth + 1].laplacian
        correction = _cycle(hierarchy, steps, depth + 1, rest, shift)
        rest = coarse.apply(correction, scale=-1.0, shift=shift, z=rest, out=rest)
        correction += _cycle(hierarchy, steps, depth + 1, rest, shift)
    x = backend.multiply(level.prolong, correction, a=OVERCORRECTION, z=x, out=x)
    spare = _relax(laplacian, x, right, second, shift, spare)
    return _relax(laplacian, spare, right, first, shift, x)


def _inverse_diagonal(laplacian: Laplacian, shift: float) -> Array:
    """Of ``L - shift``, but never so large that a Jacobi step would diverge."""
    xp = laplacian.backend.xp
    diagonal = xp.maximum(
        laplacian.degree, laplacian.degree + laplacian.leak - shift * laplacian.mass
    )
    return (laplacian.mass / xp.maximum(diagonal, 1e-12 * laplacian.mass)).astype(laplacian.dtype)


def _relax(
    laplacian: Laplacian,
    x: Array,
    right: Array | None,
    step: Array,
    shift: float,
    out: Array | None = None,
) -> Array:
    """One Jacobi step: ``x + step * (right - (L - shift) @ x)``."""
    keep = 1 - step * (laplacian.diagonal - shift)
    return laplacian.backend.multiply(
        laplacian.coupling, x, a=step, b=keep, c=step, z=right, out=out
    )
