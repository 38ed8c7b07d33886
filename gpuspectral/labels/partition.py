"""The default way from eigenpairs to labels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuspectral.backends import Array, Backend, to_host
from gpuspectral.graph.laplacian import Laplacian
from gpuspectral.labels.embedding import diffusion_scales, row_squares, unit_rows
from gpuspectral.labels.kmeans import RESTARTS, Sample, draw_sample, fit_centres
from gpuspectral.labels.refinement import agglomerate, quotient, vote

FRAGMENTS = 1.5
"""Fragments beyond ``n_clusters`` for each extra eigenvector. Good from 1.5 to 2.5."""

MARGIN = 0.85
"""Merged fragments must cut less than this share of what k-means cuts. Good from 0.7 to 0.9."""

EVENNESS_POWER = 3
"""Cutting off islands is always cheap, so less even clusters must cut far less. Good from 2 to 4."""

CLEAN = 0.03
"""A cut under this share of the last eigenvalue is as good as none."""

VOTES = 2


@dataclass(frozen=True)
class Partition:
    labels: Array
    """(n,) int32."""

    embedding: Array
    """(n, m) float32: the unit rows that k-means saw."""


def partition(
    laplacian: Laplacian,
    values: np.ndarray,
    vectors: Array,
    n_clusters: int,
    rng: np.random.Generator,
    copies: Array | None = None,
    restarts: int = RESTARTS,
) -> Partition:
    """Label the vertices, given the Laplacian's lowest ``n_clusters`` eigenpairs and some more.

    ``copies[v]`` is the number of rows that vertex v stands for. Strays have 0: they shape no
    cluster, and join the smallest, where they make the fewest false pairs.
    """
    backend = laplacian.backend
    xp = backend.xp
    copies = xp.ones(len(vectors)) if copies is None else copies.astype(np.float64)
    sample = draw_sample(backend, copies, row_squares(backend, vectors), n_clusters, rng)
    rows = backend.asarray(sample.rows)
    picked = to_host(vectors[rows] / xp.sqrt(copies[rows] / copies.sum())[:, None])
    scales = diffusion_scales(values, picked, sample.weights / sample.weights.sum(), n_clusters)
    embedding = unit_rows(backend, vectors, scales)
    labels = _kmeans(backend, embedding, sample, n_clusters, rng, restarts)
    labels = _challenge(laplacian, values, vectors, labels, n_clusters, sample, copies, rng)
    for _ in range(VOTES):
        labels = vote(laplacian, labels, n_clusters)
    smallest = backend.segment_sum(copies, labels, n_clusters).argmin()
    return Partition(xp.where(copies > 0, labels, smallest).astype(np.int32), embedding)


def _kmeans(
    backend: Backend,
    embedding: Array,
    sample: Sample,
    count: int,
    rng: np.random.Generator,
    restarts: int,
) -> Array:
    points = embedding.take(backend.asarray(sample.rows), axis=0)
    centres = fit_centres(backend, points, sample.weights, count, rng, restarts)
    return backend.nearest_centre(embedding, centres[None])[0][0]


def _challenge(
    laplacian: Laplacian,
    values: np.ndarray,
    vectors: Array,
    labels: Array,
    n_clusters: int,
    sample: Sample,
    copies: Array,
    rng: np.random.Generator,
) -> Array:
    """Replace the labels by merged fragments, if those cut the graph clearly better.

    k-means looks for round clusters, and cuts across a long one whose own slow modes are among
    the eigenvectors. Smaller fragments follow its shape, and the graph says which belong together.
    """
    backend = laplacian.backend
    rise = values - values[0]
    count = min(n_clusters + int(FRAGMENTS * (len(values) - n_clusters)), len(sample.rows) // 2)
    if count <= n_clusters or rise[-1] <= 0:
        return labels
    holder = quotient(laplacian, labels, n_clusters, copies)
    if MARGIN * holder.escape <= CLEAN * rise[-1]:
        return labels
    embedding = unit_rows(backend, vectors, np.exp(-rise / rise[-1]))
    fragments = _kmeans(backend, embedding, sample, count, rng, restarts=2)
    group, rival = agglomerate(quotient(laplacian, fragments, count, copies), n_clusters)
    handicap = max(1.0, holder.evenness / rival.evenness) ** EVENNESS_POWER
    if (rival.escape + CLEAN * rise[-1]) * handicap < MARGIN * holder.escape:
        return backend.asarray(group, np.int32).take(fragments)
    return labels
