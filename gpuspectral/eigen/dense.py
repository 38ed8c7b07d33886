"""Small problems, solved whole on the host."""

from __future__ import annotations

import numpy as np
from scipy import linalg

from gpuspectral.graph.laplacian import Laplacian


def dense_pairs(laplacian: Laplacian, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The lowest ``count`` eigenvalues and their vectors, or all of them, in float64."""
    # Divide and conquer, because the drivers for a subset can fail on repeated eigenvalues.
    values, vectors = linalg.eigh(laplacian.to_host().toarray(), driver="evd", check_finite=False)
    return values[:count], vectors[:, :count]
