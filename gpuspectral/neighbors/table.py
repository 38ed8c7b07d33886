"""From a table of any size to its neighbours: in one piece, streamed, or on a Dask cluster."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from gpuspectral.backends import Backend, to_host
from gpuspectral.backends.host import cache_room, free_host_memory
from gpuspectral.errors import TooLargeError
from gpuspectral.neighbors.files import mapped_file, spool
from gpuspectral.neighbors.points import Points, condition_points
from gpuspectral.neighbors.rows import Rows, Subset, Table, is_array, read
from gpuspectral.neighbors.search import Neighbors, find_neighbors, resolve_method
from gpuspectral.neighbors.shards import search_in_pieces
from gpuspectral.neighbors.store import Store, even_starts, slices
from gpuspectral.settings import Settings

WHOLE_COPIES = 3
"""A search in one piece holds the points, and at worst two projections of nearly their size."""

PIECE_COPIES = 4
"""A search in pieces holds a shard, its projection, as many visitors, and one copy in passing."""

LIST_BYTES = 512
"""A point's candidates in a shard, at the default number of neighbours."""

FREE_SHARE = 0.6
"""The default budget. The rest of what is free is for the lists of all points, and for tiles."""

SMALL_BYTES = 1 << 24
"""Below this, asking what is free would take a good part of the search's time."""

FEWEST_ROWS, MOST_PIECES = 256, 2048
"""Smaller pieces, or more, would make a search all overhead: each pair of them costs a call."""


def search_table(
    backend: Backend,
    data: Table,
    settings: Settings,
    count_for: Callable[[int, int], int],
    neighbors: Neighbors | None = None,
) -> tuple[Points, Neighbors]:
    """The distinct rows of a dense table or Dask array, and the nearest others of each.

    ``count_for(m, d)`` is the number of neighbours for m distinct points. ``neighbors`` from an
    equal job spare the search.
    """
    rows, dim = data.shape
    budget = search_budget(backend, 8 * rows * dim, settings)
    # A tree is for points that are smaller than their own lists: pieces would save nothing.
    tree = resolve_method(backend, settings.search, rows, rows, dim) == "tree"
    spread = settings.client is not None and not tree
    if not spread and not is_array(data):
        data = _computed(data, budget)
    row_bytes = dim * max(4, data.dtype.itemsize)
    if not spread and piece_rows(rows, row_bytes, budget) >= rows:
        data = backend.asarray(data)

    with _open_store(backend, data, settings, budget, row_bytes, spread) as store:
        points = condition_points(backend, data, settings.metric, store)
        values: Rows = points.values
        size = len(values)
        values = replace(values, piece_rows=piece_rows(size, row_bytes, budget))
        points, count = replace(points, values=values), count_for(size, dim)
        if neighbors is not None:
            return points, neighbors
        if tree or not count or (values.fits and not spread):
            return points, find_neighbors(backend, values, count, settings.search)
        if settings.search == "faiss":
            raise ValueError(
                "FAISS searches only what one device holds. Leave search at 'auto' to search in "
                "pieces, or drop client and raise memory_budget."
            )
        if isinstance(values.table, Subset):
            most = -(-size // len(store.pieces)) if spread else store.largest
            store = store.regroup(values.table.rows, even_starts(size, most))
        exact = resolve_method(backend, settings.search, size, size, dim) == "exact"
        return points, search_in_pieces(store, values.frame, count, exact)


def search_budget(backend: Backend, size: int, settings: Settings) -> int:
    """The bytes that a search over points of ``size`` bytes may hold on the device."""
    if settings.memory_budget:
        return settings.memory_budget
    if size < SMALL_BYTES:
        return WHOLE_COPIES * SMALL_BYTES
    return int(FREE_SHARE * backend.free_memory())


def piece_rows(rows: int, row_bytes: int, budget: int) -> int:
    """The points to search at once: all of them, if they fit."""
    if WHOLE_COPIES * rows * row_bytes <= budget:
        return rows
    return shard_rows(rows, row_bytes, budget)


def shard_rows(rows: int, row_bytes: int, budget: int) -> int:
    """The most points in a shard."""
    each = PIECE_COPIES * row_bytes + LIST_BYTES
    most = max(FEWEST_ROWS, budget // each)
    if rows > MOST_PIECES * most:
        raise TooLargeError(
            f"A memory budget of {budget / 1e6:,.1f} MB is too small to search {rows:,} rows. "
            f"Raise it to {rows * each / MOST_PIECES / 1e6 + 0.1:,.1f} MB or more."
        )
    return most


@contextmanager
def _open_store(
    backend: Backend, data: Table, settings: Settings, budget: int, row_bytes: int, spread: bool
) -> Iterator[Store]:
    rows = data.shape[0]
    if spread:
        from gpuspectral.neighbors.cluster import cluster_store

        with cluster_store(
            backend, data, settings, lambda room: shard_rows(rows, row_bytes, room)
        ) as store:
            yield store
        return
    most = piece_rows(rows, row_bytes, budget)
    on_disk = most < rows and mapped_file(data) is not None
    # A file that the page cache holds is as good as memory, unless the user has set a limit.
    spill = on_disk and data.nbytes > (settings.memory_budget or FREE_SHARE * cache_room())
    yield Store(backend, data, even_starts(rows, most), spill)


def _computed(data: Table, budget: int) -> Table:
    """A Dask array in memory, or else in a scratch file, so that each chunk is computed once."""
    room = min(budget, int(FREE_SHARE * free_host_memory())) // WHOLE_COPIES
    if data.nbytes <= room:
        return read(data, slice(None))
    step = max(max(data.chunks[0]), room * len(data) // data.nbytes)
    starts = np.cumsum([0, *data.chunks[0]])  # Whole chunks, as many at a time as have room.
    starts = starts[np.unique(starts // step, return_index=True)[1]]
    parts = slices(np.unique(np.append(starts, len(data))))
    return spool((to_host(read(data, part)) for part in parts), data.shape, data.dtype)
