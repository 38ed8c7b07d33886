"""The input of a job, ready for the pipeline, with what the report says about it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gpuspectral.io.arrow import Column
from gpuspectral.io.graphs import read_graph
from gpuspectral.io.points import Recipe, read_points
from gpuspectral.io.scaling import apply_recipe, fit_recipe, scale_doubt
from gpuspectral.io.scratch import Scratch
from gpuspectral.io.source import Source, reading
from gpuspectral.io.tables import counted


@dataclass(frozen=True)
class Input:
    path: Path
    matrix: Any
    ids: Column
    summary: str
    recipe: Recipe
    left_out: dict[str, list[str]] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)


def load_points(source: Source, scratch: Scratch, fill: bool, standardize: bool) -> Input:
    """Read points, and fill and standardize them if asked to."""
    points = read_points(source, scratch)
    with reading(source.path):
        recipe = fit_recipe(points, fill, standardize)
        matrix, filled = apply_recipe(points, recipe, scratch)
    pa.default_memory_pool().release_unused()  # what the file's text took
    n, width = matrix.shape
    summary = f"{counted(n, 'row')} of {counted(width, 'standardized ' * standardize + 'feature')}"
    doubts = [doubt] if (doubt := scale_doubt(points, matrix)) else []
    if filled:
        summary += f", {counted(filled, 'missing value')} filled"
    unnamed = source.format == "text" and points.columns == ("1", "2") and not source.columns
    if unnamed and not (points.matrix[:1000] % 1).any():
        doubts.append("Two columns of whole numbers may be a list of edges. If so, pass --graph.")
    doubts += points.doubts
    return Input(source.path, matrix, points.ids, summary, recipe, points.left_out, doubts)


def load_graph(source: Source, affinity: str) -> Input:
    """Read the matrix that this one of the given affinities takes."""
    distances = affinity == "precomputed_nearest_neighbors"
    graph = read_graph(source, distances)
    matrix = graph.undirected() if affinity == "precomputed" else graph.matrix
    summary = f"{len(graph.ids):,} vertices"
    if not isinstance(matrix, np.ndarray):
        twice = matrix.nnz + np.count_nonzero(matrix.diagonal())
        summary += f" and {twice // 2 if affinity == 'precomputed' else matrix.nnz:,} edges"
    return Input(source.path, matrix, graph.ids, summary, Recipe(graph.columns))
