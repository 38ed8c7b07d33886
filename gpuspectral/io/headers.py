"""Opening a table, which for text means telling its header from its titles and its data."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuspectral.io.arrow import as_arrow, as_numpy, matches
from gpuspectral.io.numbers import MISSING, NUMBER, looks_numeric
from gpuspectral.io.source import Source
from gpuspectral.io.tables import ParquetTable, Table, TextTable, listed, plain
from gpuspectral.io.text import SPACES, Cells, read_cells, starts_with_mark, without_rows

# Rows at the top of a text file among which the header is sought.
TOP_ROWS = 40
# A smaller square table is more likely a few edges than a matrix.
SMALLEST_SQUARE = 5
# Fewer whole numbers in a row of data are evenly spaced too often by chance.
FEWEST_EVEN_NAMES = 5
_SUFFIX = r"(node|vertex)?(id|name)?"
FROM_NAME = rf"[#%]?((source|src|from|origin|sender){_SUFFIX}|(node|vertex|id)[1a])"
TO_NAME = rf"(target|tgt|dst|dest|destination|to|receiver|recipient){_SUFFIX}|(node|vertex|id)[2b]"


def open_points(source: Source) -> Table:
    """A table of points. Its header has words above the columns of numbers."""
    if source.format == "parquet":
        return ParquetTable(source.path)
    cells = read_cells(source)
    return TextTable(cells, *_point_header(cells, source.header))


def open_edges(source: Source) -> Table:
    """A table of edges. Its header has the usual names, or else words that name no vertex."""
    if source.format == "parquet":
        return ParquetTable(source.path)
    cells = read_cells(source)
    if not source.columns and (table := _as_square(cells, source.header)):
        return table
    cells = _without_commented_edges(cells)
    # A decimal comma in "a b 1,5", or a tab before the weight alone, cuts every row alike.
    if cells.separator != SPACES and not source.separator:
        starts, ends = cells.rows[-TOP_ROWS:].columns[:2]
        if matches(starts, r"(\S+ \S+|\d+) \d+").all() and matches(ends, NUMBER).all():
            raise ValueError(
                f"spaces or {cells.separator!r} may part its columns: name the --separator"
            )
    return TextTable(cells, *_edge_header(cells, source))


def is_square(table: Table) -> bool:
    """Whether a table is a graph's matrix, perhaps after a column of names, and not its edges."""
    fits = table.n_rows >= SMALLEST_SQUARE and len(table.names) - table.n_rows in (0, 1)
    return fits and not endpoints(table.names)


def endpoints(names: Sequence[str]) -> list[int]:
    """The columns named for the start and the end of an edge, if there are both."""
    starts, ends = named(names, FROM_NAME), named(names, TO_NAME)
    return [starts[0], ends[0]] if starts and ends else []


def named(names: Sequence[str], pattern: str) -> list[int]:
    """The columns whose names, without case or spacing, match the pattern."""
    return [j for j, name in enumerate(names) if re.fullmatch(pattern, plain(name))]


def _as_square(cells: Cells, stated: bool | None) -> Table | None:
    """A matrix's shape tells whether it has a header, unless rows and columns both have names."""
    rows, width = cells.rows.shape
    if width < SMALLEST_SQUARE or not -1 <= rows - width <= TOP_ROWS:
        return None
    if stated is None and rows == width + 1 and looks_numeric(cells.rows[0][-1].as_py()):
        stated = True
    table = TextTable(cells, *_point_header(cells, stated))
    return table if is_square(table) else None


