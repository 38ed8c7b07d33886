import os
import platform
import subprocess
import sys

import pytest

COUNT_FAULTS = """
import resource
from gpuspectral.neighbors.allocator import reusing_memory

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(50):
        b"x" * 1_000_000
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

with reusing_memory():
    with reusing_memory():
        pass
    inside = faults()
print(inside, faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc has these limits.")
def test_memory_is_reused_until_the_last_task_ends():
    env = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    output = subprocess.check_output([sys.executable, "-c", COUNT_FAULTS], env=env)
    inside, after = map(int, output.split())
    assert 10 * inside < after
