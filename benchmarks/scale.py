"""Large data: a file under a memory cap, and a cluster of workers.

python -m benchmarks.scale [PART ...] [--folder FOLDER]

The parts are capped, workers, limited and failures; by default all run. Capped and limited
share a 6 GB file in FOLDER, or in a temporary folder. They need Linux.
"""

import argparse
import multiprocessing
import os
import resource
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks.workloads import sheets
from gpuspectral.backends import get_backend
from gpuspectral.errors import DeviceError
from gpuspectral.graph.weights import default_neighbors
from gpuspectral.neighbors.cluster import connect
from gpuspectral.neighbors.table import search_table
from gpuspectral.pipeline import Result, cluster
from gpuspectral.settings import Settings

GB = 10**9
CLUSTERS = 20


def fit(data: Any, **settings: Any) -> tuple[float, Result]:
    began = perf_counter()
    result = cluster(data, Settings(CLUSTERS, device="cpu", **settings))
    return perf_counter() - began, result


def search(data: Any, **settings: Any) -> tuple[float, float]:
    """The seconds and the recall of the search alone."""
    backend, began = get_backend("cpu"), perf_counter()
    with backend.active():
        job = Settings(device="cpu", **settings)
        found = search_table(backend, data, job, lambda m, d: default_neighbors(m, d) - 1)[1]
    return perf_counter() - began, found.recall


def warm_up(**settings: Any) -> None:
    fit(sheets(20_000)[0], **settings)


def in_own_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def write_large_file(folder: Path) -> None:
    if not (folder / "truth.npy").exists():
        for name, array in zip(("points", "truth"), sheets(2_000_000, 768), strict=True):
            np.save(folder / f"{name}.npy", array)


def fit_file(folder: Path, cap: int | None, budget: int | None) -> str:
    if cap:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    warm_up()
    seconds, result = fit(np.load(folder / "points.npy", mmap_mode="r"), memory_budget=budget)
    score = adjusted_rand_score(np.load(folder / "truth.npy"), result.clustering.row_labels)
    return (
        f"{seconds:.1f} s (search {result.seconds['neighbors']:.1f} s), ARI {score:.4f}, recall "
        f"{result.graph.neighbors.recall:.3f}, in one piece: {result.graph.points.values.fits}"
    )


def capped(folder: Path) -> None:
    in_own_process(write_large_file, folder)
    print("sheets(2_000_000, 768), a 6.1 GB file")
    for name, cap, budget in (
        ("no cap, one piece", None, 20 * GB),
        ("3 GB cap on allocated memory", 3 * GB, None),
        ("that cap, and a scratch copy (budget 1.5 GB)", 3 * GB, 3 * GB // 2),
    ):
        print(f"  {name}: {in_own_process(fit_file, folder, cap, budget)}")


@contextmanager
def workers_of(count: int, **options: Any) -> Iterator[Any]:
    from distributed import LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=count, threads_per_worker=1, **local, **options) as workers,
        connect(workers.scheduler_address) as client,
    ):
        warm_up(client=client)
        yield client


def sent_by_workers(client: Any) -> int:
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())


def workers(folder: Path) -> None:
    data = sheets(1_000_000)[0]
    np.save(folder / "million.npy", data)
    inputs = {"file": np.load(folder / "million.npy", mmap_mode="r"), "array": data}
    print(f"sheets(1_000_000), {data.nbytes / GB:.2f} GB; an array is also sent to the workers")
    seconds = {}
    for count in (1, 2):
        with workers_of(count) as client:
            for kind, table in inputs.items():
                before = sent_by_workers(client)
                seconds[kind, count], recall = min(search(table, client=client) for _ in range(2))
                print(
                    f"  {kind}, {count} worker(s): {seconds[kind, count]:.1f} s "
                    f"({seconds[kind, 1] / seconds[kind, count]:.2f}x), recall {recall:.3f}, "
                    f"{(sent_by_workers(client) - before) / 2 / GB:.2f} GB sent by workers"
                )


def limited(folder: Path) -> None:
    in_own_process(write_large_file, folder)
    data = np.load(folder / "points.npy", mmap_mode="r")[:520_000]
    with workers_of(2, memory_limit=3 * GB // 2) as client:
        processes = client.run(os.getpid)
        seconds, recall = search(data, client=client)
        # Not ru_maxrss, which starts at that of the parent process.
        status = client.run(lambda: Path("/proc/self/status").read_text()).values()
        peak = max(1024 * int(text.partition("VmHWM:")[2].split()[0]) for text in status)
        print(
            f"{data.nbytes / GB:.1f} GB of points on two workers of 1.5 GB: {seconds:.1f} s, "
            f"recall {recall:.3f}, peak {peak / GB:.2f} GB, "
            f"{sent_by_workers(client) / GB:.1f} GB sent, "
            f"restarts: {client.run(os.getpid) != processes}"
        )


def failures(folder: Path) -> None:
    data = sheets(300_000)[0]
    alone = fit(data)[1].clustering.row_labels
    print("sheets(300_000) on two workers")
    with workers_of(2) as client:
        for name in ("undisturbed", "one killed halfway"):
            result = fit(data, client=client)[1]
            seconds, score = result.seconds["neighbors"], result.clustering.row_labels
            score = adjusted_rand_score(alone, score)
            print(f"  {name}: search {seconds:.1f} s, ARI {score:.4f} with one process")
            if name == "undisturbed":
                victim = min(client.run(os.getpid).values())
                threading.Timer(seconds / 2, os.kill, (victim, signal.SIGKILL)).start()
        assert victim not in client.run(os.getpid).values()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        began = perf_counter()
        try:
            connect(f"tcp://127.0.0.1:{closed.getsockname()[1]}")
        except DeviceError as error:
            print(f"  no scheduler, after {perf_counter() - began:.1f} s: {error}")


def main() -> None:
    parts = {part.__name__: part for part in (capped, workers, limited, failures)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.parts or parts:
            parts[name](options.folder or Path(temporary))


if __name__ == "__main__":
    main()
