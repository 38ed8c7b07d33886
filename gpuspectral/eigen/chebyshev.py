"""Polynomial filtering: the way to eigenvalues that are not tiny.

On social graphs and neighbour graphs in many dimensions, a dozen or two sparse products isolate
the lowest eigenvectors (Zhou, Saad, Tiago and Chelikowsky, 2006). That is less than a single
multigrid iteration, and needs two blocks of memory where LOBPCG needs seven.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuspectral.backends import Array, to_host
from gpuspectral.eigen.ritz import (
    Goal,
    Operator,
    Pairs,
    column_dots,
    in_tiles,
    rayleigh_ritz,
    to_device,
)

MOST_DEGREE = 100
"""Of one filter. Its interval is then revised."""

GROWTH = 300.0
"""How far one direction may outgrow another before a float32 Gram matrix loses the smaller."""


@dataclass(frozen=True)
class Filter:
    """The Chebyshev polynomial of the fourth kind that damps [cut, high].

    Unlike the first kind, it falls off across the interval, which keeps guard columns smooth.
    """

    cut: float
    high: float
    degree: int


def plan_filter(low: float, cut: float, high: float, growth: float) -> Filter:
    """The filter under which the eigenvalue ``low`` grows by about the factor ``growth``."""
    cut = float(min(cut, 0.99 * high))
    degree = np.log(growth) / _rate(np.array(low), cut, high)
    return Filter(cut, float(high), int(np.clip(degree, 2, MOST_DEGREE)))


def filtered_pairs(
    operator: Operator,
    block: Array,
    first: Filter,
    goal: Goal,
    most_products: int,
    rng: np.random.Generator,
    hope: float = 1.0,
) -> Pairs:
    """Filter and project ``block`` in turn, until the goal is met or looks out of reach.

    The second filter gets the share ``hope`` of the degree that the worst case would need.
    """
    backend = operator.backend
    plan, products, rounds = first, 0, 0
    values, rest = np.zeros(block.shape[1]), operator.apply(block)
    while True:
        block, rest = _filter(operator, block, values, rest, plan)
        values, rest = rayleigh_ritz(operator, block, rng, spare=rest)
        norms = np.sqrt(to_host(column_dots(backend, rest, rest)))
        # Kato and Temple's bound where a gap protects a value, Weinstein's where none does.
        gaps = np.maximum(goal.edge(values) - values, norms + 1e-30)
        products, rounds = products + plan.degree, rounds + 1
        pairs = Pairs(values, block, norms**2 / gaps, norms, rounds)
        if goal.shortfall(pairs) <= 1 or products >= most_products:
            return pairs
        plan = _next_filter(pairs, goal, plan.high, hope if rounds == 1 else 1.0)


def _next_filter(pairs: Pairs, goal: Goal, high: float, hope: float) -> Filter:
    """The filter that should just meet the goal, as far as float32 bears it."""
    values = pairs.values
    if values[-1] + pairs.residuals[-1] > high:
        high = 2.0  # The top of the spectrum was underrated, and the filter raised it.
    cut = values[0] + 1.1 * (goal.edge(values) - values[0]) + 1e-6
    longest = plan_filter(values[0], cut, high, GROWTH**2)
    excess = np.maximum(pairs.errors / goal.limits(values, pairs.vectors.dtype), 1)
    # Beside the edge of the interval a value grows by sinh(x) / x, where x = degree * rate.
    x = np.log(8 * excess) / 2
    needed = (x + np.log1p(x)) / _rate(values, longest.cut, high) * (excess > 1)
    return Filter(longest.cut, high, max(2, int(hope * min(needed.max(), longest.degree))))


def _rate(values: np.ndarray, cut: float, high: float) -> np.ndarray:
    """The logarithm of the growth, per degree, at values below the damped interval."""
    return np.arccosh(1 + 2 * np.maximum(cut - values, 1e-9) / (high - cut))


def _filter(
    operator: Operator, block: Array, values: np.ndarray, rest: Array, plan: Filter
) -> tuple[Array, Array]:
    """Filter X, given ``rest = L X - X diag(values)``. Overwrites both; returns one as spare."""
    middle, scale = (plan.high + plan.cut) / 2, -4 / (plan.high - plan.cut)
    shifts = to_device(operator.backend, values - middle + 1 / scale, block)

    def first_step(part: slice) -> None:
        rest[part] += block[part] * shifts

    in_tiles(operator.backend, first_step, block)
    before, term, factor = block, rest, -1 / scale  # All terms but the zeroth are over ``scale``.
    for _ in range(plan.degree - 1):
        before = operator.apply(term, scale=scale, shift=middle, c=factor, z=before, out=before)
        before, term, factor = term, before, -1.0
    return term, before