def _point_header(cells: Cells, stated: bool | None) -> tuple[list[str] | None, int]:
    """The column names, if the file has any, and the number of the first row of data."""
    if stated is False:
        return None, 0
    top = cells.rows[:TOP_ROWS].combine_chunks()
    flat = pa.chunked_array([column.chunk(0) for column in top.columns])
    number, missing = (matches(flat, p).reshape(-1, len(top)).T for p in (NUMBER, MISSING))
    word = ~number & ~missing
    later = slice(len(top) // 2, None)
    numeric = number[later].sum(axis=0) > word[later].sum(axis=0)
    is_data = number[:, numeric].sum(axis=1) > word[:, numeric].sum(axis=1)
    for header in np.flatnonzero(word[:, numeric].all(axis=1) & (numeric.sum() > 1)):
        if ((~missing[:header]).sum(axis=1) < (~missing[header]).sum()).all():
            is_data[:header] = False  # titles, though they hold a year
    first = int(is_data.argmax()) if is_data.any() else 1

    def row(index: int) -> list[str]:
        return flat.take(as_arrow(np.arange(index, len(flat), len(top)))).to_pylist()

    # Titles, group names and units fill fewer cells than the header, or repeat themselves.
    filled = [len(set(np.array(row(i), object)[~missing[i]])) for i in range(first)]
    # Of two full rows, one with a number in it is data with a spoilt cell.
    best = max(range(first), key=lambda i: (filled[i], word[i].sum(), i), default=0)
    if first and (2 * word[best, numeric].sum() >= numeric.sum()):
        names = row(best)
        return [re.sub(r"^[#%]\s+", "", names[0]), *names[1:]], best + 1
    if stated or _numbers_are_names(row(first), top[first + 1 :], numeric):
        return row(first), first + 1
    for index in range(first):
        if number[index].any() or (not missing[index, 0] and first == 1 and not numeric[0]):
            first = min(first, index)  # a row of data with gaps, rather than a title
    width = top.num_columns
    if len(cells.above) == width:  # numpy.savetxt writes the names as a comment
        return cells.above, first
    return _r_header(cells), first


def _r_header(cells: Cells) -> list[str] | None:
    """R's ``write.table`` gives no name to the column of row names, so its header is short."""
    labels = cells.rows.column(0)[:TOP_ROWS]
    if not cells.titled or len(cells.above) != cells.rows.num_columns - 1:
        return None
    distinct = len(pc.unique(labels)) == len(labels) and not matches(labels, r"-?\d*[.,]\d.*").any()
    return ["", *cells.above] if distinct and len(cells.above) > 1 else None


def _numbers_are_names(names: list[str], below: pa.Table, numeric: np.ndarray) -> bool:
    """Whether a row counts the columns, as pandas does, or gives each a year or a wavelength."""
    positions = [j for j in np.flatnonzero(numeric).tolist() if looks_numeric(names[j])]
    labels = [names[j].strip() for j in positions]
    if len(labels) < 2 or not all(re.fullmatch(r"[0-9]{1,6}", label) for label in labels):
        return False
    start, steps = int(labels[0]), set(np.diff(list(map(int, labels))).tolist())
    long, years = len(labels) >= FEWEST_EVEN_NAMES, 1900 <= start <= int(labels[-1]) <= 2100
    if len(steps) > 1 or min(steps) < 1 or not (long or years or (start <= 1 and steps == {1})):
        return False
    if len(labels) < numeric.sum() or names[0].strip().lower() in ("", "id"):
        return True
    if np.mean([matches(below.column(j), r"\s*-?\d+\s*") for j in positions[:20]] or 1) < 0.5:
        return labels != ["1", "2"]
    if long or (len(labels) > 2 and start != 1):
        raise ValueError(
            f"the first row ({listed(names, 4)}) may be names or data: pass --header or --no-header"
        )
    return False


def _without_commented_edges(cells: Cells) -> Cells:
    """Where vertices are numbers, a row that starts with ``#`` is a comment; elsewhere, an id."""
    rows = cells.rows
    if rows.num_columns < 2:
        raise ValueError("an edge list needs two columns, and it has one")
    marked = np.flatnonzero(starts_with_mark(rows.column(0)))
    if not len(marked):
        return cells
    others = without_rows(rows, marked)
    numbered = len(others) > 1 and all(
        as_numpy(pc.ascii_is_decimal(column[1:])).all() for column in others.columns[:2]
    )
    firsts, seconds = (column.take(as_arrow(marked)) for column in rows.columns[:2])
    if not numbered:
        marked = marked[(marked == 0) & matches(firsts, r"[#%]+\s.*")]
    elif cells.separator != SPACES:
        marked = marked[matches(firsts, r"[#%]\s*\d+") | ~matches(seconds, NUMBER)]
    return replace(cells, rows=without_rows(rows, marked))


def _edge_header(cells: Cells, source: Source) -> tuple[list[str] | None, int]:
    """The column names, if the file has any, and the number of the first edge."""
    top = [list(row.values()) for row in cells.rows[:TOP_ROWS].to_pylist()]
    if not top:
        raise ValueError("it holds no data")
    if source.header is False:
        return None, 0
    wanted = set(map(plain, source.columns))
    for index, row in enumerate(top):
        if endpoints(row) or (
            wanted and wanted <= set(map(plain, row)) and not all(map(looks_numeric, wanted))
        ):
            return row, index + 1
    if (names := _r_header(cells)) and endpoints(names):
        return names, 0
    first = next((i for i, row in enumerate(top) if row[1].strip()), 0)  # below any titles
    row, below = top[first], top[first + 1 :]
    if source.header or _are_pandas_names(row, below):
        return row, first + 1
    if all(map(looks_numeric, row)) or row[0] == row[1] or not below:
        return None, first
    numeric = [all(looks_numeric(cell) for cell in column) for column in zip(*below, strict=True)]
    words = [not (looks_numeric(cell) or re.fullmatch(MISSING, cell, re.I)) for cell in row]
    if any(words[j] and numeric[j] for j in range(2, len(row))):
        return row, first + 1
    if any(looks_numeric(cell) for cell in row[2:]) or any(
        _occurs(cell, cells.rows[first + 1 :]) for cell in row[:2]
    ):
        return None, first
    if all(numeric[:2]) and all(words[:2]):
        return row, first + 1
    if not any(words[:2]) or (re.search(r"\d", row[0]) and _shape(row[0]) == _shape(below[0][0])):
        return None, first
    raise ValueError(
        f"the first row ({listed(row, 3)}) may be a header or an edge: pass --header or --no-header"
    )


def _are_pandas_names(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row counts the columns, and an index or the weights show that it is no edge."""
    if row == ["0", "1", "2"]:
        return len(below) > TOP_ROWS // 2 and all("." in edge[2] for edge in below)
    return row in (["", "0", "1"], ["", "0", "1", "2"])


def _shape(text: str) -> str:
    return re.sub(r"\d+", "0", text)


def _occurs(vertex: str, rows: pa.Table) -> bool:
    literal = r"\s*" + "".join(f"\\x{{{ord(letter):x}}}" for letter in vertex.strip()) + r"\s*"
    return any(
        pc.any(pc.match_substring_regex(column, f"^{literal}$")).as_py()
        for column in rows.columns[:2]
    )
