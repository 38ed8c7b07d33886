"""Labelled data in a folder of ``.npz`` files, and the one way it is scored."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

Labelled = tuple[str, Any, np.ndarray]
"""A name, the points or adjacency matrix, and one row per reference labelling (-1: unscored)."""

Method = Callable[[Any, int], np.ndarray]
"""From points or an adjacency matrix, and a number of clusters, to labels."""


def load(folder: Path) -> Iterator[Labelled]:
    """Yield every set in a folder. Graphs come undirected, unweighted and without loops."""
    for file in sorted(folder.glob("*.npz")):
        with np.load(file) as stored:
            truths = np.atleast_2d(stored["y"])
            if "X" in stored:
                yield file.stem, stored["X"].astype(float), truths
            else:
                yield file.stem, adjacency(stored["edges"], truths.shape[1]), truths


def adjacency(edges: np.ndarray, n: int) -> sparse.csr_matrix:
    source, target = edges[edges[:, 0] != edges[:, 1]].T
    half = sparse.csr_matrix((np.ones(len(source)), (source, target)), shape=(n, n))
    return (half + half.T).sign()


def score(cluster: Method, data: Any, truths: np.ndarray) -> float:
    """The best adjusted Rand index over the reference labellings, each with its true k."""
    counts = [len(np.unique(truth[truth >= 0])) for truth in truths]
    found = {k: np.asarray(cluster(data, k)) for k in set(counts)}
    return max(
        adjusted_rand_score(truth[truth >= 0], found[k][truth >= 0])
        for truth, k in zip(truths, counts, strict=True)
    )
