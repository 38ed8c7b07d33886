"""Further awkward inputs of the kinds in ``hard_cases``, most with the default affinity."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from scipy import sparse

from tests.hard_cases import (
    Case,
    _blobs,
    _clique,
    _communities,
    _from_edges,
    _graph,
    _labels,
    _path,
    _reweighted,
    _with_ignored,
)


def cases(seed: int) -> Iterator[Case]:
    """Yield every case. The seed changes the numbers, never the names or their order."""
    families = (_copies, _islands, _small_clusters, _densities, _fringes, _odd_graphs, _many_pieces)
    for index, family in enumerate(families):
        yield from family(np.random.default_rng([seed, 100 + index]))


def _default(name: str, x: np.ndarray, y: np.ndarray, why: str, min_ari: float = 0.95) -> Case:
    return Case(name, x, {"n_clusters": int(y.max()) + 1}, y, min_ari, None, why)


def _copies(rng: Generator) -> Iterator[Case]:
    x, y = _blobs(rng, dim=4, gap=7.5)
    x, y = np.vstack([x, np.full((400, 4), -9.0)]), np.r_[y, [3] * 400]
    yield _default("one_cluster_is_one_repeated_row", x, y, "Copies count, though they merge.")

    x, y = _blobs(rng, gap=7.5)
    rows = np.repeat(np.arange(len(y)), np.minimum(rng.zipf(2, len(y)), 40))
    yield _default("uneven_copies", x[rows], y[rows], "An often repeated row is no cluster.")

    x, y = _blobs(rng, [80] * 3, gap=9)
    x, y = np.repeat(x, 20, axis=0), np.repeat(y, 20)
    why = "Each row's neighbours are its own jittered copies, and the blobs nearly touch."
    yield _default("jittered_copies_of_close_blobs", x + rng.normal(0, 1e-3, x.shape), y, why)

    x, y = _blobs(rng, gap=8)
    rows = np.repeat(np.arange(len(y)), np.where(rng.random(len(y)) < 0.05, 25, 1))
    x = x[rows] + rng.normal(0, 1e-4, (len(rows), x.shape[1]))
    yield _default("some_rows_have_jittered_copies", x, y[rows], "Tight knots lie in the blobs.")

    x, y = _blobs(rng, [1500] * 3, dim=2, gap=0)
    x = np.rint(x + 9 * np.c_[y, y % 2])
    yield _default(
        "rounded_to_a_coarse_grid", x, y, "Few rows are distinct, and all distances tie."
    )

    y = rng.permutation(_labels([90, 50, 30, 5, 1]))
    why = "Each of five distinct rows is a cluster, however rare."
    yield _default("as_many_distinct_rows_as_clusters", rng.normal(size=(5, 3))[y], y, why, 1.0)

    x, y = _blobs(rng, gap=5.5)
    why = "A row inside a blob is no cluster, however often it is repeated."
    spiked = np.vstack([x, np.tile(x[y == 0].mean(axis=0), (900, 1))])
    yield _default("one_inner_row_is_half_the_data", spiked, np.r_[y, [0] * 900], why, 0.9)

    settings = {"n_clusters": 3, "metric": "cosine"}
    padded, truth = np.vstack([x, np.zeros((300, 8))]), _with_ignored(y, 300)
    why = "Zero rows have no direction, and take no label however many they are."
    yield Case("many_zero_rows", padded, settings, truth, 0.9, None, why)
    wide = sparse.hstack([sparse.csr_matrix(padded), sparse.csr_matrix((1200, 5000))], "csr")
    yield Case("many_empty_sparse_rows", wide, settings, truth, 0.9, None, why)

    x, y = _blobs(rng, dim=50, gap=6.5)
    far = np.repeat(2 + rng.normal(0, 0.1, (3, 50)), 100, axis=0)
    why = "Repeated rows that lie together are one cluster, not one each."
    yield _default("three_repeated_rows", np.vstack([x, far]), np.r_[y, [3] * 300], why, 0.9)


def _islands(rng: Generator) -> Iterator[Case]:
    for k, islands in ((2, 1), (3, 2), (3, 40)):
        x, y = _blobs(rng, [1000] * k, gap=6.5)
        far = np.repeat(rng.normal(0, 60, (islands, 8)), 18, axis=0)
        x = np.vstack([x, far + rng.normal(0, 0.1, far.shape)])
        why = "Islands leave a perfect gap in the spectrum, but the blobs offer a good cut."
        yield _default(f"{islands}_islands_and_{k}_blobs", x, _with_ignored(y, len(far)), why)

    y = _labels([150] * 16)
    x = 6.5 * np.column_stack(np.divmod(y, 4)) + rng.normal(size=(len(y), 2))
    far = np.repeat(rng.uniform(100, 900, (14, 2)), 13, axis=0) + rng.normal(0, 0.1, (182, 2))
    why = "Fourteen islands are too many to look past, and too few to be plainly debris."
    yield _default("14_islands_and_16_blobs", np.vstack([x, far]), _with_ignored(y, 182), why)

    x, y = _blobs(rng, [1000] * 3, gap=7)
    rows = np.repeat(rng.choice(len(y), 12, replace=False), 12)
    away = np.repeat(rng.normal(0, 2.5, (12, 8)), 12, axis=0) + rng.normal(0, 0.1, (144, 8))
    why = "Twelve tight knots hang on to the blobs by a few one-way edges."
    yield _default("tethered_islands", np.vstack([x, x[rows] + away]), _with_ignored(y, 144), why)

    w, y = _communities(rng, [800] * 3, across=1.0)
    w = sparse.block_diag([w] + [_clique(15)] * 20, format="lil")
    w[len(y) + 15 * np.arange(20), rng.integers(len(y), size=20)] = 1
    why = "Twenty cliques, as well linked inside as the communities, each hang by one edge."
    yield _graph("tethered_cliques", w.tocsr(), _with_ignored(y, 300), why)

    x, y = _blobs(rng, [500] * 3, dim=3, gap=7)
    wild = 30 * rng.standard_cauchy((60, 3))
    why = "Single outliers lie at every scale of distance."
    yield _default("heavy_tailed_outliers", np.vstack([x, wild]), _with_ignored(y, 60), why)

    x, y = _blobs(rng, [600] * 3, gap=40)
    home = np.repeat(np.arange(9) % 3, 18)
    knots = np.eye(3, 8)[home] * 28 + np.repeat(rng.normal(0, 3, (9, 8)), 18, axis=0)
    x = np.vstack([x, knots + rng.normal(0, 0.01, knots.shape)])
    yield _default("debris_follows_its_blob", x, np.r_[y, home], "Geometry places it.", 1.0)


def _small_clusters(rng: Generator) -> Iterator[Case]:
    for name, sizes in (("one", [3000, 25]), ("seven", [3000] + [25] * 7)):
        x, y = _blobs(rng, sizes, gap=25)
        why = "The large blob offers no good cut, so the small ones are the clusters."
        yield _default(f"{name}_small_beside_one_large", x, y, why, 1.0)

    angle = rng.uniform(0, 2 * np.pi, 1500)
    ring = 6 * np.c_[np.cos(angle), np.sin(angle)] + rng.normal(0, 0.3, (1500, 2))
    x = np.vstack([ring, rng.normal(0, 0.5, (60, 2)), rng.normal(15, 0.5, (40, 2))])
    why = "A ring is cheap to cut anywhere, which makes no cut a good one."
    yield _default("small_blobs_beside_a_ring", x, _labels([1500, 60, 40]), why, 1.0)

    w = sparse.block_diag([_communities(rng, [1000])[0], _clique(12)], format="csr")
    why = "One community and one small clique, apart."
    yield _graph("small_component_beside_an_expander", w, _labels([1000, 12]), why, 1.0)


def _many_pieces(rng: Generator) -> Iterator[Case]:
    for each, size in ((3, 300), (7, 150), (25, 30)):
        x, part = _blobs(rng, [size] * 4 * each, dim=2, gap=0)
        y, place = np.divmod(part, each)
        x += 30 * np.column_stack(np.divmod(place, 3)) + 2000 * np.column_stack(np.divmod(y, 2))
        why = "Each cluster is a distant group of separate blobs."
        yield _default(f"groups_of_{each}_pieces", x, y, why, 1.0)


def _densities(rng: Generator) -> Iterator[Case]:
    y = _labels([400] * 3)
    x = rng.normal(size=(1200, 2)) * np.array([1e-3, 1, 1e3])[y, None]
    x[:, 0] += np.array([0, 12, 12_000])[y]
    yield _default("spreads_differ_a_million_times", x, y, "Each blob is faint beside the last.")

    x, y = _blobs(rng, [1500, 200, 200], dim=3, gap=8)
    x[y == 0] = 0.01 * x[y == 0] + 30
    why = "The usual density is that of one tight blob; the other two touch."
    yield _default("sparse_blobs_beside_a_dense_one", x, y, why, 0.99)

    y = _labels([1200] * 3)
    x = np.c_[rng.uniform(0, 15, len(y)), y + rng.normal(0, 0.1, len(y))]
    noise = rng.uniform([0, -1], [15, 3], (50, 2))
    why = "Noise links three long bars, whose own slow modes come early."
    yield _default("bars_in_noise", np.vstack([x, noise]), _with_ignored(y, 50), why)


def _fringes(rng: Generator) -> Iterator[Case]:
    w, y = _communities(rng, [400] * 3, across=1.0)
    n, edges = len(y), w.tocoo()

    def hang(name: str, parts: list, why: str) -> Case:
        """The communities, with each part tied on by its first vertex."""
        extra = sparse.block_diag(parts, format="coo")
        roots = n + np.cumsum([0] + [part.shape[0] for part in parts[:-1]])
        rows = np.r_[edges.row, n + extra.row, roots]
        cols = np.r_[edges.col, n + extra.col, rng.integers(n, size=len(parts))]
        size = extra.shape[0]
        return _graph(name, _from_edges(n + size, rows, cols), _with_ignored(y, size), why)

    yield hang("dangling_paths", [_path(np.ones(39))] * 15, "A long path is nearly free to cut.")
    yield hang("three_dangling_cliques", [_clique(8)] * 3, "A clique hangs by a single edge.")
    yield hang("many_dangling_cliques", [_clique(6)] * 30, "They outnumber the spare vectors.")
    star = _from_edges(30, np.zeros(29, int), np.arange(1, 30))
    yield hang("dangling_stars", [star] * 12, "A star hangs by its hub.")

    pairs = sparse.block_diag([w] + [_clique(2)] * 900, format="csr")
    why = "Most vertices lie in stray pairs."
    yield _graph("mostly_debris", pairs, _with_ignored(y, 1800), why)

    hub = _from_edges(n + 1, np.r_[edges.row, [n] * n], np.r_[edges.col, np.arange(n)])
    yield _graph("one_vertex_knows_all", hub, _with_ignored(y, 1), "Every path has two steps.")

    heavy = _reweighted(w, np.exp(rng.normal(0, 1.5, w.nnz)))
    yield _graph("heavy_tailed_weights", heavy, y, "A heavy edge is an island of two.", 0.85)


def _odd_graphs(rng: Generator) -> Iterator[Case]:
    precomputed = {"affinity": "precomputed"}
    star = _from_edges(300, np.zeros(299, int), np.arange(1, 300))
    for name, w, k in (
        ("no_edges", sparse.csr_matrix((40, 40)), 3),
        ("one_edge", _from_edges(40, np.array([3]), np.array([7])), 4),
        ("complete_graph", _clique(250), 5),
        ("star", star, 6),
        ("nearly_one_cluster_per_vertex", _communities(rng, [10] * 3)[0], 29),
    ):
        why = "No partition is better than another, but every label must be used."
        yield Case(name, w, {"n_clusters": k, **precomputed}, None, None, None, why)

    x, y = _blobs(rng, [100] * 4, gap=8)
    x -= x.min()
    why = "All eigenvalues but the first are near one; only their order shows the clusters."
    yield _graph("nearly_uniform_kernel", x @ x.T, y, why)

    w, y = _communities(rng, [300] * 3)
    w = sparse.block_diag([w, _communities(rng, [300] * 2)[0] * 1e-12], format="csr")
    why = "Two components on different scales hold three and two communities."
    yield _graph("components_of_different_scales", w, _labels([300] * 5), why)
