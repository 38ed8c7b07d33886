"""How far ``eigenvalues_`` are from ARPACK's, without regularization. The target is 2%.

python -m benchmarks.eigenvalues [DATA_FOLDER] [--device DEVICE]
"""

from __future__ import annotations

import argparse
from pathlib import Path
from time import perf_counter

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import eigsh

import gpuspectral as gs
from benchmarks.results import figure, header, row
from benchmarks.suites import adjacency
from benchmarks.workloads import communities

TARGET = 0.02
"""Of the largest wanted eigenvalue."""


def arpack_values(graph: sparse.csr_matrix, count: int) -> np.ndarray:
    """The lowest eigenvalues of the normalized Laplacian, as the highest of ``I - L``."""
    walk = (sparse.identity(graph.shape[0]) - laplacian(graph.astype(float), normed=True)).tocsr()
    start = np.random.default_rng(0).normal(size=graph.shape[0])
    options = {"v0": start, "ncv": max(40, 3 * count), "tol": 1e-6, "return_eigenvectors": False}
    return np.sort(1 - eigsh(walk, count, which="LA", **options))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="a folder that holds meshes/*.npz")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    cases = {"communities(20_000)": (communities(20_000)[0], 32)}
    for file in sorted(options.data.glob("meshes/*.npz")) if options.data else []:
        edges = np.load(file)["edges"]
        cases[file.stem] = adjacency(edges, int(edges.max()) + 1), 8
    if options.data and len(cases) == 1:
        parser.error(f"{options.data} holds no meshes/*.npz")

    print(header("Graph", "Vertices", "k", "Worst error", "Whole fit, s", "ARPACK, s"))
    worst = 0.0
    for name, (graph, k) in cases.items():
        model = gs.SpectralClustering(
            k, affinity="precomputed", regularization=0, device=options.device, random_state=0
        ).fit(graph)
        began = perf_counter()
        found = model.fit(graph).eigenvalues_[:k]
        between = perf_counter()
        true = arpack_values(graph, k)
        times = between - began, perf_counter() - between
        error = np.abs(found - true).max() / true[-1]
        worst = max(worst, error)
        print(row(name, f"{graph.shape[0]:,}", k, f"{error:.3%}", *map(figure, times)), flush=True)
    raise SystemExit(f"Over the target of {TARGET:.0%}." if worst > TARGET else 0)


if __name__ == "__main__":
    main()
