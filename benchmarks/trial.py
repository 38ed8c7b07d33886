"""One peer on one workload, in a process of its own."""

from __future__ import annotations

import multiprocessing
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter
from typing import Any

import joblib
import numpy as np
import psutil
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.neighbors import NearestNeighbors

from benchmarks import gpu_peers, peers
from benchmarks.peers import Trace
from gpuspectral.backends import get_backend, is_sparse, to_host
from gpuspectral.errors import DeviceError

RECALL_ROWS = 500
"""Sampled rows whose true neighbours are found by brute force, after the timing."""


@dataclass(frozen=True)
class Peer:
    run: Callable[[Any, int, Trace], Any]
    modules: tuple[str, ...] = ()
    on_gpu: bool = False


def _ours(device: str, data: Any, k: int, trace: Trace) -> Any:
    from gpuspectral.pipeline import cluster
    from gpuspectral.settings import Settings

    affinity = "precomputed" if is_sparse(data) else "auto"
    result = cluster(data, Settings(k, affinity=affinity, device=device))
    trace.seconds, graph = result.seconds, result.graph

    def neighbors(rows: np.ndarray) -> np.ndarray:
        vertices, row_of = to_host(graph.vertex_of_row), np.empty(graph.size, int)
        row_of[vertices] = np.arange(len(vertices))
        return np.c_[rows, row_of[to_host(graph.neighbors.ids)[vertices[rows]]]]

    trace.neighbors = None if graph.neighbors is None else neighbors
    return result.by_row(result.clustering.labels)


def _scikit_learn(solver: str, *modules: str) -> Peer:
    return Peer(lambda data, k, _: peers.scikit_learn(data, k, solver), modules)


PEERS = {
    "cpu": Peer(partial(_ours, "cpu"), ("gpuspectral.pipeline", "gpuspectral.backends.cpu")),
    "cuda": Peer(partial(_ours, "cuda"), ("gpuspectral.pipeline",), on_gpu=True),
    "cuda-faiss": Peer(partial(_ours, "cuda"), ("gpuspectral.pipeline", "faiss"), on_gpu=True),
    "expert": Peer(peers.expert),
    "sklearn-arpack": _scikit_learn("arpack"),
    "sklearn-lobpcg": _scikit_learn("lobpcg"),
    "sklearn-amg": _scikit_learn("amg", "pyamg"),
    "cuml": Peer(lambda data, k, _: gpu_peers.cuml(data, k), ("cuml",), on_gpu=True),
    "plain-gpu": Peer(gpu_peers.plain, ("cupyx.scipy.sparse.linalg",), on_gpu=True),
}


def run_trial(name: str, file: Path, runs: int, timeout: float) -> dict[str, Any]:
    """A cold run and ``runs`` warm ones on a saved workload, each within ``timeout`` seconds.

    ``status`` is "ok", "missing", "timed out" or "failed". What was measured until then is kept.
    """
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_report, args=(sender, name, file, runs))
    child.start()
    sender.close()
    record: dict[str, Any] = {}
    try:
        while "status" not in record:
            late = {"status": "timed out", "detail": f"over {timeout:g} s"}
            record |= receiver.recv() if receiver.poll(timeout) else late
    except EOFError:
        child.join()
        record |= {"status": "failed", "detail": f"the process ended with code {child.exitcode}"}
    finally:
        child.join(5 if record.get("status") == "ok" else 0)
        child.kill()
        child.join()
    return record


def _report(pipe: Connection, name: str, file: Path, runs: int) -> None:
    warnings.simplefilter("ignore")
    try:
        for news in measure(name, file, runs):
            pipe.send(news)
        pipe.send({"status": "ok"})
    except Exception as error:
        status = "missing" if isinstance(error, ImportError | DeviceError) else "failed"
        pipe.send({"status": status, "detail": f"{type(error).__name__}: {error}"})


def measure(name: str, file: Path, runs: int) -> Iterator[dict[str, Any]]:
    """The figures of a trial, as each becomes known."""
    peer = PEERS[name]
    if name == "cuda":
        sys.modules["faiss"] = None  # or it would be the default search
    began = perf_counter()
    gpu = get_backend("cuda") if peer.on_gpu else None
    for module in peer.modules:
        import_module(module)
    if name == "cuda-faiss" and not gpu.searches:
        raise DeviceError("This build of FAISS sees no GPU.")
    start_up = perf_counter() - began

    host, truth = joblib.load(file)
    data = host
    if gpu:
        data = gpu.sparse.csr_matrix(host) if is_sparse(host) else gpu.asarray(host)
        pool = gpu.xp.get_default_memory_pool()
        held = pool.total_bytes()
        gpu.synchronize()
    k, resident = len(np.unique(truth)), psutil.Process().memory_info().rss
    yield {"rows": len(truth), "clusters": k, "device": gpu.describe() if gpu else "cpu"}

    best = np.inf
    for run in range(1 + runs):
        trace, began = Trace(), perf_counter()
        labels = peer.run(data, k, trace)
        if gpu:
            gpu.synchronize()
        seconds = perf_counter() - began
        if run == 0:
            yield {"cold": start_up + seconds, "cold_stages": trace.seconds}
            yield {"peak_bytes": (peak := _peak_resident()) and max(0, peak - resident)}
            if gpu and name != "cuml":  # which has a pool of its own
                yield {"device_bytes": pool.total_bytes() - held}
            labels = to_host(labels)
            yield {"ari": adjusted_rand_score(truth, labels)}
            yield {"nmi": normalized_mutual_info_score(truth, labels)}
        elif seconds < best:
            best = seconds
            yield {"warm": seconds, "stages": trace.seconds}
    if trace.neighbors:
        yield {"recall": recall(host, trace.neighbors)}


def recall(points: np.ndarray, neighbors: Callable[[np.ndarray], np.ndarray]) -> float:
    """The share of sampled rows' neighbours that are as near as the true ones."""
    rows = np.random.default_rng(0).choice(len(points), min(len(points), RECALL_ROWS), False)
    found, queries = neighbors(rows), points[rows]
    search = NearestNeighbors(n_neighbors=found.shape[1], algorithm="brute").fit(points)
    true, ours = (
        ((points[ids] - queries[:, None].astype(float)) ** 2).sum(axis=2)
        for ids in (search.kneighbors(queries, return_distance=False), found)
    )
    return float((ours[:, 1:] <= (1 + 1e-5) * true.max(axis=1, keepdims=True)).mean())


def _peak_resident() -> int | None:
    """On Linux. ``ru_maxrss`` will not do, since a child starts with its parent's."""
    status = Path("/proc/self/status")
    found = status.exists() and re.search(r"VmHWM:\s*(\d+) kB", status.read_text())
    return 1024 * int(found[1]) if found else None
