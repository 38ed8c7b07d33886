"""A file of points to a matrix, with an id for each row."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuspectral.io.arrays import MATRIX_FORMATS, read_matrix
from gpuspectral.io.arrow import Column, as_arrow, as_numpy, is_list
from gpuspectral.io.columns import choose_columns
from gpuspectral.io.headers import endpoints, open_points
from gpuspectral.io.numbers import CellError, decimal_mark, parse
from gpuspectral.io.scratch import Scratch
from gpuspectral.io.source import Source, reading
from gpuspectral.io.tables import SAMPLE_ROWS, Table, find, listed, plain

# Numbers handled at a time in a pass over a matrix that may be larger than memory.
BLOCK_VALUES = 1 << 21
# Among fewer rows, the last may be the sum of the others by chance.
FEWEST_ROWS_FOR_TOTALS = 10


@dataclass(frozen=True)
class Points:
    """The matrix has a row per row of the file, and NaN where a value is missing."""

    matrix: Any
    ids: Column
    id_column: str | None = None
    columns: tuple[str, ...] = ()  # as chosen from a table; one of them may hold a list
    left_out: dict[str, list[str]] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)

    def column_name(self, position: int) -> str:
        """How a message names a column of the matrix."""
        if len(self.columns) == self.matrix.shape[1]:
            return f"column {self.columns[position]!r}"
        return f"column {position + 1}" + (f" of {listed(self.columns)}" if self.columns else "")

    def row_name(self, position: int) -> str:
        """How a message names a row."""
        return _row_name(position, self.ids if self.id_column is not None else None)


@dataclass(frozen=True)
class Recipe:
    """How the rows of a file became points, so that later files are treated alike."""

    columns: tuple[str, ...] = ()
    id_column: str | None = None
    fill: np.ndarray | None = None
    centre: np.ndarray | None = None
    scale: np.ndarray | None = None


def read_points(source: Source, scratch: Scratch, like: Recipe | None = None) -> Points:
    """Read points. ``like`` is a fitted model's recipe, whose columns are then taken."""
    # The model's own names go in the model's order; positions may be swapped on purpose.
    by_name = like is not None and not all(map(str.isdecimal, like.columns))
    if like and by_name and sorted(map(plain, source.columns)) == sorted(map(plain, like.columns)):
        source = replace(source, columns=())
    with reading(source.path):
        if source.format in MATRIX_FORMATS:
            return _from_matrix(source, scratch, like.columns if like else ())
        table = open_points(source)
        if like and like.columns and not source.columns:
            source = replace(source, columns=like.columns)
            if source.id is None and plain(like.id_column or "?") in map(plain, table.names):
                source = replace(source, id=like.id_column)
        if not source.columns and len(table.names) <= 3 and endpoints(table.names[:2]):
            raise ValueError("it looks like a list of edges: pass --graph, or name its --columns")
        points = _from_table(table, source, scratch)
        if source.format == "text" and _ends_in_totals(points.matrix):
            last = points.row_name(table.n_rows - 1)
            raise ValueError(f"the last row, {last}, is the total of those above: remove it")
        return points


