"""A cheap look at the spectrum, which decides how to solve for its low end."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuspectral.backends import Array, to_host
from gpuspectral.eigen.chebyshev import GROWTH, Filter, plan_filter
from gpuspectral.eigen.ritz import Operator, random_block

LANCZOS_STEPS = (6, 10)
"""The first look tells a crowded low end from a sparse one; the second places a filter."""

BULK = 1e-3
"""A node with a smaller share may lie in the gap below the bulk, where a cut damps too little."""


@dataclass(frozen=True)
class Outline:
    """Rough places in the spectrum."""

    lowest: float
    block_end: float
    """Somewhat more eigenvalues lie below this than the block has columns."""

    highest: float

    def first_filter(self, size: int, width: int) -> Filter:
        """For a random block, which holds little of each eigenvector and so bears more growth."""
        margin = 0.1 * min(self.block_end - self.lowest, self.highest - self.block_end)
        growth = GROWTH * np.sqrt(size / width)
        return plan_filter(self.lowest, self.block_end + margin, self.highest, growth)


def outline_spectrum(
    operator: Operator, width: int, rng: np.random.Generator, crowded: float = 0.0
) -> Outline:
    """Count eigenvalues by the Gauss quadrature of a short Lanczos run (Golub and Welsch, 1969).

    Stops early once the block is seen to end below ``crowded``.
    """
    xp = operator.backend.xp
    vector = random_block(operator, 1, rng)
    vector /= xp.sqrt(xp.vdot(vector, vector))
    before, beta = xp.zeros_like(vector), xp.zeros((), vector.dtype)
    entries: list[Array] = []
    for steps in LANCZOS_STEPS:
        while len(entries) < 2 * steps:
            before *= beta
            image = operator.apply(vector, c=-1.0, z=before, out=before)
            alpha = xp.vdot(image, vector)
            image -= alpha * vector
            beta = xp.sqrt(xp.vdot(image, image))
            image /= xp.maximum(beta, 1e-20)
            before, vector = vector, image
            entries += [alpha, beta]
        alphas, betas = to_host(xp.stack(entries)).astype(float).reshape(-1, 2).T
        nodes, vectors = np.linalg.eigh(np.diag(alphas) + np.diag(betas[:-1], -1))
        counts = np.cumsum(vectors[0] ** 2) * operator.size
        end = nodes[
            min(int(np.searchsorted(counts, 2 * width + BULK * operator.size)), len(nodes) - 1)
        ]
        if end < crowded:
            break
    highest = nodes[-1] + 0.06 * (nodes[-1] - end) + 1e-4
    return Outline(max(nodes[0], 0.0), end, min(highest, 2.0))
