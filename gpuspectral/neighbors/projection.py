"""Fewer dimensions for the search: principal directions, as many as keep the true neighbours."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpuspectral.backends import Array, Backend, to_host
from gpuspectral.neighbors.base import Reference
from gpuspectral.neighbors.frame import sample_rows
from gpuspectral.neighbors.rows import Rows

DIMENSIONS = ((8, 12, 16, 24, 32), (48, 64, 96, 128), (192, 256))
"""Tried a group at a time: many directions cost far more to find than few."""

WORTHWHILE = 0.8
"""A projection that keeps more than this share of the dimensions costs what it saves."""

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
    backend: Backend, points: Rows | Array, reference: Reference, count: int
) -> Projection:
    """The cheapest pair of dimension and candidate count that keeps the true neighbours."""
    dim = points.shape[1]

    def cost(size: int, candidates: int) -> int:
        return SCANNED * size + RERANK_COST * candidates * (dim + 64)

    best, lowest = Projection(None, count + 1), cost(dim, count + 1)
    if WORTHWHILE * dim < DIMENSIONS[0][0]:
        return best
    sample = _centred_sample(backend, points)
    pool = reference.ids[:TRIAL_QUERIES]
    steps = points[pool.ravel()].reshape(*pool.shape, dim)
    steps -= reference.queries[:TRIAL_QUERIES, None, :]
    for group in DIMENSIONS:
        sizes = [size for size in group if size <= WORTHWHILE * dim]
        if not sizes or (best.basis is not None and cost(sizes[0], count + 1) > 0.9 * lowest):
            break
        basis = _principal_directions(backend, sample, sizes[-1])
        for size, candidates in zip(
            sizes, _needed(backend, steps, basis, sizes, count), strict=True
        ):
            # Near the end of the pool, points from outside it would intrude unseen.
            if 2 * candidates <= pool.shape[1] and cost(size, candidates) < lowest:
                lowest = cost(size, candidates)
                kept = backend.xp.ascontiguousarray(basis[:, :size])
                best = Projection(kept, max(candidates, count + 1))
    return best


def _needed(
    backend: Backend, steps: Array, basis: Array, sizes: list[int], count: int
) -> list[int]:
    """For each size, the candidates that hold ``KEPT`` of the true neighbours.

    ``steps`` (q, pool, d) lead from each query to its nearest points, in their true order.
    """
    squares = backend.matmul(steps.reshape(-1, len(basis)), basis) ** 2
    prefixes = backend.asarray(np.arange(basis.shape[1])[:, None] < sizes, steps.dtype)
    projected = backend.matmul(squares, prefixes).reshape(*steps.shape[:2], len(sizes))
    ranks = np.argsort(np.argsort(to_host(projected), axis=1), axis=1)[:, :count]
    return list(map(int, np.quantile(ranks, KEPT, axis=(0, 1), method="higher") + 2))


def _centred_sample(backend: Backend, points: Rows | Array) -> Array:
    xp = backend.xp
    sample = points[backend.asarray(sample_rows(len(points), SAMPLE_ROWS))]
    norms = xp.sqrt((sample * sample).sum(axis=1, keepdims=True))
    usual = xp.sort(norms.ravel())[len(norms) * 9 // 10] + np.finfo(sample.dtype).tiny
    sample *= usual / xp.maximum(norms, usual)  # A wild row must not take a direction.
    sample -= sample.mean(axis=0)
    return sample


def _principal_directions(backend: Backend, sample: Array, rank: int) -> Array:
    """The leading directions of a sample, by subspace iteration (Halko et al., 2011)."""
    width = rank + rank // 4  # The last few of a block converge slowly.
    if sample.shape[1] <= 2 * width or len(sample) < width:
        basis = np.linalg.eigh(to_host(backend.gram(sample, sample)))[1][:, : -rank - 1 : -1]
        return backend.asarray(np.ascontiguousarray(basis, sample.dtype))

    basis = backend.xp.ascontiguousarray(sample[:: len(sample) // width][:width].T)
    for _ in range(2):
        image = backend.gram(sample, backend.matmul(sample, basis))
        values, vectors = np.linalg.eigh(to_host(backend.gram(image, image)))
        vectors /= np.sqrt(np.maximum(values, 1e-14 * values[-1] + 1e-300))
        rotation = backend.asarray(np.ascontiguousarray(vectors[:, ::-1]))
        basis = backend.matmul(image, rotation).astype(sample.dtype)
    return backend.xp.ascontiguousarray(basis[:, :rank])
