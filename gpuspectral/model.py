"""A finished clustering as a model that labels new points, and the confidence of fitted rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from gpuspectral import voting
from gpuspectral.backends import Array, get_backend, is_sparse, to_host
from gpuspectral.extension import (
    FittedPoints,
    first_rows,
    fitted_points,
    has_features,
    neighborhoods,
)
from gpuspectral.inputs import as_table, like_input
from gpuspectral.neighbors.frame import Frame
from gpuspectral.pipeline import Result
from gpuspectral.settings import CHOICES

SAME = 1e-4
"""A new point within this share of a fitted point's radius is that point, but for rounding."""


@dataclass(frozen=True)
class Model:
    """All that ``predict`` needs. Its arrays are on the host, so it serves either backend."""

    points: FittedPoints
    labels: np.ndarray
    """(m,) int32. ``confidence`` and ``radius`` are (m,) float32."""

    confidence: np.ndarray
    radius: np.ndarray
    """Each point's mean distance to its ``voters`` nearest others."""

    voters: int

    @property
    def n_features(self) -> int:
        return int(self.points.values.shape[1])

    @classmethod
    def from_result(cls, result: Result) -> Model:
        if not has_features(result.settings):
            raise ValueError(
                "A model places new points by their features, and a graph that was given has none."
            )
        backend = result.backend
        with backend.active():
            graph = neighborhoods(backend, result.graph, result.settings)
            assert graph.neighbors is not None
            labels = result.clustering.row_labels.take(first_rows(backend, graph))
            return cls(
                fitted_points(backend, graph),
                to_host(labels),
                to_host(voting.neighbor_confidence(backend, graph, labels)),
                to_host(voting.radii(graph.neighbors)),
                int(np.clip(graph.neighbors.ids.shape[1], 1, voting.VOTERS)),
            )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Plain arrays that need no pickle. Saved models rely on these names and meanings."""
        frame, values = self.points.frame, self.points.values
        stored = {"metric": frame.metric, "centre": frame.centre, "scale": frame.scale}
        stored |= {name: getattr(self, name) for name in ("labels", "confidence", "radius")}
        stored |= {"voters": self.voters, "points": values}
        if is_sparse(values):
            stored |= {"points": values.data, "indices": values.indices, "indptr": values.indptr}
        return {name: np.asarray(value) for name, value in stored.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Model:
        """The inverse of ``to_arrays``. Other keys are ignored, and damage is a ``ValueError``."""
        try:
            values, centre = arrays["points"], arrays["centre"].astype(np.float64)
            frame = Frame(str(arrays["metric"]), centre, float(arrays["scale"]), values.dtype.name)
            valid = all(np.isfinite(array).all() for array in (values, centre, frame.scale))
            labels = arrays["labels"].astype(np.int32, casting="same_kind")
            shape = len(labels), len(centre)
            if "indptr" in arrays:
                parts = values.astype(np.float32), arrays["indices"], arrays["indptr"]
                values = sparse.csr_matrix(parts, shape)
                values.check_format()  # The compiled search trusts the indices.
            sure, radius = (arrays[name].astype(np.float32) for name in ("confidence", "radius"))
            voters = int(arrays["voters"])
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"The model is damaged: {type(error).__name__}, {error}.") from error
        if not (
            valid
            and frame.metric in CHOICES["metric"]
            and frame.dtype in ("float32", "float64")
            and values.shape == shape == labels.shape + centre.shape
            and labels.shape == sure.shape == radius.shape
            and 1 <= voters <= len(labels)
        ):
            raise ValueError("The model is damaged: its arrays do not fit together.")
        return cls(FittedPoints(frame, values), labels, sure, radius, voters)


def predict(
    model: Model, data: Any, device: str = "auto", threads: int | None = None
) -> tuple[Array, Array]:
    """The label and confidence of each row, on the GPU if the data is there.

    A row that was fitted gets what it got in the fit.
    """
    backend = get_backend(device, threads)
    xp = backend.xp
    with backend.active():
        table = as_table(data, lazy=False)
        ids, distances = model.points.nearest(backend, table, model.voters)
        known, trusted, radius = map(
            backend.asarray, (model.labels, model.confidence, model.radius)
        )
        labels, sure = xp.empty(len(ids), np.int32), xp.empty(len(ids), np.float32)

        def decide(part: slice) -> None:
            near, far = ids[part], distances[part]
            weights, radii = voting.vote_weights(backend, far), radius.take(near)
            winners, share = voting.elect(backend, known.take(near), weights, trusted.take(near))
            share *= voting.closeness(backend, radii, weights, far.mean(axis=1))
            same = far[:, 0] <= SAME * radii[:, 0]
            labels[part] = xp.where(same, known.take(near[:, 0]), winners)
            sure[part] = xp.where(same, trusted.take(near[:, 0]), share)

        backend.map_blocks(decide, len(ids), 64 * model.voters)
        return like_input(labels, table), like_input(sure, table)


def confidence(result: Result) -> Array:
    """How sure each fitted row's label is, from 0 to 1, as float32 on the result's device."""
    backend, found = result.backend, result.clustering
    with backend.active():
        graph = neighborhoods(backend, result.graph, result.settings)
        labels = found.row_labels.take(first_rows(backend, graph))
        if graph.neighbors is not None:
            sure = voting.neighbor_confidence(backend, graph, labels)
        elif result.settings.affinity == "directed":
            # Groups that pass flow on keep few edges inside, so those say nothing.
            sure = voting.centre_confidence(backend, found.embedding, labels, found.n_clusters)
        else:
            sure = voting.edge_confidence(backend, graph.weights, labels, found.n_clusters)
        return sure.take(graph.vertex_of_row)
