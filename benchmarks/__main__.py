"""Run workloads against peers, each pair in a process of its own."""

from __future__ import annotations

import argparse
import json
import tempfile
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

import joblib

from benchmarks import results
from benchmarks.groups import GROUPS, maker
from benchmarks.trial import PEERS, run_trial
from gpuspectral.backends import get_backend

LIBRARIES = ("gpuspectral", "num", "sci", "pyamg", "pynndescent", "cupy", "faiss", "cuml")
"""How the names of those whose versions are recorded begin."""


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "--workloads",
        nargs="+",
        default=["small"],
        help=f"calls such as 'sheets(50_000, 32)', or groups: {', '.join(GROUPS)}",
    )
    add(
        "--peers",
        nargs="+",
        default=["cpu", "expert"],
        choices=PEERS,
        help="the first is 1 in ratios",
    )
    add("--runs", type=int, default=2, help="warm runs, of which the best counts (2)")
    add("--timeout", type=float, default=600, help="seconds for each run (600)")
    add("--output", type=Path, help="a folder for results.json, results.md and results.png")
    options = parser.parse_args(arguments)
    try:
        makers = {call: maker(call) for w in options.workloads for call in GROUPS.get(w, [w])}
    except ValueError as error:
        parser.error(str(error))

    records: list[results.Record] = []
    print(results.header(*results.COLUMNS), flush=True)
    for call, make in makers.items():
        with tempfile.TemporaryDirectory() as folder:
            file, base, absent = Path(folder, "workload"), None, None
            try:
                joblib.dump(make(), file)
            except FileNotFoundError as error:
                absent = {"status": "missing", "detail": f"no file {error.filename}"}
            for place, peer in enumerate(dict.fromkeys(options.peers)):
                found = absent or run_trial(peer, file, options.runs, options.timeout)
                record = {"workload": call, "peer": peer, **found}
                if place == 0:
                    base = record.get("warm")
                elif base and "warm" in record:
                    record["ratio"] = record["warm"] / base
                records.append(record)
                print(results.record_row(record), flush=True)
        if options.output:
            save(records, options.output)  # after each workload, since a long run may be stopped
    print("", *results.summary(records), sep="\n")


def save(records: list[results.Record], folder: Path) -> None:
    gpus = sorted({record.get("device", "cpu") for record in records} - {"cpu"})
    machine = "; ".join([get_backend("cpu").describe(), *gpus])
    versions = {d.name: d.version for d in distributions() if d.name.lower().startswith(LIBRARIES)}
    folder.mkdir(parents=True, exist_ok=True)
    whole = {"machine": machine, "versions": versions, "records": records}
    (folder / "results.json").write_text(json.dumps(whole, indent=1) + "\n")
    table = results.header(*results.COLUMNS), *map(results.record_row, records)
    lines = f"On {machine}.", "", *table, "", *results.summary(records)
    (folder / "results.md").write_text("\n".join(lines) + "\n")
    if find_spec("matplotlib"):
        results.chart(records, machine, folder / "results.png")


if __name__ == "__main__":
    main()
