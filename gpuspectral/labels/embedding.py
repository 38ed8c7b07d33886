"""From eigenvectors to the coordinates that are clustered."""

from __future__ import annotations

import numpy as np

from gpuspectral.backends import Array, Backend

LEAST_EXTRA = 4
"""Each vector costs solver time, and more than a few gain little."""

FADE = 1.5
"""The last vector found counts for ``exp(-FADE)`` of the first."""


def extra_vectors(n_clusters: int, islands: int = 0) -> int:
    """How many eigenvectors to find beyond ``n_clusters``. They may be rough.

    Islands and the slow modes of long clusters can come before the last real cut. The solver
    works on eight columns at a time, so those that fill its block are free.
    """
    least = max(LEAST_EXTRA, islands + 2)
    return least + -(n_clusters + least) % 8


def diffusion_scales(values: np.ndarray) -> np.ndarray:
    """``exp(-t (value - first value))``, the diffusion map of Coifman and Lafon (2006).

    The time t is set by the last of the ascending ``values``. The first is taken off because
    regularization shifts them all.
    """
    rise = np.maximum(values - values[0], 0)
    return np.asarray(np.exp(-FADE * rise / max(rise[-1], np.finfo(np.float64).tiny)))


def unit_rows(backend: Backend, vectors: Array, scales: np.ndarray) -> Array:
    """The first ``len(scales)`` columns times ``scales``, as float32 rows of unit length.

    A row's length only reflects its vertex's degree (Ng, Jordan and Weiss, 2001).
    """
    xp = backend.xp
    out = xp.empty((len(vectors), len(scales)), np.float32)
    factors, ones = backend.asarray(scales, vectors.dtype), xp.ones(len(scales), np.float32)

    def normalize(part: slice) -> None:
        block = xp.multiply(vectors[part, : len(scales)], factors, out=out[part])
        block *= (1 / (xp.sqrt(xp.square(block) @ ones) + 1e-30))[:, None]

    backend.map_blocks(normalize, len(out), 16 * len(scales))
    return out


def row_squares(backend: Backend, block: Array) -> Array:
    """The squared length of each row. A product is much faster than a sum along short rows."""
    xp = backend.xp
    out, ones = xp.empty(len(block), block.dtype), xp.ones(block.shape[1], block.dtype)

    def add_up(part: slice) -> None:
        out[part] = xp.square(block[part]) @ ones

    backend.map_blocks(add_up, len(block), 8 * block.shape[1])
    return out
