"""Clusters of a directed graph, by the flow between them (Cucuringu, Li, Sun and Zanetti, 2020).

With ``S = D^-1/2 (A - Aᵀ) D^-1/2``, the matrix ``iS`` is Hermitian and its square ``SᵀS`` is real.
The real and imaginary parts of each complex eigenvector are a pair of eigenvectors of the square.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuspectral.backends import Array, Backend, Matrix, to_host
from gpuspectral.eigen.solve import Spectrum
from gpuspectral.labels.embedding import row_squares
from gpuspectral.labels.kmeans import draw_sample, fit_centres

TOLERANCE = 0.3
"""For the solver. Some wanted vectors may be noise, and reassignment mends rough ones."""

NO_DIRECTION = 1e-6
"""Net flow under this share of all weight is rounding."""

SHARE = 0.1
"""Of the mean degree, added to each. Otherwise a stray pair of vertices holds the purest flow."""

MOST_ROUNDS = 8
SETTLED = 1e-3
"""Reassignment ends when a round moves under this share of the vertices."""


@dataclass(frozen=True)
class Flow:
    """The operator ``I - SᵀS``, whose lowest eigenvectors carry the most flow."""

    backend: Backend
    weights: Matrix
    """``(A + Aᵀ) / 2``."""

    skew: Matrix
    """S, in float32."""

    mass: Array
    """D: the weight into and out of each vertex, regularized."""

    linked: Array

    @property
    def size(self) -> int:
        return len(self.mass)

    @property
    def dtype(self) -> Any:
        return self.skew.dtype

    def apply(
        self,
        x: Array,
        *,
        scale: float = 1.0,
        shift: float = 0.0,
        c: float = 1.0,
        z: Array | None = None,
        out: Array | None = None,
    ) -> Array:
        """``scale * (I - SᵀS - shift) @ x + c * z``, where ``Sᵀ = -S``."""
        multiply = self.backend.multiply
        out = multiply(self.skew, multiply(self.skew, x), a=scale, c=c, z=z, out=out)
        out += float(scale * (1 - shift)) * x
        return out


def net_flow(backend: Backend, links: Matrix, regularization: float | str) -> Flow:
    """The flow in a matrix of links with no diagonal. Refuses one that has none."""
    xp = backend.xp
    size = links.shape[0]
    own = xp.arange(size, dtype=np.int32)
    weights = backend.add_transpose(links)
    degree = backend.row_sums(weights)
    weights.data *= 0.5
    # A - Aᵀ = 2 (A - (A + Aᵀ) / 2). Stack the two, and merge each row with its twin.
    data = xp.concatenate([links.data, -weights.data])
    columns = xp.concatenate([links.indices, weights.indices])
    starts = xp.concatenate([links.indptr[:-1], weights.indptr.astype(np.int64) + len(links.data)])
    half = backend.csr(data, columns, starts, (2 * size, 2 * size))
    half = backend.contract(half, xp.concatenate([own, own]), size)
    del data, columns
    if float(abs(half.data).sum()) <= NO_DIRECTION * float(degree.sum()):
        raise ValueError(
            "The graph has no direction: its matrix is symmetric, so there is no flow for "
            "affinity='directed' to follow. Use affinity='precomputed'."
        )
    mass = degree + (SHARE if isinstance(regularization, str) else regularization) * degree.mean()
    mass = xp.where(mass > 0, mass, degree.mean())
    scale = 1 / xp.sqrt(mass)
    skew = backend.rescale(half, 2 * scale, scale, np.float32)
    return Flow(backend, weights, skew, mass, degree > 0)


def flow_vectors(n_clusters: int) -> int:
    """The most eigenvectors that flow between so many groups can fill: its rank is even."""
    return max(2, n_clusters - n_clusters % 2)


def flow_clusters(
    flow: Flow, spectrum: Spectrum, count: int, rng: np.random.Generator, restarts: int
) -> tuple[Array, Array]:
    """Labels, and the coordinates that gave them, from eigenpairs whose last one is noise.

    A cycle may fill fewer pairs than it could, so each vector counts by its lead over the last.
    """
    backend, xp = flow.backend, flow.backend.xp
    lead = spectrum.values[-1] - spectrum.values
    scales = np.sqrt(lead / lead[0]) if lead[0] > 1e-6 and len(lead) < flow.size else 1 + 0 * lead
    height = xp.sqrt(flow.mass / flow.mass.sum())
    embedding = (spectrum.vectors * backend.asarray(scales) / height[:, None]).astype(np.float32)
    weight = height**2 * flow.linked
    sample = draw_sample(backend, weight, row_squares(backend, spectrum.vectors), count, rng)
    points = embedding.take(backend.asarray(sample.rows), axis=0)
    centres = fit_centres(backend, points, sample.weights, count, rng, restarts)
    labels = backend.nearest_centre(embedding, centres[None])[0][0]
    for _ in range(MOST_ROUNDS):
        before, labels = labels, _reassign(flow, height, labels, count)
        if int((labels != before).sum()) <= SETTLED * flow.size:
            break
    return labels, embedding


def cycle_phases(backend: Backend, links: Matrix, labels: Array, count: int) -> np.ndarray:
    """Each cluster's angle in [0, 2 pi): 0 for cluster 0, and rising in the direction of flow.

    These are the phases of the leading eigenvector of ``t F + conj(t) Fᵀ``, for the net flow F
    between clusters. ``t = i`` would give ``i (A - Aᵀ)`` again, which prefers quarter turns, and
    so winds twice round a cycle of eight. A turn of one k-th fits a cycle or chain of any length.
    """
    between = to_host(backend.contract(links, labels, count)).toarray().astype(np.float64)
    turned = np.exp(-2j * np.pi / count) * np.maximum(between - between.T, 0)
    vector = np.linalg.eigh(turned + turned.conj().T)[1][:, -1]
    return np.asarray((np.angle(vector) - np.angle(vector[0])).round(12) % (2 * np.pi))


def _reassign(flow: Flow, height: Array, labels: Array, count: int) -> Array:
    """Move each vertex to the cluster whose net flows to all clusters are most like its own."""
    backend, xp = flow.backend, flow.backend.xp
    volume = backend.segment_sum(height**2, labels, count)
    members = xp.zeros((flow.size, count), np.float32)
    members[xp.arange(flow.size), labels] = height / xp.sqrt(volume.take(labels))
    profiles = backend.multiply(flow.skew, members, a=(1 / height).astype(np.float32))
    sums = backend.segment_sum(profiles * (height**2).astype(np.float32)[:, None], labels, count)
    centres = sums / xp.where(volume > 0, volume, 1)[:, None]
    moved = backend.nearest_centre(profiles, centres.astype(np.float32)[None])[0][0]
    return moved if bool(xp.bincount(moved, minlength=count).all()) else labels
