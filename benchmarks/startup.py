"""The command on a small job, from start to exit, beside the import of ``sklearn.cluster``.

python -m benchmarks.startup
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.workloads import rings

REPEATS = 3


def seconds(arguments: str, folder: str) -> float:
    """The wall time of a Python process that keeps its compiled loops in the folder."""
    environment = os.environ | {"NUMBA_CACHE_DIR": folder}
    command = [sys.executable, *arguments.split()]
    start = perf_counter()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        points = rings(20_000)[0]
        np.save(Path(folder, "rings.npy"), points)
        np.savetxt(Path(folder, "rings.csv"), points, delimiter=",")
        Path(folder, "unit.py").write_text("import sklearn.cluster")
        job = "-m gpuspectral cluster rings.{} -k 3 -o out-{}"
        times = {"first run, .npy": seconds(job.format("npy", "first"), folder)}
        tasks = {
            "import sklearn.cluster": "unit.py",
            "later runs, .npy": job.format("npy", "npy"),
            "later runs, CSV": job.format("csv", "csv"),
            "--help": "-m gpuspectral --help",
        }
        for name, task in tasks.items():
            times[name] = min(seconds(task, folder) for _ in range(REPEATS))
    print("| Task | Seconds | Ratio |\n| --- | --- | --- |")
    for name, taken in times.items():
        print(f"| {name} | {taken:.2f} | {taken / times['import sklearn.cluster']:.2f} |")


if __name__ == "__main__":
    main()
