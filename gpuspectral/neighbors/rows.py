"""Rows of a table that are read, and brought into their frame, only when they are asked for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gpuspectral.backends import Array, Backend, is_on_gpu, to_host
from gpuspectral.neighbors.frame import Frame

Table: TypeAlias = Any
"""Anything with a ``shape`` and a ``dtype`` that is indexed by a slice or by host row numbers."""


@dataclass(frozen=True)
class Subset:
    """``table[rows]``, not yet copied."""

    table: Table
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.table.shape[1]

    @property
    def dtype(self) -> Any:
        return self.table.dtype

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, key: slice | np.ndarray) -> Array:
        return read(self.table, self.rows[key])


def is_array(table: Table) -> bool:
    """Whether any few rows can be had at once, as from memory or a mapped file."""
    return isinstance(table, np.ndarray) or is_on_gpu(table)


def read(table: Table, key: slice | np.ndarray) -> Array:
    """``table[key]`` as an array. A Dask array is computed."""
    rows = table[key]
    return rows if is_array(rows) else rows.compute()


def select(table: Table, key: slice | np.ndarray) -> Table:
    """``table[key]``, without a copy if the rows are as cheap to read later."""
    if isinstance(table, Subset):
        return select(table.table, table.rows[key])
    return (
        Subset(table, key) if is_array(table) and not isinstance(key, slice) else read(table, key)
    )


@dataclass(frozen=True)
class Rows:
    """A table seen through its frame. Indexing gives a device array, which must not be changed."""

    backend: Backend
    table: Table

    frame: Frame | None
    """None if the table is in its frame as it stands."""

    piece_rows: int = 2**31
    """The most rows that should be on the device at once."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.table.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.frame.dtype if self.frame else np.float32)

    @property
    def fits(self) -> bool:
        return len(self) <= self.piece_rows

    def __len__(self) -> int:
        return self.shape[0]

    def take(self, rows: Array, axis: int = 0) -> Array:
        """As an array's ``take``, for rows alone."""
        return self[rows]

    def __getitem__(self, key: slice | Array) -> Array:
        backend, frame = self.backend, self.frame
        table = select(self.table, key if isinstance(key, slice) else to_host(key))
        if frame is None and is_array(table):
            return backend.xp.ascontiguousarray(backend.asarray(table))
        out = backend.xp.empty(table.shape, self.dtype)

        def fill(part: slice) -> None:
            if frame is None:
                out[part] = backend.asarray(table[part])
            else:
                frame.apply(backend, table[part], out[part])

        backend.map_blocks(fill, len(out), 16 * out.shape[1])
        return out
