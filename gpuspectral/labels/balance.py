"""Parts of equal size with few edges between them (Hendrickson and Leland, 1995).

The graph is coarsened, halved again and again along its eigenvectors, and refined on the way back.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuspectral.backends import Array, Backend, Matrix, to_host
from gpuspectral.eigen.coarsening import merge_with_partners
from gpuspectral.graph.components import connected_components, rows_of_entries
from gpuspectral.graph.laplacian import Laplacian, normalized_laplacian
from gpuspectral.labels.boundaries import refine, running_totals

SLACK = 1.03
"""The largest part, beside the mean. METIS allows the same."""

COARSE_SIZE = 1500
VERTICES_PER_PART = 40
"""Coarsening ends under the larger of these. Each step leaves about a third of the vertices."""

SHRINKAGE = 1.5
"""A step that thins the edges by less has merged unrelated vertices, as in a social network."""

VECTORS = 8
"""Coordinates to cut along. The best even cut seldom follows the second eigenvector alone."""

DIRECTIONS = (4, 32)
SORTED_VALUES = 100_000
"""Mixes of the coordinates that a halving tries: as many as make up this many values."""

SMOOTHING = 16
"""Steps that turn a graph's eigenvectors into those of its halves, roughly."""


@dataclass(frozen=True)
class Level:
    weights: Matrix
    rows: Array
    """(m,) float64: the input's rows in each vertex."""

    group: Array
    """The vertex here of each vertex of the level before; on the first level, of each row."""


