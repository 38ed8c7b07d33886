"""Delimited text to a rectangle of text cells, without its titles, comments and empty rows.

CleverCSV finds the separator and Arrow reads. What the cells mean is decided elsewhere.
"""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from gpuspectral.backends.host import free_host_memory
from gpuspectral.errors import TooLargeError
from gpuspectral.io.arrow import Column, as_arrow, as_numpy, holds_any, matches
from gpuspectral.io.numbers import NUMBER, looks_numeric
from gpuspectral.io.source import Source

SEPARATORS = "\t;,| "
SPACES = " "
COMMENT_MARKS = ("#", "%")
# Plainly a comment. "#4,0.5" is not, since ids may start with a mark.
REMARK = r"\s*[#%]([#%\s].*)?"
# Lines that the separator and the width are judged on: enough to outvote any title.
HEAD_LINES = 200
# The sniffer sees this much and a few lines more: it is slow, at about 300 a millisecond.
SNIFFED_CHARACTERS = 6000
# Each column of a block is converted by a call of its own, so blocks grow with the width.
BLOCK_BYTES_PER_COLUMN = 1 << 17
BLOCK_BYTES = (1 << 20, 1 << 26)


@dataclass(frozen=True)
class Cells:
    """The rows of a file that have the table's width, the header among them, all as text."""

    rows: pa.Table
    separator: str
    above: list[str]  # the cells of the title or comment just above, which may name the columns
    titled: bool  # whether that line is no comment


def read_cells(source: Source) -> Cells:
    """Read a text file. A row of another width is refused, unless it is a title or a comment."""
    if source.path.stat().st_size > free_host_memory() // 2:
        raise TooLargeError(
            f"{source.path} is too large to read as text in the free memory; "
            "convert it to Parquet or .npy, which are read in pieces"
        )
    try:
        head = _head(source)
        content = [line for line in head if line.strip() and not _is_remark(line)]
        if not content:
            raise ValueError("it holds no data")
        if head[0].lower().startswith("%%matrixmarket"):
            raise ValueError("it is in Matrix Market format, so its name must end in .mtx")
        separator = source.separator or _separator(content)
        width = _width(content, separator)
        start = _table_start(head, separator, width)
        with source.open() as stream:
            spaced = separator == SPACES and not any('"' in line for line in content)
            rows = _read(_single_spaced(stream) if spaced else stream, start, width, separator)
    except (UnicodeError, pa.ArrowInvalid) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise ValueError(
                f"it is not {source.encoding} text; if it is text, name its --encoding, "
                "such as cp1252 or utf-16"
            ) from error
        raise
    except csv.Error as error:
        raise ValueError(
            f"it is not a table of text, or a quote is never closed: {error}"
        ) from error
    rows = _without_padding(_without_blanks(rows, separator))
    _refuse_swallowed_rows(rows, separator)
    above = _split(head[start - 1].lstrip("#% "), separator) if start else []
    return Cells(rows, separator, above, bool(above) and head[start - 1][0] not in COMMENT_MARKS)


def _head(source: Source) -> list[str]:
    """The first lines, with however many comments stand among them."""
    lines: list[str] = []
    wanted = HEAD_LINES
    with io.TextIOWrapper(source.open(), "utf-8") as text:
        while wanted and (line := text.readline(BLOCK_BYTES[1])):
            if "\0" in line:
                raise UnicodeError("text holds no NUL")
            lines.append(line.removeprefix("\ufeff").removesuffix("\n"))
            wanted -= bool(line.strip()) and not _is_remark(line)
    return lines


def _is_remark(line: str) -> bool:
    return bool(re.fullmatch(REMARK, line, re.DOTALL))


