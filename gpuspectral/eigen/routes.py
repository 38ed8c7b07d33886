"""The ways to a Laplacian's lowest eigenpairs, from the fastest to the most careful."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuspectral.backends import Array
from gpuspectral.eigen.chebyshev import filtered_pairs
from gpuspectral.eigen.lobpcg import lobpcg
from gpuspectral.eigen.multilevel import build_hierarchy, in_float64, preconditioner
from gpuspectral.eigen.nested import MOST_ITERATIONS, is_tiny, nested_pairs
from gpuspectral.eigen.outline import Outline, outline_spectrum
from gpuspectral.eigen.ritz import Goal, Pairs, in_tiles, random_block
from gpuspectral.graph.laplacian import Laplacian

CROWDED = 0.15
"""If the block spans less than this, the graph coarsens well, and a coarse start pays."""

FLAT = 0.2
"""If the unwanted spectrum is narrower, as for wide kernels, any filter overflows float32."""

MOST_PRODUCTS = 500
"""From a random start. A graph that needs more is better served by multigrid."""

MOST_PLAIN_ITERATIONS = 60
"""Of LOBPCG without multigrid."""


def attempts(
    laplacian: Laplacian, goal: Goal, width: int, solver: str | None, rng: np.random.Generator
) -> Iterator[tuple[str, Goal, Pairs]]:
    """Each method's name, the goal that it is held to, and its result. Stop at a good one."""
    floor = float(laplacian.leak.sum() / laplacian.mass.sum())  # The first value is at most this.
    outline = outline_spectrum(laplacian, width, rng, floor + CROWDED)
    outline = replace(outline, lowest=min(outline.lowest, floor))
    crowded = outline.block_end < floor + CROWDED
    bulk = max(float(outline.highest - outline.block_end), 1e-3)
    goal = goal if crowded else replace(goal, bulk=bulk)

    def from_noise(outline: Outline) -> Pairs:
        first = outline.first_filter(laplacian.size, width)
        block = _noise(laplacian, width, rng)
        return filtered_pairs(laplacian, block, first, goal, MOST_PRODUCTS, rng)

    def plain(block: Array) -> Pairs:
        return lobpcg(laplacian, block, lambda r, _: r / bulk, goal, MOST_PLAIN_ITERATIONS, rng)

    if solver == "arpack":
        from gpuspectral.eigen.arpack import arpack_start

        # Its other columns are noise, and converge to whatever ARPACK has missed.
        block = _noise(laplacian, width, rng)
        if crowded:
            hierarchy = build_hierarchy(laplacian, width)
            arpack_start(laplacian, block, goal.wanted, is_tiny(hierarchy.values[:width]), rng)
            cycle, most = preconditioner(hierarchy), MOST_ITERATIONS[laplacian.dtype.name]
            yield "arpack", goal, lobpcg(laplacian, block, cycle, goal, most, rng)
        else:
            arpack_start(laplacian, block, goal.wanted, False, rng)
            yield "arpack", goal, plain(block)
    if solver != "amg" and not crowded:
        if solver == "lobpcg" or bulk < FLAT:
            yield "lobpcg", goal, plain(_noise(laplacian, width, rng))
        else:
            yield "chebyshev", goal, from_noise(outline)

    hierarchy = build_hierarchy(laplacian, width)
    method, pairs = nested_pairs(hierarchy, goal, width, rng, crowded and solver is None)
    if method == "chebyshev" and hierarchy.lost < goal.margin * pairs.values[goal.wanted - 1]:
        # Coarsening hid an island that belongs among the wanted, and no filter would soon find it.
        pairs = from_noise(Outline(pairs.values[0], 1.5 * goal.edge(pairs.values), 2.0))
    yield method, goal, pairs
    if laplacian.dtype == np.float32 or method != "lobpcg":
        hierarchy = in_float64(hierarchy)
        laplacian, cycle = hierarchy.levels[0].laplacian, preconditioner(hierarchy)
        block, most = pairs.vectors.astype(np.float64), MOST_ITERATIONS["float64"]
        yield "lobpcg", goal, lobpcg(laplacian, block, cycle, goal, most, rng)


def _noise(laplacian: Laplacian, width: int, rng: np.random.Generator) -> Array:
    """A random start that is stronger on hubs, as the eigenvectors are."""
    backend = laplacian.backend
    block = random_block(laplacian, width, rng)
    height = backend.xp.sqrt(backend.xp.diff(laplacian.weights.indptr).astype(block.dtype) + 1)

    def weigh(part: slice) -> None:
        block[part] *= height[part, None]

    in_tiles(backend, weigh, block)
    return block
