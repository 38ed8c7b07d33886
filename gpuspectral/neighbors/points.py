"""The points of a table: checked, in a safe frame, each distinct row once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuspectral.backends import Array, Backend, to_host
from gpuspectral.neighbors.frame import Frame, fit_frame
from gpuspectral.neighbors.rows import Rows, Subset, Table
from gpuspectral.neighbors.store import Store, even_starts


@dataclass(frozen=True)
class Points:
    """Distinct rows. Copies would fill each other's neighbour lists and shatter the graph."""

    values: Rows | Array
    """(m, d), in the frame, in the order in which they first appear."""

    frame: Frame

    point_of_row: Array
    """(n,) int32: the row of ``values`` that stands for each row of the data."""


def condition_points(
    backend: Backend, data: Table, metric: str, store: Store | None = None
) -> Points:
    """Check a dense table (n, d) and merge its equal rows. ``store`` holds it in pieces."""
    xp, rows = backend.xp, data.shape[0]
    if store is None:
        store = Store(backend, data, even_starts(rows, rows))
    frame = fit_frame(store.table, metric)
    jobs = zip(store.pieces, store.parts, strict=True)
    found = list(store.gather(store.submit(_survey, piece, frame, at.start) for piece, at in jobs))
    sums = backend.asarray(np.concatenate([sums for sums, _ in found]))
    needed = None if all(ready for _, ready in found) else frame

    original = place = xp.arange(rows, dtype=np.int32)
    if len(suspects := _repeated(backend, sums)):
        original = place.copy()
        original[suspects] = suspects[_first_equal(backend, store, needed, to_host(suspects))]
        if len(kept := xp.flatnonzero(original == place)) < rows:
            place[kept] = xp.arange(len(kept), dtype=np.int32)
            data = Subset(data, to_host(kept.astype(np.int32)))
            place = place[original]
    return Points(Rows(backend, data, needed), frame, place)


def _survey(backend: Backend, piece: Table, frame: Frame, first: int) -> tuple[np.ndarray, bool]:
    """A checksum of each row in the frame, and whether the rows are in the frame as they stand."""
    sums = backend.xp.empty(len(piece), np.uint32)
    faults: dict[int, ValueError] = {}

    def survey(part: slice) -> bool:
        block = backend.asarray(piece[part])
        if not (ready := frame.keeps(block)):
            try:
                block = frame.apply(backend, block, first=first + part.start)
            except ValueError as error:  # The first is named, whichever thread meets one first.
                faults[part.start] = error.with_traceback(None)
                return False
        words = backend.xp.ascontiguousarray(block).view(np.uint32)
        # The shift drops the top bit, which is all that tells -0 from 0.
        sums[part] = words.sum(axis=1, dtype=np.uint32) << 1
        return ready

    ready = all(backend.map_blocks(survey, len(piece), 8 * piece.shape[1] + 16))
    if faults:
        raise faults[min(faults)]
    return to_host(sums), ready


def _repeated(backend: Backend, keys: Array) -> Array:
    """The ascending places of the keys that occur more than once."""
    xp = backend.xp
    ordered = xp.sort(keys)
    twice = ordered[xp.flatnonzero(ordered[1:] == ordered[:-1])]
    if not len(twice):
        return twice
    # A table of the keys' leading bits lets a few more through, and spares a search for each.
    spread, bits = np.uint32(0x9E3779B1), min(24, len(keys).bit_length() + 2)
    seen = xp.zeros(1 << bits, bool)
    seen[(twice * spread) >> (32 - bits)] = True
    return xp.flatnonzero(seen[(keys * spread) >> (32 - bits)])


def _first_equal(backend: Backend, store: Store, frame: Frame | None, rows: np.ndarray) -> Array:
    """For each of these ascending rows, the place among them of the first with its hash."""
    xp = backend.xp
    jobs = zip(store.pieces, store.within(rows), strict=True)
    found = store.gather(store.submit(_hash, frame, *job) for job in jobs)
    hashes = backend.asarray(np.concatenate(list(found)))
    _, firsts, kinds = xp.unique(hashes, return_index=True, return_inverse=True)
    return firsts[kinds]


def _hash(backend: Backend, frame: Frame | None, piece: Table, rows: np.ndarray) -> np.ndarray:
    """A 64-bit multilinear hash of each row: two that differ agree about once in 1e18 pairs.

    Integer arithmetic gives the same bits on every device, and no row need travel to be compared.
    """
    values = Rows(backend, piece, frame)
    width = values.shape[1] * values.dtype.itemsize // 4
    odd = np.random.default_rng(0).integers(2**64, size=width, dtype=np.uint64) | np.uint64(1)
    factors, hashes = backend.asarray(odd), backend.xp.empty(len(rows), np.uint64)

    def digest(part: slice) -> None:
        words: Any = (values[rows[part]] + 0).view(np.uint32)  # Adding 0 turns -0 into 0.
        for shift in (16, 8):  # Round numbers end in zero bits, which would waste the factors'.
            words ^= words >> shift
        hashes[part] = (words * factors).sum(axis=1)

    backend.map_blocks(digest, len(rows), 24 * width)
    return to_host(hashes)
