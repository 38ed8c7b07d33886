"""Random walks on a graph. ``W[i, j]`` is the weight of the link from i to j, loops included.

Each function returns float64 shares that sum to one, on the GPU if ``W`` is there.
"""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpuspectral.backends import Array, Backend, get_backend, to_host
from gpuspectral.errors import ConvergenceError
from gpuspectral.graph.validation import checked_matrix
from gpuspectral.inputs import as_table, like_input

HISTORY = 8
"""Steps between extrapolations. More would save few steps, and each one holds a vector."""

MOST_STEPS = 20_000
"""Enough for a damping of 0.999 on any graph."""

AT_REST = 1e-12
"""The plain walk has settled when a step moves less than this share of the walkers."""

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
        follow, degree = _links(backend, W, float(damping))
        jump: Any = 1 / len(degree)
        if personalization is not None:
            jump = _shares(backend, personalization, len(degree), "personalization")

        def step(x: Array) -> Array:
            x = follow(x)
            x += (1 - x.sum()) * jump
            return x

        # Each step shrinks the error by the damping at least, so the last change bounds it.
        change = max(tol * (1 - damping) / max(damping, ROUNDING), ROUNDING)
        ranks = _settle(backend, step, backend.xp.zeros_like(degree) + jump, change)
        return like_input(ranks, W)


def stationary_distribution(W: Any, *, device: str = "auto") -> Array:
    """Where walkers that only follow links are found in the long run.

    On an undirected graph, that is each vertex's share of the degrees. On a directed one they set
    out from those shares, which matters only if some vertex cannot be reached from another.
    """
    backend, W = get_backend(device), as_table(W)
    with backend.active():
        step, degree = _plain_walk(backend, W)
        start = degree if bool(degree.any()) else degree + 1
        # Resting half the time changes no stationary distribution, and damps cycles.
        settled = _settle(backend, lambda x: (x + step(x)) / 2, start / start.sum(), AT_REST)
        return like_input(settled, W)


def spread(W: Any, start: Any, steps: int, *, device: str = "auto") -> Array:
    """Where walkers are after ``steps`` steps from ``start``: a vertex, or weights (n,).

    A walker at a vertex without links stays there.
    """
    if not isinstance(steps, Integral) or steps < 0:
        raise ValueError(f"steps must be a whole number of at least 0, not {steps!r}.")
    backend, W = get_backend(device), as_table(W)
    with backend.active():
        step, degree = _plain_walk(backend, W)
        size = len(degree)
        if isinstance(start, Integral):
            if not 0 <= int(start) < size:
                raise ValueError(f"start is {start}, but the vertices run from 0 to {size - 1}.")
            start = backend.xp.arange(size) == int(start)
        x = _shares(backend, start, size, "start")
        for _ in range(steps):
            x = step(x)
        return like_input(x, W)


Step = Callable[[Array], Array]


def _links(backend: Backend, W: Any, chance: float) -> tuple[Step, Array]:
    """``x -> chance * Wᵀ D^-1 x``, which loses the walkers at dead ends, and the degrees D."""
    matrix = checked_matrix(backend, W)
    degree, product = backend.row_sums(matrix), backend.transposed(matrix)
    scale = chance / backend.xp.where(degree > 0, degree, np.inf)
    return lambda x: product(x * scale), degree


def _plain_walk(backend: Backend, W: Any) -> tuple[Step, Array]:
    follow, degree = _links(backend, W, 1.0)
    stuck = degree == 0
    return (lambda x: follow(x) + x * stuck) if bool(stuck.any()) else follow, degree


def _shares(backend: Backend, weights: Any, size: int, name: str) -> Array:
    if np.shape(weights) != (size,):
        raise ValueError(f"{name} must be an array with a weight for each of the {size} vertices.")
    weights = backend.asarray(weights, np.float64)
    low, high = float(weights.min()), float(weights.max())
    if not (low >= 0 and 0 < high < np.inf):
        raise ValueError(f"{name} must hold finite weights, none negative and not all zero.")
    weights = weights / high
    return weights / weights.sum()


def _settle(backend: Backend, step: Step, x: Array, change: float) -> Array:
    """Repeat an affine step until it moves less than ``change`` in all.

    After each few steps, go on from the mix of them that would move least (reduced rank
    extrapolation, which equals restarted GMRES). It is taken only if it beats the last step.
    """
    xp = backend.xp
    moves = xp.empty((HISTORY, len(x)))
    for _ in range(MOST_STEPS // HISTORY):
        for move in moves:
            before, x = x, step(x)
            xp.subtract(x, before, out=move)
            moved = float(xp.abs(move, out=before).sum())
            if moved <= change:
                x = xp.maximum(x, 0, out=x)
                return x / x.sum()
        gram = to_host(backend.gram(moves.T, moves.T))
        lengths = np.sqrt(gram.diagonal())
        mix = np.linalg.solve(
            gram / lengths / lengths[:, None] + 1e-13 * np.eye(HISTORY), 1 / lengths
        )
        mix /= lengths * (mix @ (1 / lengths))
        if float(xp.abs(backend.asarray(mix) @ moves).sum()) < moved:
            x -= backend.asarray(np.cumsum(mix) - mix) @ moves
    raise ConvergenceError(
        f"The walk had not settled after {MOST_STEPS:,} steps, because it mixes too slowly. "
        "pagerank with a damping of 0.999 or less always settles."
    )
