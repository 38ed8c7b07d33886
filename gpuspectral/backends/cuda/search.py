"""``search_cells`` on CUDA.

A *pair* is a query and one cell that it probes. For a batch of queries, the pairs are sorted by
cell and centred on its anchor. A *tile* is a band of one cell's pairs against a strip of its
points. All tiles have one shape, so one cuBLAS call multiplies them; a tile at the edge of its cell
runs on into the rows that follow, and those products are never read. One warp a query then
walks its own rows of the tiles, adds the norms, and keeps the nearest.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuspectral.backends.base import Array
from gpuspectral.backends.cuda.blas import tile_products
from gpuspectral.backends.cuda.launch import WARP, team_size

if TYPE_CHECKING:
    from gpuspectral.backends.cuda import CudaBackend

STRIP = 128
"""Points in a tile, as in ``search.cu``."""

HEIGHTS = (16, 32, 64, 128)
"""Pairs in a tile. Tall tiles reread their points least; short ones waste least on rare cells."""

DIRECT_DIMS = 8
"""Up to here, reading a point costs no more than writing and reading its product."""

BUSY_WARPS = 4096
"""Enough warps to fill a large device. Fewer queries than this share out their long scans."""

FILL = 0.8
"""The share of the scratch memory that a batch aims for, so that few need planning twice."""


@dataclass(frozen=True)
class _Tiling:
    """How a batch's pairs are sorted by cell, and cut into tiles."""

    order: Array
    pair_starts: Array
    tile_starts: Any
    """On the host."""
    height: int

    @property
    def tiles(self) -> int:
        return int(self.tile_starts[-1])


def search_cells(
    backend: CudaBackend,
    queries: Array,
    points: Array,
    starts: Array,
    anchors: Array,
    probes: Array,
    count: int,
    rough: bool,
) -> tuple[Array, Array]:
    xp = backend.xp
    shape = (len(queries), count)
    if 0 in (*shape, len(points), len(anchors), probes.size):
        return xp.full(shape, -1, np.int32), xp.full(shape, np.inf, queries.dtype)
    found = xp.empty(shape, np.int32), xp.empty(shape, queries.dtype)
    probes = xp.ascontiguousarray(probes, np.int32)
    if queries.dtype == np.float64 or points.shape[1] <= DIRECT_DIMS:
        source = "select_direct", queries, points.T, *points.shape
        _select(backend, source, probes, starts, len(points), *found)
    else:
        _search_tiles(backend, queries, points, starts, anchors, probes, rough, *found)
    return found


def _search_tiles(
    backend: CudaBackend,
    queries: Array,
    points: Array,
    starts: Array,
    anchors: Array,
    probes: Array,
    rough: bool,
    ids: Array,
    distances: Array,
) -> None:
    xp, launch = backend.xp, backend.launch
    dims, probe_count, cells = points.shape[1], probes.shape[1], len(anchors)
    pitch = -(-dims // 8) * 8  # keeps every row aligned for tensor cores
    anchors = xp.ascontiguousarray(anchors, np.float32)

    def centre(rows: Array, owners: Array, places: Array | None, centred: Array) -> Array:
        norms, team = xp.empty(owners.size, np.float32), team_size(pitch)
        sizes = owners.size, owners.size // len(rows), dims, pitch, team
        launch(
            "centre_rows", owners.size * team, rows, anchors, owners, places, *sizes, centred, norms
        )
        return norms

    centred = xp.empty((len(points) + STRIP, pitch), np.float32)
    owners = xp.searchsorted(starts[1:-1], xp.arange(len(points)), side="right")
    point_norms = centre(points, owners, None, centred)
    strips = -(-np.diff(starts.get()) // STRIP)

    room = backend.scratch_bytes // 4
    size = FILL * room / (probe_count * (pitch + STRIP * max(1, strips.mean())))
    scratch = xp.empty(0, np.float32)
    first = 0
    while first < len(queries):
        batch = slice(first, first + max(1, int(size)))
        probed = probes[batch]
        tiling = _plan(backend, probed, strips)
        split = (probed.size + tiling.height) * pitch
        need = split + tiling.tiles * tiling.height * STRIP
        size = FILL * room / need * len(probed)
        if need > room and len(probed) > 1:
            continue
        if need > scratch.size:
            # One buffer serves every batch: buffers of many sizes would pile up in CuPy's pool.
            scratch = xp.empty(need if len(probed) == len(queries) else max(need, room), np.float32)
        pairs, products = scratch[:split], scratch[split:need]

        places = xp.empty(probed.size, np.int32)
        places[tiling.order] = xp.arange(probed.size, dtype=np.int32)
        pair_norms = centre(queries[batch], probed, places, pairs)
        layout = tiling.pair_starts, xp.asarray(tiling.tile_starts)
        addresses = xp.empty((3, tiling.tiles), np.int64)
        launch(
            "address_tiles", tiling.tiles, starts, *layout, cells, tiling.tiles, tiling.height,
            pitch, centred.data.ptr, pairs.data.ptr, products.data.ptr, addresses,
        )  # fmt: skip
        tile_products(xp, addresses, (tiling.height, STRIP, pitch), rough)
        source = "select_tiles", products, pair_norms, point_norms, places, *layout, tiling.height
        _select(backend, source, probed, starts, len(points), ids[batch], distances[batch])
        first += len(probed)


def _plan(backend: CudaBackend, probes: Array, strips: Any) -> _Tiling:
    cells = len(strips)
    keys = probes.ravel()
    order, pair_starts = backend.group(backend.xp.where(keys < 0, cells, keys), cells + 1)
    visits = np.diff(pair_starts.get())[:cells]
    typical = visits.sum() / max(1, np.count_nonzero(visits))
    height = max(h for h in HEIGHTS if h <= max(typical, HEIGHTS[0]))
    tile_starts = np.zeros(cells + 1, np.int64)
    np.cumsum(-(-visits // height) * strips, out=tile_starts[1:])
    return _Tiling(order, pair_starts, tile_starts, height)


def _select(
    backend: CudaBackend,
    source: tuple[Any, ...],
    probes: Array,
    starts: Array,
    point_count: int,
    ids: Array,
    distances: Array,
) -> None:
    """Fill ``ids`` and ``distances``. ``source`` is a selection kernel and its own arguments."""
    xp, (kernel, *arguments) = backend.xp, source
    rows, count = ids.shape
    # Merging costs (parts * count)² cached loads a query: keep that near the cost of the scan.
    affordable = int((point_count / (len(starts) - 1)) ** 0.5) // max(count, WARP)
    parts = max(1, min(BUSY_WARPS // rows, 4 * affordable))
    lists = ids, distances
    if parts > 1:
        shape = (rows, parts * count)
        lists = xp.empty(shape, np.int32), xp.empty(shape, distances.dtype)
    scan = probes, starts, *probes.shape, parts, count
    backend.launch(kernel, rows * parts * WARP, *arguments, *scan, *lists)
    if parts > 1:
        entries = lists[0].size
        backend.launch("sort_rows", entries, *lists, entries, parts * count, count, ids, distances)
