"""Ritz pairs, the Rayleigh-Ritz step, and the rule that says when pairs are good enough."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gpuspectral.backends import Array, Backend, to_host

GUARD_TOLERANCE = 0.1
"""Pairs beyond the wanted ones may be off by this share of the block's range of values."""

ROUNDING = 100
"""The units in a value's last place that are blurred, even where all values are the same."""

SKEW = 30.0
"""If a rotation magnifies rounding by more than this, its result is orthonormalized again."""


class Operator(Protocol):
    """A symmetric matrix with its spectrum in [0, 2], such as a ``Laplacian``."""

    @property
    def backend(self) -> Backend: ...

    @property
    def size(self) -> int: ...

    @property
    def dtype(self) -> Any: ...

    def apply(
        self,
        x: Array,
        *,
        scale: float = 1.0,
        shift: float = 0.0,
        c: float = 1.0,
        z: Array | None = None,
        out: Array | None = None,
    ) -> Array:
        """``scale * (L - shift) @ x + c * z``."""


@dataclass(frozen=True)
class Pairs:
    """Approximate eigenpairs, ascending. The values and errors are on the host."""

    values: np.ndarray
    vectors: Array
    """(n, b), orthonormal."""

    errors: np.ndarray
    """An estimate of how far each value lies above the true one."""

    residuals: np.ndarray
    """``|L x - value x|`` for each pair."""

    iterations: int = 0


@dataclass(frozen=True)
class Goal:
    """How many pairs are asked for, and how well."""

    wanted: int
    extra: int
    tolerance: float
    margin: float = 1.0
    """How far inside the tolerance to aim, since errors are only estimated."""

    bulk: float = np.inf
    """The width of the unwanted spectrum. Where that is narrow, noise passes for a close value."""

    def spread(self, values: np.ndarray) -> float:
        """From the first value to the first unwanted one."""
        return float(values[min(self.wanted, len(values) - 1)] - values[0])

    def checked(self, values: np.ndarray) -> int:
        """The pairs that have a limit. The last two only guard the others."""
        return min(self.wanted + max(1, self.extra), max(self.wanted, len(values) - 2))

    def edge(self, values: np.ndarray) -> float:
        """About where the rest of the spectrum begins. A guard that is noise lies far above."""
        return float(
            min(values[-1], values[0] + 3 * (values[self.checked(values) - 1] - values[0]))
        )

    def limits(self, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """The error allowed to each pair. No absolute scale enters, except that of rounding.

        Wanted eigenvalues may all be near 1e-6, and regularization shifts them all, so errors
        are measured against differences from the first value.
        """
        reach = max(values[self.wanted - 1] - values[0], self.tolerance * self.spread(values))
        # Near the bulk, noise has nearly the right values, so aim well inside the gap to it.
        inside = max(0.05 * (self.edge(values) - values[:2][-1]), 5e-4 * reach)
        limits = np.full(len(values), np.inf)
        limits[: self.checked(values)] = GUARD_TOLERANCE * (self.edge(values) - values[0])
        limits[: self.wanted] = min(self.tolerance * min(reach, self.bulk), inside) / self.margin
        eps = float(np.finfo(dtype).eps)
        return np.maximum(limits, max(1e-3 * eps, 1e-15) + ROUNDING * eps * np.abs(values))

    def shortfall(self, pairs: Pairs) -> float:
        """The worst ratio of error to limit: at most one when the goal is met."""
        return float(np.max(pairs.errors / self.limits(pairs.values, pairs.vectors.dtype)))


def solve_projected(
    overlap: np.ndarray, energy: np.ndarray, count: int, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """The lowest pairs of ``energy c = value overlap c``, without the dependent directions.

    Returns fewer than ``count`` if the basis has lower rank at the precision of ``dtype``.
    """
    squares = np.diagonal(overlap)
    lengths = np.sqrt(np.where(squares > 1e8 * np.finfo(dtype).tiny, squares, np.inf))
    sizes, axes = np.linalg.eigh(overlap / lengths / lengths[:, None])
    kept = sizes > 20 * np.finfo(dtype).eps * sizes[-1]
    basis = axes[:, kept] / np.sqrt(sizes[kept]) / lengths[:, None]
    values, vectors = np.linalg.eigh(basis.T @ ((energy + energy.T) / 2) @ basis)
    return values[:count], basis @ vectors[:, :count]


def rayleigh_ritz(
    operator: Operator, block: Array, rng: np.random.Generator, spare: Array | None = None
) -> tuple[np.ndarray, Array]:
    """Turn a block into Ritz vectors, in place; return their values and their residuals.

    Random columns make up for any lack of rank. The residuals overwrite ``spare``, if given.
    """
    backend, width = operator.backend, block.shape[1]
    image = operator.apply(block, out=spare)
    while True:
        grams = backend.gram(block, block), backend.gram(block, image)
        overlap, energy = to_host(backend.xp.stack(grams))
        values, mix = solve_projected(overlap, energy, width, block.dtype)
        rank = len(values)
        skewed = np.abs(mix * np.sqrt(np.diagonal(overlap))[:, None]).max() > SKEW
        done = rank == width and not skewed
        mix = np.pad(mix, ((0, 0), (0, width - rank)))
        _rotate(backend, block, image, mix, values if done else np.zeros(width))
        if done:
            return values, image
        if rank < width:
            block[:, rank:] = random_block(operator, width - rank, rng)
            image = operator.apply(block, out=image)


def _rotate(
    backend: Backend, block: Array, image: Array, mix: np.ndarray, shifts: np.ndarray
) -> None:
    """``block @= mix`` and ``image = image @ mix - block * shifts``."""
    rotation, scales = to_device(backend, mix, block), to_device(backend, shifts, block)

    def rotate(part: slice) -> None:
        block[part] = turned = block[part] @ rotation
        turned *= scales
        backend.xp.subtract(image[part] @ rotation, turned, out=image[part])

    in_tiles(backend, rotate, block)


def residuals(operator: Operator, values: np.ndarray, vectors: Array, out: Array) -> Array:
    """``L X - X diag(values)``."""
    backend = operator.backend
    image, scales = operator.apply(vectors, out=out), to_device(backend, values, vectors)

    def subtract(part: slice) -> None:
        image[part] -= vectors[part] * scales

    in_tiles(backend, subtract, vectors)
    return image


def in_tiles(backend: Backend, work: Callable[[slice], None], block: Array) -> None:
    """Work through a block's rows in slices that stay in cache, yet are tall enough for BLAS."""
    backend.map_blocks(work, len(block), min(24 * block.shape[1], 4096))


def column_dots(backend: Backend, left: Array, right: Array) -> Array:
    """The diagonal of ``left.T @ right``. One product is faster than a sum of products."""
    return backend.gram(left, right).diagonal()


def random_block(operator: Operator, columns: int, rng: np.random.Generator) -> Array:
    block = operator.backend.noise(operator.size, columns, int(rng.integers(2**31)))
    return block.astype(operator.dtype, copy=False)


def to_device(backend: Backend, small: np.ndarray, like: Array) -> Array:
    return backend.asarray(np.ascontiguousarray(small, like.dtype))
