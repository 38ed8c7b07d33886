"""The change of coordinates that makes any table safe for float32 distances."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuspectral.backends import Array, Backend, to_host

SAMPLE_ROWS = 256
"""Enough for a median and a typical distance; the search does not depend on their last digits."""

FARTHEST = 1e12
"""Wilder coordinates, in units of the typical one, are clipped so that squares stay finite."""

PLAIN_SCALES, PLAIN_OFFSET = 2.0**10, 2.0
"""Float32 data within this factor of unit size, and this many radii of the origin, is safe as it
is. It is then searched in place."""

FLOAT32_RESOLUTION = 1e-3
"""Neighbours nearer than this share of their norm drown in the rounding of float32 products."""


@dataclass(frozen=True)
class Frame:
    """``x -> (x - centre) * scale``, after scaling each row to unit length under ``"cosine"``."""

    metric: str
    centre: np.ndarray
    scale: float
    dtype: str
    """Of the result: float32, or float64 where clusters are tiny beside the gaps between them."""

    def apply(self, backend: Backend, rows: Any, out: Array | None = None, first: int = 0) -> Array:
        """Bring rows into the frame. ``first`` is the number of the first row, for messages."""
        xp = backend.xp
        given = backend.asarray(rows)
        narrow = self.dtype == "float32" and np.can_cast(given.dtype, np.float32)
        dtype = np.float32 if narrow and 1e-30 < self.scale < 1e30 else np.float64
        with np.errstate(over="ignore", invalid="ignore"):
            block = given.astype(dtype, copy=False)
            if self.metric == "cosine":
                block = _directions(xp, block)
            block = block - backend.asarray(self.centre.astype(dtype))
            block *= dtype(self.scale)
        if not _tame(block):
            _require_finite(xp, given, first)
            xp.clip(block, -FARTHEST, FARTHEST, out=block)
        if out is None:
            return xp.ascontiguousarray(block, self.dtype)
        out[...] = block
        return out

    def keeps(self, block: Array) -> bool:
        """Whether these rows are in the frame as they stand."""
        plain = (self.metric, self.scale, self.dtype) == ("euclidean", 1, "float32")
        return plain and block.dtype == np.float32 and not self.centre.any() and _tame(block)


def fit_frame(data: Any, metric: str) -> Frame:
    """Centre on the median and scale by a power of two, both from a sample of the rows."""
    sample = to_host(data[sample_rows(len(data), SAMPLE_ROWS)]).astype(np.float64)
    sample[~np.isfinite(sample)] = 0  # Refused, with their place, when the frame is applied.
    if metric == "cosine":
        sample = _directions(np, sample)
    centre = np.sort(sample, axis=0)[len(sample) // 2]
    with np.errstate(over="ignore"):
        sample -= centre
        reach = np.abs(sample).max(axis=1)
        typical = np.sort(reach[reach > 0])
        unit = typical[len(typical) // 2] if len(typical) else np.abs(centre).max()
        scale = 2.0 ** -int(np.clip(np.frexp(unit)[1], -1000, 1000))
        sample = np.clip(sample * scale, -FARTHEST, FARTHEST)
        offset = np.clip(centre * scale, -FARTHEST, FARTHEST)
    if metric == "euclidean" and data.dtype == np.float32 and _is_plain(sample, offset, scale):
        return Frame(metric, np.zeros_like(centre), 1.0, "float32")
    return Frame(metric, centre, scale, "float32" if _float32_resolves(sample) else "float64")


def sample_rows(rows: int, size: int, seed: int = 0) -> np.ndarray:
    """At most ``size`` distinct row numbers, ascending."""
    if rows <= size:
        return np.arange(rows)
    return np.sort(np.random.default_rng(seed).choice(rows, size, replace=False))


def _is_plain(centred: np.ndarray, offset: np.ndarray, scale: float) -> bool:
    radius = np.sqrt(np.median(np.einsum("ij,ij->i", centred, centred)))
    return (
        1 / PLAIN_SCALES <= scale <= PLAIN_SCALES
        and bool(np.linalg.norm(offset) <= PLAIN_OFFSET * radius)
        and _float32_resolves(centred + offset)
    )


def _tame(block: Array) -> bool:
    """Whether no value is NaN, infinite or wild."""
    return not block.size or bool((block.min() >= -FARTHEST) & (block.max() <= FARTHEST))


def _float32_resolves(sample: np.ndarray) -> bool:
    """Whether each distinct row's fifth neighbour is far enough off, beside its norm."""
    sample = np.array(list({row.tobytes(): row for row in sample}.values()))
    norms = np.einsum("ij,ij->i", sample, sample)
    squares = norms[:, None] + norms - 2 * sample @ sample.T
    crowd = (squares < FLOAT32_RESOLUTION**2 * norms[:, None]).sum(axis=1)
    return bool(crowd.max() <= max(1, min(5, len(sample) // 8)))


def _directions(xp: Any, block: Array) -> Array:
    """Unit rows. A zero row goes farther from them all than they are from each other."""
    largest = xp.abs(block).max(axis=1, keepdims=True)
    zero = largest == 0
    block = block / (largest + zero)  # First, so that no square overflows or vanishes.
    block /= xp.sqrt((block * block).sum(axis=1, keepdims=True) + zero)
    block[:, :1] += 3 * zero
    return block


def _require_finite(xp: Any, block: Array, first: int) -> None:
    if block.dtype.kind == "f" and not bool(xp.isfinite(block).all()):
        row, column = divmod(int(xp.argmin(xp.isfinite(block).ravel())), block.shape[1])
        found = "NaN" if bool(xp.isnan(block[row, column])) else "infinity"
        raise ValueError(
            f"The data contains {found} in row {first + row}, column {column} (counted from 0). "
            "Every value must be finite."
        )
