"""Named columns, from text or from Parquet, behind one interface."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from gpuspectral.io.arrow import as_arrow, is_list
from gpuspectral.io.source import bytes_named
from gpuspectral.io.text import Cells

# Rows that a column's kind is judged on; fewer of a wide table.
SAMPLE_ROWS = 1000
SAMPLE_CELLS = 50_000
# Numbers decoded from Parquet at a time: a few megabytes, so that a batch stays in the cache.
BATCH_VALUES = 1 << 20


class Table(Protocol):
    """Columns, addressed by position because a file may repeat a name or give none."""

    names: list[str]
    n_rows: int
    sample: pa.Table
    separator: str
    named: bool  # false when the names are only the columns' numbers
    index: Sequence[str]  # the columns that the file declares to be its row labels

    def column(self, position: int) -> pa.ChunkedArray:
        """One whole column."""

    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        """These columns, a run of rows at a time."""


def find(names: Sequence[str], wanted: str) -> int:
    """The position of a column, named exactly or up to letter case and spacing."""
    found = [names.index(wanted)] * names.count(wanted) if wanted in names else []
    found = found or [j for j, name in enumerate(names) if plain(name) == plain(wanted)]
    if len(found) > 1:
        raise ValueError(f"{len(found)} columns are named {wanted!r}")
    if not found:
        raise ValueError(f"no column is named {wanted!r}; the columns are {listed(names)}")
    return found[0]


def plain(name: str) -> str:
    """A column's name without what differs between two exports of it."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def listed(names: Sequence[str], most: int = 20) -> str:
    """Names for a message of one line."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


class TextTable:
    """The cells of a text file, from row ``first`` on."""

    index: Sequence[str] = ()

    def __init__(self, cells: Cells, names: list[str] | None, first: int) -> None:
        self._rows = cells.rows[first:]
        self.named = names is not None
        self.names = [name.strip() for name in names or cells.rows.column_names]
        self.n_rows = len(self._rows)
        self.separator = cells.separator
        if not self.n_rows:
            raise ValueError("it has a header but no rows")
        # Runs from all over the file: taking single rows would first copy every column.
        run = max(SAMPLE_CELLS // len(self.names) // 4, 10) if len(self.names) > 50 else 250
        starts = range(0, self.n_rows, max(run, -(-self.n_rows // 4)))
        self.sample = pa.concat_tables(self._rows[s : s + run] for s in starts).combine_chunks()

    def column(self, position: int) -> pa.ChunkedArray:
        """One whole column."""
        return self._rows.column(position)

    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        """These columns, a run of rows at a time."""
        return (batch.columns for batch in self._rows.select(positions).to_batches() if len(batch))


class ParquetTable:
    """A Parquet file, or those in a folder in the order of their names, read on demand."""

    separator = ""
    named = True

    def __init__(self, path: Path) -> None:
        self._paths = _parts(path) if path.is_dir() else [path]
        counts: list[int] = []
        for part in self._paths:
            with self._open(part) as file:
                index = _pandas_index(file)
                names = list(dict.fromkeys([*file.schema_arrow.names, *index]))
                if not counts:
                    self.names = names
                    self.index: Sequence[str] = list(index)
                if set(names) != set(self.names):
                    raise ValueError(f"{part.name} has other columns than {self._paths[0].name}")
                counts.append(file.metadata.num_rows)
        self.n_rows = sum(counts)
        if not self.n_rows:
            raise ValueError("it has no rows")
        self._paths = [part for part, count in zip(self._paths, counts, strict=True) if count]
        first = next(self._read(range(len(self.names)), SAMPLE_ROWS))
        self.sample = pa.Table.from_arrays(first, self.names)

    def column(self, position: int) -> pa.ChunkedArray:
        """One whole column."""
        kind = self.sample.column(position).type
        return pa.chunked_array([cells.cast(kind) for (cells,) in self.batches([position])], kind)

    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        """These columns, a run of rows at a time."""
        samples = [self.sample.column(j) for j in positions]
        width = sum(len(s[0].as_py() or [0]) if is_list(s.type) else 1 for s in samples)
        # Each column of a batch costs a call, so batches of many columns are not made short.
        return self._read(positions, max(BATCH_VALUES // width, min(len(samples), 512) * 16, 1))

    def _read(self, positions: Sequence[int], rows: int) -> Iterator[list[pa.Array]]:
        names = [self.names[j] for j in positions]
        for part in self._paths:
            with self._open(part) as file:
                ranges = {name: run for name, run in _pandas_index(file).items() if run}
                start = 0
                for batch in file.iter_batches(rows, columns=[n for n in names if n not in ranges]):
                    steps = np.arange(start, start + len(batch))
                    start += len(batch)
                    yield [
                        as_arrow(ranges[name].start + ranges[name].step * steps)
                        if name in ranges
                        else _decoded(batch.column(name))
                        for name in names
                    ]

    @staticmethod
    def _open(path: Path) -> "pa.parquet.ParquetFile":
        from pyarrow.parquet import ParquetFile

        # Without a buffer, or with read-ahead, Arrow holds a whole row group of any size.
        return ParquetFile(bytes_named(path), buffer_size=1 << 20, pre_buffer=False)


def _pandas_index(file: "pa.parquet.ParquetFile") -> dict[str, range | None]:
    """The index that pandas saved. Evenly spaced ids it saves as a range, and not as a column."""
    index: dict[str, range | None] = {}
    schema = file.schema_arrow
    for level in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(level, str):
            index |= {level: None} if level in schema.names else {}
        elif level["name"] is not None and str(level["name"]) not in schema.names:
            run = range(level["start"], level["stop"], level["step"])
            if len(run) == file.metadata.num_rows:  # or else the rows changed since
                index[str(level["name"])] = run
    return index


def _decoded(cells: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        return cells.dictionary_decode()
    return cells.cast(pa.string()) if cells.type == pa.string_view() else cells


def _parts(folder: Path) -> list[Path]:
    """The data files of a folder, with part.2 before part.10 and without writers' own records."""
    parts = [
        path
        for path in folder.rglob("*")
        if path.is_file()
        and (path.suffix.lower() in (".parquet", ".pq") or not path.suffix)
        and not any(name.startswith(("_", ".")) for name in path.relative_to(folder).parts)
    ]
    if not parts:
        raise ValueError("the folder holds no Parquet files")
    return sorted(parts, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))
