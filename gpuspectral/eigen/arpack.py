"""ARPACK, for those who ask for it by name. It runs on the host."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
from scipy.sparse import identity
from scipy.sparse.linalg import ArpackError, eigsh

from gpuspectral.backends import Array
from gpuspectral.eigen.ritz import to_device
from gpuspectral.graph.laplacian import Laplacian


def arpack_start(
    laplacian: Laplacian, block: Array, count: int, invert: bool, rng: np.random.Generator
) -> None:
    """Overwrite a block's first ``count`` columns by Lanczos iteration, as far as that converges.

    One Lanczos vector can miss copies of a repeated eigenvalue, so this is only a start. Graphs
    with tiny eigenvalues need ``invert``; on others the factors would fill in.
    """
    matrix = laplacian.to_host()
    # ARPACK's tolerance is relative to each value, so the wanted ones are moved away from zero.
    matrix = matrix if invert else 2 * identity(laplacian.size) - matrix
    mode = {"sigma": -1e-9} if invert else {"which": "LA"}
    first = rng.uniform(-1, 1, laplacian.size)
    with suppress(ArpackError):
        vectors = eigsh(matrix, count, v0=first, tol=1e-3, maxiter=100, **mode)[1]
        block[:, :count] = to_device(laplacian.backend, vectors, block)
