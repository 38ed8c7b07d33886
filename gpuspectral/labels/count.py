"""How many clusters there are."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Candidate:
    """A number of clusters, and the evidence for it."""

    n_clusters: int
    score: float
    """Higher is better."""

    gap: float
    """From the last eigenvalue that these clusters use to the next."""
