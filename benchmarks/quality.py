"""Score the clusters on labelled suites, set by set, beside scikit-learn.

    python -m benchmarks.quality DATA_FOLDER [--suites graphs] [--set weighting=uniform ...]

Each subfolder of ``DATA_FOLDER`` is a suite, in the layout that ``suites.load`` reads.
"""

from __future__ import annotations

import argparse
import warnings
from ast import literal_eval
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks import peers
from benchmarks.suites import Method, load, score
from gpuspectral.backends import to_host
from gpuspectral.pipeline import cluster
from gpuspectral.settings import Settings

SUITES = ("battery", "points", "graphs")

Scores = dict[str, dict[str, float]]
"""The adjusted Rand index, by set and then by method."""


def ours(**settings: Any) -> Method:
    """Our engine, with fields of ``Settings`` that override the defaults and the true k."""

    def method(data: Any, k: int) -> np.ndarray:
        affinity = "precomputed" if sparse.issparse(data) else "auto"
        result = cluster(data, Settings(**{"n_clusters": k, "affinity": affinity, **settings}))
        return np.asarray(to_host(result.by_row(result.clustering.labels)))

    return method


def scikit_learn(data: Any, k: int) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # It warns of every graph in pieces.
        return np.asarray(peers.scikit_learn(data, k))


def measure(suite: Path, methods: dict[str, Method]) -> Scores:
    return {
        name: {title: score(method, data, truths) for title, method in methods.items()}
        for name, data, truths in load(suite)
    }


def table(title: str, scores: Scores) -> str:
    """A Markdown table that ends with each method's mean."""
    methods = list(next(iter(scores.values())))
    means = {method: np.mean([row[method] for row in scores.values()]) for method in methods}
    lines = [[title, *methods], ["---"] * (len(methods) + 1)]
    for name, row in {**scores, "**mean**": means}.items():
        lines.append([name, *(f"{row[method]:.3f}" for method in methods)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--suites", nargs="+", default=SUITES)
    parser.add_argument("--set", nargs="+", default=[], type=_setting, metavar="NAME=VALUE")
    parser.add_argument("--alone", action="store_true", help="leave out scikit-learn")
    options = parser.parse_args()
    methods = {"gpuspectral": ours(**dict(options.set))}
    if not options.alone:
        methods["scikit-learn"] = scikit_learn
    for suite in options.suites:
        scores = measure(options.folder / suite, methods)
        if not scores:
            parser.error(f"{options.folder / suite} holds no .npz files")
        print(table(suite, scores), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
