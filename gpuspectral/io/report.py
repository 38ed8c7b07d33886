"""``report.json``: what was run, what came out, and any doubts in plain words."""

import platform
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuspectral.backends import to_host
from gpuspectral.diagnostics import Diagnostics, diagnose
from gpuspectral.io.job import Input
from gpuspectral.neighbors.tuning import RECALL
from gpuspectral.pipeline import Result
from gpuspectral.settings import GIVEN_AFFINITIES, Settings

LIBRARIES = ("gpuspectral", "numpy", "scipy", "numba", "pyarrow", "cupy", "faiss", "distributed")
# Rows that are drawn: more only overdraw each other. Small clusters get more than their share.
SAMPLE_ROWS, SAMPLE_ROWS_PER_CLUSTER = 3000, 20
TYPICAL_MEMBERS = 5
# Wider tables are embeddings or pixels, whose single columns tell a reader nothing.
MOST_COLUMNS = 200
# A cluster is told by up to this many columns, in which its mean is this many deviations out.
TRAITS, TRAIT_DEVIATIONS = 3, 0.5
# A cluster with under this share of the mean size is more often debris than a finding.
TINY_SHARE = 0.02
# The step after the last eigenvalue used is clear at this share of the spectrum up to the next
# one (a featureless plane reaches a half), or at this size, which only true communities give.
CLEAR_SHARE, CLEAR_GAP = 0.6, 0.1
# It is a doubt when over this share of the rows have a confidence under a half.
UNSURE_SHARE = 0.2


@dataclass(frozen=True)
class Sample:
    """Some rows of a result, on the host."""

    rows: np.ndarray
    labels: np.ndarray
    embedding: np.ndarray
    points: np.ndarray | None
    """The points themselves, if they have few enough columns to be told by them."""


def sample_result(result: Result, data: Input, labels: np.ndarray) -> Sample:
    """A random sample of the rows, in which every cluster is seen."""
    n = len(labels)
    chance = np.maximum(SAMPLE_ROWS / n, SAMPLE_ROWS_PER_CLUSTER / np.bincount(labels).clip(1))
    rows = np.flatnonzero(np.random.default_rng(0).random(n) < chance[labels])
    with result.backend.active():
        vertices = result.graph.vertex_of_row.take(result.backend.asarray(rows))
        embedding = to_host(result.clustering.embedding.take(vertices, axis=0))
    narrow = isinstance(data.matrix, np.ndarray) and data.matrix.shape[1] <= MOST_COLUMNS
    points = None
    if narrow and result.settings.affinity not in GIVEN_AFFINITIES:
        points = np.asarray(data.matrix[rows], float)
        points /= np.abs(points).max() or 1  # so that no square overflows
    return Sample(rows, labels[rows], embedding.astype(float), points)


def build_report(
    result: Result,
    data: Input,
    sample: Sample,
    labels: np.ndarray,
    confidence: np.ndarray,
    numbers: np.ndarray,
) -> dict[str, Any]:
    """The report on a result whose label i is written as the cluster ``numbers[i]``."""
    diagnostics = diagnose(result)
    found = diagnostics.as_dict()
    sizes, conductances, phases = (found.pop(n) for n in ("sizes", "conductances", "phases"))
    sure = np.bincount(labels, confidence, len(sizes)) / np.maximum(sizes, 1)
    traits = _traits(sample, data.recipe.columns, diagnostics.sizes)
    clusters = [
        {
            "cluster": int(numbers[label]),
            "size": size,
            "conductance": conductances[label],
            "confidence": round(sure[label], 4),
            "typical": [str(data.ids[row].as_py()) for row in _typical(sample, label)],
            "traits": traits[label],
            **({} if phases is None else {"phase": phases[label]}),
        }
        for label, size in enumerate(sizes)
    ]
    loaded = {name: sys.modules.get(name) for name in LIBRARIES}
    versions = {
        name: getattr(module, "__version__", "") for name, module in loaded.items() if module
    }
    return {
        "input": {
            "path": str(data.path),
            "summary": data.summary,
            "rows": len(labels),
            "id_column": data.recipe.id_column,
            "columns": data.recipe.columns,
            "left_out": data.left_out,
            "standardized": data.recipe.scale is not None,
            "filled": data.recipe.fill is not None,
        },
        "n_clusters": len(clusters),
        "doubts": data.doubts + doubts(diagnostics, result.settings, confidence),
        "clusters": clusters,
        **found,
        "device": result.backend.name,
        "hardware": result.backend.describe(),
        "settings": {n: value for n, value in vars(result.settings).items() if n != "client"},
        "versions": versions | {"python": platform.python_version()},
    }


