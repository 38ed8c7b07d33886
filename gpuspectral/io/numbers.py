"""Which text is a number, and which number."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuspectral.io.arrow import Column, as_arrow, as_numpy, chunks, is_text, matches

MISSING = r"\s*(|na|n/a|#n/a|<na>|[-+]?nan|null|none|\\n|\?|-|\.)\s*"
_DIGITS = r"\s*[-+\x{2212}]?((\d+MARK?\d*|MARK\d+)(e[-+]?\d+)?|inf|infinity)\s*"
NUMBER = _DIGITS.replace("MARK", "[.,]")
_CURRENCY = r"[$\x{20ac}\x{a3}\x{a5}]"
_GROUPED = r"(\d+|\d{1,3}([.,' \x{a0}\x{202f}]\d{3})+)([.,]\d+)?"
_UNIT = rf"(\s?%|\s?{_CURRENCY}| [a-z/\x{{b0}}]{{1,4}})"
# An amount as people write it, such as 1,234.5 or $12 or 5 kg or (3.2); or the middle of
# "1,5 2,5" cut at its commas. Neither is read, but neither may pass for text and be left out.
AMOUNT = rf"\s*([-+(\x{{2212}}]?{_CURRENCY}?\s?-?{_GROUPED}{_UNIT}?[-)]?|\d+ +-?\d+)\s*"


class CellError(ValueError):
    """What is wrong with the cell in one row of a column, whose name the caller knows."""

    def __init__(self, row: int, fault: str) -> None:
        super().__init__(fault)
        self.row = row


def looks_numeric(text: str) -> bool:
    """Whether one cell is a number, with either decimal mark."""
    return bool(re.fullmatch(NUMBER.replace(r"\x{2212}", "\u2212"), text, re.IGNORECASE))


def decimal_mark(samples: Iterable[Column], separator: str) -> str:
    """The decimal mark of a table, from samples of its numeric columns."""
    texts = [chunk for s in samples if is_text(s.type) for chunk in chunks(s)]
    cells = pa.chunked_array([chunk.cast(pa.string()) for chunk in texts], pa.string())
    commas = matches(cells, NUMBER) & matches(cells, ".*,.*")
    if commas.sum() <= matches(cells, r"[^,]*\.[^,]*").sum():
        return "."
    thousands = matches(cells, r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")
    if separator != ";" and not (commas & ~thousands).any():
        example = cells[int(commas.argmax())].as_py()
        raise ValueError(
            f"the comma in {example!r} may mark decimals or thousands: "
            "pass --decimal , or save the numbers without thousands marks"
        )
    return ","


def parse(column: Column, decimal: str = ".", dtype: type = np.float64) -> np.ndarray:
    """The numbers in a column of any type. Missing values become NaN."""
    target = pa.from_numpy_dtype(dtype)
    if not is_text(column.type):
        return as_numpy(column.cast(target, safe=False))
    if decimal == ".":
        try:
            return as_numpy(column.cast(target))
        except pa.ArrowInvalid:
            pass  # not all cells are plain numbers, so they are told apart below
    column = column.cast(pa.string())
    numeric = matches(column, _DIGITS.replace("MARK", f"[{decimal}]"))
    others = np.flatnonzero(~numeric & as_numpy(column.is_valid()))
    for row in others[~matches(column.take(as_arrow(others)), MISSING)][:1]:
        text = column[row].as_py()
        hint = " (see --decimal)" if looks_numeric(text) else ""
        raise CellError(int(row), f"holds {text[:40]!r}, which is not a plain number{hint}")
    cells = pc.ascii_trim_whitespace(column.take(as_arrow(np.flatnonzero(numeric))))
    cells = pc.replace_substring(pc.replace_substring(cells, decimal, "."), "\u2212", "-")
    values: np.ndarray = np.full(len(column), np.nan, dtype)
    values[numeric] = as_numpy(cells.cast(target))
    return values
