"""Which columns of a table are the features, and which one is the id."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuspectral.io.arrow import Column, as_arrow, as_numpy, is_list, is_number, is_text, matches
from gpuspectral.io.numbers import AMOUNT, MISSING, NUMBER
from gpuspectral.io.source import Source
from gpuspectral.io.tables import Table, find, listed

# Among fewer rows, whole numbers are distinct or ascending too often by chance.
FEWEST_ROWS_FOR_ID = 20
# Distinct whole numbers are ids when chance would have repeated this many (odds of e^-10).
EXPECTED_REPEATS = 10


@dataclass(frozen=True)
class Choice:
    """Positions in a table, and for each reason the names of the columns left out."""

    features: list[int]
    id: int | None
    left_out: dict[str, list[str]]


def choose_columns(table: Table, source: Source) -> Choice:
    """Take the columns that the user names, or else all that hold measurements."""
    names = table.names
    stated_id = None if source.id is None else find(names, source.id)
    excluded = {find(names, name) for name in source.exclude}
    stated = [find(names, name) for name in source.columns]
    if stated_id in stated:
        raise ValueError(f"column {source.id!r} cannot be both the id and a feature")
    free = [j for j in range(len(names)) if j not in {stated_id, *excluded, *stated}]
    kinds = {j: _kind(table, j) for j in free}
    if stated:
        features = [j for j in stated if j not in excluded]
    else:
        features = _measurements(table, kinds, id_is_known=stated_id is not None)
    id_position = _find_id(table, kinds) if stated_id is None else stated_id
    left_out: dict[str, list[str]] = {}
    for j, kind in kinds.items():
        if not stated and j not in (id_position, *features) and (names[j] or kind != "empty"):
            left_out.setdefault(kind, []).append(names[j])
    return Choice(features, id_position, left_out)


def _measurements(table: Table, kinds: dict[int, str], id_is_known: bool) -> list[int]:
    def of_kind(kind: str) -> list[int]:
        return [j for j in kinds if kinds[j] == kind]

    if len(lists := of_kind("lists")) > 1:
        names = listed([table.names[j] for j in lists])
        raise ValueError(f"several columns hold embeddings ({names}): choose with --columns")
    if lists:
        return lists
    if amounts := of_kind("amounts"):
        cells = table.sample.column(amounts[0])
        example = cells[int((~matches(cells, f"{NUMBER}|{MISSING}")).argmax())].as_py()
        raise ValueError(
            f"column {table.names[amounts[0]]!r} holds {example!r}, which is not a plain number: "
            "save it without units or thousands marks, --exclude it, or name the --separator"
        )
    codes = of_kind("codes")
    if codes == [0] and not id_is_known and not of_kind("ids"):
        raise ValueError(
            f"column {table.names[0]!r} may hold ids or measurements: name it with --id, or list "
            "the features with --columns"
        )
    if not (features := sorted(of_kind("numbers") + codes)):
        raise ValueError(
            f"no column holds measurements (the columns are {listed(table.names)}): "
            "choose some with --columns, or pass --graph for a list of edges"
        )
    return features


def _kind(table: Table, position: int) -> str:
    """One of: numbers, lists, ids, codes (perhaps ids), amounts, text, empty."""
    name, cells = table.names[position], table.sample.column(position)
    if is_list(cells.type):
        return "lists"
    if not (is_text(cells.type) or is_number(cells.type)):
        return "text"
    cells = _present(cells)
    if not len(cells) and not len(cells := _present(table.column(position))):
        return "empty"
    text = cells.cast(pa.string())
    if is_text(cells.type) and not table.separator:  # Parquet says what is text
        return "ids" if _names_an_id(name) else "text"
    if matches(text, NUMBER).mean() <= 0.5:
        if _names_an_id(name):
            return "ids"
        return "amounts" if matches(text, f"{NUMBER}|{AMOUNT}").mean() > 0.5 else "text"
    whole = matches(text, r"\s*-?\d+([.,]0*)?\s*")
    if (whole | ~matches(text, NUMBER)).all() and (
        _names_an_id(name) or matches(text, r"0\d\d+").any()
    ):
        return "ids"
    if not whole.all() or len(pc.unique(text)) < len(text) or table.n_rows < FEWEST_ROWS_FOR_ID:
        return "numbers"
    return _kind_of_whole_numbers(table.column(position))


def _kind_of_whole_numbers(column: Column) -> str:
    """Measurements repeat by chance and come in any order; ids do neither."""
    try:
        values = as_numpy(column.cast(pa.int64()))
    except pa.ArrowInvalid:
        return "ids" if matches(column.cast(pa.string()), r"\d{16,}").any() else "numbers"
    if (values[1:] > values[:-1]).all():
        return "ids"
    values = np.sort(values)
    if not (values[1:] > values[:-1]).all():
        return "numbers"
    low, high = int(values[0]), int(values[-1])
    if high > 2**53 or len(values) ** 2 / (2 * (high - low)) > EXPECTED_REPEATS:
        return "ids"
    return "codes" if len(str(low)) == len(str(high)) > 4 else "numbers"


def _present(cells: Column) -> Column:
    cells = cells.drop_null()
    if is_text(cells.type):
        return cells.take(as_arrow(np.flatnonzero(~matches(cells, MISSING))))
    return cells.filter(pc.invert(pc.is_nan(cells))) if pa.types.is_floating(cells.type) else cells


def _names_an_id(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    pattern = r"(.*[\W_])?(id|ids|uuid|guid)|id[\W_].*|key|index|idx|row|unnamed: 0|__index_\w+|"
    return bool(re.fullmatch(pattern, words))


def _find_id(table: Table, kinds: dict[int, str]) -> int | None:
    """The column that tells all rows apart: one of ids, or else the first, if it is text."""
    candidates = [j for j in kinds if kinds[j] == "ids"] + [0] * (kinds.get(0) == "text")
    # A row counter that pandas added ranks after a column of the user's own.
    candidates.sort(key=lambda j: not re.fullmatch(r"[^\W_].*", table.names[j]))
    for j in candidates:
        cells = table.sample.column(j)
        if pa.types.is_nested(cells.type):
            continue
        if table.names[j].lower() == "id" or len(pc.unique(cells)) == len(cells):
            return j
    return None
