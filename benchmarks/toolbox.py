"""The toolbox beside its nearest peers, as Markdown tables.

python -m benchmarks.toolbox DATA_FOLDER [bisect balanced recursive auto pagerank walks directed]
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigs, eigsh
from scipy.spatial import Delaunay
from sklearn.cluster import KMeans
from sklearn.manifold import spectral_embedding
from sklearn.metrics import adjusted_rand_score

import gpuspectral as gs
from benchmarks import suites
from benchmarks.workloads import communities, flow_cycle

Table = Iterator[tuple[Any, ...]]
"""A header, then rows."""


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """The result and the best time of up to five runs, which stop after two seconds."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 2:
        began = perf_counter()
        result = work()
        times.append(perf_counter() - began)
    return result, min(times)


def fit(data: Any, k: int | str, **settings: Any) -> np.ndarray:
    settings.setdefault("affinity", "precomputed" if sparse.issparse(data) else "auto")
    return gs.SpectralClustering(k, random_state=0, **settings).fit_predict(data)


def mesh(folder: Path, name: str) -> sparse.csr_matrix:
    edges = np.load(folder / "meshes" / f"{name}.npz")["edges"]
    return suites.adjacency(edges, edges.max() + 1)


def triangles(n: int) -> sparse.csr_matrix:
    """The Delaunay triangulation of random points, numbered strip by strip."""
    points = np.random.default_rng(0).random((n, 2))
    corners = Delaunay(points[np.lexsort((points[:, 0], points[:, 1] // 0.01))]).simplices
    return suites.adjacency(np.r_[corners[:, :2], corners[:, 1:], corners[:, ::2]], n)


def web(n: int, stray: float) -> sparse.csr_matrix:
    """Ten links a page: the share ``stray`` to any page by popularity, the rest within a site.

    Every tenth page has no links. With few strays the walk mixes slowly, as on the real web.
    """
    rng = np.random.default_rng(0)
    source = np.flatnonzero(np.arange(n) % 10).repeat(10)
    near = source // 100 * 100 + rng.integers(100, size=len(source))
    far = rng.permutation(n)[(n * rng.random(len(source)) ** 3).astype(int)]
    target = np.where(rng.random(len(source)) < stray, far, near)
    return sparse.csr_matrix((rng.random(len(source)), (source, target)), shape=(n, n))


def cut(weights: sparse.csr_matrix, labels: np.ndarray) -> int:
    edges = weights.tocoo()
    return int((labels[edges.row] != labels[edges.col]).sum() // 2)


def bisect(folder: Path) -> Table:
    yield "Graph", "Vertices", "Seconds", "scikit-learn's vector", "With"
    for name, weights, solver in (
        ("`mesh_4elt`", mesh(folder, "mesh_4elt"), "arpack"),
        ("`communities`", communities(200_000, 2)[0], "lobpcg"),
        ("triangles", triangles(1_000_000), "amg"),
    ):
        peer = partial(spectral_embedding, n_components=1, eigen_solver=solver, random_state=0)
        times = (timed(partial(way, weights))[1] for way in (gs.bisect, peer))
        yield name, weights.shape[0], *times, f"`{solver}`"


def balanced(folder: Path) -> Table:
    import pymetis

    yield "Graph", "Vertices", "Parts", "Edges cut", "METIS cuts", "Seconds", "METIS seconds"
    for name, weights, counts in (
        ("`mesh_4elt`", mesh(folder, "mesh_4elt"), (2, 8, 100)),
        ("`mesh_mdual`", mesh(folder, "mesh_mdual"), (2, 8, 100)),
        ("triangles", triangles(1_000_000), (13,)),
        ("`communities`", communities(100_000)[0], (32,)),
    ):
        adjacency = pymetis.CSRAdjacency(weights.indptr, weights.indices)
        for k in counts:
            labels, ours = timed(partial(fit, weights, k, assign_labels="balanced"))
            (edges, _), theirs = timed(partial(pymetis.part_graph, k, adjacency))
            yield name, len(labels), k, cut(weights, labels), edges, ours, theirs


def recursive(folder: Path) -> Table:
    yield "Suite", "Mean ARI, recursive", "Mean ARI, default"
    ways = partial(fit, assign_labels="recursive"), fit
    for suite in ("battery", "points", "graphs"):
        sets = list(suites.load(folder / suite))
        yield f"`{suite}`", *(np.mean([suites.score(way, *s[1:]) for s in sets]) for way in ways)


def auto(folder: Path) -> Table:
    yield "Set", "True k", "Chosen k", "ARI", "ARI at the true k"
    scores = []
    for name, data, truths in suites.load(folder / "points"):
        labels = fit(data, "auto")
        scores.append([suites.score(way, data, truths) for way in (lambda *_, y=labels: y, fit)])
        yield f"`{name}`", len(np.unique(truths[0][truths[0] >= 0])), labels.max() + 1, *scores[-1]
    yield "mean", "", "", *np.mean(scores, axis=0)


def power_iteration(links: sparse.csr_matrix, lean: bool, damping: float = 0.85) -> np.ndarray:
    """PageRank in SciPy, with our rule for stopping.

    The plain form normalizes the matrix first, as NetworkX does. The lean one never copies it.
    """
    degree = links @ np.ones(links.shape[0])
    scale = damping / np.where(degree > 0, degree, np.inf)
    walk, ranks = (
        links if lean else sparse.diags(scale) @ links,
        np.full(len(scale), 1 / len(scale)),
    )
    while True:
        before, ranks = ranks, (ranks * scale if lean else ranks) @ walk
        ranks += (1 - ranks.sum()) / len(ranks)
        if np.abs(ranks - before).sum() <= 1e-6 * (1 - damping) / damping:
            return ranks


def pagerank(folder: Path) -> Table:
    yield "Graph", "Links", "Seconds", "Plain SciPy", "Lean SciPy", "L1 difference"
    peers = partial(power_iteration, lean=False), partial(power_iteration, lean=True)
    for name, links in (
        ("web, 5% strays", web(2000, 0.05)),
        ("web, 5% strays", web(1_000_000, 0.05)),
        ("web, all strays", web(1_000_000, 1.0)),
        ("`communities`", communities(300_000)[0]),
    ):
        ranks, times = zip(
            *(timed(partial(way, links)) for way in (gs.pagerank, *peers)), strict=True
        )
        yield name, links.nnz, *times, f"{np.abs(ranks[0] - ranks[1]).sum():.0e}"


def repeated_products(links: sparse.csr_matrix, steps: int) -> np.ndarray:
    degree, shares = links @ np.ones(links.shape[0]), np.ones(links.shape[0]) / links.shape[0]
    scale, stay = 1 / np.where(degree > 0, degree, np.inf), degree == 0
    for _ in range(steps):
        shares = (shares * scale) @ links + shares * stay
    return shares


def leading_vector(links: sparse.csr_matrix) -> np.ndarray:
    walk = sparse.diags(1 / links.sum(axis=1).A1) @ links
    vector = eigs(walk.T, 1, which="LR", tol=1e-10, rng=0)[1][:, 0].real
    return vector / vector.sum()


def walks(folder: Path) -> Table:
    yield "Task", "Links", "Seconds", "SciPy seconds", "L1 difference"
    for n in (1000, 300_000):
        links = flow_cycle(n, 5)[0]
        for task, *ways in (
            (
                "`spread`, 20 steps",
                partial(gs.spread, start=np.ones(n), steps=20),
                partial(repeated_products, steps=20),
            ),
            ("`stationary_distribution`", gs.stationary_distribution, leading_vector),
        ):
            (ours, fast), (theirs, slow) = (timed(partial(way, links)) for way in ways)
            yield task, links.nnz, fast, slow, f"{np.abs(ours - theirs).sum():.0e}"


def hermitian_peer(links: sparse.csr_matrix, k: int) -> np.ndarray:
    """The method of the paper, from SciPy's and scikit-learn's parts."""
    scale = sparse.diags(1 / np.sqrt((links + links.T).sum(axis=1).A1))
    matrix = 1j * (scale @ (links - links.T) @ scale)
    vectors = eigsh(matrix, (k - 1) // 2, which="LA", tol=1e-2, rng=0)[1]
    return KMeans(k, random_state=0).fit_predict(np.hstack([vectors.real, vectors.imag]))


def directed(folder: Path) -> Table:
    yield "Vertices", "k", "ARI", "Seconds", "SciPy's ARI", "SciPy seconds"
    for n, k in ((1000, 3), (30_000, 3), (30_000, 4), (30_000, 5), (300_000, 5)):
        links, truth = flow_cycle(n, k)
        runs = (
            timed(partial(way, links, k))
            for way in (partial(fit, affinity="directed"), hermitian_peer)
        )
        yield (
            n,
            k,
            *(x for labels, time in runs for x in (adjusted_rand_score(truth, labels), time)),
        )


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if value < 0.01 else f"{value:.3f}"
    return value if isinstance(value, str) else f"{value:,}"


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # The peers' complaints about tolerances.
    tables = {
        each.__name__: each
        for each in (bisect, balanced, recursive, auto, pagerank, walks, directed)
    }
    for name in sys.argv[2:] or tables:
        print(f"\n{name}\n")
        for index, row in enumerate(tables[name](Path(sys.argv[1]))):
            print("|", " | ".join(map(cell, row)), "|", flush=True)
            if not index:
                print("|" + " --- |" * len(row))
