"""Recursive bisection, and the tree that it leaves (Shi and Malik, 2000).

Each part is solved on its own. Its second eigenvector alone would often cut off an island, or cut
through one of many equal clusters. So a few vectors break the part into fragments, and every way
to share those between two sides is tried.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpuspectral.backends import Array, Backend, to_host
from gpuspectral.eigen.solve import Spectrum
from gpuspectral.graph.laplacian import Laplacian, normalized_laplacian
from gpuspectral.labels.cuts import conductances, subgraph
from gpuspectral.labels.embedding import diffusion_scales, row_squares, unit_rows
from gpuspectral.labels.kmeans import draw_sample, fit_centres
from gpuspectral.labels.refinement import quotient, vote

EXTRA = 6
"""Vectors beyond the first two. Good from 2 to 6."""

FRAGMENTS = 11
"""They can be shared in 1,023 ways."""

SMALL = 0.4
"""A side under this share of an average cluster pays by the square of what it lacks."""

MOST_PENALTY = 8
"""But no more than this, or a small cluster could not survive beside a huge one."""

CLEAN = 0.02
CLEAN_ROOT = 0.005
"""A cut under these shares of the part's last eigenvalue, or of its root, is as good as none.
So an island takes a split only when the rest offers nothing but cuts through an even cloud."""

SIZE_POWER = 0.3
"""Of two equal cuts, the one in the larger part mends more pairs of rows. Good from 0 to 0.5."""

STRENGTH = (0.01, 6.0)
"""Bounds on a split's height in the dendrogram, so that heights differ and are finite."""

Solver = Callable[[Laplacian, int, int], Spectrum]
"""``(laplacian, wanted, extra) ->`` its lowest eigenpairs."""


@dataclass(frozen=True)
class Tree:
    """The k - 1 splits that made k clusters, the last one first, as SciPy lists merges.

    Nodes below k are the clusters, by label. Node ``k + i`` is the part that split i divided.
    """

    children: np.ndarray
    """(k - 1, 2) nodes."""

    sizes: np.ndarray
    """The rows in the part that was split."""

    eigenvalues: np.ndarray
    """The second eigenvalue of that part's normalized Laplacian, as it was solved."""

    conductances: np.ndarray
    """The split's cut over its smaller side's volume, within the part."""

    linkage: np.ndarray
    """(k - 1, 4) for ``scipy.cluster.hierarchy``, with the clusters as observations. Each split
    stands above the next by ``-log10(conductance)``."""


@dataclass(frozen=True)
class Splits:
    """Split i took part ``i + 1`` out of part ``parents[i]``."""

    labels: Array
    parents: list[int]
    eigenvalues: list[float]
    conductances: list[float]
    spectrum: Spectrum
    """Of the whole graph."""

    def tree(self, label_of_part: np.ndarray, sizes: np.ndarray) -> Tree:
        """The tree over the final labels, given the rows that each of those has."""
        node, leaves, rows = label_of_part.tolist(), [1] * len(sizes), sizes.tolist()
        children = np.zeros((len(self.parents), 2), int)
        for pair, (index, parent) in zip(children, [*enumerate(self.parents)][::-1], strict=True):
            pair[:] = sorted((node[parent], node[index + 1]))
            node[parent] = len(rows)
            for totals in (leaves, rows):
                totals.append(totals[pair[0]] + totals[pair[1]])
        values, cuts = np.array(self.eigenvalues[::-1]), np.array(self.conductances[::-1])
        heights = np.cumsum(np.clip(-np.log10(cuts + 1e-300), *STRENGTH))
        linkage = np.column_stack([children, heights, leaves[len(sizes) :]])
        return Tree(children, np.array(rows[len(sizes) :], int), values, cuts, linkage)


@dataclass(frozen=True)
class _Part:
    """Some vertices, with the best way to split them."""

    members: Array
    laplacian: Laplacian
    eigenvalue: float = 0.0
    cost: float = np.inf
    side: Array = None


def split_recursively(
    laplacian: Laplacian,
    copies: Array,
    piece: Array,
    count: int,
    solve: Solver,
    rng: np.random.Generator,
) -> Splits:
    """Make ``count`` parts, the cheapest split first. Vertices with no copies join the smallest.

    ``piece`` is each vertex's connected component, from before any joining.
    """
    backend, xp = laplacian.backend, laplacian.backend.xp
    copies = copies.astype(np.float64)
    small = SMALL * float(copies.sum()) / count
    adrift = 2 * backend.segment_sum(copies, piece, laplacian.size).take(piece) < small
    adrift &= bool(4 * (copies @ adrift) < copies.sum())

    def examine(members: Array, within: Laplacian, chosen: Array) -> _Part:
        members, within = members[chosen], _restrict(within, chosen)
        if within.size < 2:
            return _Part(members, within)
        return _examine(members, within, solve(within, 2, EXTRA), copies, adrift, small, solve, rng)

    labels, spectrum = xp.zeros(laplacian.size, np.int32), solve(laplacian, 2, EXTRA)
    found = Splits(labels, [], [], [], spectrum)
    everyone = xp.arange(laplacian.size)
    if count == 1:
        return found
    parts = [_examine(everyone, laplacian, spectrum, copies, adrift, small, solve, rng)]
    while True:
        index, part = min(enumerate(parts), key=lambda entry: entry[1].cost)
        if part.side is None:
            break
        side, counted = part.side > 0, copies.take(part.members) > 0
        labels[part.members[side]] = len(parts)
        found.parents.append(index)
        found.eigenvalues.append(part.eigenvalue)
        found.conductances.append(conductances(backend, part.laplacian.weights, part.side, 2)[0])
        if len(parts) + 1 == count:
            break
        parts[index] = examine(part.members, part.laplacian, counted & ~side)
        parts.append(examine(part.members, part.laplacian, counted & side))
    labels[copies == 0] = int(backend.segment_sum(copies, labels, len(found.parents) + 1).argmin())
    return found


