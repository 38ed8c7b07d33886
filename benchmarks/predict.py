"""Fit on 80% of each labelled set, predict the rest, and compare the two scores.

    python -m benchmarks.predict DATA/points

"Ranking" is the chance that a row which its cluster's majority class explains gets a higher
confidence than one which it does not.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score, roc_auc_score

from benchmarks.suites import load
from gpuspectral import SpectralClustering

FITTED_SHARE = 0.8


def measure(data: np.ndarray, truth: np.ndarray, seed: int) -> tuple[float, float, float]:
    """The adjusted Rand index of the fitted and the new rows, and the confidences' ranking."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(truth >= 0))
    old, new = np.split(rows, [int(FITTED_SHARE * len(rows))])
    model = SpectralClustering(len(np.unique(truth[rows])), random_state=seed).fit(data[old])
    labels, confidence = model.predict(data[new], return_confidence=True)
    usual = [np.bincount(truth[old][model.labels_ == k]).argmax() for k in range(model.n_clusters_)]
    right = np.take(usual, labels) == truth[new]
    return (
        adjusted_rand_score(truth[old], model.labels_),
        adjusted_rand_score(truth[new], labels),
        roc_auc_score(right, confidence) if not right.all() else np.nan,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=3)
    options = parser.parse_args()
    table = {
        name: np.mean([measure(data, truths[0], seed) for seed in range(options.splits)], axis=0)
        for name, data, truths in load(options.folder)
    }
    table["mean"] = np.nanmean(list(table.values()), axis=0)
    print("| Set | ARI, fitted rows | ARI, new rows | Ranking |\n| --- | --- | --- | --- |")
    for name, scores in table.items():
        print(f"| {name} |", " | ".join(f"{score:.3f}" for score in scores), "|")


if __name__ == "__main__":
    main()
