"""The default way from eigenpairs to labels.

No one reading of the eigenvectors suits all data, so three propose clusters and the graph judges:

- *sharp*: k-means on the first k vectors, as in the textbook. It finds small clusters that are
  truly apart, but lets islands take labels.
- *diffuse*: k-means on all vectors, scaled as a diffusion map. It looks past islands.
- *merged*: smaller fragments of the diffusion map, merged along the graph. They follow a long
  cluster that k-means would cut across.

A regularized network has no long clusters, but has noisy vertices. Unless a clear gap shows that
the noise is small, it ends with a vote instead.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from gpuspectral.backends import Array, Backend, to_host
from gpuspectral.graph.laplacian import Laplacian
from gpuspectral.graph.pieces import SMALL
from gpuspectral.graph.problem import Problem
from gpuspectral.labels.embedding import diffusion_scales, row_squares, unit_rows
from gpuspectral.labels.kmeans import RESTARTS, Sample, draw_sample, fit_centres
from gpuspectral.labels.refinement import Quotient, agglomerate, quotient, vote

CLEAR = 0.5
"""An eigenvalue under this share of another is clearly lower."""

FRAGMENTS = 2
"""Fragments beyond ``n_clusters``, for each extra eigenvector."""

HANDICAP = 2
"""Cutting off islands is always cheap, so uneven clusters pay this much for their unevenness."""

MOST_HANDICAP = 20
"""The most that multiplies a cut, or small clusters could not survive beside a huge one."""

CLEAN = 0.01
CLEAN_WITHOUT_STEP = 0.05
"""A cut under this share of the last eigenvalue is as good as none. Without a step after the k-th
value, other islands are as far apart as those chosen, and a perfect cut proves less."""

BOTTLENECK = 4
LUCK = 3
"""A cut of over ``BOTTLENECK`` times the next eigenvalue just crosses a long shape. Such cuts
differ by chance, so if there is no other kind, a rival must be ``LUCK`` times below the sharp."""

MORE_VECTORS = 48
MOST_ENTRIES = 20_000_000
"""A second, wider solve looks past some dozens of islands, if its block stays this small."""


@dataclass(frozen=True)
class Partition:
    labels: Array
    """(n,) int32."""

    embedding: Array
    """(n, c) float32: the unit rows that k-means saw, with c from k to the number of vectors."""


def partition(
    laplacian: Laplacian,
    values: np.ndarray,
    vectors: Array,
    n_clusters: int,
    rng: np.random.Generator,
    copies: Array | None = None,
    restarts: int = RESTARTS,
) -> Partition:
    """Label the vertices, given the Laplacian's lowest eigenpairs. Every label is used.

    With more than ``n_clusters`` pairs, the best of three proposals wins; otherwise this is plain
    k-means on unit rows. ``copies[v]`` is the number of rows that vertex v stands for. Strays have
    0: they shape no cluster, and join the smallest, where they make the fewest false pairs.
    """
    backend = laplacian.backend
    xp = backend.xp
    copies = xp.ones(len(vectors)) if copies is None else copies.astype(np.float64)
    sharp = unit_rows(backend, vectors, np.ones(min(n_clusters, len(values))))
    if n_clusters in (1, len(vectors)):
        return Partition(xp.arange(len(vectors), dtype=np.int32) % n_clusters, sharp)

    sample = draw_sample(backend, copies, row_squares(backend, vectors), n_clusters, rng)
    kmeans = partial(_kmeans, backend, sample, rng)
    labels, embedding = kmeans(sharp, n_clusters, restarts), sharp
    rise, network = values - values[0], _is_network(laplacian)
    # If even the second value is not clearly below the last, there is no island or slow mode.
    if not _ends_in_gap(values, n_clusters) and rise[1] < CLEAR * rise[-1]:
        diffuse = unit_rows(backend, vectors, diffusion_scales(values))
        proposals = [labels, kmeans(diffuse, n_clusters, restarts)]
        graphs = [quotient(laplacian, each, n_clusters, copies) for each in proposals]
        count = min(n_clusters + FRAGMENTS * (len(values) - n_clusters), len(sample.rows) // 2)
        if count > n_clusters and not network:
            fragments = kmeans(diffuse, count, 1)
            group, merged = agglomerate(quotient(laplacian, fragments, count, copies), n_clusters)
            proposals.append(backend.asarray(group, np.int32).take(fragments))
            graphs.append(merged)
        best = _judge(graphs, rise, n_clusters)
        labels, embedding = proposals[best], diffuse if best else sharp

    if network and len(rise) > n_clusters and not _steps_after(rise, n_clusters):
        labels = vote(laplacian, labels, n_clusters, values[n_clusters - 1])
    return Partition(_use_every_label(backend, labels, n_clusters, copies), embedding)


def more_vectors(problem: Problem, values: np.ndarray, vectors: Array, n_clusters: int) -> int:
    """How many further eigenvectors to find, if islands have left too few for the rest; else 0.

    In a cluster with the share p of all rows, the squares of a row sum to ``1 / (p n)``. So rows
    with large sums lie on islands, and the sums of the others count the vectors that are left.
    """
    laplacian, copies = problem.laplacian, problem.copies
    if (
        len(vectors) * (len(values) + MORE_VECTORS) > MOST_ENTRIES
        or _ends_in_gap(values, n_clusters)
        or _is_network(laplacian)
    ):
        return 0
    squares = row_squares(laplacian.backend, vectors)
    mainland = squares * copies.sum() < copies * (n_clusters / SMALL)
    return MORE_VECTORS if float((squares * mainland).sum()) < n_clusters - 0.5 else 0


def _is_network(laplacian: Laplacian) -> bool:
    return bool((laplacian.leak > 0).all())


def _kmeans(
    backend: Backend,
    sample: Sample,
    rng: np.random.Generator,
    embedding: Array,
    count: int,
    restarts: int,
) -> Array:
    points = embedding.take(backend.asarray(sample.rows), axis=0)
    centres = fit_centres(backend, points, sample.weights, count, rng, restarts)
    return backend.nearest_centre(embedding, centres[None])[0][0]


def _steps_after(rise: np.ndarray, count: int) -> bool:
    return bool(rise[count - 1] < CLEAR * rise[count])


def _ends_in_gap(values: np.ndarray, count: int) -> bool:
    """Whether the gap after the first ``count`` values is wider than the range of any others."""
    if len(values) <= count:
        return True
    return bool(values[count] - values[count - 1] > values[-1] - values[count])


def _judge(graphs: list[Quotient], rise: np.ndarray, count: int) -> int:
    """The proposal with the least normalized cut, once uneven sizes are paid for.

    Only uneven clusters can cut much less than the k-th eigenvalue, so that is added to each cut.
    Small parts that are truly apart make it tiny, and so can still win.
    """
    cuts = np.array([graph.escape for graph in graphs])
    if cuts.min() > BOTTLENECK * rise[count]:
        cuts[1:] *= LUCK
    sizes = np.maximum([graph.size for graph in graphs], 1)
    # Islands lower the geometric mean of the sizes, and a giant raises the size of a row's cluster.
    typical, own = np.exp(np.log(sizes).mean(axis=1)), (sizes**2).sum(axis=1)
    unevenness = typical.max() / typical + own / own.min() - 2
    handicap = np.minimum(1 + HANDICAP * unevenness, MOST_HANDICAP)
    clean = CLEAN if _steps_after(rise, count) else CLEAN_WITHOUT_STEP
    return int(np.argmin((cuts + rise[count - 1] + clean * rise[-1]) * handicap))


def _use_every_label(backend: Backend, labels: Array, count: int, copies: Array) -> Array:
    """Give each unused label one vertex of the largest clusters, then place the strays.

    Labels go unused where the embedding has too few distinct rows, so any vertex will do.
    """
    xp = backend.xp
    sizes = to_host(backend.segment_sum(copies, labels, count))
    unused = np.flatnonzero(sizes == 0)
    if len(unused):
        labels, counted = to_host(labels).copy(), np.flatnonzero(to_host(copies))
        spare = np.delete(counted, np.unique(labels[counted], return_index=True)[1])
        spare = spare[np.argsort(-sizes[labels[spare]], kind="stable")[: len(unused)]]
        labels[spare] = unused[: len(spare)]
    return xp.where(copies > 0, backend.asarray(labels), int(sizes.argmin())).astype(np.int32)
