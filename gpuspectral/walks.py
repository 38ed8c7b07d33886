"""Random walks on a graph. ``W[i, j]`` is the weight of the link from i to j, loops included.

Each function returns float64 shares that sum to one, on the GPU if ``W`` is there.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpuspectral.backends import Array, Backend, Matrix, get_backend, to_host
from gpuspectral.errors import ConvergenceError
from gpuspectral.graph.validation import checked_matrix
from gpuspectral.inputs import as_table, like_input

HISTORY = 8
"""Steps between extrapolations. More would save few steps, and each one holds a vector."""

BRISK = 0.5
"""While each step moves less than this share of the last, extrapolation would not pay."""

MOST_STEPS = 20_000
"""Enough for a damping of 0.999 on any graph."""

AT_REST = 1e-12
"""The plain walk has settled when a step moves less than this share of the walkers."""

DIRECT_SIZE = 5000
"""Up to this many vertices, a walk that does not settle is solved by elimination."""

ROUNDING = 1e-15
"""What one step may move through rounding alone."""


def pagerank(
    W: Any,
    damping: float = 0.85,
    *,
    personalization: Any = None,
    tol: float = 1e-6,
    device: str = "auto",
) -> Array:
    """The share of its time that a walker spends at each vertex (Brin and Page, 1998).

    With the chance ``damping`` it follows a link, chosen by weight. Otherwise, and always at a
    vertex without links, it jumps to a vertex chosen by the weights ``personalization`` (n,), or
    evenly. ``tol`` bounds the sum of the absolute errors.
    """
    if not isinstance(damping, Real) or not 0 <= damping < 1:
        raise ValueError(
            f"damping must be at least 0 and below 1, not {damping!r}. For a walk that never "
            "jumps, use stationary_distribution."
        )
    if not isinstance(tol, Real) or not tol > 0:
        raise ValueError(f"tol must be a positive number, not {tol!r}.")
    backend, W = get_backend(device), as_table(W)
    with backend.active():
        product, degree = _links(backend, W)
        jump = backend.xp.broadcast_to(backend.xp.full(1, 1 / len(degree)), degree.shape)
        if personalization is not None:
            jump = _shares(backend, personalization, len(degree), "personalization")
        walk = _Walk(backend, product, degree, _inverse(backend, degree, float(damping)), jump=jump)
        # Each step shrinks the error by the damping at least, so the last change bounds it.
        change = max(tol * (1 - damping) / max(damping, ROUNDING), ROUNDING)
        return like_input(_settle(walk, jump.copy(), change), W)


def stationary_distribution(W: Any, *, device: str = "auto") -> Array:
    """Where walkers that only follow links are found in the long run.

    On an undirected graph, that is each vertex's share of the degrees. On a directed one they set
    out from those shares, which matters only if some vertex cannot be reached from another.
    """
    backend, W = get_backend(device), as_table(W)
    with backend.active():
        # Resting now and then changes no stationary distribution, and damps cycles.
        walk = _plain_walk(backend, W, 0.85)
        start = walk.degree if bool(walk.degree.any()) else walk.degree + 1
        try:
            return like_input(_settle(walk, start / start.sum(), AT_REST), W)
        except ConvergenceError:
            if len(start) > DIRECT_SIZE:
                raise
            return like_input(_solve_directly(walk, checked_matrix(backend, W), start), W)


def spread(W: Any, start: Any, steps: int, *, device: str = "auto") -> Array:
    """Where walkers are after ``steps`` steps from ``start``: a vertex, or weights (n,).

    A walker at a vertex without links stays there.
    """
    if not isinstance(steps, Integral) or steps < 0:
        raise ValueError(f"steps must be a whole number of at least 0, not {steps!r}.")
    backend, W = get_backend(device), as_table(W)
    with backend.active():
        walk = _plain_walk(backend, W, 1.0)
        size = len(walk.degree)
        if isinstance(start, Integral):
            if not 0 <= int(start) < size:
                raise ValueError(f"start is {start}, but the vertices run from 0 to {size - 1}.")
            start = backend.xp.arange(size) == int(start)
        x = _shares(backend, start, size, "start")
        for _ in range(steps):
            x = walk.step(x)[0]
        return like_input(x, W)


@dataclass(frozen=True)
class _Walk:
    """``x -> Wᵀ (scale * x) + stay * x``, and what that loses is shared out by ``jump``."""

    backend: Backend
    product: Callable[[Array], Array]
    degree: Array
    scale: Array
    stay: Array | None = None
    jump: Array | None = None

    def step(self, x: Array, move: Array | None = None) -> tuple[Array, float]:
        """The next shares. Given ``move``, also writes the change there and returns its size.

        The work on vectors is done in blocks, or it would take half as long as the product.
        """
        backend, xp = self.backend, self.backend.xp
        scaled = xp.empty_like(x) if move is None else move

        def leave(part: slice) -> Array:
            return xp.multiply(x[part], self.scale[part], out=scaled[part]) @ self.degree[part]

        def arrive(part: slice) -> Array:
            block = after[part]
            if self.stay is not None:
                block += self.stay[part] * x[part]
            if self.jump is not None:
                block += lost * self.jump[part]
            return 0 if move is None else abs(xp.subtract(block, x[part], out=move[part])).sum()

        lost = 1 - sum(backend.map_blocks(leave, len(x), 40))
        after = self.product(scaled)
        return after, float(sum(backend.map_blocks(arrive, len(x), 40)))


def _links(backend: Backend, W: Any) -> tuple[Callable[[Array], Array], Array]:
    """``x -> Wᵀ x``, and the weight of the links out of each vertex."""
    matrix = checked_matrix(backend, W)
    return backend.transposed(matrix), backend.row_sums(matrix)


def _inverse(backend: Backend, degree: Array, chance: float) -> Array:
    return chance / backend.xp.where(degree > 0, degree, np.inf)


def _plain_walk(backend: Backend, W: Any, chance: float) -> _Walk:
    """Walkers that follow a link with this chance if there is one, and otherwise stay."""
    product, degree = _links(backend, W)
    stay = 1 - chance * (degree > 0)
    return _Walk(backend, product, degree, _inverse(backend, degree, chance), stay)


def _shares(backend: Backend, weights: Any, size: int, name: str) -> Array:
    if np.shape(weights) != (size,):
        raise ValueError(f"{name} must be an array with a weight for each of the {size} vertices.")
    weights = backend.asarray(weights, np.float64)
    low, high = float(weights.min()), float(weights.max())
    if not (low >= 0 and 0 < high < np.inf):
        raise ValueError(f"{name} must hold finite weights, none negative and not all zero.")
    weights = weights / high
    return weights / weights.sum()


def _settle(walk: _Walk, x: Array, change: float) -> Array:
    """Walk until a step moves less than ``change`` in all."""
    backend, xp = walk.backend, walk.backend.xp
    moves = xp.empty((HISTORY, len(x)))
    kept, moved, brisk = 0, np.inf, True
    for _ in range(MOST_STEPS):
        before, (x, moved) = moved, walk.step(x, moves[kept])
        if moved <= change:
            x = xp.maximum(x, 0, out=x)
            return x / x.sum()
        brisk &= moved < BRISK * before
        kept += not brisk
        if kept == HISTORY:
            x, kept = _extrapolate(backend, x, moves, moved), 0
    raise ConvergenceError(
        f"The walk had not settled after {MOST_STEPS:,} steps, because it mixes too slowly. "
        "pagerank with a damping of 0.999 or less always settles."
    )


def _solve_directly(walk: _Walk, matrix: Matrix, start: Array) -> Array:
    """Inverse iteration on the host, which keeps each closed class's share of the walkers."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    moving = to_host(matrix).T @ sparse.diags(to_host(walk.scale))
    factors = splu((sparse.diags(1 + AT_REST - to_host(walk.stay)) - moving).tocsc())
    x = to_host(start)
    for _ in range(HISTORY):
        x = np.maximum(factors.solve(x), 0)
        x /= x.sum()
    return walk.backend.asarray(x)


def _extrapolate(backend: Backend, x: Array, moves: Array, moved: float) -> Array:
    """The mix of the last steps that would move least, if that is less than ``moved``.

    This is reduced rank extrapolation, which equals restarted GMRES. It saves most of the steps of
    a walk that mixes slowly, and can never do worse than the plain step.
    """
    gram = to_host(backend.gram(moves.T, moves.T))
    lengths = np.sqrt(gram.diagonal())
    mix = np.linalg.solve(gram / lengths / lengths[:, None] + 1e-13 * np.eye(HISTORY), 1 / lengths)
    mix /= lengths * (mix @ (1 / lengths))
    factors, mixed = backend.asarray(np.stack([mix, np.cumsum(mix) - mix])), x.copy()

    def combine(part: slice) -> Array:
        move, back = factors @ moves[:, part]
        mixed[part] -= back
        return abs(move).sum()

    return mixed if float(sum(backend.map_blocks(combine, len(x), 8 * HISTORY))) < moved else x
