"""The command as a process: what it imports, and how it ends."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.cli.conftest import blobs, report

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")

JOB = "cluster a.npy -k 3 -o out --device cpu"
STUCK_AFTER_THE_SEARCH = """
import hashlib
from gpuspectral import pipeline
from gpuspectral.io import resume
resume.LONG_SECONDS = 0
def one_long_compiled_call(*_):
    print(flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
pipeline.cluster_graph = one_long_compiled_call
"""
# The limit would also stop Numba's cache and cut bytecode files short, so a first job loads all.
NO_ROOM_FOR_RESULTS = """
import resource, sys
from gpuspectral.cli import run
run([*sys.argv[1:], "-o", "first"])
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
"""


@pytest.fixture(autouse=True)
def inputs(command):
    np.save("a.npy", blobs()[0])


def start(line, before="", **streams):
    script = f"{before}\nfrom gpuspectral.cli import main\nmain()"
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.Popen([sys.executable, "-c", script, *line.split()], text=True, **streams)


def without(*modules):
    """Code that makes these packages look uninstalled."""
    return f"""
import sys
class Absent:
    def find_spec(name, path=None, target=None):
        if name in {modules}:
            raise ModuleNotFoundError(f"No module named {{name!r}}", name=name)
sys.meta_path.insert(0, Absent)
"""


def results():
    return {path.name: path.read_bytes() for path in Path("out").glob("[!.]*")}


def test_help_imports_no_library():
    out, err = start("cluster --help", without("numpy", "pyarrow", "rich")).communicate()
    assert "--scheduler" in out, err


def test_a_job_on_a_terminal_has_bars_and_imports_nothing_heavy():
    x, y = blobs()[0].T
    parquet.write_table(pa.table({"x": x, "y": y}), "a.parquet")
    screen, terminal = os.openpty()
    absent = without("sklearn", "pandas", "matplotlib", "clevercsv", "dask", "distributed")
    job = start(
        JOB.replace("npy", "parquet"), absent, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    )
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # how Linux says that the terminal was closed
        while text := os.read(screen, 4096):
            shown += text
    os.close(screen)
    job.communicate()
    assert job.returncode == 0, shown
    assert b"eigenvectors" in shown
    assert b"100%" in shown


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_signal_ends_a_job_and_the_rerun_reuses_its_search(command, name):
    command(JOB)
    before = results()
    with start(JOB, STUCK_AFTER_THE_SEARCH) as job:
        try:
            assert job.stdout.readline()
            job.send_signal(signal.Signals[name])
            _, err = job.communicate(timeout=20)
        finally:
            job.kill()
    assert job.returncode == -signal.Signals[name]
    assert "Traceback" not in err
    assert results() == before
    command(JOB)
    assert report()["search_reused"]
    assert results()["labels.csv"] == before["labels.csv"]


def test_a_write_that_finds_no_room_leaves_the_old_results(command):
    command(JOB)
    before = results()
    job = start(f"{JOB} --save-model", NO_ROOM_FOR_RESULTS)
    _, err = job.communicate()
    assert job.returncode == 4
    assert err.splitlines()[-1].startswith("error: cannot write to out")
    assert results() == before
