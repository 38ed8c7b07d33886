"""k-means, fitted on a weighted sample with all restarts side by side."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuspectral.backends import Array, Backend, to_host

RESTARTS = 10
"""scikit-learn's ``n_init``."""

SAMPLE_ROWS = 2000
ROWS_PER_CLUSTER = 60
"""The sample holds this many rows a cluster, and ``SAMPLE_ROWS`` at least."""

SEEDING_ROWS = 500
SEEDING_ROWS_PER_CLUSTER = 12
"""Seeding is sequential, so it runs on the host, on a part of the sample."""

MOST_STEPS = 50
SETTLED = 1e-3
"""Lloyd's iteration ends when no restart gains this share of its cost in a step."""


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
    size = max(SAMPLE_ROWS, ROWS_PER_CLUSTER * clusters)
    if len(weights) <= size:
        rows = np.flatnonzero(to_host(weights))
        return Sample(rows, to_host(weights)[rows].astype(np.float64))
    importance = importance * (weights > 0)
    chance = weights / weights.sum() + importance / (importance.sum() + np.finfo(np.float32).tiny)
    rows, hits = _stratified(to_host(chance), size, rng)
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
    """The best centres (clusters, d) of several runs of k-means on a weighted sample (s, d)."""
    xp = backend.xp
    seeds = _seed(to_host(points), weights, clusters, restarts, rng)
    centres, mass = backend.asarray(seeds), backend.asarray(weights / weights.sum(), points.dtype)
    moments = xp.concatenate([points * mass[:, None], mass[:, None]], axis=1)
    before = np.full(restarts, np.inf)
    for _ in range(MOST_STEPS):
        labels, squares = backend.nearest_centre(points, centres)
        sums = backend.segment_sum(moments, labels, clusters)
        filled = sums[..., -1:] > 0
        means = sums[..., :-1] / xp.where(filled, sums[..., -1:], 1)
        centres = xp.where(filled, means, centres).astype(points.dtype)
        cost = to_host((squares * mass).sum(axis=1))
        if (before - cost <= SETTLED * cost).all():
            break
        before = cost
    return centres[int(cost.argmin())]


def _seed(
    points: np.ndarray, weights: np.ndarray, clusters: int, restarts: int, rng: np.random.Generator
) -> np.ndarray:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007): centres (restarts, clusters, d)."""
    size = max(SEEDING_ROWS, SEEDING_ROWS_PER_CLUSTER * clusters)
    if len(points) > size:
        rows, hits = _stratified(np.ones(len(points)), size, rng)
        points, weights = points[rows], weights[rows] * hits
    weights = (weights / weights.sum()).astype(points.dtype)
    norms = np.einsum("ij,ij->i", points, points)[:, None]
    ones = np.ones_like(norms)
    # |a - b|² as a single product.
    left, right = np.hstack([-2 * points, norms, ones]), np.hstack([points, ones, norms]).T
    run = np.arange(restarts)
    chosen = np.empty((restarts, clusters), int)
    squares = np.full((restarts, len(points)), 4 * norms.max() + 1)
    for index in range(clusters):
        trials = 2 + int(np.log(clusters)) if index else 1
        odds = np.cumsum(np.maximum(squares, 1e-12) * weights, axis=1, dtype=np.float64)
        ladder = (odds / odds[:, -1:] + run[:, None]).ravel()
        drawn = np.searchsorted(ladder, rng.random((restarts, trials)) + run[:, None]) % len(points)
        options = (left[drawn.ravel()] @ right).reshape(restarts, trials, -1)
        np.minimum(options, squares[:, None], out=options)
        best = (options @ weights).argmin(axis=1)
        chosen[:, index], squares = drawn[run, best], options[run, best]
    return np.asarray(points[chosen])


def _stratified(
    chance: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """One draw from each of ``size`` equal parts of the chances: the rows, and their hits."""
    ladder = np.cumsum(chance, dtype=np.float64)
    draws = (np.arange(size) + rng.random(size)) * (ladder[-1] / size)
    return np.unique(np.searchsorted(ladder[:-1], draws, side="right"), return_counts=True)
