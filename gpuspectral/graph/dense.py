"""From a dense matrix of similarities to a graph, a band of rows at a time.

An edge is left out only where it is lost in the rounding of the degrees at both its ends. That
changes no eigenvalue that float64 can show, and a narrow kernel becomes a sparse graph.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpuspectral.backends import Array, Backend, Matrix
from gpuspectral.backends.base import T
from gpuspectral.errors import TooLargeError
from gpuspectral.graph.validation import (
    FLOAT32_RANGE,
    check_range,
    masked_entries,
    normalized,
    stack_entries,
)

BAND = 128
"""Rows in a band: enough for matrix products and transposes to run at full speed."""

NEGLIGIBLE = 2.0**-53
"""Beside a vertex's heaviest edge, a lighter one than this is lost in float64."""

LOWEST_EXPONENT = -600.0
"""Fainter edges are raised to this, so that a far outlier stays tied to its nearest points."""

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

    def survey(part: slice) -> tuple[Array, Array, Array]:
        block = table[part].astype(dtype)
        extremes = xp.stack([block.min(), block.max()])
        _set_diagonal(xp, block, part, 0)
        return extremes, block.max(axis=1), xp.asarray(xp.count_nonzero(block != 0)).reshape(1)

    surveys = map_bands(backend, survey, size, size)
    extremes, heaviest, counts = (xp.concatenate(column) for column in zip(*surveys, strict=True))
    low, high = float(extremes.min()), float(extremes.max())
    # A product of non-negative factors can come out just below zero.
    check_range(0.0 if -16 * np.finfo(dtype).eps * high < low < 0 else low, high)
    advice = "Keep each row's strongest entries in a sparse matrix, or pass the features instead."
    require_room(backend, size, int(counts.sum()), advice)
    floor = xp.maximum(heaviest, 0) * dtype.type(NEGLIGIBLE)

    def select(part: slice) -> tuple[Array, Array, Array]:
        block = table[part].astype(dtype)
        if not symmetric:
            mirror = table[:, part].T.astype(dtype, order="C")
            if not bool((block == mirror).all()):
                block = block / 2 + mirror / 2
        _set_diagonal(xp, block, part, 0)
        return masked_entries(backend, block, (block > floor[part, None]) | (block > floor))

    values, indices, indptr = stack_entries(backend, map_bands(backend, select, size, size))
    values, unit = normalized(backend, values)
    return backend.csr(values, indices, indptr, table.shape), unit


def from_exponents(backend: Backend, exponents: Array) -> tuple[Matrix, float]:
    """``exp(exponents)`` for a symmetric float32 matrix, whose diagonal is overwritten."""
    xp = backend.xp
    size = len(exponents)
    _set_diagonal(xp, exponents, slice(0, size), -np.inf)
    highest = xp.concatenate(
        map_bands(backend, lambda part: exponents[part].max(axis=1), size, size)
    )
    floor = highest + np.float32(np.log(NEGLIGIBLE))
    top = float(highest.max()) if size > 1 else 0.0

    def select(part: slice) -> tuple[Array, Array, Array]:
        block = exponents[part]
        return masked_entries(backend, block, (block > floor[part, None]) | (block > floor))

    values, indices, indptr = stack_entries(backend, map_bands(backend, select, size, size))
    if len(values) and top - float(values.min()) > np.log(FLOAT32_RANGE):
        values = values.astype(np.float64)

    def exponentiate(part: slice) -> None:
        xp.exp(xp.maximum(values[part] - top, LOWEST_EXPONENT), out=values[part])

    backend.map_blocks(exponentiate, len(values), 16)
    return backend.csr(values, indices, indptr, exponents.shape), float(np.exp(top))


def _set_diagonal(xp: Array, band: Array, part: slice, value: float) -> None:
    band[xp.arange(len(band)), xp.arange(part.start, part.stop)] = value
