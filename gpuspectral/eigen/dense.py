"""Small problems, solved whole on the host."""

from __future__ import annotations

import numpy as np

from gpuspectral.backends import to_host
from gpuspectral.eigen.ritz import Operator


def dense_pairs(operator: Operator, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The lowest ``count`` eigenvalues and their vectors, or all of them, in float64."""
    matrix = to_host(operator.apply(operator.backend.xp.eye(operator.size, dtype=operator.dtype)))
    # All of them, because LAPACK's drivers for a subset can fail on repeated eigenvalues.
    values, vectors = np.linalg.eigh(matrix.astype(np.float64))
    return values[:count], vectors[:, :count]
