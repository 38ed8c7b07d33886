"""A matrix put together from blocks of rows: in memory if it fits, and else in a scratch file."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Scratch:
    """Matrices of over ``limit`` bytes go to a file in ``folder``."""

    limit: float = np.inf
    folder: Path | None = None

    def stack(
        self, blocks: Iterable[np.ndarray], shape: tuple[int, int], dtype: type
    ) -> np.ndarray:
        """The blocks, one below the other."""
        if shape[0] * shape[1] * np.dtype(dtype).itemsize <= self.limit:
            matrix: np.ndarray = np.empty(shape, dtype)
            start = 0
            for block in blocks:
                matrix[start : start + len(block)] = block
                start += len(block)
            return matrix
        # The file has no name, so it goes with the process however that ends. It is written
        # rather than mapped, since a full disk under a mapping is a crash and not an error.
        with tempfile.TemporaryFile(dir=self.folder) as file:
            for block in blocks:
                file.write(np.ascontiguousarray(block, dtype).data)
            file.flush()
            return np.memmap(file, dtype, "r", shape=shape)
