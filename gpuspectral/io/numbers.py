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
TRUE, FALSE = r"\s*true\s*", r"\s*false\s*"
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
    """The decimal mark of a table, from equally long samples of its numeric columns."""
    texts = [sample.cast(pa.string()) for sample in samples if is_text(sample.type)]
    cells = pa.chunked_array([chunk for text in texts for chunk in chunks(text)], pa.string())
    thousands = matches(cells, r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")
    commas = matches(cells, NUMBER) & matches(cells, ".*,.*")
    mark = "," if commas.sum() > matches(cells, r"[^,]*\.[^,]*").sum() else "."
    doubtful = commas & (mark == "," and separator != ";" and not (commas & ~thousands).any())
    if separator in (";", "\t") and thousands.any() and not doubtful.any():
        # In 974, 4.887, 2.870 the marks are for thousands, or else 974 would be 974.000.
        grouped, hundreds, small = (
            found.reshape(len(texts), -1)
            for found in (thousands, matches(cells, r"-?\d{3}"), matches(cells, r"-?\d{0,2}"))
        )
        suspect = (grouped | hundreds | small).all(axis=1) & hundreds.any(axis=1)
        doubtful = (grouped & suspect[:, None]).ravel()
    if doubtful.any():
        raise ValueError(
            f"the mark in {cells[int(doubtful.argmax())].as_py()!r} may be for decimals or "
            "thousands: name the --decimal mark, or save the numbers without thousands marks"
        )
    return mark


def parse(column: Column, decimal: str = ".", dtype: type = np.float64) -> np.ndarray:
    """The numbers in a column of any type. Missing values become NaN, and truth values 1 or 0."""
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
    words = column.take(as_arrow(others))
    # Among numbers, a truth value is a spoilt cell.
    true, false = (matches(words, word) & ~numeric.any() for word in (TRUE, FALSE))
    for row in others[~(matches(words, MISSING) | true | false)][:1]:
        text = column[row].as_py()
        hint = " (see --decimal)" if looks_numeric(text) else ""
        raise CellError(int(row), f"holds {text[:40]!r}, which is not a plain number{hint}")
    cells = pc.ascii_trim_whitespace(column.take(as_arrow(np.flatnonzero(numeric))))
    cells = pc.replace_substring(pc.replace_substring(cells, decimal, "."), "\u2212", "-")
    values: np.ndarray = np.full(len(column), np.nan, dtype)
    values[numeric] = as_numpy(cells.cast(target))
    values[others[true]], values[others[false]] = 1, 0
    return values
