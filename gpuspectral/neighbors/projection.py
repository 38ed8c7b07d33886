"""Fewer dimensions for the search: principal directions, as many as keep the true neighbours."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpuspectral.backends import Array, Backend, to_host
from gpuspectral.neighbors.base import Reference
from gpuspectral.neighbors.frame import sample_rows

DIMENSIONS = (8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)

SAMPLE_ROWS = 3000
"""A dozen rows for each direction that may be kept."""

TRIAL_QUERIES = 96
"""About a thousand true neighbours: enough to see a loss of one in a hundred."""

KEPT = 0.985
"""The share of true neighbours that must reach the re-ranking; probing may lose the rest."""

SCANNED = 3000
"""Typical points scanned for a query. With ``RERANK_COST`` it prices a choice in multiply-adds."""

RERANK_COST = 12
"""Re-ranking waits on memory, so a coordinate costs this many of the scan's."""


@dataclass(frozen=True)
class Projection:
    basis: Array | None
    """(d, r) orthonormal columns, or None to search in all dimensions."""

    candidates: int
    """How many of the nearest in the projection are re-ranked in all dimensions."""

    def apply(self, backend: Backend, points: Array) -> Array:
        return points if self.basis is None else backend.matmul(points, self.basis)

    def moved(self, move: Callable[[Array], Array]) -> Projection:
        """The same projection on another device."""
        return self if self.basis is None else Projection(move(self.basis), self.candidates)


def choose_projection(
    backend: Backend, points: Array, reference: Reference, count: int
) -> Projection:
    """The cheapest pair of dimension and candidate count that keeps the true neighbours."""
    xp = backend.xp
    dim = points.shape[1]
    best = Projection(None, count + 1)
    sizes = [size for size in DIMENSIONS if size <= 0.8 * dim]
    if not sizes:
        return best

    basis = _principal_directions(backend, points, sizes[-1])
    pool = reference.ids[:TRIAL_QUERIES]
    steps = points[pool.ravel()].reshape(*pool.shape, dim)
    steps -= reference.queries[:TRIAL_QUERIES, None, :]
    squares = backend.matmul(steps.reshape(-1, dim), basis) ** 2
    prefixes = backend.asarray(np.arange(sizes[-1])[:, None] < sizes, points.dtype)
    projected = backend.matmul(squares, prefixes).reshape(*pool.shape, len(sizes))
    ranks = np.argsort(np.argsort(to_host(projected), axis=1), axis=1)[:, :count]
    needed = np.quantile(ranks, KEPT, axis=(0, 1), method="higher") + 2

    def cost(size: int, candidates: int) -> int:
        return SCANNED * size + RERANK_COST * candidates * (dim + 64)

    lowest = cost(dim, best.candidates)
    for size, candidates in zip(sizes, needed.tolist(), strict=True):
        # Near the end of the pool, points from outside it would intrude unseen.
        if 2 * candidates <= pool.shape[1] and cost(size, candidates) < lowest:
            lowest = cost(size, candidates)
            best = Projection(xp.ascontiguousarray(basis[:, :size]), max(candidates, count + 1))
    return best


def _principal_directions(backend: Backend, points: Array, rank: int) -> Array:
    """The leading directions of a sample, by subspace iteration (Halko et al., 2011)."""
    xp = backend.xp
    sample = points[backend.asarray(sample_rows(len(points), SAMPLE_ROWS))]
    norms = xp.sqrt((sample * sample).sum(axis=1, keepdims=True))
    usual = xp.sort(norms.ravel())[len(norms) * 9 // 10]
    sample *= usual / xp.maximum(norms, usual)  # A wild row must not take a direction.
    sample -= sample.mean(axis=0)
    if points.shape[1] <= 2 * rank:
        basis = np.linalg.eigh(to_host(backend.gram(sample, sample)))[1][:, : -rank - 1 : -1]
        return backend.asarray(np.ascontiguousarray(basis, points.dtype))

    basis = xp.ascontiguousarray(sample[:: len(sample) // rank][:rank].T)
    for _ in range(2):
        image = backend.gram(sample, backend.matmul(sample, basis))
        values, vectors = np.linalg.eigh(to_host(backend.gram(image, image)))
        vectors /= np.sqrt(np.maximum(values, 1e-14 * values[-1]))
        rotation = backend.asarray(np.ascontiguousarray(vectors[:, ::-1]))
        basis = backend.matmul(image, rotation).astype(points.dtype)
    return basis
