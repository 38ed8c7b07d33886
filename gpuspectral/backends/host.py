"""How much of the host's memory this process may still take."""

from __future__ import annotations

import psutil


def free_host_memory() -> int:
    return int(psutil.virtual_memory().available)
