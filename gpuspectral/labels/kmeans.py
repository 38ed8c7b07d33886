"""k-means, fitted on a weighted sample with all restarts side by side."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuspectral.backends import Array, Backend, to_host

RESTARTS = 10
"""scikit-learn's ``n_init``."""

SAMPLE_ROWS = (2000, 8000)
ROWS_PER_CLUSTER = 40
"""The sample is an eighth of the rows, within these bounds, or more for many clusters."""

TRIAL_ROWS = 500
TRIAL_ROWS_PER_CLUSTER = 10
MOST_TRIAL_ROWS = 4000
"""The part that seeds come from. Seeding is sequential, so their distances go to the host."""

CHEAP_WORK = 3e8
"""Multiply-adds a step, up to which every restart may see the whole sample."""

MOST_STEPS = 50
SETTLED = 1e-3
"""Lloyd's iteration ends when no restart gains this share of its cost in a step."""

HOPE = 5
"""The steps that a lagging restart is given to reach the best one, at its present pace."""


@dataclass(frozen=True)
class Sample:
    """Rows that stand for all rows, on the host."""

    rows: np.ndarray
    weights: np.ndarray
    """How much of the whole each one stands for."""


def draw_sample(
    backend: Backend, weights: Array, importance: Array, clusters: int, rng: np.random.Generator
) -> Sample:
    """Sample rows, half by weight and half by importance, so that no small cluster is missed.

    Sums over the sample are unbiased, as in a lightweight coreset (Bachem, Lucic and Krause, 2018).
    """
    size = max(int(np.clip(len(weights) // 8, *SAMPLE_ROWS)), ROWS_PER_CLUSTER * clusters)
    if len(weights) <= size:
        rows = np.flatnonzero(to_host(weights))
        return Sample(rows, to_host(weights)[rows].astype(np.float64))
    return _draw(backend, weights, importance, size, rng)


def _draw(
    backend: Backend, weights: Array, importance: Array, size: int, rng: np.random.Generator
) -> Sample:
    """One draw from each of ``size`` equal parts of the chances."""
    xp = backend.xp
    importance = importance * (weights > 0)
    chance = weights / weights.sum() + importance / (importance.sum() + np.finfo(np.float32).tiny)
    # Whole numbers, because a GPU's running sums of floats differ from run to run.
    ladder = xp.cumsum((chance * 2.0**50).astype(np.int64))
    edges = np.linspace(0, int(ladder[-1]), size + 1).astype(np.int64)
    marks = backend.asarray(rng.integers(edges[:-1], edges[1:]))
    rows, hits = np.unique(to_host(xp.searchsorted(ladder, marks, "right")), return_counts=True)
    chosen = backend.asarray(rows)
    return Sample(rows, hits * to_host(weights[chosen] / chance[chosen]))


def fit_centres(
    backend: Backend,
    points: Array,
    weights: np.ndarray,
    clusters: int,
    rng: np.random.Generator,
    restarts: int = RESTARTS,
) -> Array:
    """Centres (clusters, d) for a weighted sample (s, d).

    Seeds come from a part of the sample. For many clusters the restarts also run on that part, and
    only the best goes on with the whole.
    """
    size = max(TRIAL_ROWS, min(TRIAL_ROWS_PER_CLUSTER * clusters, MOST_TRIAL_ROWS), 4 * clusters)
    part, shares = points, weights
    if len(points) > size:
        # Light rows were drawn for their importance, so they are favoured again.
        importance = 1 / (weights + weights.mean() / 30)
        trial = _draw(backend, backend.asarray(weights), backend.asarray(importance), size, rng)
        part, shares = points.take(backend.asarray(trial.rows), axis=0), trial.weights
    seeds = _seed(to_host(backend.matmul(part, part.T)), shares, clusters, restarts, rng)
    centres = part.take(backend.asarray(seeds), axis=0)
    if len(points) * centres.size > CHEAP_WORK:
        centres = _lloyd(backend, part, shares, centres)[None]
    return _lloyd(backend, points, weights, centres)


def _lloyd(backend: Backend, points: Array, weights: np.ndarray, centres: Array) -> Array:
    """Improve several sets of centres (r, k, d) side by side, and return the best set."""
    xp = backend.xp
    mass = backend.asarray(weights / weights.sum(), points.dtype)
    moments = xp.concatenate([points * mass[:, None], mass[:, None]], axis=1)
    before = np.full(len(centres), np.inf)
    for _ in range(MOST_STEPS):
        labels, squares = backend.nearest_centre(points, centres)
        sums = backend.segment_sum(moments, labels, centres.shape[1])
        filled = sums[..., -1:] > 0
        means = sums[..., :-1] / xp.where(filled, sums[..., -1:], 1)
        centres = xp.where(filled, means, centres).astype(points.dtype)
        cost = to_host(squares @ mass)
        # A run that lags the best by many times its last gain will not catch up.
        moving = before - cost > SETTLED * cost + (cost - cost.min()) / HOPE
        if not moving.any():
            break
        before = cost
    return centres[int(cost.argmin())]


def _seed(
    products: np.ndarray, weights: np.ndarray, clusters: int, runs: int, rng: np.random.Generator
) -> np.ndarray:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007) from the points' inner products (s, s).

    Returns the chosen points (runs, clusters), and overwrites the products.
    """
    norms = products.diagonal().copy()
    products *= -2
    products += norms
    products += norms[:, None]
    gaps = np.maximum(products, 1e-12, out=products)
    weights = (weights / weights.sum()).astype(gaps.dtype)
    run = np.arange(runs)
    draws = rng.random((clusters, runs, 2 + int(np.log(clusters)))) + run[:, None]
    chosen = np.empty((runs, clusters), np.int32)
    squares = np.full((runs, len(gaps)), 4 * norms.max() + 1)
    for index in range(clusters):
        odds = np.cumsum(squares * weights, axis=1, dtype=np.float64)
        ladder = (odds / odds[:, -1:] + run[:, None]).ravel()
        drawn = ladder.searchsorted(draws[index, :, : None if index else 1]) % len(gaps)
        options = gaps.take(drawn, axis=0)
        np.minimum(options, squares[:, None], out=options)
        best = (options @ weights).argmin(axis=1)
        chosen[:, index], squares = drawn[run, best], options[run, best]
    return chosen
