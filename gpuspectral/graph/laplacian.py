"""The normalized Laplacian, as an operator on row-major blocks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuspectral.backends import Array, Backend, Matrix, to_host


@dataclass(frozen=True)
class Laplacian:
    """``L = M^-1/2 (D + diag(leak) - W) M^-1/2``, with weights W, degrees D and masses M.

    For a graph, ``M = D + diag(leak)`` and the diagonal of L is one. Merging vertices adds their
    masses, so the coarse levels of a solver have the same form, with a smaller diagonal.
    """

    backend: Backend
    weights: Matrix
    """Symmetric, with no diagonal."""

    degree: Array
    leak: Array
    """What regularization adds to each degree."""

    mass: Array
    coupling: Matrix
    """``M^-1/2 W M^-1/2``, in the precision that the solver works in."""

    diagonal: float | Array

    @property
    def size(self) -> int:
        return int(self.weights.shape[0])

    @property
    def dtype(self) -> Any:
        return self.coupling.dtype

    def apply(
        self,
        x: Array,
        *,
        scale: float | Array = 1.0,
        shift: float = 0.0,
        c: float | Array = 1.0,
        z: Array | None = None,
        out: Array | None = None,
    ) -> Array:
        """``scale * (L - shift) @ x + c * z``."""
        b = scale * (self.diagonal - shift)
        return self.backend.multiply(self.coupling, x, a=-scale, b=b, c=c, z=z, out=out)

    def astype(self, dtype: Any) -> Laplacian:
        mass = None if isinstance(self.diagonal, float) else self.mass
        return normalized_laplacian(self.backend, self.weights, self.leak, mass, dtype)

    def to_host(self) -> Matrix:
        """L as a float64 SciPy matrix."""
        from scipy import sparse

        exact = self.astype(np.float64)
        diagonal = np.broadcast_to(to_host(exact.diagonal), self.size)
        return sparse.diags(diagonal, format="csr") - to_host(exact.coupling)


def normalized_laplacian(
    backend: Backend,
    weights: Matrix,
    leak: float | Array = 0.0,
    mass: Array | None = None,
    dtype: Any = np.float32,
) -> Laplacian:
    """The Laplacian of symmetric weights with no diagonal, with ``leak`` added to the degrees.

    A vertex with no edge and no leak gets the eigenvalue one, as in scikit-learn.
    """
    xp = backend.xp
    degree = backend.row_sums(weights)
    leak = xp.zeros_like(degree) + leak
    diagonal: float | Array = 1.0
    if mass is None:
        leak = xp.where(degree + leak > 0, leak, 1.0)
        mass = degree + leak
    else:
        diagonal = ((degree + leak) / mass).astype(dtype)
    scale = 1 / xp.sqrt(mass)
    coupling = backend.rescale(weights, scale, scale, dtype)
    return Laplacian(backend, weights, degree, leak, mass, coupling, diagonal)