def fragment(
    backend: Backend, spectrum: Spectrum, copies: Array, count: int, rng: np.random.Generator
) -> Array:
    """Break a graph into ``count`` compact groups, by one run of k-means on its diffusion map."""
    if count == len(copies):
        return backend.xp.arange(count, dtype=np.int32)
    embedding = unit_rows(backend, spectrum.vectors, diffusion_scales(spectrum.values))
    sample = draw_sample(backend, copies, row_squares(backend, spectrum.vectors), count // 2, rng)
    points = embedding.take(backend.asarray(sample.rows), axis=0)
    centres = fit_centres(backend, points, sample.weights, count, rng, 1)
    return backend.nearest_centre(embedding, centres[None])[0][0]


def _restrict(laplacian: Laplacian, chosen: Array) -> Laplacian:
    """The Laplacian of the chosen vertices alone. Each keeps its leak and any mass of its own."""
    backend = laplacian.backend
    weights = subgraph(backend, laplacian.weights, chosen)
    degree = backend.row_sums(weights)
    leak = backend.xp.where(degree > 0, laplacian.leak[chosen], laplacian.mass[chosen])
    own = (laplacian.mass - (laplacian.degree + laplacian.leak))[chosen]
    mass = degree + leak + own.clip(0) if bool(own.any()) else None
    return normalized_laplacian(backend, weights, leak, mass)


def _examine(
    members: Array,
    laplacian: Laplacian,
    spectrum: Spectrum,
    copies: Array,
    adrift: Array,
    small: float,
    solve: Solver,
    rng: np.random.Generator,
) -> _Part:
    """Find a part's best split. Where islands use up the vectors, make them leak and look again."""
    backend, copies = laplacian.backend, copies.take(members)
    views, islands = [spectrum], adrift.take(members)
    total = float(copies.sum())
    for _ in range(int(total / small)):
        # The squares in a row sum to one over the size of its island.
        squares = row_squares(backend, views[-1].vectors)
        found = squares * small > 2 * copies
        # In a part of a cluster's size, every row looks like that.
        if 4 * float(copies @ (found & ~islands)) <= total:
            islands |= found
        if float(squares @ islands) < EXTRA - 0.5:
            break
        leak = laplacian.leak + islands * laplacian.mass
        views[1:] = [solve(normalized_laplacian(backend, laplacian.weights, leak), 2, EXTRA)]

    rise = max(views[-1].values[-1] - views[-1].values[0], 0)
    clean = max(CLEAN * rise, CLEAN_ROOT * np.sqrt(rise))
    offers = [_best_sides(laplacian, view, copies, islands, small, clean, rng) for view in views]
    cost, side = min(offers, key=lambda offer: offer[0])
    if cost == np.inf:
        return _Part(members, laplacian)
    if bool((laplacian.leak > 0).all()):
        voted = vote(laplacian, side, 2)
        side = voted if 0 < float(copies @ voted) < total else side
    return _Part(members, laplacian, float(spectrum.values[1]), cost / total**SIZE_POWER, side)


def _best_sides(
    laplacian: Laplacian,
    spectrum: Spectrum,
    copies: Array,
    islands: Array,
    small: float,
    clean: float,
    rng: np.random.Generator,
) -> tuple[float, Array]:
    """The least cost of sharing a part's fragments between two sides, and each vertex's side.

    The cost is the normalized cut, plus what the sides leak beyond the part's first eigenvalue.
    That is the Rayleigh quotient of the split, by which regularization tells a fringe from a core.
    """
    backend, count = laplacian.backend, min(FRAGMENTS, laplacian.size)
    fragments = fragment(backend, spectrum, copies, count, rng)
    graph = quotient(laplacian, fragments, count, copies)
    own = backend.xp.stack([laplacian.mass, laplacian.leak, copies * ~islands], axis=1)
    sums = to_host(backend.segment_sum(own * (copies > 0)[:, None], fragments, count))

    sides = (np.arange(1, 2 ** (count - 1))[:, None] >> np.arange(count) & 1).astype(np.float64)
    sides = sides[(sides @ graph.size > 0) & ((1 - sides) @ graph.size > 0)]
    if not len(sides):
        return np.inf, None
    cut = np.einsum("ij,ij->i", sides @ graph.links, 1 - sides)
    both = np.stack([sides, 1 - sides])
    volume, leak, size = np.moveaxis(both @ sums, 2, 0)
    # Many islands do not add up to a cluster.
    size += (both * (graph.size - sums[:, 2])).max(axis=2).clip(max=small / 4)
    leaked = (leak / volume * volume[::-1]).sum(axis=0) / volume.sum(axis=0)
    cost = cut * (1 / volume).sum(axis=0) + (leaked - spectrum.values[0]).clip(0) + clean
    cost = (cost + 1e-30) * np.clip((small / size.min(axis=0)) ** 2, 1, MOST_PENALTY)
    return float(cost.min()), backend.asarray(sides[cost.argmin()], np.int32).take(fragments)
