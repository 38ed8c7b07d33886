"""Time every feature on a small and a large input, beside its nearest peer, on the CPU.

python -m benchmarks.features [WORD ...] runs the features whose names hold one of the words.
"""

from __future__ import annotations

import argparse
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import cluster, manifold, neighbors
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize

import gpuspectral as gs
from benchmarks import commands
from benchmarks.commands import Feature, K, Race, network, points
from benchmarks.results import figure, header, row

MANY, ALL_PAIRS, CALLS = (1000, 20_000), (300, 3000), (100, 400)
"""Rows for a sparse graph, for a dense one, and where Python is called for each pair."""

ENOUGH = 0.5
"""Seconds after which a task is not repeated. Quicker ones take the best of three."""

ours = partial(gs.SpectralClustering, n_clusters=K, device="cpu", random_state=0)
theirs = partial(
    cluster.SpectralClustering, n_clusters=K, eigen_solver="lobpcg", random_state=0, n_jobs=-1
)
NEAREST = {"affinity": "nearest_neighbors"}


def documents(n: int) -> tuple[sparse.csr_matrix, np.ndarray]:
    """TF-IDF rows of 60 words from a Zipf vocabulary, of which half depend on the topic."""
    rng = np.random.default_rng(5)
    truth, size = rng.integers(K, size=n), 20_000
    words = (size ** rng.random((n, 60))).astype(int)
    words[:, 30:] = (words[:, 30:] + 1000 * (1 + truth[:, None])) % size
    counts = sparse.csr_matrix((np.ones(words.size), (np.arange(n).repeat(60), words.ravel())))
    return TfidfTransformer().fit_transform(counts), truth


def derived(change: Callable[[Any], Any]) -> Callable[[int], tuple[Any, np.ndarray]]:
    def make(n: int) -> tuple[Any, np.ndarray]:
        data, truth = points(n)
        return change(data), truth

    return make


def fitting(
    name: str,
    sizes: tuple[int, int],
    make: Callable[[int], tuple[Any, np.ndarray]],
    own: dict[str, Any],
    peer: dict[str, Any] | None = None,
    prepare: Callable[[Any], Any] = lambda data: data,
) -> Feature:
    """Our estimator beside scikit-learn's, with the same keywords unless ``peer`` has others."""

    def race(n: int) -> Race:
        data, truth = make(n)
        return Race(
            lambda: ours(**own).fit_predict(data),
            lambda: theirs(**(peer or own)).fit_predict(prepare(data)),
            truth,
        )

    return Feature(name, "scikit-learn", sizes, race)


def predicting(n: int) -> Race:
    data, truth = points(2 * n)
    model = ours().fit(data[:n])
    voters = neighbors.KNeighborsClassifier(10, n_jobs=-1).fit(data[:n], model.labels_)
    return Race(lambda: model.predict(data[n:]), lambda: voters.predict(data[n:]), truth[n:])


def calling(name: str, make: Callable[[int], Any], own: Callable, peer: Callable) -> Feature:
    def race(n: int) -> Race:
        data = make(n)[0]
        return Race(partial(own, data), partial(peer, data))

    return Feature(name, "scikit-learn", MANY, race)


