"""The CPU backend's threads.

All parallelism comes from one pool, with BLAS held to a single thread. Work is cut into slices
whose sums do not depend on the thread count, so neither do results. Numba's own parallel layers
are avoided: they can abort on concurrent calls and after a fork.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any

import numba
from threadpoolctl import ThreadpoolController

from gpuspectral.backends.base import T


def available_threads() -> int:
    """The cores that this process may use, less any limit from joblib, Dask or the user."""
    cores = int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, int(limit))) if limit.isdigit() else cores


class _State:
    """What a forked child must not inherit."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(os.cpu_count(), "gpuspectral")
        self.local = threading.local()
        self.lock = threading.Lock()
        self.users = 0
        self.limit: Any = None


_state = _State()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_state.__init__)  # type: ignore[misc]


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  # SciPy has a BLAS of its own, seen only once it is loaded.

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread until the last concurrent user leaves."""
    with _state.lock:
        if not _state.users:
            _state.limit = _blas().limit(limits=1)
        _state.users += 1
    try:
        yield
    finally:
        with _state.lock:
            _state.users -= 1
            if not _state.users:
                _state.limit.restore_original_limits()


def run_slices(work: Callable[[slice], T], rows: int, step: int, threads: int) -> list[T]:
    """Call ``work`` on each slice of ``step`` rows. The caller works too. Nesting is safe."""
    slices = [slice(start, min(start + step, rows)) for start in range(0, rows, step)]
    if min(threads, len(slices)) <= 1 or getattr(_state.local, "busy", False):
        return [work(part) for part in slices]

    results: list[Any] = [None] * len(slices)
    queue = iter(range(len(slices)))

    def drain() -> None:
        _state.local.busy = True
        try:
            for index in queue:
                results[index] = work(slices[index])
        finally:
            _state.local.busy = False
            list(queue)  # After a failure or Ctrl-C, leave the others nothing to start.

    helpers = [
        _state.pool.submit(copy_context().run, drain) for _ in range(min(threads, len(slices)) - 1)
    ]
    drain()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return results
