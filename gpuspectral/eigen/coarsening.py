"""Coarser versions of a graph, made by merging strongly joined vertices."""

from __future__ import annotations

import numpy as np

from gpuspectral.backends import Array, Backend, Matrix
from gpuspectral.graph.components import renumber

WEAK = 0.1
"""A vertex whose best edge is under this share of the median stays alone: it may be a cluster."""

POINTER_JUMPS = 4
"""Follows a chain of 16 partners; a longer one is cut into several groups."""


def merge_with_partners(
    backend: Backend, weights: Matrix, mass: Array, leak: Array, keep: int
) -> tuple[Array, int]:
    """Group each vertex with its strongest neighbour; return the groups and their count.

    Merging i and j loses the modes that tell them apart, whose eigenvalue is about
    ``w_ij (1/m_i + 1/m_j)``, so that is an edge's strength (Napov and Notay, 2012). Groups hold
    three or four vertices on average. Of the vertices with no edge, the ``keep`` with the lowest
    eigenvalues stay alone and the rest are pooled.
    """
    xp = backend.xp
    own = xp.arange(len(mass), dtype=np.int32)
    partner, strength = backend.strongest_neighbor(weights, 1 / mass)
    sample = xp.sort(strength[:: max(1, len(own) // 4096) | 1])
    partner = xp.where(strength < WEAK * sample[len(sample) // 2], own, partner)
    partner = xp.where(partner.take(partner) == own, xp.minimum(own, partner), partner)
    for _ in range(POINTER_JUMPS):
        partner = partner.take(partner)
    lone = xp.flatnonzero(strength == 0)
    if len(lone) > keep:
        pooled = lone[xp.argsort((leak / mass)[lone], kind="stable")[keep:]]
        partner[pooled] = pooled[0]
    return renumber(backend, partner)