def python_features() -> Iterator[Feature]:
    yield fitting("affinity nearest_neighbors", MANY, points, NEAREST)
    positive = derived(lambda data: data - data.min())
    for kernel in "rbf", "laplacian", "poly", "sigmoid", "linear", "cosine", "chi2":
        yield fitting(f"affinity {kernel}", ALL_PAIRS, positive, {"affinity": kernel})
    function = {"affinity": lambda a, b, **_: np.exp(-((a - b) ** 2).sum())}
    yield fitting("affinity callable", CALLS, points, function)
    given = {"affinity": "precomputed"}
    yield fitting("affinity precomputed, sparse", MANY, network, given)
    yield fitting(
        "affinity precomputed, dense", ALL_PAIRS, derived(partial(rbf_kernel, gamma=1)), given
    )
    given = {"affinity": "precomputed_nearest_neighbors", "n_neighbors": 10}
    yield fitting("affinity of distances", ALL_PAIRS, derived(pairwise_distances), given)

    for method in "discretize", "cluster_qr":
        yield fitting(f"labels {method}", MANY, points, {**NEAREST, "assign_labels": method})
    for method in "recursive", "balanced":
        yield fitting(f"labels {method}", MANY, points, {"assign_labels": method}, NEAREST)
    for weighting in "uniform", "exponential", "inverse":
        yield fitting(f"weighting {weighting}", MANY, points, {"weighting": weighting}, NEAREST)
    yield fitting("solver arpack", MANY, points, {"eigen_solver": "arpack"}, NEAREST)
    yield fitting("solver amg", MANY, points, {**NEAREST, "eigen_solver": "amg"})
    yield fitting("automatic k (the peer is told k)", MANY, points, {"n_clusters": "auto"}, NEAREST)
    yield fitting("metric cosine", MANY, points, {"metric": "cosine"}, NEAREST, normalize)
    yield fitting("sparse features", (1000, 10_000), documents, {"metric": "cosine"}, NEAREST)
    yield Feature("predict", "KNeighborsClassifier", MANY, predicting)

    solver = {"eigen_solver": "lobpcg", "random_state": 0}
    yield calling(
        "SpectralEmbedding",
        points,
        gs.SpectralEmbedding(K, n_neighbors=10, device="cpu").fit_transform,
        manifold.SpectralEmbedding(K, n_neighbors=10, n_jobs=-1, **solver).fit_transform,
    )
    yield calling(
        "spectral_embedding",
        # On float32, scikit-learn's LOBPCG stops at once and returns noise.
        lambda n: (network(n)[0].astype(np.float64), None),
        partial(gs.spectral_embedding, n_components=K, device="cpu"),
        partial(manifold.spectral_embedding, n_components=K, **solver),
    )
    yield calling(
        "spectral_clustering",
        network,
        partial(gs.spectral_clustering, n_clusters=K, device="cpu"),
        partial(cluster.spectral_clustering, n_clusters=K, **solver),
    )
    yield calling(
        "knn_graph",
        points,
        partial(gs.knn_graph, n_neighbors=10, device="cpu"),
        partial(neighbors.kneighbors_graph, n_neighbors=10, include_self=True, n_jobs=-1),
    )


def timed(task: Callable[[], Any], truth: np.ndarray | None) -> tuple[float, str]:
    """The best time, and the ARI if there is a truth."""
    times: list[float] = []
    while len(times) < 3 and min(times, default=0) < ENOUGH:
        began = perf_counter()
        labels = task()
        times.append(perf_counter() - began)
    return min(times), "" if truth is None else f"{adjusted_rand_score(truth, labels):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="such as: affinity labels command")
    words = parser.parse_args().words or [""]
    features = [*python_features(), *commands.features()]
    chosen = [feature for feature in features if any(word in feature.name for word in words)]
    if not chosen:
        parser.error("the features are: " + "; ".join(feature.name for feature in features))

    warnings.simplefilter("ignore")
    ours().fit(points(MANY[1])[0])  # Loads the compiled loops: startup.py times that.
    print(header("Feature", "Rows", "Ours, s", "Peer, s", "Peer / ours", "ARI", "Peer's", "Peer"))
    for feature in chosen:
        for rows in feature.sizes:
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                race = feature.race(rows)
                if rows == feature.sizes[0]:
                    race.ours()  # A feature may have compiled loops of its own.
                (own, score), (peer, rival) = (timed(t, race.truth) for t in (race.ours, race.peer))
            times = map(figure, (own, peer, peer / own))
            print(row(feature.name, f"{rows:,}", *times, score, rival, feature.peer), flush=True)


if __name__ == "__main__":
    main()
