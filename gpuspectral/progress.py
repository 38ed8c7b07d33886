"""Stage timing and progress reports, without threading a parameter through every stage."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter
from typing import Protocol

log = logging.getLogger("gpuspectral")


class Listener(Protocol):
    def start(self, stage: str) -> None:
        """A stage began."""

    def advance(self, share: float) -> None:
        """Another share of the current stage is done. May be called from any thread, or never."""

    def finish(self, stage: str, seconds: float) -> None:
        """The stage ended."""


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the progress of the work inside this block to a listener."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def advance(share: float) -> None:
    """Report that another share of the current stage is done."""
    if listener := _listener.get():
        listener.advance(share)


@contextmanager
def stage(name: str, seconds: dict[str, float], wait: Callable[[], None]) -> Iterator[None]:
    """Add a stage's time to ``seconds[name]``. ``wait`` blocks until the device is idle."""
    listener = _listener.get()
    if listener:
        listener.start(name)
    began = perf_counter()
    yield
    wait()
    elapsed = perf_counter() - began
    seconds[name] = seconds.get(name, 0.0) + elapsed
    log.info("%s: %.3f s", name, elapsed)
    if listener:
        listener.finish(name, elapsed)
