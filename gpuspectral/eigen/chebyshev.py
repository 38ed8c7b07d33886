"""Polynomial filtering: the start for graphs whose low eigenvalues are not tiny.

Social graphs and neighbour graphs in many dimensions do not coarsen well, and need not: a few
dozen sparse products isolate their lowest eigenvectors (Zhou, Saad, Tiago and Chelikowsky, 2006).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuspectral.backends import Array, to_host
from gpuspectral.eigen.ritz import Goal, Pairs, column_dots, random_block, rayleigh_ritz, residuals
from gpuspectral.graph.laplacian import Laplacian

LANCZOS_STEPS = 24
"""Resolves the low end of the spectrum to about 0.005."""

MOST_DEGREE = 100
"""Of one filter. Its interval is then revised."""

MOST_PRODUCTS = 500
"""In all. A graph that needs more is better served by the multilevel solver."""

GROWTH = 300.0
"""How far one direction may outgrow another before a float32 Gram matrix loses the smaller."""


@dataclass(frozen=True)
class Outline:
    """Rough places in the spectrum."""

    lowest: float
    block_end: float
    """Somewhat more eigenvalues lie below this than the block has columns."""

    highest: float


def outline_spectrum(laplacian: Laplacian, width: int, rng: np.random.Generator) -> Outline:
    """Count eigenvalues by the Gauss quadrature of a short Lanczos run (Golub and Welsch, 1969)."""
    xp = laplacian.backend.xp
    vector = random_block(laplacian, 1, rng)
    vector /= xp.sqrt(xp.vdot(vector, vector))
    before, beta, entries = xp.zeros_like(vector), xp.zeros((), vector.dtype), []
    for _ in range(LANCZOS_STEPS):
        image = laplacian.apply(vector)
        image -= beta * before
        alpha = xp.vdot(image, vector)
        image -= alpha * vector
        beta = xp.sqrt(xp.vdot(image, image))
        image /= xp.maximum(beta, 1e-20)
        before, vector = vector, image
        entries += [alpha, beta]
    alphas, betas = to_host(xp.stack(entries)).astype(float).reshape(-1, 2).T
    nodes, vectors = np.linalg.eigh(np.diag(alphas) + np.diag(betas[:-1], -1))
    counts = np.cumsum(vectors[0] ** 2) * laplacian.size
    end = min(int(np.searchsorted(counts, 2 * width)), len(nodes) - 1)
    return Outline(max(nodes[0], 0.0), nodes[end], min(nodes[-1] + 0.05, 2.0))


def filtered_pairs(
    laplacian: Laplacian,
    outline: Outline,
    goal: Goal,
    width: int,
    rng: np.random.Generator,
    start: Array | None = None,
) -> Pairs:
    """Filter and project in turn, until the goal is met or looks out of reach."""
    block = random_block(laplacian, width, rng) if start is None else start
    low, high = 0.0, outline.highest
    cut = outline.block_end + 0.3 * min(
        outline.block_end - outline.lowest, high - outline.block_end
    )
    # A random column holds only a little of each eigenvector, so it can bear more growth.
    growth = GROWTH * np.sqrt(laplacian.size / width)
    needed, products, rounds = float(MOST_DEGREE), 0, 0
    while True:
        cut = min(cut, 0.9 * high)
        low = min(low or outline.lowest, 0.99 * cut)
        bearable = np.log(growth) / _rate(np.array(low), cut, high)
        degree = int(np.clip(min(needed, bearable), 3, MOST_DEGREE))
        block = _filter(laplacian, block, degree, cut, high)
        values, block = rayleigh_ritz(laplacian, block, width, rng)
        rest = residuals(laplacian, values, block)
        squares = column_dots(laplacian.backend, rest, rest)
        del rest
        # Kato and Temple's bound where a gap protects a value, Weinstein's where none does.
        gaps = np.maximum(min(values[-1], cut) - values, np.sqrt(squares) + 1e-30)
        products, rounds = products + degree, rounds + 1
        pairs = Pairs(values, block, squares / gaps, rounds)
        if goal.shortfall(pairs) <= 1 or products >= MOST_PRODUCTS:
            return pairs

        if values[-1] > high:
            high = 2.0  # The outline missed the top of the spectrum, and the filter raised it.
        reach = values[-1] - values[0]
        low, cut, growth = values[0], values[-1] + 0.05 * reach + 1e-6, GROWTH**2
        excess = np.maximum(pairs.errors / goal.limits(values, block.dtype), 1)
        needed = float(np.max(np.log(4 * excess) / 2 / _rate(values, cut, high) * (excess > 1)))


def _rate(values: np.ndarray, cut: float, high: float) -> np.ndarray:
    """The logarithm of the growth, per degree, at values below the damped interval."""
    return np.arccosh(1 + 2 * np.maximum(cut - values, 1e-9) / (high - cut))


def _filter(laplacian: Laplacian, block: Array, degree: int, cut: float, high: float) -> Array:
    """Apply the Chebyshev polynomial of the fourth kind that damps [cut, high]. Reuses ``block``.

    Unlike the first kind, it falls off across the interval, which keeps guard columns smooth.
    """
    middle, scale = float(high + cut) / 2, -4 / float(high - cut)
    before, block = block, laplacian.apply(block, scale=scale, shift=middle - 1 / scale)
    for _ in range(degree - 1):
        before = laplacian.apply(block, scale=scale, shift=middle, c=-1.0, z=before, out=before)
        before, block = block, before
    return block
