"""How much of the host's memory this process may still take."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

CGROUP_FILES = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current", ""),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
"""For cgroups v2 and v1: the mount, the limit, the usage, and the prefix in ``memory.stat``."""


def free_host_memory() -> int:
    """The bytes that can be allocated, within a container's limit and ``ulimit -v`` and ``-d``."""
    return max(0, min([cache_room(), *_process_room()]))


def cache_room(root: Path = Path("/")) -> int:
    """The bytes that can be resident. A mapped file counts here, though it is not allocated."""
    return max(0, min([int(psutil.virtual_memory().available), *_cgroup_room(root)]))


def _process_room() -> Iterator[int]:
    if not psutil.LINUX:
        return
    process = psutil.Process()
    used = process.memory_info()
    for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield limit - taken


def _cgroup_room(root: Path) -> Iterator[int]:
    """The room under each limit on this process's group, or on a group that contains it."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in lines):
        for controller in CGROUP_FILES.keys() & controllers.split(","):
            mount, limit, usage, prefix = CGROUP_FILES[controller]
            group = Path(path.lstrip("/"))
            for folder in (root / mount / level for level in (group, *group.parents)):
                with suppress(OSError, ValueError):  # No such level here, or the limit is "max".
                    most = int((folder / limit).read_text())
                    if most < 2**60:
                        used = int((folder / usage).read_text())
                        yield most - used + _cached(folder, prefix)


def _cached(folder: Path, prefix: str) -> int:
    """Pages of files count as used, but give way to any allocation."""
    with suppress(OSError):
        stat = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        return sum(int(stat.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
    return 0