def _separator(lines: list[str]) -> str:
    from clevercsv import Sniffer

    count = np.searchsorted(np.cumsum([len(line) for line in lines]), SNIFFED_CHARACTERS) + 3
    # Nobody types a tab into every row, as they may a comma or a space into every name.
    tabbed = all(re.search(r"[^\s,;|]\t[^\s,;|]", line) for line in lines)
    wordy = re.search(r"[^\W\d]{2}", lines[-1])
    allowed = "\t" if tabbed and wordy else SEPARATORS
    dialect = Sniffer().sniff("\n".join(lines[:count]) + "\n", list(allowed))
    if dialect is None:
        raise ValueError("several separators fit it equally well: name the --separator")
    return str(dialect.delimiter or SPACES)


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
    strays: list[str] = []
    for number, line in enumerate(head):
        if not line.strip() or (_is_remark(line) and separator == SPACES):
            continue
        cells = _split(line, separator)
        opens_quote = re.search(rf'(^|{re.escape(separator)})"([^"]|"")*$', line)
        if len(cells) == width or (opens_quote and len(cells) < width and not _is_remark(line)):
            # Above a header, a line or two with numbers are titles. Above data, they are data.
            if len(strays) > 2 or (strays and any(map(looks_numeric, cells))):
                raise ValueError(strays[0])
            return number
        if not line.startswith(COMMENT_MARKS) and sum(map(looks_numeric, cells)) > 1:
            strays.append(_ragged(line, len(cells), width, separator))
    return 0


def _ragged(line: str, found: int, width: int, separator: str) -> str:
    name = {SPACES: "spaces", "\t": "tabs"}.get(separator, repr(separator))
    return f"a row has {found} cells, not {width} (separated by {name}): {line[:80]!r}"


def _read(stream: pa.NativeFile, start: int, width: int, separator: str) -> pa.Table:
    refusals = []

    def other_width(row: arrow_csv.InvalidRow) -> str:
        text = row.text.strip(separator + " \t")
        marked, wordy = text.startswith(COMMENT_MARKS), not re.search(r"\d", text)
        if not text or _is_remark(text) or (marked and (separator == SPACES or wordy)):
            return "skip"
        refusals.append(_ragged(row.text, row.actual_columns, width, separator))
        return "error"

    names = [str(number + 1) for number in range(width)]
    block_size = int(np.clip(width * BLOCK_BYTES_PER_COLUMN, *BLOCK_BYTES))
    try:
        return arrow_csv.read_csv(
            stream,
            arrow_csv.ReadOptions(skip_rows=start, column_names=names, block_size=block_size),
            arrow_csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=other_width
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if refusals:
            raise ValueError(refusals[0]) from error
        raise


def _single_spaced(stream: pa.NativeFile) -> pa.NativeFile:
    """The text with one space between cells and none round a row, which is how Arrow takes it."""
    lines, tidy = io.BufferedReader(stream), io.BytesIO()
    while block := lines.read(BLOCK_BYTES[0]) + lines.readline():
        text = np.frombuffer(b"\n" + block.replace(b"\t", b" ") + b"\n", np.uint8)
        if (np.maximum(text[1:-1], text[:-2]) <= ord(" ")).any() or block[-1] in b" \t":
            text = np.delete(text, np.flatnonzero((text[:-1] == 32) & (text[1:] <= 32)))
            text = np.delete(text, np.flatnonzero((text[:-1] < 32) & (text[1:] == 32)) + 1)
        tidy.write(text[1:-1].data)
    return pa.BufferReader(tidy.getvalue())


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
    """Drop the separator that ends every row, and the space that follows every separator."""
    if not len(rows):
        raise ValueError("it holds no data")
    columns = rows.columns
    while not columns[-1][-1].as_py() and not pc.max(pc.binary_length(columns[-1])).as_py():
        columns.pop()
    for j, column in enumerate(columns[1:], 1):
        if column[-1].as_py().startswith(" ") and matches(column[1:], "(?s)( .*)?").all():
            columns[j] = pc.replace_substring_regex(column, '^ +(?:"(.*)"$)?', r"\1")
    return pa.Table.from_arrays(columns, rows.column_names[: len(columns)])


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
