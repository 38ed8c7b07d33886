"""The working copy of the data: in a safe frame, on the device, each distinct row once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuspectral.backends import Array, Backend
from gpuspectral.neighbors.frame import Frame, fit_frame


@dataclass(frozen=True)
class Points:
    """Distinct rows. Copies would fill each other's neighbour lists and shatter the graph."""

    values: Array
    """(m, d), in the frame."""

    frame: Frame

    point_of_row: Array
    """(n,) int32: the row of ``values`` that stands for each row of the data."""


def condition_points(backend: Backend, data: Any, metric: str) -> Points:
    """Copy a dense table (n, d) into its frame, block by block, and merge equal rows."""
    xp = backend.xp
    rows, dim = data.shape
    frame = fit_frame(data, metric)
    values = xp.empty((rows, dim), frame.dtype)
    # A row's distances to fixed points are a 64-bit key that equal rows share, bit for bit.
    marks = 8 // values.itemsize
    landmarks = backend.noise(marks, dim, 0).astype(frame.dtype)
    keys = xp.empty(rows, np.uint64)

    def convert(part: slice) -> None:
        block = frame.apply(backend, data[part], values[part], part.start)
        each = xp.broadcast_to(xp.arange(marks, dtype=np.int32), (len(block), marks))
        keys[part] = backend.pair_distances(block, landmarks, each)[1].view(np.uint64)[:, 0]

    backend.map_blocks(convert, rows, 8 * dim + 32)
    original = _first_copies(backend, values, keys)
    if original is None:
        return Points(values, frame, xp.arange(rows, dtype=np.int32))

    # Fill the holes that copies leave with rows from the end, to avoid a second working copy.
    place = xp.arange(rows, dtype=np.int32)
    distinct = original == place
    count = int(distinct.sum())
    holes, moved = xp.flatnonzero(~distinct[:count]), count + xp.flatnonzero(distinct[count:])

    def move(part: slice) -> None:
        values[holes[part]] = values[moved[part]]

    backend.map_blocks(move, len(holes), 8 * dim)
    place[moved] = holes
    return Points(values[:count], frame, place[original])


def _first_copies(backend: Backend, values: Array, keys: Array) -> Array | None:
    """For each row, the first that equals it; None if no two keys are equal."""
    xp = backend.xp
    ordered = xp.sort(keys)
    repeats = ordered[1:] == ordered[:-1]
    if not bool(repeats.any()):
        return None
    original = xp.arange(len(keys), dtype=np.int32)
    order = xp.argsort(keys, kind="stable").astype(np.int32)
    later = xp.flatnonzero(repeats) + 1
    copies, firsts = order[later], order[xp.searchsorted(ordered, ordered[later])]

    def confirm(part: slice) -> None:
        equal = (values[copies[part]] == values[firsts[part]]).all(axis=1)
        original[copies[part]] = xp.where(equal, firsts[part], copies[part])

    backend.map_blocks(confirm, len(copies), 16 * values.shape[1])
    return original
