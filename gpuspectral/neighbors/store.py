"""A table in pieces, and the place where work on the pieces runs: here, this process.

The search in ``shards.py`` is written against this class alone. ``cluster.py`` has its twin for
Dask. Work takes and returns *handles*, which here are simply the values.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from gpuspectral.backends import Backend
from gpuspectral.neighbors.files import spool
from gpuspectral.neighbors.rows import Subset, Table, select
from gpuspectral.progress import advance

Handle: TypeAlias = Any
"""A value, or the promise of one."""


class Store:
    """Piece i holds the rows ``starts[i]:starts[i + 1]``, as they were given: not in a frame."""

    def __init__(
        self, backend: Backend, table: Table, starts: np.ndarray, spill: bool = False
    ) -> None:
        """``spill`` says that the table is on a disk, where scattered rows are slow to read."""
        self.backend, self._table, self.starts, self.spill = backend, table, starts, spill
        self.shape, self.dtype = table.shape, table.dtype
        self.pieces = [select(table, part) for part in self.parts]

    @property
    def table(self) -> Table:
        """All the rows, to take samples of."""
        return self._table

    @property
    def parts(self) -> list[slice]:
        return slices(self.starts)

    @property
    def largest(self) -> int:
        """The rows of the largest piece."""
        return int(np.diff(self.starts).max())

    def __len__(self) -> int:
        return int(self.shape[0])

    def share(self, value: Any) -> Handle:
        """A handle for a value that many tasks read."""
        return value

    def submit(self, work: Callable[..., Any], *arguments: Any) -> Handle:
        """``work(backend, *arguments)``, where handles, also in lists, stand for their values."""
        return work(self.backend, *arguments)

    def keep(self, handles: Iterable[Handle], progress: float = 0.0) -> list[Handle]:
        """Hold results where they are, for later rounds of work. Each is worth ``progress``."""
        kept = []
        for handle in handles:
            kept.append(handle)
            advance(progress)
        return kept

    def gather(self, handles: Iterable[Handle]) -> Iterator[Any]:
        """The values, in order."""
        return iter(handles)

    def pick(self, rows: np.ndarray) -> Handle:
        """A table of these rows."""
        return select(self.table, rows)

    def regroup(self, rows: np.ndarray, starts: np.ndarray) -> Store:
        """A store of these distinct rows, in this order and these pieces. It replaces this one."""
        if not self.spill or bool((rows[1:] > rows[:-1]).all()):
            return Store(self.backend, select(self.table, rows), starts, self.spill)
        # As in an external sort: one pass writes each old piece in the new order, and a new piece
        # is then one stretch of each.
        written = np.argsort(self.owners(rows), kind="stable")
        runs = np.array_split(rows[written], 4 * len(self.pieces))
        copy = spool((self.table[run] for run in runs), (len(rows), self.shape[1]), self.dtype)
        place = np.empty_like(rows)
        place[written] = np.arange(len(rows))
        return Store(self.backend, Subset(copy, place), starts)

    def owners(self, rows: np.ndarray) -> np.ndarray:
        """The piece of each row."""
        owners = np.searchsorted(self.starts, rows, side="right") - 1
        return owners.astype(np.min_scalar_type(len(self.starts)))  # Short keys sort by radix.

    def within(self, rows: np.ndarray) -> list[np.ndarray]:
        """For each piece, those of the rows that it holds, counted from its start."""
        owners = self.owners(rows)
        local = (rows - self.starts[owners])[np.argsort(owners, kind="stable")].astype(np.int32)
        return np.split(local, np.cumsum(np.bincount(owners, minlength=len(self.pieces)))[:-1])


def even_starts(rows: int, most: int) -> np.ndarray:
    """Where the fewest equal pieces of at most ``most`` rows start, and the last one ends."""
    count = max(1, -(-rows // most))
    return np.arange(count + 1) * rows // count


def slices(starts: np.ndarray) -> list[slice]:
    return [slice(first, stop) for first, stop in pairwise(starts.tolist())]
