"""Tables of results keyed by id, and joining such tables back to an input."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpuspectral.io.arrow import Column, as_arrow, as_numpy, holds_any, is_number
from gpuspectral.io.folder import Writer
from gpuspectral.io.headers import open_points
from gpuspectral.io.numbers import decimal_mark, parse
from gpuspectral.io.source import Source, reading
from gpuspectral.io.tables import find

# Rows formatted at a time: Arrow's default of 1,024 spends a third of its time between batches.
WRITE_ROWS = 1 << 14


def table_writer(name: str, ids: Column, **columns: np.ndarray) -> Writer:
    """A writer of ``id`` and the columns: Parquet if the file's name says so, and else CSV."""
    table = pa.Table.from_arrays([ids, *map(as_arrow, columns.values())], ["id", *columns])
    if Source(Path(name)).format == "parquet":
        from pyarrow import parquet

        return lambda file: parquet.write_table(table, file)
    # Arrow quotes all text or none, and `join` and `cut` do best with none.
    plain = is_number(ids.type) or not holds_any(ids.cast(pa.large_string()), b',"\r\n')
    options = csv.WriteOptions(
        include_header=False,
        batch_size=WRITE_ROWS,
        quoting_style="none" if plain else "needed",
    )

    def write(file: object) -> None:
        stream = pa.PythonFile(file, mode="w")
        stream.write(",".join(table.column_names).encode() + b"\n")
        csv.write_csv(table, stream, options)

    return write


def labels_writer(name: str, ids: Column, labels: np.ndarray, confidence: np.ndarray) -> Writer:
    """A writer of ``id,cluster,confidence``."""
    rounded = np.round(confidence.astype(np.float64), 4)
    return table_writer(name, ids, cluster=labels.astype(np.int32), confidence=rounded)


@dataclass(frozen=True)
class Earlier:
    """The rows that this run shares with an earlier one, and their clusters then."""

    rows: np.ndarray
    clusters: np.ndarray
    unused: int  # the first number above all of that run's


def read_earlier(path: Path, ids: Column) -> Earlier:
    """Join an earlier run's labels, given as their file or its folder, to this run's ids."""
    if path.is_dir():
        path /= "labels.parquet" if (path / "labels.parquet").exists() else "labels.csv"
    with reading(path):
        known, clusters = _read_by_id(path, "cluster")
        if not ((clusters == np.round(clusters)) & (np.abs(clusters) < 2**30)).all():
            raise ValueError("its clusters are not whole numbers")
        places = _places(ids, known)
        if not len(shared := np.flatnonzero(places >= 0)):
            raise ValueError("it shares no id with this run's input")
    clusters = clusters.astype(np.int64)
    return Earlier(shared, clusters[places[shared]], int(clusters.max()) + 1)


def read_weights(path: Path, ids: Column) -> np.ndarray:
    """A weight for each id, from a table with the columns ``id`` and ``weight``."""
    with reading(path):
        known, weights = _read_by_id(path, "weight")
        return weights_of_ids(known.to_pylist(), ids, weights)


def weights_of_ids(chosen: list[str], ids: Column, weights: np.ndarray | None = None) -> np.ndarray:
    """A weight for each id: 0, unless it is among the chosen."""
    places = _places(pa.array(chosen), ids)
    for unknown in np.flatnonzero(places < 0)[:1]:
        raise ValueError(f"no vertex has the id {chosen[unknown]!r}")
    return np.bincount(places, weights, len(ids))


def _read_by_id(path: Path, name: str) -> tuple[Column, np.ndarray]:
    table = open_points(Source(path, header=True))
    ids, values = (table.column(find(table.names, wanted)) for wanted in ("id", name))
    return ids, parse(values, decimal_mark([values[:1000]], table.separator))


def _places(wanted: Column, ids: Column) -> np.ndarray:
    """Where each wanted id stands among the ids, compared as text; -1 if nowhere."""
    places = pc.index_in(wanted.cast(pa.large_string()), ids.cast(pa.large_string()))
    return np.nan_to_num(as_numpy(places), nan=-1).astype(np.int64)


def matching_numbers(labels: np.ndarray, k: int, earlier: Earlier) -> np.ndarray:
    """A number for each of k clusters, such that the most rows keep the number that they had.

    A cluster without a forerunner gets a number that the earlier run did not use.
    """
    from scipy.optimize import linear_sum_assignment

    names, before = np.unique(earlier.clusters, return_inverse=True)
    overlap = np.zeros((k, len(names)), np.int64)
    np.add.at(overlap, (labels[earlier.rows], before), 1)
    overlap[:, names < 0] = 0  # other tools' mark for rows in no cluster
    new, old = linear_sum_assignment(overlap, maximize=True)
    related = overlap[new, old] > 0
    numbers = np.full(k, -1)
    numbers[new[related]] = names[old[related]]
    unmatched = numbers < 0
    numbers[unmatched] = max(earlier.unused, 0) + np.arange(unmatched.sum())
    return numbers
