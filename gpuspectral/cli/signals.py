"""Ending promptly on SIGTERM and Ctrl-C.

Python runs a handler only between calls, and one call into BLAS, Numba or CUDA can last many
seconds. So these signals keep the system's own action, which ends the process at once. Nothing is
left to tidy, since scratch files have no name, except while results are being written.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

STOPS = (signal.SIGINT, signal.SIGTERM)


class Stopped(BaseException):
    """A signal came; ``args[0]`` is its number."""


def _raise(number: int, frame: object) -> NoReturn:
    raise Stopped(number)


def end_at_once() -> None:
    """Let either signal end the process. A container's first process needs a handler for that."""
    for number in STOPS:
        signal.signal(number, _raise if os.getpid() == 1 else signal.SIG_DFL)


@contextmanager
def tidying() -> Iterator[None]:
    """Turn a signal into ``Stopped`` for a block of short calls that has files to remove."""
    before: list[Any] = [signal.signal(number, _raise) for number in STOPS]
    try:
        yield
    finally:
        for number, handler in zip(STOPS, before, strict=True):
            signal.signal(number, handler)
