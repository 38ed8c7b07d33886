"""Let a Dask worker reuse the memory of temporary arrays while it searches.

Dask starts workers with ``MALLOC_TRIM_THRESHOLD_``. With that set, glibc maps every block over
128 KiB anew, and the page faults take a third of a search.
"""

from __future__ import annotations

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3

MAPPED_BYTES = 128 << 10, 32 << 20
"""The least block that glibc maps: at the start, and at most when it is left to adapt."""

_lock, _users = Lock(), 0


@contextmanager
def reusing_memory() -> Iterator[None]:
    """The worker's own limits come back when the last thread leaves."""
    given = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not given.isdecimal() or platform.libc_ver()[0] != "glibc":
        yield
        return
    _count(1, int(given))
    try:
        yield
    finally:
        _count(-1, int(given))


def _count(change: int, trim: int) -> None:
    global _users
    with _lock:
        _users += change
        mapped, mallopt = MAPPED_BYTES[_users > 0], ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, mapped)
        mallopt(M_TRIM_THRESHOLD, 4 * mapped if _users else trim)
