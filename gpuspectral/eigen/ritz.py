"""Ritz pairs, the Rayleigh-Ritz step, and the rule that says when pairs are good enough."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuspectral.backends import Array, Backend, to_host
from gpuspectral.graph.laplacian import Laplacian

GUARD_TOLERANCE = 0.1
"""Pairs beyond the wanted ones may be off by this share of the block's range of values."""


@dataclass(frozen=True)
class Pairs:
    """Approximate eigenpairs, ascending. The values and errors are on the host."""

    values: np.ndarray
    vectors: Array
    """(n, b), orthonormal."""

    errors: np.ndarray
    """An estimate of how far each value lies above the true one."""

    iterations: int = 0


@dataclass(frozen=True)
class Goal:
    """How many pairs are asked for, and how well."""

    wanted: int
    extra: int
    tolerance: float

    def spread(self, values: np.ndarray) -> float:
        """From the first value to the first unwanted one."""
        return float(values[min(self.wanted, len(values) - 1)] - values[0])

    def limits(self, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """The error allowed to each pair. No absolute scale enters, except that of rounding.

        Wanted eigenvalues may all be near 1e-6, and regularization shifts them all, so errors
        are measured against differences from the first value.
        """
        reach = max(values[self.wanted - 1] - values[0], self.tolerance * self.spread(values))
        limits = np.full(len(values), np.inf)
        limits[: self.wanted + max(1, self.extra)] = GUARD_TOLERANCE * (values[-1] - values[0])
        limits[: self.wanted] = self.tolerance * reach
        return np.maximum(limits, 1e-3 * np.finfo(dtype).eps if dtype == np.float32 else 1e-15)

    def shortfall(self, pairs: Pairs) -> float:
        """The worst ratio of error to limit: at most one when the goal is met."""
        return float(np.max(pairs.errors / self.limits(pairs.values, pairs.vectors.dtype)))


def solve_projected(
    overlap: np.ndarray, energy: np.ndarray, count: int, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """The lowest pairs of ``energy c = value overlap c``, without the dependent directions.

    Returns fewer than ``count`` if the basis has lower rank at the precision of ``dtype``.
    """
    lengths = np.sqrt(np.maximum(np.diagonal(overlap), np.finfo(float).tiny))
    sizes, axes = np.linalg.eigh(overlap / lengths / lengths[:, None])
    kept = sizes > 20 * np.finfo(dtype).eps * sizes[-1]
    basis = axes[:, kept] / np.sqrt(sizes[kept]) / lengths[:, None]
    values, vectors = np.linalg.eigh(basis.T @ ((energy + energy.T) / 2) @ basis)
    return values[:count], basis @ vectors[:, :count]


def rayleigh_ritz(
    laplacian: Laplacian, block: Array, width: int, rng: np.random.Generator
) -> tuple[np.ndarray, Array]:
    """``width`` Ritz pairs from a block's span. Random columns make up for any lack of rank."""
    backend = laplacian.backend
    while True:
        if block.shape[1] < width:
            fill = random_block(laplacian, width - block.shape[1], rng)
            block = backend.xp.concatenate([block, fill], axis=1)
        grams = backend.gram(block, block), backend.gram(block, laplacian.apply(block))
        overlap, energy = to_host(backend.xp.stack(grams))
        values, mix = solve_projected(overlap, energy, width, block.dtype)
        block = backend.matmul(block, to_device(backend, mix, block))
        if len(values) == width:
            return values, block


def residuals(laplacian: Laplacian, values: np.ndarray, vectors: Array) -> Array:
    """``L X - X diag(values)``."""
    backend = laplacian.backend
    image, scales = laplacian.apply(vectors), to_device(backend, values, vectors)

    def subtract(part: slice) -> None:
        image[part] -= vectors[part] * scales

    backend.map_blocks(subtract, len(vectors), 12 * len(values))
    return image


def column_dots(backend: Backend, left: Array, right: Array) -> np.ndarray:
    """The diagonal of ``left.T @ right``, on the host."""
    return to_host(backend.gram(left, right)).diagonal()


def random_block(laplacian: Laplacian, columns: int, rng: np.random.Generator) -> Array:
    block = laplacian.backend.noise(laplacian.size, columns, int(rng.integers(2**31)))
    return block.astype(laplacian.dtype, copy=False)


def to_device(backend: Backend, small: np.ndarray, like: Array) -> Array:
    return backend.asarray(np.ascontiguousarray(small, like.dtype))
