"""Arrays between NumPy and Arrow.

Arrow's own conversions (``pa.array``, ``to_numpy``, a Python value given to a compute function)
import pandas wherever it is installed, which takes longer than a small job.
"""

from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Column: TypeAlias = pa.Array | pa.ChunkedArray


def as_arrow(values: np.ndarray) -> pa.Array:
    """View a one-dimensional array of numbers as an Arrow array."""
    buffer = pa.py_buffer(np.ascontiguousarray(values, values.dtype.newbyteorder("=")))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def as_numpy(column: Column) -> np.ndarray:
    """Read an Arrow column of numbers or truth values. Nulls become NaN or false."""
    if pa.types.is_boolean(column.type):
        return as_numpy(pc.and_kleene(column, column.is_valid()).cast(pa.uint8())).view(bool)
    # Not to_pandas_dtype, which needs pandas in Arrow 18.
    kind = "float" if pa.types.is_floating(column.type) else str(column.type).rstrip("0123456789")
    dtype = np.dtype(f"{kind}{column.type.bit_width}")
    if not len(column):
        return np.empty(0, dtype)
    array = contiguous(column)
    values = np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]
    return np.where(as_numpy(array.is_valid()), values, np.nan) if array.null_count else values


def contiguous(column: Column) -> pa.Array:
    """The column in one piece."""
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def text_bytes(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of a text array that is not empty, and where each cell starts and the last ends."""
    _, offsets, data = cells.buffers()
    width = np.int64 if cells.type == pa.large_string() else np.int32
    bounds = np.frombuffer(offsets, width, cells.offset + len(cells) + 1)[cells.offset :]
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def holds_any(column: Column, characters: bytes) -> bool:
    """Whether any cell of a text column holds one of these. Far quicker than a pattern."""
    texts = (text_bytes(chunk)[0].tobytes() for chunk in chunks(column) if len(chunk))
    return any(character in text for text in texts for character in characters)


def chunks(column: Column) -> list[pa.Array]:
    """The pieces that a column is stored in."""
    return [column] if isinstance(column, pa.Array) else column.chunks


def matches(column: Column, pattern: str) -> np.ndarray:
    """Which cells of a text column match the whole pattern, in any letter case."""
    return as_numpy(pc.match_substring_regex(column, f"^(?:{pattern})$", ignore_case=True))


def is_text(kind: pa.DataType) -> bool:
    """Whether the type is one of Arrow's several for text."""
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_list(kind: pa.DataType) -> bool:
    """Whether the type holds a list of numbers in each cell."""
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(kind, lists) and is_number(kind.value_type)


def is_number(kind: pa.DataType) -> bool:
    """Whether the type holds one number in each cell."""
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