def row_blocks(matrix: np.ndarray) -> Iterator[np.ndarray]:
    """A matrix in runs of rows."""
    step = max(BLOCK_VALUES // matrix.shape[1], 1)
    return (matrix[start : start + step] for start in range(0, len(matrix), step))


def _ends_in_totals(matrix: np.ndarray) -> bool:
    filled = np.flatnonzero(np.isfinite(matrix[-1]) & (matrix[-1] != 0))
    if len(matrix) < FEWEST_ROWS_FOR_TOTALS or not len(filled):
        return False
    with np.errstate(all="ignore"):
        return all(
            np.isclose(np.nansum(column[:-1]), column[-1], rtol=1e-6, atol=0)
            and np.count_nonzero(column) > FEWEST_ROWS_FOR_TOTALS // 2
            for column in (matrix[:, j] for j in filled)
        )


def _row_name(position: int, ids: Column | None) -> str:
    return f"row {position + 1}" + ("" if ids is None else f" (id {ids[position].as_py()!r})")


def _from_matrix(source: Source, scratch: Scratch, fitted: tuple[str, ...]) -> Points:
    matrix, ids = read_matrix(source)
    n, width = matrix.shape
    dense = isinstance(matrix, np.ndarray)
    if not dense and n == width:
        raise ValueError("a square sparse matrix is read as a graph: pass --graph")
    columns: tuple[str, ...] = ()
    if not source.columns and all(name.isdecimal() and 0 < int(name) <= width for name in fitted):
        source = replace(source, columns=fitted)
    if source.columns or source.exclude:
        names = [str(j + 1) for j in range(width)]
        excluded = {find(names, name) for name in source.exclude}
        chosen = [find(names, name) for name in source.columns] or range(width)
        if not (kept := [j for j in chosen if j not in excluded]):
            raise ValueError("no column is left to cluster on")
        columns = tuple(names[j] for j in kept)
        if dense:
            blocks = (block[:, kept] for block in row_blocks(matrix))
            matrix = scratch.stack(blocks, (n, len(kept)), matrix.dtype.type)
        else:
            matrix = matrix[:, kept]
    if ids is None:
        return Points(matrix, as_arrow(np.arange(n)), columns=columns)
    return Points(matrix, pa.array(ids.tolist()), source.id, columns)


def _from_table(table: Table, source: Source, scratch: Scratch) -> Points:
    choice = choose_columns(table, source)
    if not choice.features:
        raise ValueError("no column is left to cluster on")
    ids = None if choice.id is None else _printable(table.column(choice.id))
    names = [table.names[j] for j in choice.features]
    samples = [table.sample.column(j) for j in choice.features]
    decimal = source.decimal or decimal_mark(samples, table.separator)
    widths = [_list_width(cells) if is_list(cells.type) else 1 for cells in samples]
    kinds = [cells.type.value_type if is_list(cells.type) else cells.type for cells in samples]
    small = all(kind in (pa.float32(), pa.float16(), pa.int8(), pa.uint8()) for kind in kinds)
    dtype = np.float32 if small else np.float64

    def convert(columns: list[pa.Array], start: int) -> np.ndarray:
        parts = []
        for name, width, cells in zip(names, widths, columns, strict=True):
            try:
                if is_list(cells.type):
                    parts.append(_parse_lists(cells, width, dtype).T)
                else:
                    parts.append(parse(cells, decimal, dtype)[None])
            except CellError as error:
                row = _row_name(start + error.row, ids)
                raise ValueError(f"column {name!r}, {row} {error}") from error
        return parts[0].T if len(parts) == 1 else np.concatenate(parts).T

    def blocks() -> Iterator[np.ndarray]:
        pending: deque[Future[np.ndarray]] = deque()
        start = 0
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            for columns in table.batches(choice.features):
                pending.append(pool.submit(convert, columns, start))
                start += len(columns[0])
                if len(pending) > pa.cpu_count():
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    return Points(
        scratch.stack(blocks(), (table.n_rows, sum(widths)), dtype),
        as_arrow(np.arange(table.n_rows)) if ids is None else ids,
        None if choice.id is None else table.names[choice.id],
        tuple(names),
        choice.left_out,
        choice.doubts,
    )


def _printable(ids: Column) -> Column:
    """Ids that CSV cannot hold, such as UUIDs, as their usual text. Bytes are in hexadecimal."""
    try:
        ids[:SAMPLE_ROWS].cast(pa.large_string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pa.array([v.hex() if isinstance(v, bytes) else str(v) for v in ids.to_pylist()])
    return ids


def _list_width(cells: Column) -> int:
    if not (width := pc.mode(pc.list_value_length(cells))) or not width[0]["mode"].as_py():
        raise ValueError("the first rows hold no embeddings")
    return int(width[0]["mode"].as_py())


def _parse_lists(cells: pa.Array, width: int, dtype: type) -> np.ndarray:
    lengths = np.nan_to_num(as_numpy(pc.list_value_length(cells)))
    for row in np.flatnonzero(lengths != width)[:1]:
        raise CellError(int(row), f"holds {lengths[row]:.0f} numbers, not {width}")
    return parse(cells.flatten(), dtype=dtype).reshape(-1, width)
