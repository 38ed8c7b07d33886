"""``bisect``, ``rank`` and ``walk``: from a graph to a table with a row for each vertex."""

from argparse import Namespace
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuspectral import walks
from gpuspectral.backends import get_backend, to_host
from gpuspectral.cli import files
from gpuspectral.cli.arguments import UsageError
from gpuspectral.cli.console import say, step
from gpuspectral.graph.build import build_graph
from gpuspectral.io.arrow import Column
from gpuspectral.io.graphs import read_graph
from gpuspectral.io.job import load_points
from gpuspectral.io.labels import read_weights, table_writer, weights_of_ids
from gpuspectral.settings import Settings


@dataclass(frozen=True)
class _Graph:
    matrix: Any
    ids: Column
    vertex_of_id: np.ndarray
    """Equal points share a vertex."""


def bisect(options: Namespace) -> None:
    from gpuspectral.labels import cuts

    graph = _read(options, directed=False)
    with step("bisect"):
        split = cuts.bisect(graph.matrix, options.rule, device=options.device)
    sides, fiedler = (to_host(v)[graph.vertex_of_id] for v in (split.labels, split.fiedler))
    writer = table_writer(options.output.name, graph.ids, cluster=sides, fiedler=fiedler)
    files.save(options.output, writer)
    say(
        f"Split into {len(sides) - sides.sum():,} and {sides.sum():,}: eigenvalue "
        f"{split.eigenvalue:.6g}, conductance {split.conductance:.6g}. Wrote {options.output}."
    )


def rank(options: Namespace) -> None:
    graph = _read(options, not options.undirected, options.weights)
    jumps = _weights(options, graph)
    with step("rank"):
        ranks = walks.pagerank(
            graph.matrix, options.damping, personalization=jumps, device=options.device
        )
    _save_shares(options, graph, "pagerank", ranks)


def walk(options: Namespace) -> None:
    if (options.steps is None) != (options.vertices is None and options.weights is None):
        raise UsageError("--steps goes with --start or --start-file: give both or neither")
    graph = _read(options, options.directed, options.weights)
    start = _weights(options, graph)
    with step("walk"):
        if start is None:
            shares = walks.stationary_distribution(graph.matrix, device=options.device)
        else:
            shares = walks.spread(graph.matrix, start, options.steps, device=options.device)
    _save_shares(options, graph, "share", shares)


def _read(options: Namespace, directed: bool, *other_inputs: Any) -> _Graph:
    scratch = files.scratch(files.check_output(options.output, options.input, *other_inputs))
    backend = get_backend(options.device)
    with step("read"):
        if not options.points:
            edges = read_graph(files.source(options))
            matrix = edges.matrix if directed else edges.undirected()
            return _Graph(matrix, edges.ids, np.arange(len(edges.ids)))
        points = load_points(files.source(options), scratch, fill=False, standardize=False)
    with backend.active():
        graph = build_graph(backend, points.matrix, Settings(device=options.device), {})
        return _Graph(graph.weights, points.ids, to_host(graph.vertex_of_row))


def _weights(options: Namespace, graph: _Graph) -> np.ndarray | None:
    if options.weights:
        return np.bincount(graph.vertex_of_id, read_weights(options.weights, graph.ids))
    if options.vertices is not None:
        return np.bincount(graph.vertex_of_id, weights_of_ids(options.vertices, graph.ids))
    return None


def _save_shares(options: Namespace, graph: _Graph, name: str, shares: Any) -> None:
    of_id = (to_host(shares) / np.bincount(graph.vertex_of_id))[graph.vertex_of_id]
    files.save(options.output, table_writer(options.output.name, graph.ids, **{name: of_id}))
    say(f"Wrote {len(of_id):,} vertices to {options.output}.")