def doubts(found: Diagnostics, settings: Settings, confidence: np.ndarray) -> list[str]:
    """The reasons not to take a result at face value."""
    k, said = len(found.sizes), []
    if settings.n_clusters not in ("auto", k):
        said.append(f"Only {k:,} of the {settings.n_clusters:,} clusters could be told apart.")
    if found.recall is not None and found.recall < RECALL:
        said.append(f"Only {found.recall:.0%} of true neighbours were found. Try --search exact.")
    if found.components > k:
        said.append(
            f"The graph falls into {found.components:,} unconnected pieces, so some clusters hold "
            "pieces that have no link to each other."
        )
    if len(tiny := found.sizes[found.sizes < TINY_SHARE * found.sizes.mean()]):
        said.append(
            f"{len(tiny):,} of the clusters hold only {tiny.sum():,} rows in all. They may be "
            "outliers rather than groups."
        )
    # Equal parts are wanted whether or not they are natural, and flow has no such step.
    judged = k > 1 and settings.assign_labels != "balanced" and settings.affinity != "directed"
    if judged and found.gap is not None and found.components < k:
        span = found.eigenvalues[k] - found.eigenvalues[0]
        if found.gap < min(CLEAR_SHARE * span, CLEAR_GAP):
            advice = "" if settings.n_clusters == "auto" else " Compare with -k auto."
            said.append(
                f"The eigenvalues show no clear step after {k:,} clusters: the clusters run into "
                f"each other, or another number fits as well.{advice}"
            )
    if (unsure := float((confidence < 0.5).mean())) > UNSURE_SHARE:
        said.append(f"{unsure:.0%} of the rows have a confidence under 0.5.")
    return said


def _traits(sample: Sample, names: tuple[str, ...], sizes: np.ndarray) -> list[dict[str, float]]:
    """The columns that set each cluster apart, with its mean there in standard deviations."""
    if sample.points is None or len(names) != sample.points.shape[1]:
        return [{} for _ in sizes]
    drawn = np.bincount(sample.labels, minlength=len(sizes)).clip(1)
    weights = (sizes / drawn)[sample.labels]
    centred = sample.points - np.average(sample.points, 0, weights)
    deviations = np.sqrt(np.average(centred**2, 0, weights))
    varies = (np.ptp(centred, axis=0) > 0) & (deviations > 0)
    means = np.zeros((len(sizes), len(names)))
    np.add.at(means, sample.labels, centred / np.where(varies, deviations, np.inf))
    return [
        {
            names[j]: round(mean[j], 1)
            for j in np.argsort(-np.abs(mean))[:TRAITS]
            if abs(mean[j]) > TRAIT_DEVIATIONS
        }
        for mean in means / drawn[:, None]
    ]


def _typical(sample: Sample, label: int) -> list[int]:
    """The sampled members nearest to their cluster's mean in the embedding."""
    own = sample.labels == label
    embedding = sample.embedding[own]
    distances = np.square(embedding - embedding.sum(axis=0) / max(own.sum(), 1)).sum(axis=1)
    return sample.rows[own][np.argsort(distances, kind="stable")[:TYPICAL_MEMBERS]].tolist()
