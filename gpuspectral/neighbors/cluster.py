"""A table in pieces on a Dask cluster. Dask does all scheduling, transport and recovery.

Nothing is scattered: every piece is the result of a task, which Dask runs again if the worker that
held it dies.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from gpuspectral.backends import Backend, get_backend, to_host
from gpuspectral.errors import DeviceError, require
from gpuspectral.neighbors.frame import sample_rows
from gpuspectral.neighbors.rows import Table, is_array
from gpuspectral.neighbors.store import Handle, Store, even_starts, mapped_file, slices
from gpuspectral.progress import advance
from gpuspectral.settings import Settings

CONNECT_SECONDS = 3
"""A scheduler that is up answers in milliseconds."""

WORKER_SECONDS = 10
"""The wait for a first worker, for one that is just starting."""

FEWEST_PIECES, PIECES_PER_THREAD = 8, 2
"""Enough to even out the load. Each further piece makes more points visit one not their own."""

WORKER_SHARE = 0.25
"""Of a worker's memory, for its running tasks. The rest holds pieces, until Dask spills them."""


def connect(address: str) -> Any:
    """A ``distributed.Client`` of the scheduler at this address, or a ``DeviceError``."""
    distributed = require("distributed", "dask")
    try:
        if not address.strip():  # Dask would start a cluster of its own.
            raise ValueError("the address is empty")
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DeviceError(
            f"No Dask scheduler answers at {address!r} ({error}). Check that `dask scheduler` runs "
            "there, and that the address is like tcp://HOST:8786."
        ) from error


class ClusterStore(Store):
    """Handles are Dask's delayed values and futures. A round of work is sent as one graph."""

    def __init__(
        self, backend: Backend, like: Table, starts: np.ndarray, client: Any, device: str
    ) -> None:
        self.backend, self.starts, self.client, self.device = backend, starts, client, device
        self.shape, self.dtype = (int(starts[-1]), like.shape[1]), like.dtype
        self.delayed = require("dask", "dask").delayed
        self.pieces = []

    @property
    def table(self) -> Table:
        return self

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(next(self.gather([self.pick(rows)])))

    def share(self, value: Any) -> Handle:
        return self.delayed(value, traverse=False, pure=False)

    def submit(self, work: Callable[..., Any], *arguments: Any) -> Handle:
        # Dask learns how long tasks take by the name in their keys.
        task = self.delayed(partial(_run, self.device, work), pure=False)
        return task(*arguments, dask_key_name=f"{work.__name__.strip('_')}-{uuid4().hex}")

    def keep(self, handles: Iterable[Handle], progress: float = 0.0) -> list[Handle]:
        futures = self.client.compute(list(handles), optimize_graph=False)
        if progress:
            for _ in require("distributed", "dask").as_completed(futures, loop=self.client.loop):
                advance(progress)
        return list(futures)

    def gather(self, handles: Iterable[Handle]) -> Iterator[Any]:
        futures = self.keep(handles)[::-1]
        while futures:
            yield futures.pop().result()

    def pick(self, rows: np.ndarray) -> Handle:
        owners = self.owners(rows)
        parts = [
            self.submit(_take, piece, own)
            for piece, own in zip(self.pieces, self.within(rows), strict=True)
            if len(own)
        ]
        in_order = bool((owners[1:] >= owners[:-1]).all())
        return self.submit(_stack, parts, None if in_order else owners)

    def regroup(self, rows: np.ndarray, starts: np.ndarray) -> Store:
        store = ClusterStore(self.backend, self, starts, self.client, self.device)
        store.pieces = self.keep(self.pick(rows[part]) for part in store.parts)
        self.pieces = []
        return store


