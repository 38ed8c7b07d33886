"""The interface that every neighbour search implements."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from gpuspectral.backends import Array


class Index(Protocol):
    """A search structure over points (m, d)."""

    name: str

    order: Array
    """(m,) int32: the points in an order that keeps near ones together."""

    most_effort: int
    """The largest ``effort`` worth trying; 0 for an exact search, which ignores it."""

    def search(
        self, queries: Array, count: int, effort: int, own: slice | None = None
    ) -> tuple[Array, Array]:
        """The ``count`` nearest points to each query (q, d), looking in ``effort`` cells or lists.

        Returns int32 rows of the points and squared distances from plain differences, nearest
        first, padded with -1 and infinity. ``own`` is a hint that the queries are
        ``points[order[own]]``. Several threads may search at once.
        """


@dataclass(frozen=True)
class Reference:
    """The true neighbours of a sample of queries, to tune an index and to measure its recall."""

    queries: Array

    ids: Array
    """(q, pool): several times more neighbours than are wanted, nearest first."""

    squares: Array
