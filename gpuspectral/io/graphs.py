"""A file of edges to a sparse matrix, with an id for each vertex."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gpuspectral.io.arrays import MATRIX_FORMATS, read_matrix
from gpuspectral.io.arrow import Column, as_arrow, chunks, is_number, is_text, matches
from gpuspectral.io.headers import SMALLEST_SQUARE, endpoints, is_square, named, open_edges
from gpuspectral.io.numbers import NUMBER, CellError, decimal_mark, parse
from gpuspectral.io.source import Source, reading
from gpuspectral.io.tables import Table, find, listed, plain
from gpuspectral.io.vertices import number_vertices

WEIGHT_NAME = r".*weights?|w|value|count|strength|similarity|affinity|score"
DISTANCE_NAME = r".*(dist|distance|length|cost|dissimilarity)"
# Numbers under these names do not grow with the strength of a link.
NO_WEIGHT_NAME = r".*(time|timestamp|date|year|dist|distance|length|cost|type|label|id)|ts|key"
# Names of a column that numbers the edges.
COUNTER_NAME = r"|edge(id|no)|indexlevel\d+|unnamed:0"
# Seconds or milliseconds from 1970 to a day between 1985 and 2033.
TIMESTAMP = r"([5-9]\d{8}|1\d{9})(\d{3})?"
# Among fewer edges, a first column that counts them is as likely a path or a tree.
FEWEST_EDGES_FOR_COUNTER = 20


@dataclass(frozen=True)
class Graph:
    """``matrix[i, j]`` is the weight of the link from vertex i to vertex j, loops included."""

    matrix: Any
    ids: Column
    columns: tuple[str, ...] = ()  # from, to and perhaps weight, if the file is a table

    def undirected(self) -> Any:
        """Each pair with the larger of its two weights: an edge listed both ways counts once."""
        if sparse.issparse(self.matrix):
            return self.matrix.maximum(self.matrix.T).tocsr()
        return np.maximum(self.matrix, self.matrix.T)


def read_graph(source: Source, distances: bool = False) -> Graph:
    """Read an edge list or a matrix. Repeated edges add their weights, or count once if none.

    Listed ``distances`` hold both ways, zero is one of them, and of several the least counts.
    """
    with reading(source.path):
        if source.format in MATRIX_FORMATS:
            return _from_matrix(source, distances)
        if source.id is not None:
            raise ValueError(
                "vertices are named by the edges: choose those with --columns, not --id"
            )
        table = open_edges(source)
        if not source.columns and is_square(table):
            return _from_square(table, source)
        return _from_table(table, source, distances)


def _from_matrix(source: Source, distances: bool) -> Graph:
    matrix, ids = read_matrix(source)
    n, width = matrix.shape
    if n != width and width in (2, 3) and not sparse.issparse(matrix) and source.format != "mtx":
        if (matrix[:, :2] != np.round(matrix[:, :2])).any():
            raise ValueError("the first two columns of an array of edges must be whole numbers")
        starts, ends = (as_arrow(matrix[:, j].astype(np.int64)) for j in (0, 1))
        weights = np.array(matrix[:, 2], float) if width == 3 else None
        return _from_edges(starts, ends, weights, distances)
    if n != width:
        raise ValueError(f"a graph's matrix must be square, not {n:,} by {width:,}")
    _check_weights(matrix.data if sparse.issparse(matrix) else matrix.ravel(), "entry")
    if ids is not None:
        return Graph(matrix, pa.array(ids.tolist()))
    return Graph(matrix, as_arrow(np.arange(n) + (source.format == "mtx")))


def _from_square(table: Table, source: Source) -> Graph:
    """A matrix saved as a table. A column before it, or else the header, names the vertices."""
    n, first = table.n_rows, len(table.names) - table.n_rows
    columns = [table.column(j) for j in range(first, first + n)]
    decimal = source.decimal or decimal_mark(columns[:20], table.separator)
    matrix = np.empty((n, n))
    for j, name in enumerate(table.names[first:]):
        try:
            matrix[:, j] = parse(columns[j], decimal)
        except CellError as error:
            raise ValueError(f"column {name!r}, row {error.row + 1} {error}") from error
    _check_weights(matrix.ravel(), "entry")
    if not first:
        return Graph(matrix, pa.array(table.names) if table.named else as_arrow(np.arange(n)))
    rows = [str(name).strip() for name in table.column(0).to_pylist()]
    if len(set(rows)) == n and set(rows) == set(table.names[1:]):
        place = {name: j for j, name in enumerate(table.names[1:])}
        matrix = matrix[:, [place[name] for name in rows]]
    return Graph(matrix, table.column(0))


def _from_table(table: Table, source: Source, distances: bool) -> Graph:
    chosen = [find(table.names, name) for name in source.columns]
    chosen = chosen or _choose(table, source, DISTANCE_NAME if distances else WEIGHT_NAME)
    if len(chosen) not in (2, 3):
        raise ValueError("an edge has two or three columns: from, to and perhaps a weight")
    _refuse_mixed_spelling(*(table.sample.column(j) for j in chosen[:2]))
    weights = None
    if len(chosen) == 3:
        position = chosen[2]
        column = table.column(position)
        if is_text(column.type) and str(column[0]).startswith("{"):
            column = _networkx_weights(table, position)
        try:
            decimal = source.decimal or decimal_mark([column[:1000]], table.separator)
            weights = parse(column, decimal)
        except CellError as error:
            raise ValueError(
                f"column {table.names[position]!r}, row {error.row + 1} {error}; to ignore "
                f"weights, pass --columns {','.join(table.names[j] for j in chosen[:2])}"
            ) from error
    graph = _from_edges(table.column(chosen[0]), table.column(chosen[1]), weights, distances)
    return Graph(graph.matrix, graph.ids, tuple(table.names[j] for j in chosen))


def _refuse_mixed_spelling(starts: Column, ends: Column) -> None:
    """Ids are text, so 7 in one column and 7.0 in the other would split every vertex in two."""
    if is_text(starts.type) and is_text(ends.type):
        for whole, pointed in ((starts, ends), (ends, starts)):
            if matches(whole, r"\d+").all() and matches(pointed, r"\d+\.0+|[\d.]+e\+\d+").all():
                raise ValueError(
                    f"one column spells its vertices like {whole[0].as_py()!r} and the other "
                    f"like {pointed[0].as_py()!r}: save both alike"
                )


def _networkx_weights(table: Table, position: int) -> Column:
    """NetworkX ends each edge with ``{}`` or ``{'weight': 2}``, which the spaces have split."""
    first, last = table.column(position), table.column(len(table.names) - 1)
    if len(table.names) > position + 2 or not matches(first, r"\{(\}|'weight':[^,]*)").all():
        return first  # other attributes, to be refused as no number
    return pc.replace_substring_regex(pc.replace_substring(last, "{}", "1"), r"^.*: |\}$", "")


def _choose(table: Table, source: Source, weight_name: str) -> list[int]:
    """The columns so named, or else the first two; and the one that holds weights, if any."""
    names = table.names
    excluded = {find(names, name) for name in source.exclude}
    excluded |= set(named(names, COUNTER_NAME))
    free = [j for j in range(len(names)) if j not in excluded]
    unweighted = [j for j in free if j not in named(names, weight_name)]
    if not (ends := endpoints(names)):
        _refuse_counter(table, unweighted)
        ends = unweighted[:2]
    others = [j for j in free if j not in ends and not _is_empty(table.sample.column(j))]
    others = [j for j in others if names[j] not in table.index]
    if not table.named:
        if len(free) > SMALLEST_SQUARE:
            raise ValueError(
                f"{table.n_rows:,} rows of {len(free):,} columns are neither a square matrix nor "
                "plainly edges: pass --columns FROM,TO or --columns FROM,TO,WEIGHT"
            )
        return ends + [j for j in others[:1] if not matches(table.sample[j], TIMESTAMP).all()]
    weights = [j for j in others if j in named(names, weight_name)] or [
        j
        for j in others
        if j not in named(names, NO_WEIGHT_NAME) and _holds_numbers(table.sample.column(j))
    ]
    if len(weights := [j for j in weights if "weight" in plain(names[j])] or weights) > 1:
        raise ValueError(
            f"several columns may hold the weights ({listed([names[j] for j in weights])}): "
            "pass --columns FROM,TO or --columns FROM,TO,WEIGHT"
        )
    return ends + weights


def _refuse_counter(table: Table, free: list[int]) -> None:
    """Row numbers before two columns of vertices would be read as a graph of their own."""
    if len(free) < 3 or table.n_rows < FEWEST_EDGES_FOR_COUNTER:
        return
    first, _, third = (table.sample.column(j)[:100].cast(pa.string()) for j in free[:3])
    counts = [[str(start + i) for i in range(len(first))] for start in (0, 1)]
    varied = len(pc.unique(third)) > FEWEST_EDGES_FOR_COUNTER // 2
    if first.to_pylist() in counts and varied and not matches(third, r"\d*[.,]\d.*").any():
        raise ValueError(
            f"column {table.names[free[0]]!r} may number the edges or name their starts: "
            "pass --columns FROM,TO or --columns FROM,TO,WEIGHT"
        )


def _is_empty(cells: Column) -> bool:
    return is_text(cells.type) and bool(matches(cells, r"\s*").all())


def _holds_numbers(cells: Column) -> bool:
    return is_number(cells.type) or (is_text(cells.type) and matches(cells, NUMBER).mean() > 0.5)


def _from_edges(starts: Column, ends: Column, weights: np.ndarray | None, distances: bool) -> Graph:
    if starts.type != ends.type:
        starts, ends = starts.cast(pa.large_string()), ends.cast(pa.large_string())
    ids, numbers = number_vertices(pa.chunked_array(chunks(starts) + chunks(ends)))
    m, n = len(starts), len(ids)
    if weights is not None:
        _check_weights(weights, "row")
    if distances:
        if weights is None:
            raise ValueError("a list of distances needs three columns: from, to and the distance")
        return Graph(_least_both_ways(numbers, weights, n), ids)
    values = np.ones(m, np.float32) if weights is None else weights
    matrix = sparse.csr_matrix((values, (numbers[:m], numbers[m:])), shape=(n, n))
    if weights is None:
        matrix.data[:] = 1
    matrix.eliminate_zeros()
    return Graph(matrix, ids)


def _least_both_ways(numbers: np.ndarray, distances: np.ndarray, n: int) -> Any:
    rows, columns, values = numbers, np.roll(numbers, len(distances)), np.tile(distances, 2)
    order = np.argsort(values)
    kept = order[np.unique((rows.astype(np.int64) * n + columns)[order], return_index=True)[1]]
    return sparse.csr_matrix((values[kept], (rows[kept], columns[kept])), shape=(n, n))


def _check_weights(weights: np.ndarray, item: str) -> None:
    for index in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
        weight = weights[index]
        fault = "missing (NaN)" if np.isnan(weight) else "negative" if weight < 0 else "infinite"
        raise ValueError(f"the weight of {item} {index + 1} is {fault}")
