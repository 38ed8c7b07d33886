"""How many clusters there are.

Eigenvalues alone cannot say: a single blob has gaps too, and real classes often have none. So they
are set beside actual cuts, from one nested family of partitions. Two kinds of evidence count.

- A count k is *clear* if a walk mixes within the clusters faster than it leaves any of them: the
  eigenvalue after the k-th exceeds each cluster's conductance (Peng, Sun and Zanetti, 2015).
- Cuts are *sharp* if they are cheap beside the square roots of their eigenvalues. A cut through
  an even cloud costs about that root, the top of Cheeger's range; a bottleneck costs far less.

The clear count with the widest gap wins, or one if none is clear. But where that evidence is weak
and sharp cuts lie beyond it, the widest gap among the finest sharp partitions wins.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuspectral.backends import Backend, to_host
from gpuspectral.graph.base import Graph
from gpuspectral.graph.build import build_graph
from gpuspectral.graph.components import connected_components
from gpuspectral.graph.pieces import SMALL
from gpuspectral.graph.problem import pose_problem
from gpuspectral.labels.hierarchy import Solver, fragment
from gpuspectral.labels.refinement import agglomerate, quotient
from gpuspectral.settings import NEIGHBOR_AFFINITIES, Settings

SHOWN = 5
"""The count chosen, and its runners-up."""

POINTS_PER_CLUSTER = 300
"""Larger tables are counted on a sample with this many rows for each possible cluster."""

FEW_ROWS = 10
"""So few distinct rows make no graph to speak of. If all are repeated, each is a cluster."""

LINE_NEIGHBORS = 40
"""Along a single feature, chance gaps break a graph with fewer."""

STRONG = 10.0
"""A separation that chance does not reach."""

MOST_SEPARATION = 1000.0
"""What separate components count as."""

BOTTLENECK = {False: 0.11, True: 0.65}
"""Sharpness that shows clusters, in a geometric graph and in a network. Chance cuts through an
even cloud stay above 0.15, and through a random network above 0.9."""

SHARP = 0.35
"""The finest partition of a geometric graph that counts as sharp. Good from 0.3 to 0.4."""

EXPANDER = 0.05
"""A given graph whose second eigenvalue is above this is a network, however even its degrees."""

NO_COMMUNITY = 0.99
"""With a second eigenvalue of one, as in a star, no group holds more edges than chance gives it."""

GIANT = 0.8
GIANT_RATIO = 2.5
"""Beside a cluster with this share of the rows, or so many times the mean, others are islands."""

ISLAND_ROWS = 25
"""A small cluster with fewer rows than this is debris, and is not counted."""


@dataclass(frozen=True)
class Candidate:
    """A number of clusters k, and the evidence for it."""

    n_clusters: int
    gap: float
    """From the k-th eigenvalue to the next."""

    separation: float
    """That next eigenvalue over the worst cluster's conductance, up to 1,000. Above 2 the clusters
    are distinct; above 10, beyond doubt. It is 0 for one cluster."""

    sharpness: float
    """The normalized cut over the sum of the square roots of the k eigenvalues. Under 0.11 the
    cuts are bottlenecks; from 0.3 to 1 they may run through an even cloud."""


@dataclass(frozen=True)
class Evidence:
    """Entry k - 1 of each array is about the partition into k groups."""

    gap: np.ndarray
    separation: np.ndarray
    chance: np.ndarray
    """The separation that a single cluster may show."""

    cut: np.ndarray
    roots: np.ndarray
    modularity: np.ndarray
    largest: np.ndarray
    """The share of the rows in the largest group."""

    clusters: np.ndarray
    """The groups that are not debris."""

    network: bool


def rank_counts(
    backend: Backend, graph: Graph, settings: Settings, solve: Solver
) -> tuple[Candidate, ...]:
    """The likeliest numbers of clusters, up to ``max_clusters``, the best first."""
    if graph.size == 1:
        return (Candidate(1, 0.0, 0.0, 0.0),)
    few = graph.size <= min(FEW_ROWS, settings.max_clusters)
    if few and int(backend.xp.bincount(graph.vertex_of_row).min()) > 2:
        return (Candidate(graph.size, 0.0, MOST_SEPARATION, 0.0),)
    return weigh(gather(backend, _graph_to_count(backend, graph, settings), settings, solve))


def weigh(evidence: Evidence) -> tuple[Candidate, ...]:
    """Apply the rule. Runners-up are the other counts that it admits, then the best separated."""
    gap, separation, cut, roots = evidence.gap, evidence.separation, evidence.cut, evidence.roots
    counts, sharpness = np.arange(1, len(gap) + 1), cut / (np.maximum(roots, cut / 2) + 1e-300)
    even = evidence.largest <= np.minimum(GIANT, GIANT_RATIO / counts)
    # Thin clusters have chance bottlenecks, which must not overturn a count that is beyond doubt.
    settled = bool((even & (separation > STRONG)).any()) and not evidence.network
    best = int(np.argmax(gap * (separation > evidence.chance * (1 + settled))))
    beyond = (cut - cut[best]) < BOTTLENECK[evidence.network] * (roots - roots[best])
    open_to = counts == best + 1
    if not (settled or (evidence.network and even[best])):
        if beyond[best + 1 :].any():
            finest = counts[evidence.modularity.argmax() if evidence.network else sharpness < SHARP]
            finest = max(np.max(finest), best + 1)
            open_to = (2 * counts > finest) & (counts <= finest)
        elif best and separation[best] < STRONG:
            open_to |= (counts > best) & (counts <= 2 * (best + 1)) & (sharpness < SHARP)

    order = np.lexsort((-np.where(open_to, gap, separation), ~open_to))
    order = order[np.sort(np.unique(evidence.clusters[order], return_index=True)[1])][:SHOWN]
    columns = (each[order].tolist() for each in (evidence.clusters, gap, separation, sharpness))
    return tuple(Candidate(*row) for row in zip(*columns, strict=True))


def gather(backend: Backend, graph: Graph, settings: Settings, solve: Solver) -> Evidence:
    """Solve once, break the graph into fragments, and merge those one by one."""
    rows = len(graph.vertex_of_row)
    most = max(1, min(settings.max_clusters, graph.size // 3))
    component = connected_components(backend, graph.weights)[0].take(graph.vertex_of_row)
    sizes = to_host(backend.xp.bincount(component))
    pieces = int(np.clip((sizes >= max(3, SMALL * rows / most)).sum(), 1, most))
    problem = pose_problem(backend, graph, pieces, settings.regularization)
    laplacian, copies = problem.laplacian, problem.copies.astype(np.float64)
    # A graph that is too large to have been a sample gets rough eigenvalues, which cost far less.
    rough = graph.size > _sample_size(settings)
    spectrum = solve(laplacian, 2, most + 1) if rough else solve(laplacian, most + 1, 0)
    most = most if spectrum.values[1] < NO_COMMUNITY else 1
    rise = spectrum.values[: most + 1] - spectrum.values[0]

    count = min(most + max(8, most // 2), graph.size)
    fragments = fragment(backend, spectrum, copies, count, np.random.default_rng(settings.seed))
    groups, found = quotient(laplacian, fragments, count, copies), []
    for k in range(most, 0, -1):
        groups = agglomerate(groups, k)[1]
        escape, size = groups.links.sum(axis=1) / groups.volume, groups.size
        share = groups.volume / groups.volume.sum()
        real = (size >= min(ISLAND_ROWS, SMALL * size.mean())).sum()
        found.append((escape.max(), escape.sum(), share @ (1 - escape - share), size.max(), real))
    worst, cut, modularity, largest, clusters = np.array(found[::-1]).T

    counts, after = np.arange(1, most + 1), rise[1:]
    separation = after / np.maximum(np.maximum(worst, rise[:-1]), after / MOST_SEPARATION + 1e-300)
    separation[0] = 0
    # Measured on single blobs of every dimension. Few points to a cluster leave more to chance.
    chance = 1.25 + 1 / np.sqrt(counts) + (graph.neighbors is not None) * 15 * counts / rows
    if _is_line(graph):
        chance += STRONG
    network = graph.neighbors is None and graph.features is None
    network &= bool((laplacian.leak > 0).all() or rise[1] > EXPANDER)
    cuts = cut, np.cumsum(np.sqrt(rise[:-1])), modularity, largest / float(copies.sum())
    return Evidence(np.diff(rise), separation, chance, *cuts, clusters.astype(int), network)


def _sample_size(settings: Settings) -> int:
    return POINTS_PER_CLUSTER * max(settings.max_clusters, 100)


def _is_line(graph: Graph) -> bool:
    return graph.points is not None and graph.points.values.shape[1] == 1


def _graph_to_count(backend: Backend, graph: Graph, settings: Settings) -> Graph:
    """The graph itself, or a new one on a sample of a large table, or of a single feature."""
    if (
        graph.points is None
        or graph.features is not None
        or settings.affinity not in NEIGHBOR_AFFINITIES
    ):
        return graph
    rows, size = len(graph.vertex_of_row), _sample_size(settings)
    count = settings.n_neighbors
    if _is_line(graph) and count is None and rows > 2:
        size, count = size // 10, max(2, min(LINE_NEIGHBORS, rows // 3))
    elif rows <= size:
        return graph
    chosen = np.random.default_rng(settings.seed).choice(rows, min(rows, size), replace=False)
    points = graph.points.values[graph.points.point_of_row.take(backend.asarray(np.sort(chosen)))]
    return build_graph(
        backend, points, Settings(n_neighbors=count, weighting=settings.weighting), {}
    )
