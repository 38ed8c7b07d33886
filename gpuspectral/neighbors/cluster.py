"""A table in pieces on a Dask cluster. Dask does all scheduling, transport and recovery.

Nothing is scattered: every piece is the result of a task, which Dask runs again if the worker that
held it dies.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import cycle
from typing import Any
from uuid import uuid4

import numpy as np

from gpuspectral.backends import Backend, get_backend, to_host
from gpuspectral.errors import DeviceError, require
from gpuspectral.neighbors.allocator import reusing_memory
from gpuspectral.neighbors.files import FileRows, file_rows
from gpuspectral.neighbors.rows import Table, is_array
from gpuspectral.neighbors.store import Handle, Store, even_starts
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
        self,
        backend: Backend,
        like: Table,
        starts: np.ndarray,
        client: Any,
        device: str,
        spill: bool,
        workers: list[str],
    ) -> None:
        """``spill`` says that the workers may have to keep pieces on their disks."""
        self.spill, self.workers = spill, workers
        self.backend, self.starts, self.client, self.device = backend, starts, client, device
        self.shape, self.dtype = (int(starts[-1]), like.shape[1]), like.dtype
        self.dask = require("dask", "dask")
        self.pieces = []

    @property
    def table(self) -> Table:
        return self

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(next(self.gather([self.submit(_join, self.pick(rows))])))

    def share(self, value: Any) -> Handle:
        return self.dask.delayed(value, traverse=False, pure=False)

    def submit(self, work: Callable[..., Any], *arguments: Any) -> Handle:
        # Dask learns how long tasks take by the name in their keys.
        task = self.dask.delayed(partial(_run, self.device, work), pure=False)
        return task(*arguments, dask_key_name=f"{work.__name__.strip('_')}-{uuid4().hex}")

    def keep(self, handles: Iterable[Handle], progress: float = 0.0) -> list[Handle]:
        futures = self.client.compute(list(handles), optimize_graph=False)
        if progress:
            self._wait(futures, progress)
        return list(futures)

    def _wait(self, futures: list[Handle], progress: float) -> None:
        for _ in require("distributed", "dask").as_completed(futures, loop=self.client.loop):
            advance(progress)

    def gather(self, handles: Iterable[Handle]) -> Iterator[Any]:
        futures = self.keep(handles)[::-1]
        while futures:
            yield futures.pop().result()

    def pick(self, rows: np.ndarray) -> Handle:
        owners = self.owners(rows)
        parts = []
        for number, own in enumerate(self.within(rows)):
            # All takes from one piece run together, or a spilled piece would be read for each.
            with self.dask.annotate(priority=len(self.pieces) - number if self.spill else 0):
                parts += [self.submit(_take, self.pieces[number], own)] if len(own) else []
        in_order = bool((owners[1:] >= owners[:-1]).all())
        return _Parts(parts, None if in_order else owners)

    def regroup(self, rows: np.ndarray, starts: np.ndarray) -> Store:
        store = ClusterStore(
            self.backend, self, starts, self.client, self.device, self.spill, self.workers
        )
        picks = (self.pick(rows[at]) for at in store.parts)
        store.pieces = self.deal(partial(self.submit, _join), picks)
        self.pieces = []
        # A worker that began to search would keep the others waiting for their rows.
        self._wait(store.pieces, 0.0)
        return store

    def deal(self, task: Callable[[Any], Handle], sources: Iterable[Any]) -> list[Handle]:
        """Make pieces on the workers in turn. These tasks are too quick for Dask to spread."""
        handles = []
        for source, worker in zip(sources, cycle(self.workers)):
            with self.dask.annotate(workers=[worker], allow_other_workers=True):
                handles.append(task(source))
        return self.keep(handles)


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
            window = file_rows(data)
            workers = _survey_workers(client, device, window)
            threads, rooms, sees = zip(*workers.values(), strict=True)
            pieces = max(FEWEST_PIECES, PIECES_PER_THREAD * sum(threads))
            most = min(rows_for(settings.memory_budget or min(rooms)), -(-len(data) // pieces))
            starts, spill = even_starts(len(data), most), data.nbytes > np.dot(threads, rooms)
            store = ClusterStore(backend, data, starts, client, device, bool(spill), [*workers])
            store.pieces = _load(store, data, window if all(sees) else None)
            yield store
    except distributed.KilledWorker as error:
        raise DeviceError(
            f"Dask's workers keep dying, most likely for want of memory ({error}). "
            "Lower memory_budget, or give each worker more."
        ) from error
    except (CancelledError, distributed.comm.CommClosedError) as error:
        raise DeviceError(f"The connection to the Dask scheduler was lost ({error}).") from error


@dataclass(frozen=True)
class _Parts:
    """Rows from several pieces, joined by the task that reads them so that they travel once."""

    parts: list[Handle]
    owners: np.ndarray | None
    """Row i is the next one from the piece ``owners[i]``. None if the parts follow each other."""

    def open(self) -> np.ndarray:
        parts, owners = self.parts, self.owners
        if owners is None:
            return np.concatenate(parts)
        table = np.empty((len(owners), parts[0].shape[1]), parts[0].dtype)
        ends = np.cumsum([len(part) for part in parts])[:-1]
        for part, place in zip(parts, np.split(owners.argsort(kind="stable"), ends), strict=True):
            table[place] = part
        return table


def _survey_workers(
    client: Any, device: str, window: FileRows | None
) -> dict[str, tuple[int, int, bool]]:
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError as error:
        raise DeviceError("The Dask cluster has no workers. Start some, and try again.") from error
    answers = client.run(_describe, device, window, on_error="return")
    # A worker that died just now is no reason to stop, but one that cannot run the search is.
    for answer in answers.values():
        if isinstance(answer, Exception) and not isinstance(answer, OSError):
            raise DeviceError(
                f"A Dask worker cannot run the search ({answer!r}). Install the same version of "
                "gpuspectral on every worker."
            ) from answer
    if not (alive := {name: got for name, got in answers.items() if isinstance(got, tuple)}):
        raise DeviceError("No worker of the Dask cluster answers.")
    return alive


def _describe(device: str, window: FileRows | None, dask_worker: Any) -> tuple[int, int, bool]:
    """A worker's threads, the memory for each, and whether it sees the file."""
    backend, threads = _backend(device), dask_worker.state.nthreads
    with backend.active():
        room = min(backend.free_memory(), dask_worker.memory_manager.memory_limit or 2**62)
    return threads, int(WORKER_SHARE * room / threads), window is not None and window.is_visible()


def _load(store: ClusterStore, data: Table, window: FileRows | None) -> list[Handle]:
    if not is_array(data):
        chunks = data.rechunk((tuple(np.diff(store.starts).tolist()), -1)).to_delayed().ravel()
        return store.keep(store.submit(_take, chunk, slice(None)) for chunk in chunks)
    if window:
        return store.deal(store.share, (replace(window, part=part) for part in store.parts))
    return store.deal(store.share, (np.ascontiguousarray(to_host(data[at])) for at in store.parts))


@cache
def _backend(device: str) -> Backend:
    """Dask runs a task on each of a worker's threads, so a task takes one."""
    return get_backend(device, threads=1)


def _run(device: str, work: Callable[..., Any], *arguments: Any) -> Any:
    backend = _backend(device)
    with backend.active(), reusing_memory():
        opened = (a.open() if isinstance(a, FileRows | _Parts) else a for a in arguments)
        return work(backend, *opened)


def _take(backend: Backend, piece: Table, rows: slice | np.ndarray) -> np.ndarray:
    return np.asarray(to_host(piece[rows]))


def _join(backend: Backend, table: np.ndarray) -> np.ndarray:
    return table
