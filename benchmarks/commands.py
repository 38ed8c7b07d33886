"""The command's part of ``features.py``: each job as a new process, beside a script that does it.

A race writes its files into the current folder.
"""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import io, sparse

from benchmarks.workloads import communities, flow_cycle, sheets

K = 6
SIZES = (1000, 20_000)

points = partial(sheets, dim=24, clusters=K, latent=8, gap=2.0, seed=5)
network = partial(communities, clusters=K, degree=14, mixing=0.25, seed=5)


@dataclass(frozen=True)
class Race:
    ours: Callable[[], Any]
    peer: Callable[[], Any]

    truth: np.ndarray | None = None
    """If both return labels."""


@dataclass(frozen=True)
class Feature:
    name: str
    peer: str
    sizes: tuple[int, ...]
    race: Callable[[int], Race]


READERS = {
    "points.csv": "X = pd.read_csv(file).to_numpy()",
    "points.csv.gz": "X = pd.read_csv(file).to_numpy()",
    "points.txt": "X = np.loadtxt(file)",
    "points.parquet": "X = pd.read_parquet(file).to_numpy()",
    "points.npy": "X = np.load(file)",
    "points.npz": "X = np.load(file)['X']",
    "graph.csv": (
        "import scipy.sparse as sp; E = pd.read_csv(file).to_numpy(); n = E.max() + 1;"
        "X = sp.csr_matrix((np.ones(len(E)), tuple(E.T)), (n, n))"
    ),
    "graph.mtx": "import scipy.io; X = scipy.io.mmread(file).tocsr()",
    "graph.npz": "import scipy.sparse as sp; X = sp.load_npz(file)",
}

CLUSTER = (
    f"from sklearn.cluster import SpectralClustering as S; y = S({K}, eigen_solver='lobpcg', "
    "n_jobs=-1, affinity='nearest_neighbors' if type(X) is np.ndarray else 'precomputed')"
    ".fit_predict(X)"
)
VOTE = (
    "from sklearn.neighbors import KNeighborsClassifier as C; y = pd.read_csv('out/labels.csv');"
    "y = C(10, n_jobs=-1).fit(X, y.cluster).predict(X)"
)
BISECT = (
    "from scipy.sparse import csgraph, linalg; L = csgraph.laplacian(X, normed=True);"
    "y = linalg.eigsh(L, 2, which='SA', tol=1e-3)[1][:, 1] > 0"
)
RANK = (
    "import networkx as nx; y = nx.pagerank(nx.from_scipy_sparse_array(X, create_using=nx.DiGraph))"
)
WALK = "y = np.eye(1, n)[0]; d = np.maximum(X.sum(1).A1, 1)\nfor _ in range(50): y = X.T @ (y / d)"
FLOW = (
    "from scipy.sparse.linalg import eigsh; from sklearn.cluster import KMeans;"
    f"V = eigsh(1j * (X - X.T), {K}, tol=1e-3)[1];"
    f"y = KMeans({K}).fit_predict(np.c_[V.real, V.imag])"
)


def python(*arguments: str) -> None:
    command = [sys.executable, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} failed: {done.stderr}")


def gpuspectral(line: str) -> None:
    python("-m", "gpuspectral", *line.split())


def write(file: str, data: Any) -> None:
    if file == "graph.csv":
        pd.DataFrame(np.c_[data.nonzero()], columns=["source", "target"]).to_csv(file, index=False)
    elif sparse.issparse(data):
        (io.mmwrite if file.endswith("mtx") else sparse.save_npz)(file, data)
    else:
        table = pd.DataFrame(data).add_prefix("x")
        writers = {
            "txt": partial(np.savetxt, X=data, fmt="%.6g"),
            "npy": partial(np.save, arr=data),
            "npz": partial(np.savez, X=data),
            "parquet": table.to_parquet,
        }
        writers.get(file.rpartition(".")[2], partial(table.to_csv, index=False))(file)


def job(
    name: str, file: str, line: str, peer: str, script: str, make: Callable | None = None
) -> Feature:
    def race(n: int) -> Race:
        write(file, (make or (network if file.startswith("graph") else points))(n)[0])
        if line.startswith("predict"):
            gpuspectral(f"cluster {file} -k {K} -o out --save-model --device cpu")
        steps = "import numpy as np, pandas as pd", f"file = {file!r}", READERS[file], script
        whole = "\n".join([*steps, "pd.Series(y).to_csv('peer.csv')"])
        return Race(
            partial(gpuspectral, f"{line} {file} --device cpu"), partial(python, "-c", whole)
        )

    return Feature(f"command {name}", f"pandas, {peer}", SIZES, race)


def features() -> Iterator[Feature]:
    """Each ``cluster`` job writes its report too, which the peers do not."""
    line = f"cluster -k {K} -o out"
    for file in READERS:
        options = " --graph" * file.startswith("graph")
        yield job(f"cluster {file}", file, line + options, "scikit-learn", CLUSTER)
    yield job("-k auto", "points.csv", "cluster -k auto -o out", "scikit-learn told k", CLUSTER)
    flow = partial(flow_cycle, clusters=K, degree=30, seed=5)
    yield job("--directed", "graph.csv", f"{line} --directed", "ARPACK, KMeans", FLOW, flow)
    predict = "predict -o new.csv out/model.npz"
    yield job("predict", "points.csv", predict, "KNeighborsClassifier", VOTE)
    yield job("bisect", "graph.csv", "bisect -o out.csv", "ARPACK", BISECT)
    yield job("rank", "graph.csv", "rank -o out.csv", "NetworkX", RANK)
    yield job("walk", "graph.csv", "walk -o out.csv --start 0 --steps 50", "SciPy", WALK)
