"""The estimate of a job's memory, and what the host has free."""

import subprocess
import sys
import tracemalloc

import numpy as np
import psutil
import pytest

from benchmarks.workloads import communities, rings, sheets
from gpuspectral import memory
from gpuspectral.backends import get_backend
from gpuspectral.backends.host import cache_room
from gpuspectral.errors import TooLargeError
from gpuspectral.pipeline import cluster
from gpuspectral.settings import Settings

MB = 10**6


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (lambda: sheets(50_000, 32, 20), {"n_clusters": 20}),
        (lambda: sheets(20_000, 32, 100), {"n_clusters": 100}),
        (lambda: sheets(20_000, 16, 2), {"n_clusters": 2, "n_neighbors": 50}),
        (lambda: rings(50_000), {"n_clusters": 3}),
        (lambda: communities(40_000, 8, 40), {"n_clusters": 8, "affinity": "precomputed"}),
    ],
)
def test_the_estimate_is_near_the_peak(make, settings):
    data, settings = make()[0], Settings(device="cpu", threads=1, **settings)
    cluster(data, settings)  # Compiling and importing allocate too.
    tracemalloc.start()
    try:
        cluster(data, settings)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    estimate = memory.estimate(data.shape, data.dtype, settings, getattr(data, "nnz", None))
    assert 0.75 * peak < estimate < 1.8 * peak


def test_a_job_that_cannot_fit_is_refused_unread(backend, monkeypatch):
    monkeypatch.setattr(type(backend), "free_memory", lambda self: 2**30)
    data = np.broadcast_to(np.float32(np.nan), (10**7, 64))
    memory.require_room(backend, data[:200_000], Settings(8))
    with pytest.raises(
        TooLargeError, match=r"needs about \d+\.\d GiB.* 1\.0 GiB free.*n_neighbors"
    ):
        cluster(data, Settings(8, device=backend.name))
    with pytest.raises(TooLargeError, match="lower max_clusters"):
        memory.require_room(backend, data[:900_000], Settings("auto"))


def test_more_rows_than_can_be_numbered():
    with pytest.raises(TooLargeError, match="at most 2,147,483,647"):
        memory.require_room(get_backend("cpu"), np.broadcast_to(0.0, (2**31, 2)), Settings())


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def test_the_tightest_enclosing_cgroup_counts(tmp_path):
    files = {
        "proc/self/cgroup": "0::/pod/job",
        "sys/fs/cgroup/pod/job/memory.max": "max",
        "sys/fs/cgroup/pod/memory.max": 50 * MB,
        "sys/fs/cgroup/pod/memory.current": 45 * MB,
        "sys/fs/cgroup/pod/memory.stat": f"anon 1\nactive_file {MB}\ninactive_file {9 * MB}",
        "sys/fs/cgroup/memory.max": 90 * MB,
        "sys/fs/cgroup/memory.current": 45 * MB,
    }
    assert cache_room(write(tmp_path, files)) == 15 * MB


def test_a_version_1_container_sees_its_group_as_the_root(tmp_path):
    files = {
        "proc/self/cgroup": "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": 50 * MB,
        "sys/fs/cgroup/memory/memory.usage_in_bytes": 30 * MB,
        "sys/fs/cgroup/memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {2 * MB}",
    }
    assert cache_room(write(tmp_path, files)) == 22 * MB


def test_without_cgroups_the_machine_is_the_limit(tmp_path):
    assert 100 * MB < cache_room(tmp_path) <= psutil.virtual_memory().total


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces these limits")
@pytest.mark.parametrize(("limit", "used"), [("RLIMIT_DATA", "data"), ("RLIMIT_AS", "vms")])
def test_process_limits_count(limit, used):
    program = (
        "import psutil, resource; from gpuspectral.backends.host import free_host_memory\n"
        f"most = psutil.Process().memory_info().{used} + {100 * MB}\n"
        f"resource.setrlimit(resource.{limit}, (most, most)); print(free_host_memory())"
    )
    assert 90 * MB < int(subprocess.check_output([sys.executable, "-c", program])) <= 100 * MB
