"""Delimited text to a rectangle of text cells, without its titles, comments and empty rows.

``csv.Sniffer`` finds the separator and Arrow reads. What the cells mean is decided elsewhere.
"""

import csv
import io
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise, repeat

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from gpuspectral.errors import TooLargeError
from gpuspectral.io.arrow import Column, as_arrow, as_numpy, holds_any, matches
from gpuspectral.io.numbers import NUMBER, looks_numeric
from gpuspectral.io.source import Source

# In order of preference: decimal commas make commas as regular as the separator itself.
SEPARATORS = "\t;,|"
SPACES = " "
COMMENT_MARKS = ("#", "%")
# Plainly a comment. "#4,0.5" is not, since ids may start with a mark.
REMARK = r"\s*[#%]([#%\s].*)?"
# Lines that the separator and the width are judged on: enough to outvote any title.
HEAD_LINES = 200
# Each column of a block is converted by a call of its own, so blocks grow with the width.
BLOCK_BYTES_PER_COLUMN = 1 << 17
BLOCK_BYTES = (1 << 20, 1 << 26)


@dataclass(frozen=True)
class Cells:
    """The rows of a file that have the table's width, the header among them, all as text."""

    rows: pa.Table
    separator: str
    above: list[str]  # the cells of the title or comment just above, which may name the columns


def read_cells(source: Source) -> Cells:
    """Read a text file. A row of another width is refused, unless it is a title or a comment."""
    if source.path.stat().st_size > psutil.virtual_memory().available // 2:
        raise TooLargeError(
            f"{source.path} is too large to read as text in the free memory; "
            "convert it to Parquet or .npy, which are read in pieces"
        )
    try:
        head = _head(source)
        content = [line for line in head if line.strip() and not _is_remark(line)]
        if not content:
            raise ValueError("it holds no data")
        separator = source.separator or _separator(content)
        width = _width(content, separator)
        start = _table_start(head, separator, width)
        if separator == SPACES and not any('"' in line for line in content):
            rows = _read_spaced(source, start, width, content[-1])
        else:
            rows = _read_delimited(source, start, width, separator)
    except (UnicodeError, pa.ArrowInvalid) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise ValueError(
                f"it is not {source.encoding} text; if it is text, name its --encoding"
            ) from error
        raise
    except csv.Error as error:
        raise ValueError(
            f"it is not a table of text, or a quote is never closed: {error}"
        ) from error
    rows = _without_padding(_without_blanks(rows, separator))
    _refuse_swallowed_rows(rows, separator)
    above = _split(head[start - 1].lstrip("#% "), separator) if start else []
    return Cells(rows, separator, above)


def _head(source: Source) -> list[str]:
    """The first lines, with however many comments stand among them."""
    lines: list[str] = []
    wanted = HEAD_LINES
    with io.TextIOWrapper(source.open(), source.encoding) as text:
        while wanted and (line := text.readline(BLOCK_BYTES[1])):
            lines.append(line.removeprefix("\ufeff").removesuffix("\n"))
            wanted -= bool(line.strip()) and not _is_remark(line)
    return lines


def _is_remark(line: str) -> bool:
    return bool(re.fullmatch(REMARK, line, re.DOTALL))


