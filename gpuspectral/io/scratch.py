"""A matrix put together from blocks of rows: in memory if it fits, and else in a scratch file."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gpuspectral.neighbors.files import spool


@dataclass(frozen=True)
class Scratch:
    """Matrices of over ``limit`` bytes go to a file."""

    limit: float = np.inf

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
        return spool(blocks, shape, dtype)
