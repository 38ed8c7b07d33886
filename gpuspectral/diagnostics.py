"""What a finished job says about its clusters, and about how far to trust them."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuspectral.backends import to_host
from gpuspectral.labels.count import Candidate
from gpuspectral.labels.cuts import conductances
from gpuspectral.labels.direction import flow_vectors
from gpuspectral.labels.hierarchy import Tree

if TYPE_CHECKING:
    from gpuspectral.pipeline import Result


@dataclass(frozen=True)
class Diagnostics:
    """Everything here is on the host. Arrays for clusters are indexed by label."""

    eigenvalues: np.ndarray
    """Ascending, from the first. Those after the first ``n_clusters`` are rough."""

    gap: float | None
    """From the last eigenvalue that the clusters use to the next; None if that was not found."""

    sizes: np.ndarray
    """The rows in each cluster."""

    conductances: np.ndarray
    """The weight that leaves each cluster, over its volume or the rest's, whichever is smaller."""

    components: int
    """The graph's connected components, before any were joined."""

    search: str | None
    recall: float | None
    """The share of true neighbours found, on a sample. None if there was no search."""

    solver: str
    iterations: int
    residuals: np.ndarray
    """``|L x - eigenvalue x|`` for each eigenvalue."""

    seconds: dict[str, float]
    candidates: tuple[Candidate, ...]
    tree: Tree | None
    phases: np.ndarray | None

    def as_dict(self) -> dict[str, Any]:
        """The same fields, as lists, dicts and plain numbers that ``json`` can write."""
        return asdict(self, dict_factory=lambda fields: {k: _plain(v) for k, v in fields})


def diagnose(result: Result) -> Diagnostics:
    """Describe a result. This takes one pass over the graph."""
    backend, graph, found = result.backend, result.graph, result.clustering
    count, directed = found.n_clusters, result.settings.affinity == "directed"
    with backend.active():
        sizes = to_host(backend.xp.bincount(found.row_labels, minlength=count))
        weights = found.weights if directed else graph.weights
        cuts = conductances(backend, weights, found.labels, count)
    used, steps = flow_vectors(count) if directed else count, np.diff(found.eigenvalues)
    return Diagnostics(
        eigenvalues=found.eigenvalues,
        gap=float(steps[used - 1]) if used <= len(steps) else None,
        sizes=sizes,
        conductances=cuts,
        components=found.pieces,
        search=graph.neighbors.method if graph.neighbors else None,
        recall=float(graph.neighbors.recall) if graph.neighbors else None,
        solver=found.solver,
        iterations=found.iterations,
        residuals=found.residuals,
        seconds=dict(result.seconds),
        candidates=found.candidates,
        tree=found.tree,
        phases=found.phases,
    )


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value
