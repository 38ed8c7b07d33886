"""Nested iteration: solve the coarsest graph densely, then each finer one from the one before."""

from __future__ import annotations

import numpy as np

from gpuspectral.backends import Array, to_host
from gpuspectral.eigen.chebyshev import filtered_pairs, plan_filter
from gpuspectral.eigen.lobpcg import lobpcg
from gpuspectral.eigen.multilevel import Hierarchy, preconditioner, smooth
from gpuspectral.eigen.ritz import Goal, Pairs, random_block, to_device

TINY = 0.004
"""If the coarser level's block spans less than this, multigrid beats a polynomial."""

COARSE_ITERATIONS = 2
"""On each level before the finest; more would only fit the coarse graph better."""

MOST_ITERATIONS = {"float32": 30, "float64": 300}
"""LOBPCG normally takes under five; in float32 a long run means that rounding is in the way."""

MOST_PRODUCTS = 300
"""A graph that needs more from a coarse start is better served by multigrid."""

MOST_SPAN = 0.1
"""Coarse values are inflated; a block that spans more than this is not solved from them."""

SMOOTHING = 300.0
"""How much the first filter on a level damps what the coarse level could not represent."""

HOPE = 0.6
"""The error of a coarse start lies mostly far from the wanted values, and falls faster."""

RANDOM_GUARDS = 2
"""Columns of the start that get noise, to catch a mode that the coarse levels lack."""


def is_tiny(values: Array) -> bool:
    """Whether a block's values lie too close together for a polynomial to tell them apart."""
    return bool(values[-1] - values[0] <= TINY)


def nested_pairs(
    hierarchy: Hierarchy, goal: Goal, width: int, rng: np.random.Generator, filters: bool
) -> tuple[str, Pairs]:
    """The finest level's pairs, and the method used there. ``filters`` allows polynomials."""
    values, block = _coarsest_block(hierarchy, width, rng)
    for depth, level in reversed(list(enumerate(hierarchy.levels))):
        laplacian = level.laplacian
        backend = laplacian.backend
        diagonal: Array = laplacian.diagonal
        block = backend.multiply(level.prolong, block)
        if filters and not is_tiny(values):
            # Merging inflates the values of broad modes, but not those of islands, which would
            # take their place in the block.
            if depth and float(diagonal.min()) < 2 * values[-1]:
                continue
            high = 2 * float(diagonal.max()) if depth else 2.0
            first = plan_filter(
                values[0], values[0] + min(values[-1] - values[0], MOST_SPAN), high, SMOOTHING
            )
            most, method = 0 if depth else MOST_PRODUCTS, "chebyshev"
            pairs = filtered_pairs(laplacian, block, first, goal, most, rng, HOPE)
        else:
            most = COARSE_ITERATIONS if depth else MOST_ITERATIONS[laplacian.dtype.name]
            noise = random_block(laplacian, RANDOM_GUARDS, rng) * (1e-2 / laplacian.size**0.5)
            block[:, -RANDOM_GUARDS:] += noise
            block, method = smooth(laplacian, block), "lobpcg"
            pairs = lobpcg(laplacian, block, preconditioner(hierarchy, depth), goal, most, rng)
        values, block = pairs.values, pairs.vectors
    return method, pairs


def _coarsest_block(
    hierarchy: Hierarchy, width: int, rng: np.random.Generator
) -> tuple[np.ndarray, Array]:
    """The lowest coarse pairs. The last get a little of all others, in case of a wrong order."""
    backend, size = hierarchy.levels[0].laplacian.backend, len(hierarchy.values)
    mix = np.eye(size, width)
    mix[width:, -RANDOM_GUARDS:] = rng.normal(
        0, 0.5 / size**0.5, mix[width:, -RANDOM_GUARDS:].shape
    )
    vectors = hierarchy.vectors.astype(hierarchy.levels[0].laplacian.dtype)
    block = backend.matmul(vectors, to_device(backend, mix, vectors))
    return to_host(hierarchy.values)[:width], block
