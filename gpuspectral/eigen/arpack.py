"""ARPACK, for those who ask for it by name. It runs on the host."""

from __future__ import annotations

import numpy as np
from scipy.sparse.linalg import ArpackError, eigsh

from gpuspectral.backends import Array
from gpuspectral.eigen.ritz import random_block, to_device
from gpuspectral.graph.laplacian import Laplacian


def arpack_start(
    laplacian: Laplacian, count: int, width: int, invert: bool, rng: np.random.Generator
) -> Array | None:
    """``count`` vectors by Lanczos iteration, then random ones up to ``width``; None if it fails.

    One Lanczos vector can miss copies of a repeated eigenvalue, so this is only a start. Graphs
    with tiny eigenvalues need ``invert``; on others the factors would fill in.
    """
    mode = {"sigma": -1e-9, "which": "LM"} if invert else {"which": "SA"}
    first = rng.uniform(-1, 1, laplacian.size)
    try:
        vectors = eigsh(laplacian.to_host(), count, v0=first, tol=1e-4, maxiter=200, **mode)[1]
    except ArpackError:
        return None
    block = random_block(laplacian, width, rng)
    block[:, :count] = to_device(laplacian.backend, vectors, block)
    return block
