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


def rank_counts(backend, graph, settings, solve):
    import numpy as np
    from gpuspectral.graph.problem import pose_problem

    most = min(settings.max_clusters, max(1, graph.size // 4))
    gaps = np.diff(
        solve(
            pose_problem(backend, graph, most, settings.regularization).laplacian, most + 1, 0
        ).values
    )
    return tuple(
        Candidate(int(i) + 1, float(gaps[i]), float(gaps[i])) for i in np.argsort(-gaps)[:5]
    ) or (Candidate(1, 0, 0),)
