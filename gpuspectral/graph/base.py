"""The graph of a job, and how its vertices stand for the rows of the input."""

from __future__ import annotations

from dataclasses import dataclass

from gpuspectral.backends import Array, Matrix
from gpuspectral.neighbors.points import Points
from gpuspectral.neighbors.search import Neighbors


@dataclass(frozen=True)
class Graph:
    """All that does not depend on the number of clusters. Its arrays are on the device."""

    weights: Matrix
    """(m, m), with no diagonal or stored zeros. Symmetric, unless the affinity is "directed"."""

    vertex_of_row: Array
    """(n,) int32. Equal rows share a vertex, and near vertices have near numbers."""

    points: Points | None = None
    """With ``neighbors``, what a neighbour graph was made from."""

    neighbors: Neighbors | None = None

    features: Array | Matrix | None = None
    """What else a graph was made from: a kernel's table, or the distinct rows of a wide sparse
    table in their frame, on the host. ``points`` then holds only a sketch of those."""

    unit: float = 1.0
    """The weights times this are the similarities that were given or computed."""

    @property
    def size(self) -> int:
        return int(self.weights.shape[0])