@contextmanager
def cluster_store(
    backend: Backend, data: Table, settings: Settings, rows_for: Callable[[int], int]
) -> Iterator[Store]:
    """The data on ``settings.client``. ``rows_for(budget)`` is the most rows that a piece holds."""
    dask, distributed = require("dask", "dask"), require("distributed", "dask")
    client, device = settings.client, "cpu" if settings.device == "cpu" else "auto"
    if not isinstance(client, distributed.Client):
        raise ValueError(f"client must be a distributed.Client, not {client!r}.")
    if client.status != "running":
        raise DeviceError(f"The Dask client is {client.status}.")
    # An array in this process travels in its tasks on purpose, so Dask need not warn of their size.
    quiet = {"distributed.admin.large-graph-warning-threshold": 2**62}
    try:
        with dask.config.set(quiet):
            window = _Window.onto(data)
            threads, rooms, sees = zip(*_survey_workers(client, device, window), strict=True)
            pieces = max(FEWEST_PIECES, PIECES_PER_THREAD * sum(threads))
            most = min(rows_for(settings.memory_budget or min(rooms)), -(-len(data) // pieces))
            store = ClusterStore(backend, data, even_starts(len(data), most), client, device)
            store.pieces = store.keep(_load(store, data, window if all(sees) else None))
            yield store
    except distributed.KilledWorker as error:
        raise DeviceError(
            f"Dask's workers keep dying, most likely for want of memory ({error}). "
            "Lower memory_budget, or give each worker more."
        ) from error
    except (CancelledError, distributed.comm.CommClosedError) as error:
        raise DeviceError(f"The connection to the Dask scheduler was lost ({error}).") from error


@dataclass(frozen=True)
class _Window:
    """Where a table lies in a file, and a digest by which a worker knows that it sees the same."""

    path: str
    offset: int
    shape: tuple[int, int]
    dtype: Any
    digest: bytes

    @staticmethod
    def onto(table: Table) -> _Window | None:
        whole = mapped_file(table)
        if whole is None or not whole.filename or whole.mode == "c" or not table.flags.c_contiguous:
            return None
        offset = whole.offset + table.ctypes.data - whole.ctypes.data
        return _Window(str(whole.filename), offset, table.shape, table.dtype, _digest(table))

    def open(self) -> np.ndarray:
        return np.asarray(np.memmap(self.path, self.dtype, "r", self.offset, self.shape))

    def is_visible(self) -> bool:
        try:
            return Path(self.path).is_file() and _digest(self.open()) == self.digest
        except (OSError, ValueError):
            return False


@dataclass(frozen=True)
class _FilePiece:
    """Rows of a file that every worker sees. It costs nothing to hold or to send."""

    window: _Window
    first: int
    shape: tuple[int, int]

    @property
    def dtype(self) -> Any:
        return self.window.dtype

    def open(self) -> np.ndarray:
        return self.window.open()[self.first : self.first + self.shape[0]]


def _digest(table: np.ndarray) -> bytes:
    return hashlib.sha256(table[sample_rows(len(table), 256)].tobytes()).digest()


def _survey_workers(
    client: Any, device: str, window: _Window | None
) -> list[tuple[int, int, bool]]:
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError as error:
        raise DeviceError("The Dask cluster has no workers. Start some, and try again.") from error
    answers = list(client.run(_describe, device, window, on_error="return").values())
    # A worker that died just now is no reason to stop, but one that cannot run the search is.
    for answer in answers:
        if isinstance(answer, Exception) and not isinstance(answer, OSError):
            raise DeviceError(
                f"A Dask worker cannot run the search ({answer!r}). Install the same version of "
                "gpuspectral on every worker."
            ) from answer
    if not (alive := [answer for answer in answers if isinstance(answer, tuple)]):
        raise DeviceError("No worker of the Dask cluster answers.")
    return alive


def _describe(device: str, window: _Window | None, dask_worker: Any) -> tuple[int, int, bool]:
    """A worker's threads, the memory for each, and whether it sees the file."""
    backend, threads = _backend(device), dask_worker.state.nthreads
    with backend.active():
        room = min(backend.free_memory(), dask_worker.memory_manager.memory_limit or 2**62)
    return threads, int(WORKER_SHARE * room / threads), window is not None and window.is_visible()


def _load(store: ClusterStore, data: Table, window: _Window | None) -> list[Handle]:
    if not is_array(data):
        chunks = data.rechunk((tuple(np.diff(store.starts).tolist()), -1)).to_delayed().ravel()
        return [store.submit(_take, chunk, slice(None)) for chunk in chunks]
    if window is None:
        return [store.share(np.ascontiguousarray(to_host(data[part]))) for part in store.parts]
    shapes = (
        (part.start, (part.stop - part.start, data.shape[1])) for part in slices(store.starts)
    )
    return [store.share(_FilePiece(window, *shape)) for shape in shapes]


@cache
def _backend(device: str) -> Backend:
    """Dask runs a task on each of a worker's threads, so a task takes one."""
    return get_backend(device, threads=1)


def _run(device: str, work: Callable[..., Any], *arguments: Any) -> Any:
    backend = _backend(device)
    with backend.active():
        return work(backend, *(a.open() if isinstance(a, _FilePiece) else a for a in arguments))


def _take(backend: Backend, piece: Table, rows: slice | np.ndarray) -> np.ndarray:
    return np.asarray(to_host(piece[rows]))


def _stack(backend: Backend, parts: list[np.ndarray], owners: np.ndarray | None) -> np.ndarray:
    """Parts from several pieces. Row i is the next one from the piece ``owners[i]``."""
    if owners is None:
        return np.concatenate(parts)
    table = np.empty((len(owners), parts[0].shape[1]), parts[0].dtype)
    places = np.split(np.argsort(owners, kind="stable"), np.cumsum([len(part) for part in parts]))
    for part, place in zip(parts, places, strict=False):
        table[place] = part
    return table
