"""The one path from data to a result. The estimators and the command are thin layers over it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpuspectral.backends import Array, Backend, get_backend
from gpuspectral.graph.base import Graph
from gpuspectral.graph.build import build_graph
from gpuspectral.inputs import as_table
from gpuspectral.labels.assign import Clustering, check_settings, cluster_graph
from gpuspectral.memory import require_room
from gpuspectral.neighbors.search import Neighbors
from gpuspectral.settings import Settings


@dataclass(frozen=True)
class Result:
    backend: Backend
    settings: Settings
    graph: Graph
    clustering: Clustering
    seconds: dict[str, float]
    """The time of each stage."""

    def by_row(self, of_vertex: Array) -> Array:
        """Values for the graph's vertices, as values for the input's rows, on the device."""
        with self.backend.active():
            return of_vertex.take(self.graph.vertex_of_row, axis=0)


def cluster(
    data: Any,
    settings: Settings,
    neighbors: Neighbors | None = None,
    on_graph: Callable[[Graph, dict[str, float]], None] | None = None,
) -> Result:
    """Cluster the rows of a table, or the vertices of a graph.

    ``neighbors`` are ``graph.neighbors`` of an earlier job on the same data and search settings.
    ``on_graph`` gets the graph and the times so far before the solver starts, so it can save them.
    """
    check_settings(settings)
    backend = get_backend(settings.device, settings.threads)
    seconds: dict[str, float] = {}
    with backend.active():
        data = as_table(data)
        _require_rows(data.shape[0], settings)
        require_room(backend, data, settings)
        graph = build_graph(backend, data, settings, seconds, neighbors)
        if on_graph:
            on_graph(graph, seconds)
        clustering = cluster_graph(backend, graph, settings, seconds)
    return Result(backend, settings, graph, clustering, seconds)


def relabel(result: Result, settings: Settings) -> Result:
    """Cluster an earlier result's graph again, with other settings for the later stages."""
    check_settings(settings)
    _require_rows(len(result.graph.vertex_of_row), settings)
    seconds: dict[str, float] = {}
    with result.backend.active():
        clustering = cluster_graph(result.backend, result.graph, settings, seconds)
    return Result(result.backend, settings, result.graph, clustering, seconds)


def _require_rows(rows: int, settings: Settings) -> None:
    for name in ("n_clusters", "n_components"):
        count = getattr(settings, name)
        if count not in ("auto", None) and count > rows:
            raise ValueError(f"{name} is {count}, but the data has only n_samples = {rows} rows.")
