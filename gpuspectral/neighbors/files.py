"""Tables in files: scratch copies, and mapped files that another process can open for itself."""

from __future__ import annotations

import hashlib
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpuspectral.backends import Array, to_host
from gpuspectral.errors import TooLargeError
from gpuspectral.neighbors.frame import sample_rows
from gpuspectral.neighbors.rows import Table


@dataclass(frozen=True)
class FileRows:
    """Where a table lies in a file. It costs nothing to hold or to send."""

    path: str
    offset: int
    shape: tuple[int, int]
    dtype: Any

    digest: bytes
    """Of a sample of the rows. Another machine may have another file at the same path."""

    part: slice | None = None

    def open(self) -> np.ndarray:
        table = np.asarray(np.memmap(self.path, self.dtype, "r", self.offset, self.shape))
        return table[self.part or slice(None)]

    def is_visible(self) -> bool:
        try:
            return Path(self.path).is_file() and _digest(self.open()) == self.digest
        except (OSError, ValueError):
            return False


def file_rows(table: Table) -> FileRows | None:
    """Where a table lies, if it is consecutive rows of a mapped file that has a name."""
    whole = mapped_file(table)
    if whole is None or not whole.filename or whole.mode == "c" or not table.flags.c_contiguous:
        return None
    offset = whole.offset + table.ctypes.data - whole.ctypes.data
    return FileRows(str(whole.filename), offset, table.shape, table.dtype, _digest(table))


def spool(blocks: Iterable[Array], shape: tuple[int, int], dtype: Any) -> np.ndarray:
    """Blocks of rows, one below the other in a scratch file.

    The file has no name, so it goes with the process however that ends. It is written rather than
    mapped, since a full disk under a mapping is a crash and not an error.
    """
    folder, size = tempfile.gettempdir(), shape[0] * shape[1] * np.dtype(dtype).itemsize
    if size > (free := shutil.disk_usage(folder).free):
        raise TooLargeError(
            f"The data does not fit in memory, and a scratch copy needs {size / 1e9:.1f} GB, but "
            f"{folder} has {free / 1e9:.1f} GB free. Set TMPDIR to a folder on a larger disk."
        )
    with tempfile.TemporaryFile() as file:
        for block in blocks:
            file.write(np.ascontiguousarray(to_host(block), dtype).data)
        file.flush()
        return np.memmap(file, dtype, "r", shape=shape)


def mapped_file(table: Table) -> np.memmap | None:
    """The whole mapping that an array is a view of, if it is of one."""
    while isinstance(getattr(table, "base", None), np.ndarray):
        table = table.base
    return table if isinstance(table, np.memmap) and table.base is not None else None


def _digest(table: np.ndarray) -> bytes:
    return hashlib.sha256(table[sample_rows(len(table), 256)].tobytes()).digest()