def _separator(lines: list[str]) -> str:
    # The sniffer wants nine lines in ten to agree, so a short file's later lines vote again.
    later = lines[len(lines) // 2 :]
    text = "\n".join(lines + later * (HEAD_LINES // len(later)))
    # It sees the separators alone, because it takes any apostrophe in a cell for a quote.
    text = re.sub(r'(?<![^\t;,| \n])"[^"]*(""[^"]*)*"', "x", text)
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    try:
        return sniffer.sniff(re.sub(r"[^\t;,|\n]+", "x", text), SEPARATORS).delimiter
    except csv.Error:
        return SPACES


def _split(line: str, separator: str) -> list[str]:
    if separator == SPACES and '"' not in line:
        return re.findall(r"\S+", line, re.ASCII)
    return next(csv.reader([line], delimiter=separator), [])


def _width(lines: list[str], separator: str) -> int:
    """The commonest number of cells in a row; of two, the later."""
    if any('"' in line for line in lines):  # a quoted cell may span lines
        widths = [len(row) for row in csv.reader(lines, delimiter=separator)]
    else:
        widths = [len(_split(line, separator)) for line in lines]
    return Counter(reversed(widths)).most_common(1)[0][0]


def _table_start(head: list[str], separator: str, width: int) -> int:
    """The number of lines above the first row of the table's width."""
    for number, line in enumerate(head):
        if not line.strip() or (_is_remark(line) and separator == SPACES):
            continue
        cells = _split(line, separator)
        opens_quote = re.search(rf'(^|{re.escape(separator)})"([^"]|"")*$', line)
        if len(cells) == width or (opens_quote and len(cells) < width and not _is_remark(line)):
            return number
        if not line.startswith(COMMENT_MARKS) and sum(map(looks_numeric, cells)) > 1:
            raise ValueError(_ragged(line, len(cells), width, separator))
    return 0


def _ragged(line: str, found: int, width: int, separator: str) -> str:
    name = {SPACES: "spaces", "\t": "tabs"}.get(separator, repr(separator))
    return f"a row has {found} cells, not {width} (separated by {name}): {line[:80]!r}"


def _read_delimited(source: Source, start: int, width: int, separator: str) -> pa.Table:
    refusals = []

    def other_width(row: arrow_csv.InvalidRow) -> str:
        text = row.text.strip(separator + " \t")
        if not text or _is_remark(text) or re.match(r"[#%]\D*$", text):
            return "skip"
        refusals.append(_ragged(row.text, row.actual_columns, width, separator))
        return "error"

    options = arrow_csv.ParseOptions(
        delimiter=separator, newlines_in_values=True, invalid_row_handler=other_width
    )
    try:
        return _read(source, start, width, options)
    except pa.ArrowInvalid as error:
        if refusals:
            raise ValueError(refusals[0]) from error
        raise


def _read_spaced(source: Source, start: int, width: int, example: str) -> pa.Table:
    """Read cells that any run of spaces and tabs separates."""
    if width > 1 and example.split(" ") == example.split():
        # Arrow's parser takes half the time, but only if every gap is one space.
        with suppress(pa.ArrowInvalid):
            single_spaces = arrow_csv.ParseOptions(delimiter=SPACES, quote_char=False)
            return _read(source, start, width, single_spaces)
    whole_lines = arrow_csv.ParseOptions(delimiter="\x1f", quote_char=False)
    lines = _read(source, start, 1, whole_lines, block_columns=width).column(0)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return pa.Table.from_batches(pool.map(_words, lines.chunks, repeat(width)))


def _words(lines: pa.Array, width: int) -> pa.RecordBatch:
    lines = pc.ascii_trim_whitespace(lines)
    words = pc.ascii_split_whitespace(lines)
    counts = as_numpy(pc.list_value_length(words))
    keep = as_numpy(pc.binary_length(lines)) > 0
    marked = np.flatnonzero(starts_with_mark(lines))
    keep[marked[matches(lines.take(as_arrow(marked)), REMARK) | (counts[marked] != width)]] = False
    for row in np.flatnonzero(keep & (counts != width))[:1]:
        raise ValueError(_ragged(lines[row].as_py(), counts[row], width, SPACES))
    firsts = as_numpy(words.offsets)[:-1][keep]
    columns = [words.values.take(as_arrow(firsts + j)) for j in range(width)]
    return pa.RecordBatch.from_arrays(columns, _names(width))


def _read(
    source: Source, start: int, width: int, options: arrow_csv.ParseOptions, block_columns: int = 0
) -> pa.Table:
    names = _names(width)
    block_size = int(np.clip((block_columns or width) * BLOCK_BYTES_PER_COLUMN, *BLOCK_BYTES))
    with source.open() as stream:
        return arrow_csv.read_csv(
            stream,
            arrow_csv.ReadOptions(
                skip_rows=start, column_names=names, block_size=block_size, encoding=source.encoding
            ),
            options,
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )


def _names(width: int) -> list[str]:
    return [str(number + 1) for number in range(width)]


def starts_with_mark(cells: Column) -> np.ndarray:
    """Which cells start as a comment would."""
    if not holds_any(cells, "".join(COMMENT_MARKS).encode()):
        return np.zeros(len(cells), bool)
    return as_numpy(pc.or_(*(pc.starts_with(cells, mark) for mark in COMMENT_MARKS)))


def without_rows(rows: pa.Table, unwanted: np.ndarray) -> pa.Table:
    """The table without the rows of these ascending numbers."""
    if len(unwanted) > HEAD_LINES:
        return rows.take(as_arrow(np.delete(np.arange(len(rows)), unwanted)))
    edges = [-1, *unwanted.tolist(), len(rows)]
    return pa.concat_tables(rows[a + 1 : b] for a, b in pairwise(edges))


def _without_blanks(rows: pa.Table, separator: str) -> pa.Table:
    """Drop the rows of empty cells, and the comments that happen to have the table's width."""
    first = rows.column(0)
    empty = as_numpy(pc.binary_length(first)) == 0
    if holds_any(first, b" \t"):
        empty |= as_numpy(pc.ascii_is_space(first))
    suspects = np.flatnonzero(empty | starts_with_mark(first))
    if not len(suspects):
        return rows
    cells = rows.take(as_arrow(suspects))
    blank = np.logical_and.reduce([matches(column, r"\s*") for column in cells.columns])
    remark = matches(cells.column(0), REMARK)
    if separator != SPACES:
        # "# 4" beside numbers is an id, and a comment on top may be the header.
        for column in cells.columns[1:]:
            remark = remark & ~matches(column, NUMBER) & (suspects > 0)
    return without_rows(rows, suspects[blank | remark])


def _without_padding(rows: pa.Table) -> pa.Table:
    """Drop the space that follows the separator in every row, and so belongs to no cell."""
    if not len(rows):
        raise ValueError("it holds no data")
    columns = rows.columns
    for j, column in enumerate(columns[1:], 1):
        if column[-1].as_py().startswith(" ") and matches(column[1:], "(?s)( .*)?").all():
            columns[j] = pc.replace_substring_regex(column, '^ +(?:"(.*)"$)?', r"\1")
    return pa.Table.from_arrays(columns, rows.column_names)


def _refuse_swallowed_rows(rows: pa.Table, separator: str) -> None:
    """A quote that is not closed takes the rows after it into one cell."""
    whole_row = (
        rf"(?s).*[\r\n]([^\r\n]*{re.escape(separator)}){{{min(rows.num_columns - 1, 50)}}}.*"
    )
    for column in rows.columns:
        if looks_numeric(column[-1].as_py()) and looks_numeric(column[len(rows) // 2].as_py()):
            continue  # a column of numbers is checked cell by cell, later
        if holds_any(column, b"\r\n"):
            for row in np.flatnonzero(matches(column, whole_row))[:1]:
                start = column[row].as_py().splitlines()[0]
                raise ValueError(f"the quote before {start[:60]!r} is not closed on its row")
