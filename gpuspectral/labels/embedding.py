"""From eigenvectors to the coordinates that are clustered."""

from __future__ import annotations

import numpy as np

from gpuspectral.backends import Array, Backend
from gpuspectral.graph.pieces import SMALL

MOST_EXTRA = 20
"""Solver time grows with the square of the vector count, and more than this gains nothing."""

NEGLIGIBLE = 0.05
"""Beside the last eigenvalue found, one under this share is as good as zero."""

GAP = 4.0
"""A step by this factor ends the good cuts. The modes of one strip step by 4, then by less."""

PATIENCE = 1.0


def extra_vectors(n_clusters: int) -> int:
    """How many eigenvectors to find beyond ``n_clusters``. They may be rough."""
    return min(n_clusters + 2, MOST_EXTRA)


def diffusion_scales(
    values: np.ndarray, vectors: np.ndarray, shares: np.ndarray, n_clusters: int
) -> np.ndarray:
    """``exp(-t (value - first value))``, for the time t at which ``n_clusters`` clusters remain.

    ``vectors`` (s, m) are sampled rows, scaled so that each column's mean square is about one
    when the rows are weighted by ``shares``, which sum to one.

    Plainly ``1 / t`` is the k-th value. But small islands have the lowest values of all, and would
    leave no time for real cuts. So later values are admitted until k clusters of some size are
    held, unless a gap comes first: then the rest offers no good cut, and the islands are clusters.
    """
    rise = np.maximum(values - values[0], 0)
    last = min(n_clusters, len(rise)) - 1
    # In a cluster with the share p of all rows, the squares of a row sum to 1 / p. Capping that
    # makes a small cluster count for less than one, however the solver has rotated the vectors.
    held = shares @ np.minimum(np.cumsum(vectors**2, axis=1), n_clusters / SMALL)
    whole = shares @ np.cumsum(vectors**2, axis=1)
    floor = 0.0
    while last + 1 < len(rise) and (last + 1) * held[last] / whole[last] < n_clusters - 0.5:
        floor = NEGLIGIBLE * rise[-1]
        if rise[last + 1] > GAP * (rise[last] + floor):
            break
        last += 1
    scale = max(rise[last] + floor, 1e-6 * rise[-1], np.finfo(np.float64).tiny)
    return np.asarray(np.exp(-PATIENCE * rise / scale))


def unit_rows(backend: Backend, vectors: Array, scales: np.ndarray) -> Array:
    """``vectors * scales`` as float32, with rows of unit length (Ng, Jordan and Weiss, 2001)."""
    xp = backend.xp
    out = xp.empty((len(vectors), len(scales)), np.float32)
    factors = backend.asarray(scales, vectors.dtype)

    def normalize(part: slice) -> None:
        block = vectors[part] * factors
        out[part] = block / (xp.sqrt(row_squares(backend, block)) + 1e-30)[:, None]

    backend.map_blocks(normalize, len(out), 16 * len(scales))
    return out


def row_squares(backend: Backend, block: Array) -> Array:
    """The squared length of each row. A product is much faster than a sum along short rows."""
    return backend.matmul(block * block, backend.xp.ones((block.shape[1], 1), block.dtype))[:, 0]
