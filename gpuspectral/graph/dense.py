"""From a dense matrix of similarities to a graph, a band of rows at a time.

An edge is left out only where it is lost in the rounding of the degrees at both its ends. That
changes no eigenvalue that float64 can show, and a narrow kernel becomes a sparse graph.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpuspectral.backends import Array, Backend, Matrix, to_host
from gpuspectral.backends.base import T
from gpuspectral.errors import TooLargeError
from gpuspectral.graph.validation import FLOAT32_RANGE, check_range

BAND = 128
"""Rows in a band: enough for matrix products and transposes to run at full speed."""

NEGLIGIBLE = 2.0**-53
"""Beside a vertex's heaviest edge, a lighter one than this is lost in float64."""

LOWEST_EXPONENT = -600.0
"""Fainter edges are raised to this, so that a far outlier stays tied to its nearest points."""

SKEW = 1e-10
"""Mirror entries that differ by less than this share were rounded apart, and count as equal."""

BYTES_PER_EDGE = 24
"""The peak over all stages, for each stored entry."""


def require_room(backend: Backend, size: int, edges: int, advice: str) -> None:
    """Refuse a graph of ``size`` vertices and ``edges`` stored entries that cannot fit."""
    needed = BYTES_PER_EDGE * edges
    if needed > 1 << 26 and needed > (free := backend.free_memory()):
        raise TooLargeError(
            f"A dense {size:,} x {size:,} affinity matrix needs about {needed / 2**30:,.1f} GiB, "
            f"but {backend.name} has {free / 2**30:,.1f} GiB of memory free. {advice}"
        )


def map_bands(backend: Backend, work: Callable[[slice], T], rows: int, columns: int) -> list[T]:
    """Like ``map_blocks`` for the rows of a float64 matrix, but in whole bands."""
    return backend.map_blocks(
        lambda bands: work(slice(BAND * bands.start, min(BAND * bands.stop, rows))),
        -(-rows // BAND),
        32 * BAND * columns,
    )


def from_similarities(backend: Backend, table: Array, symmetric: bool) -> tuple[Matrix, float]:
    """``(table + table.T) / 2`` without its diagonal, checked; and the unit of its weights."""
    xp = backend.xp
    size = len(table)
    table = backend.asarray(table)
    dtype = np.result_type(table.dtype, np.float32)
    heaviest = xp.empty(size, dtype)

    def survey(part: slice) -> Array:
        block = table[part].astype(dtype)
        low, loop = block.min(), xp.diagonal(block[:, part]).max()
        _set_diagonal(xp, block, part, 0)
        heaviest[part] = block.max(axis=1)
        if symmetric:
            return xp.stack([low, loop, xp.zeros_like(low)])
        upper, lower = (
            table[part, part.start :].astype(dtype, copy=False),
            table[part.start :, part],
        )
        with np.errstate(invalid="ignore"):  # Infinity is refused below.
            return xp.stack([low, loop, (xp.abs(upper - lower.T) - SKEW * upper).max()])

    facts = to_host(xp.stack(map_bands(backend, survey, size, size)))
    low, top = float(facts[:, 0].min()), float(heaviest.max())
    high = float(np.max([*facts[:, 1], top]))
    # A product of non-negative factors can come out just below zero.
    check_range(0.0 if -16 * np.finfo(dtype).eps * high < low < 0 else low, high)
    unit = top if top and not 1e-4 < top < 1e4 else 1.0

    uneven = facts[:, 2].max() > 0

    def band(part: slice) -> Array:
        block = table[part].astype(dtype, copy=False)
        return block / 2 + table[:, part].T / 2 if uneven else block

    faintest = float(xp.where(heaviest > 0, heaviest, top).min())
    wide = top > NEGLIGIBLE * FLOAT32_RANGE * faintest
    floor = xp.where(heaviest > 0, heaviest, faintest) * dtype.type(NEGLIGIBLE)
    scale = (lambda values: values) if unit == 1 else (lambda values: values / unit)
    return _compress(backend, band, floor, scale, np.float64 if wide else np.float32), unit


def from_exponents(backend: Backend, exponents: Array) -> tuple[Matrix, float]:
    """``exp(exponents)`` for a symmetric float32 matrix, whose diagonal is overwritten."""
    xp = backend.xp
    size = len(exponents)
    _set_diagonal(xp, exponents, slice(0, size), -np.inf)
    highest = xp.concatenate(map_bands(backend, lambda at: exponents[at].max(axis=1), size, size))
    top = max(float(highest.max()), float(np.finfo(np.float32).min))
    # For a far outlier, the sum would round back to its highest exponent.
    floor = xp.minimum(highest + np.float32(np.log(NEGLIGIBLE)), highest * np.float32(1 + 1e-6))
    dtype = np.float64 if top - float(floor.min()) > np.log(FLOAT32_RANGE) else np.float32

    def exponentiate(values: Array) -> Array:
        values = values.astype(dtype, copy=False)
        values -= top
        return xp.exp(xp.maximum(values, LOWEST_EXPONENT, out=values), out=values)

    return _compress(backend, exponents.__getitem__, floor, exponentiate, dtype), float(np.exp(top))


def _compress(
    backend: Backend,
    band: Callable[[slice], Array],
    floor: Array,
    convert: Callable[[Array], Array],
    dtype: type,
) -> Matrix:
    """Keep the entries above the ``floor`` of either end: count them, then store them once."""
    xp = backend.xp
    size = len(floor)
    columns = xp.arange(size, dtype=np.int32)

    def select(part: slice) -> tuple[Array, Array]:
        block = band(part)
        kept = block > floor[part, None]
        kept |= block > floor
        _set_diagonal(xp, kept, part, False)
        return block, kept

    def count(part: slice) -> Array:
        return select(part)[1].view(np.uint8).sum(axis=1, dtype=np.int32)

    lengths = xp.concatenate([xp.zeros(1, np.int32), *map_bands(backend, count, size, size)])
    starts = np.cumsum(to_host(lengths), dtype=np.int64)
    advice = "Keep each row's strongest entries in a sparse matrix, or pass the features instead."
    require_room(backend, size, int(starts[-1]), advice)
    values, indices = xp.empty(int(starts[-1]), dtype), xp.empty(int(starts[-1]), np.int32)

    def store(part: slice) -> None:
        block, kept = select(part)
        span = slice(int(starts[part.start]), int(starts[part.stop]))
        values[span] = convert(block[kept])
        indices[span] = xp.broadcast_to(columns, kept.shape)[kept]

    map_bands(backend, store, size, size)
    return backend.csr(values, indices, backend.asarray(starts), (size, size))


def _set_diagonal(xp: Array, band: Array, part: slice, value: float) -> None:
    band[xp.arange(len(band)), xp.arange(part.start, part.stop)] = value
