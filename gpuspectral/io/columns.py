"""Which columns of a table are the features, and which one is the id."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuspectral.io.arrow import Column, as_arrow, is_list, is_number, is_text, matches
from gpuspectral.io.numbers import AMOUNT, FALSE, MISSING, NUMBER, TRUE, CellError, parse
from gpuspectral.io.source import Source
from gpuspectral.io.tables import Table, find, listed

# Among fewer rows, whole numbers are distinct or ascending too often by chance.
FEWEST_ROWS_FOR_ID = 20
# Whole numbers are ids when chance would have repeated this many (odds of e^-10), and this
# many more for each that does repeat.
EXPECTED_REPEATS = 10
# The share of a column of ids that may repeat, as after a careless join.
REPEATED_SHARE = 0.05
# Names, as lower-case words, that libraries give to their row labels.
LIBRARY_NAME = r"|unnamed: 0(\.\d+)?|__index_\w+"
# Many words end in "id" (paid, lipid), so one without a break must start with a known noun.
ID_NAME = (
    r"(.*[\W_])?(id|ids|uuid|guid)|id[\W_].*|.+[\W_]key|index|idx|.*(account|client|cust|customer"
    rf"|item|member|movie|node|order|patient|product|row|sample|session|store|user)id|{LIBRARY_NAME}"
)
# These name counts and measurements too, so the values must be distinct as well.
SERIAL_NAME = r"(.*[\W_])?(key|code|number|no|nr|sku|row|serial|#)\.?"
# An embedding as pandas writes it to CSV.
VECTOR = r"(?s)\s*\[\s*-?\d*\.\d[-+\d.e]*[,\s]+-?[\d.].*\]\s*"


@dataclass(frozen=True)
class Choice:
    """Positions in a table, and for each reason the names of the columns left out."""

    features: list[int]
    id: int | None
    left_out: dict[str, list[str]]
    doubts: list[str]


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
    guesses = {} if stated else kinds
    return Choice(features, id_position, left_out, _doubts(table, guesses, id_position))


def _doubts(table: Table, kinds: dict[int, str], id_position: int | None) -> list[str]:
    """The guesses that change the distances if they are wrong."""
    found: dict[str, list[str]] = {}
    for j, kind in kinds.items():
        name = table.names[j]
        plainly_id = name in table.index or _is_named(
            name, ID_NAME if j == id_position else LIBRARY_NAME
        )
        if kind == "ids" and not plainly_id:
            found.setdefault("Left out as ids: {}. If they are features,", []).append(name)
        elif kind == "truth values":
            found.setdefault("Left out as true or false: {}. To use them,", []).append(name)
        elif kind in ("codes", "distinct") and "lists" not in kinds.values():
            found.setdefault("No value repeats in {}. If they are ids,", []).append(name)
    return [f"{text.format(listed(names))} pass --columns." for text, names in found.items()]


def _measurements(table: Table, kinds: dict[int, str], id_is_known: bool) -> list[int]:
    def of_kind(kind: str) -> list[int]:
        return [j for j in kinds if kinds[j] == kind]

    if len(lists := of_kind("lists")) > 1:
        names = listed([table.names[j] for j in lists])
        raise ValueError(f"several columns hold embeddings ({names}): choose with --columns")
    if lists:
        return lists
    if vectors := of_kind("vectors"):
        raise ValueError(
            f"column {table.names[vectors[0]]!r} holds vectors as text or as records: save them "
            "as a Parquet column of lists or as .npy, or --exclude the column"
        )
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
    if not (features := sorted(of_kind("numbers") + of_kind("distinct") + codes)):
        raise ValueError(
            f"no column holds measurements (the columns are {listed(table.names)}): "
            "choose some with --columns, or pass --graph for a list of edges"
        )
    return features


def _kind(table: Table, position: int) -> str:
    """What a column holds: numbers, lists, ids, text, empty, or one of the doubtful kinds."""
    name, cells = table.names[position], table.sample.column(position)
    if is_list(cells.type):
        return "lists"
    if name in table.index:
        return "ids"
    if pa.types.is_struct(cells.type) and cells.type.get_field_index("values") >= 0:  # Spark ML
        return "vectors"
    if not (is_text(cells.type) or is_number(cells.type)):
        return "truth values" if pa.types.is_boolean(cells.type) else "text"
    cells = _present(cells)
    if not len(cells) and not len(cells := _present(table.column(position))):
        return "empty"
    if not name and not position:  # where pandas and R put their row labels
        return "ids"
    text = cells.cast(pa.string())
    numeric = matches(text, NUMBER)
    if is_text(cells.type) and (not table.separator or numeric.mean() <= 0.5):
        return "ids" if _is_named(name, ID_NAME) else _kind_of_text(text, bool(table.separator))
    # The second spelling is that of numpy.savetxt.
    whole = matches(text, r"\s*-?\d+([.,]0*)?\s*|\d\.\d{0,9}0{9,}e\+0\d")
    if (whole | ~numeric).all() and (_is_named(name, ID_NAME) or matches(text, r"0\d\d+").any()):
        return "ids"
    likely = not position or _is_named(name, SERIAL_NAME)
    if not whole.all() or len(pc.unique(text)) < len(text) * (1 - likely * REPEATED_SHARE):
        return "numbers"
    if matches(text, r"\d{16,}").any():  # too long for a float to tell apart
        return "ids"
    try:
        values = parse(table.column(position), "," if matches(text, ".*,.*").any() else ".")
    except CellError:
        return "numbers"  # whose reading names the cell
    return _kind_of_whole_numbers(values[np.isfinite(values)], table, position)


def _kind_of_text(text: Column, untyped: bool) -> str:
    if matches(text, f"{TRUE}|{FALSE}").all():
        return "truth values"
    if matches(text, VECTOR).mean() > 0.5:
        return "vectors"
    return "amounts" if untyped and matches(text, f"{NUMBER}|{AMOUNT}").mean() > 0.5 else "text"


def _kind_of_whole_numbers(values: np.ndarray, table: Table, position: int) -> str:
    """Measurements repeat by chance; ids do not.

    Where chance would not either, the column is "codes" if all have one length, and "distinct"
    if it stands first or in order.
    """
    n = len(values)
    if n < FEWEST_ROWS_FOR_ID or len(table.names) == 1 or (values % 1).any():
        return "numbers"
    ascending = bool((np.diff(values) > 0).all())
    repeats = 0 if ascending else int((np.diff(np.sort(values)) == 0).sum())
    if repeats > REPEATED_SHARE * n:
        return "numbers"
    low, high = int(values.min()), int(values.max())
    places = high - low + 1
    expected = n + places * np.expm1(-n / places)
    if (
        expected > EXPECTED_REPEATS * (repeats + 1)
        or places == n - repeats
        or (ascending and not position)
        or _is_named(table.names[position], SERIAL_NAME)
    ):
        return "ids"
    if repeats:
        return "numbers"
    if len(str(low)) == len(str(high)) > 4:
        return "codes"
    return "distinct" if ascending or not position else "numbers"


def _present(cells: Column) -> Column:
    cells = cells.drop_null()
    if is_text(cells.type):
        return cells.take(as_arrow(np.flatnonzero(~matches(cells, MISSING))))
    return cells.filter(pc.invert(pc.is_nan(cells))) if pa.types.is_floating(cells.type) else cells


def _is_named(name: str, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _find_id(table: Table, kinds: dict[int, str]) -> int | None:
    """The column that tells all rows apart: one of ids, or else the first, if it is text."""
    candidates = [j for j in kinds if kinds[j] == "ids"] + [0] * (kinds.get(0) == "text")
    # A row counter that pandas added ranks after a column of the user's own.
    candidates.sort(key=lambda j: _is_named(table.names[j], LIBRARY_NAME))
    for j in candidates:
        cells = table.sample.column(j)
        if pa.types.is_nested(cells.type):
            continue
        if table.names[j].lower() == "id" or len(pc.unique(cells)) == len(cells):
            return j
    return None
