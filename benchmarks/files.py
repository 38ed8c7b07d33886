"""Reading and writing a million rows, beside the bare library calls that do the same.

python -m benchmarks.files [ROWS]
"""

import gzip
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet
from scipy import io, sparse

from gpuspectral.io.folder import write_file
from gpuspectral.io.graphs import read_graph
from gpuspectral.io.labels import labels_writer
from gpuspectral.io.points import read_points
from gpuspectral.io.scratch import Scratch
from gpuspectral.io.source import Source

REPEATS = 3
COLUMNS = 16
EMBEDDING = 64

Pair = tuple[Callable[[], object], Callable[[], object]]


def matrix_of(table: pa.Table) -> np.ndarray:
    """The columns other than ``id``, row by row."""
    return np.column_stack([table[name].to_numpy() for name in table.column_names if name != "id"])


def graph_of(table: pa.Table) -> sparse.csr_matrix:
    """The sparse matrix of two columns of ids, which need not be consecutive."""
    ends = pa.chunked_array(table[0].chunks + table[1].chunks).dictionary_encode().combine_chunks()
    numbers, m, n = ends.indices.to_numpy(), len(table), len(ends.dictionary)
    return sparse.csr_matrix((np.ones(m, np.float32), (numbers[:m], numbers[m:])), shape=(n, n))


def cases(folder: Path, n: int) -> dict[str, Pair]:
    """For each task, our way and the bare one."""
    rng = np.random.default_rng(0)
    ids = pa.array(np.char.add("C", np.arange(n).astype(str)).tolist())
    values = {f"x{j}": rng.normal(size=n).round(6) for j in range(COLUMNS)}
    table = pa.table({"id": ids, **values})
    vectors = pa.FixedSizeListArray.from_arrays(rng.random(n * EMBEDDING, np.float32), EMBEDDING)
    edges = pa.table({name: rng.integers(n // 10, size=n) for name in ("source", "target")})
    labels, confidence = rng.integers(10, size=n, dtype=np.int32), rng.random(n, np.float32)

    spaced = csv.WriteOptions(include_header=False, delimiter=" ")
    csv.write_csv(table, folder / "points.csv")
    with gzip.open(folder / "points.csv.gz", "wb", compresslevel=1) as stream:
        csv.write_csv(table, stream)
    csv.write_csv(pa.table(values), folder / "points.txt", spaced)
    csv.write_csv(edges, folder / "edges.csv")
    csv.write_csv(edges, folder / "edges.txt", spaced)
    parquet.write_table(table, folder / "points.parquet")
    parquet.write_table(pa.table({"id": ids, "vector": vectors}), folder / "vectors.parquet")
    io.mmwrite(folder / "graph.mtx", graph_of(edges))

    def points(name: str) -> Callable[[], object]:
        return lambda: read_points(Source(folder / name), Scratch())

    def graph(name: str) -> Callable[[], object]:
        return lambda: read_graph(Source(folder / name))

    def bare_spaced(name: str) -> pa.Table:
        unnamed = csv.ReadOptions(autogenerate_column_names=True)
        return csv.read_csv(folder / name, unnamed, csv.ParseOptions(delimiter=" "))

    def bare_vectors() -> np.ndarray:
        column = parquet.read_table(folder / "vectors.parquet")["vector"].combine_chunks()
        return column.flatten().to_numpy().reshape(n, -1)

    def write(name: str) -> Callable[[], object]:
        return lambda: write_file(folder / name, labels_writer(name, ids, labels, confidence))

    def bare_write(name: str, writer: Callable[..., None]) -> None:
        result = pa.table({"id": ids, "cluster": labels, "confidence": confidence.round(4)})
        with (folder / name).open("wb") as file:
            writer(result, file)
            os.fsync(file.fileno())

    return {
        "read CSV": (points("points.csv"), lambda: matrix_of(csv.read_csv(folder / "points.csv"))),
        "read gzipped CSV": (
            points("points.csv.gz"),
            lambda: matrix_of(csv.read_csv(folder / "points.csv.gz")),
        ),
        "read spaced text": (points("points.txt"), lambda: matrix_of(bare_spaced("points.txt"))),
        "read Parquet columns": (
            points("points.parquet"),
            lambda: matrix_of(parquet.read_table(folder / "points.parquet")),
        ),
        "read Parquet embeddings": (points("vectors.parquet"), bare_vectors),
        "read CSV edges": (
            graph("edges.csv"),
            lambda: graph_of(csv.read_csv(folder / "edges.csv")),
        ),
        "read spaced edges": (graph("edges.txt"), lambda: graph_of(bare_spaced("edges.txt"))),
        "read Matrix Market": (graph("graph.mtx"), lambda: io.mmread(folder / "graph.mtx").tocsr()),
        "write CSV": (write("labels.csv"), lambda: bare_write("bare.csv", csv.write_csv)),
        "write Parquet": (
            write("labels.parquet"),
            lambda: bare_write("bare.parquet", parquet.write_table),
        ),
    }


def seconds(task: Callable[[], object]) -> float:
    """The wall time of one call."""
    start = perf_counter()
    task()
    return perf_counter() - start


def main() -> None:
    """Print the best of several alternating runs of each pair."""
    n = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    print("| Task | Ours, s | Bare, s | Ratio |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for name, pair in cases(Path(folder), n).items():
            ours, bare = np.min([list(map(seconds, pair)) for _ in range(REPEATS)], axis=0)
            print(f"| {name} | {ours:.3f} | {bare:.3f} | {ours / bare:.2f} |", flush=True)


if __name__ == "__main__":
    main()
