"""What each stage asks of a GPU, counted on the stand-in for CuPy. It needs none, and times none.

python -m benchmarks.counts [WORKLOAD ...]
"""

from __future__ import annotations

import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

from benchmarks.groups import maker
from benchmarks.results import figure, header, row
from gpuspectral.backends import get_backend, is_sparse
from gpuspectral.backends.cuda import CudaBackend
from gpuspectral.pipeline import cluster
from gpuspectral.progress import listening
from gpuspectral.settings import Settings
from tests.rig import device, kernels

WORKLOADS = ("fashion()", "sheets(100_000)", "rings(300_000)", "communities(100_000)")

PRICES = {
    "arithmetic": ("operations", 1 / 30e12),
    "memory": ("bytes", 1 / 1.5e12),
    "launches": ("launches", 15e-6),
    "syncs": ("syncs", 30e-6),
    "copies": ("copied", 1 / 10e9),
}
"""Assumed seconds for one of each on an H100: under half its peak rates, and Python's overheads."""

FLOPS: dict[str, Callable[..., int]] = {
    "multiply": lambda matrix, x: 2 * matrix.nnz * x.shape[1],
    "nearest_centre": lambda points, centres: 3 * len(points) * centres.size,
    "pair_distances": lambda queries, points, ids: 3 * ids.size * points.shape[1],
    "search_cells": lambda queries, points, starts, anchors, probes, *_: (
        2 * points.shape[1] * int(np.append(np.diff(starts), 0)[probes].sum())
    ),
}
"""The primitives that are too slow to emulate at these sizes, with their arithmetic."""


def rehearse(patch: pytest.MonkeyPatch, primitive: str) -> None:
    """Issue a primitive's launches without running them, and take its result from the CPU."""
    issue, borrow = getattr(CudaBackend, primitive), device.on_cpu(primitive)

    def method(backend: CudaBackend, *arguments: Any, **options: Any) -> Any:
        before = device.counts["operations"]
        with pytest.MonkeyPatch.context() as idle:
            idle.setattr(kernels.HostKernel, "__call__", lambda *_: 0)
            idle.setattr(device, "multiply_tile", lambda *_: None)
            issue(backend, *arguments, **options)
        device.counts["operations"] = before + FLOPS[primitive](*device.unwrap(arguments))
        return borrow(backend, *arguments, **options)

    patch.setattr(CudaBackend, primitive, method)


class Tally:
    """Listens to the pipeline, and keeps the counts of each stage."""

    def __init__(self) -> None:
        self.stages: dict[str, Counter[str]] = defaultdict(Counter)

    def start(self, stage: str) -> None:
        self.before = device.counts.copy()

    def advance(self, share: float) -> None:
        pass

    def finish(self, stage: str, seconds: float) -> None:
        self.stages[stage] += device.counts - self.before


def count(call: str) -> dict[str, Counter[str]]:
    data, truth = maker(call)()
    with pytest.MonkeyPatch.context() as patch, listening(tally := Tally()):
        device.install(patch)
        for primitive in FLOPS:
            rehearse(patch, primitive)
        backend = get_backend("cuda")
        affinity = "precomputed" if is_sparse(data) else "auto"
        data = backend.sparse.csr_matrix(data) if is_sparse(data) else backend.asarray(data)
        cluster(data, Settings(len(np.unique(truth)), affinity=affinity, device="cuda"))
    return tally.stages


def main() -> None:
    sizes = "Operations, 10⁹", "Moved, GB", "Launches", "Syncs", "Copied, MB"
    print(header("Workload", "Stage", *sizes, "Bound by"))
    for call in sys.argv[1:] or WORKLOADS:
        for stage, n in count(call).items():
            bound = max(PRICES, key=lambda name: n[PRICES[name][0]] * PRICES[name][1])
            work = figure(n["operations"] / 1e9), figure(n["bytes"] / 1e9)
            calls = f"{n['launches']:,}", n["syncs"], figure(n["copied"] / 1e6)
            print(row(f"`{call}`", stage, *work, *calls, bound), flush=True)


if __name__ == "__main__":
    main()