def size_limit(rows: int, count: int) -> int:
    """The most rows that one of ``count`` equal parts may hold."""
    return max(-(-rows // count), int(SLACK * rows / count))


def coarsen(
    laplacian: Laplacian, vertex_of_row: Array, count: int
) -> tuple[list[Level], Laplacian]:
    """Ever coarser graphs for ``count`` parts, and the Laplacian of the last."""
    backend, weights, leak = laplacian.backend, laplacian.weights, laplacian.leak
    rows = backend.xp.bincount(vertex_of_row).astype(np.float64)
    levels = [Level(weights, rows, vertex_of_row)]
    while len(rows) > max(COARSE_SIZE, VERTICES_PER_PART * count):
        group, size = merge_with_partners(backend, weights, rows, leak, len(rows))
        merged = backend.contract(weights, group, size)
        rows = backend.segment_sum(rows, group, size)
        lumpy = 3 * count * float(rows.max()) > len(vertex_of_row)
        if lumpy or SHRINKAGE * len(merged.data) >= len(weights.data):
            break
        weights, leak = merged, backend.segment_sum(leak, group, size)
        levels.append(Level(weights, rows, group))
    return levels, normalized_laplacian(backend, weights, leak) if levels[1:] else laplacian


def equal_parts(
    laplacian: Laplacian, levels: list[Level], vectors: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Each row's part, from the coarsest level's eigenvectors, and those at the finest level."""
    backend, rows = laplacian.backend, len(levels[0].group)
    xp = backend.xp
    coordinates = vectors / xp.sqrt(laplacian.mass / laplacian.mass.sum())[:, None]
    # Components that the vectors miss would all tie at zero, and be cut through.
    component, pieces = connected_components(backend, laplacian.weights)
    offsets = backend.noise(pieces, vectors.shape[1], int(rng.integers(2**31)))
    start = coordinates + 0.1 * offsets.take(component, axis=0)

    labels, near = _halve(backend, levels[-1], start, count, rng), xp.ones(len(start), bool)
    coordinates = coordinates.astype(np.float32)
    for level in reversed(levels):
        limit: float = size_limit(rows, count)
        if level is not levels[0]:
            limit = max(limit, rows / count + rows / len(labels))
            coordinates = coordinates.take(level.group, axis=0)
        labels, near = refine(backend, level.weights, level.rows, labels, count, limit, near)
        labels, near = labels.take(level.group), near.take(level.group)
    return _spill(backend, labels, levels[0].rows.take(levels[0].group), count), coordinates


def _halve(backend: Backend, level: Level, x: Array, count: int, rng: np.random.Generator) -> Array:
    """Split all parts at once, each in proportion to the parts that it has yet to become."""
    xp, weights, mass = backend.xp, level.weights, level.rows
    source, data = rows_of_entries(backend, weights), weights.data.astype(np.float64)
    tries = int(np.clip(SORTED_VALUES // len(mass), *DIRECTIONS))
    labels, shares = xp.zeros(len(mass), np.int32), np.array([count])
    while (parts := len(shares)) < count:
        inside = labels.take(source) == labels.take(weights.indices)
        inner = backend.csr(data * inside, weights.indices, weights.indptr, weights.shape)
        degree = backend.row_sums(inner)
        x = _local_modes(backend, inner, degree, mass, x, labels, parts)
        directions = rng.normal(size=(tries, x.shape[1])) * 0.6 ** np.arange(x.shape[1])
        directions[0, 1:] = 0

        order = xp.argsort(backend.asarray(directions) @ x.T, axis=1)
        size, part, attempt = mass.take(order), labels.take(order), xp.arange(tries)[:, None]
        totals = running_totals(
            backend, size.ravel(), (attempt * parts + part).ravel(), tries * parts
        )
        goal = backend.segment_sum(mass, labels, parts) * backend.asarray(shares // 2 / shares)
        sides = xp.empty((len(mass), tries))
        sides[order, attempt] = totals.reshape(order.shape) - size / 2 < goal.take(part)
        leaving = sides * backend.multiply(inner, sides, a=-1.0, b=degree)
        best = backend.segment_sum(leaving, labels, parts).argmin(axis=1)
        side = sides[xp.arange(len(mass)), best.take(labels)] > 0

        halves = np.stack([shares - shares // 2, shares // 2], axis=1).ravel()
        labels = backend.asarray(np.cumsum(halves > 0) - 1, np.int32).take(2 * labels + side)
        shares = halves[halves > 0]
    return labels


def _local_modes(
    backend: Backend, inner: Matrix, degree: Array, mass: Array, x: Array, labels: Array, parts: int
) -> Array:
    """Smooth the columns of x within each part, then mix them into that part's Ritz vectors."""
    xp, width = backend.xp, x.shape[1]
    step = 0.8 / xp.where(degree > 0, degree, np.inf)
    keep = 1 - step * degree
    for _ in range(SMOOTHING if parts > 1 else 0):
        x = backend.multiply(inner, x, a=step, b=keep)
    share = mass / backend.segment_sum(mass, labels, parts).take(labels)
    x = x - backend.segment_sum(x * share[:, None], labels, parts).take(labels, axis=0)
    overlap, energy = (
        to_host(
            xp.stack(
                [backend.segment_sum(x * column[:, None], labels, parts) for column in y.T], axis=1
            )
        )
        for y in (x * share[:, None], backend.multiply(inner, x, a=-1.0, b=degree))
    )
    sizes, axes = np.linalg.eigh(overlap)
    real = sizes > 1e-10 * sizes[:, -1:] + 1e-100
    basis = axes / np.sqrt(np.where(real, sizes, np.inf))[:, None]
    energy = basis.transpose(0, 2, 1) @ energy @ basis
    # Directions that a small part lacks are zero, and must come last.
    energy += (
        np.eye(width) * (2 * np.einsum("pii->p", energy)[:, None] * ~real + 1e-30 * ~real)[:, None]
    )
    mix = backend.asarray(basis @ np.linalg.eigh(energy)[1])
    return sum(x[:, [j]] * mix[:, j].take(labels, axis=0) for j in range(width))


def _spill(backend: Backend, labels: Array, copies: Array, count: int) -> Array:
    """Move rows from the fullest parts to the emptiest, until none is too full or empty.

    Refinement leaves this to do only where whole vertices cannot fit, so repeated rows go first.
    """
    xp, limit = backend.xp, size_limit(len(labels), count)
    sizes = to_host(xp.bincount(labels, minlength=count))
    moves = int(max((sizes - limit).clip(0).sum(), (sizes == 0).sum()))
    if moves:
        order = xp.argsort(copies, kind="stable")
        height = running_totals(backend, xp.ones(len(order)), labels.take(order), count)
        leaving = order.take(xp.argsort(height, kind="stable")[-moves:])
        places = np.nonzero(np.arange(limit)[:, None] >= sizes)[1][:moves]
        labels[leaving] = backend.asarray(np.sort(places), np.int32)
    return labels
