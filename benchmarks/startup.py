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


def seconds(arguments: str, folder: str, loops: str = "kept") -> float:
    """The wall time of a Python process that keeps its compiled loops under this name."""
    # pip compiles bytecode when it installs. Other installers do not, which slows any import.
    bytecode = {"PYTHONPYCACHEPREFIX": f"{folder}/bytecode", "PYTHONDONTWRITEBYTECODE": ""}
    environment = os.environ | bytecode | {"NUMBA_CACHE_DIR": f"{folder}/{loops}"}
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
        tasks = {
            "import sklearn.cluster": "unit.py",
            "later runs, .npy": job.format("npy", "npy"),
            "later runs, CSV": job.format("csv", "csv"),
            "--help": "-m gpuspectral --help",
        }
        times = {n: min(seconds(t, folder) for _ in range(REPEATS)) for n, t in tasks.items()}
        times["first run, .npy"] = seconds(job.format("npy", "first"), folder, loops="new")
    print("| Task | Seconds | Ratio |\n| --- | --- | --- |")
    for name, taken in times.items():
        print(f"| {name} | {taken:.2f} | {taken / times['import sklearn.cluster']:.2f} |")


if __name__ == "__main__":
    main()
