"""The records of a benchmark as a table and a chart."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from textwrap import shorten
from typing import Any

Record = dict[str, Any]

STAGES = ("neighbors", "graph", "eigenvectors", "labels")
COLUMNS = (
    *("Workload", "Peer", "Warm, s", "Ratio", "Cold, s", *(f"{s.capitalize()}, s" for s in STAGES)),
    *("Peak, MB", "Bytes a row", "Device, MB", "Recall", "ARI", "NMI", "Note"),
)


def row(*cells: object) -> str:
    """One line of a Markdown table."""
    return "| " + " | ".join(" ".join(str(c).split()).replace("|", r"\|") for c in cells) + " |"


def header(*columns: str) -> str:
    return row(*columns) + "\n" + row(*["---"] * len(columns))


def figure(value: float | None) -> str:
    """Three significant digits, without an exponent; nothing for None."""
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def record_row(record: Record) -> str:
    get, stages = record.get, record.get("stages", {})
    peak, pool = get("peak_bytes"), get("device_bytes")
    times = get("warm"), get("ratio"), get("cold"), *map(stages.get, STAGES)
    memory = peak and peak / 1e6, peak and peak / record["rows"], pool and pool / 1e6
    scores = (f"{record[name]:.3f}" if name in record else "" for name in ("recall", "ari", "nmi"))
    note = (
        "" if record["status"] == "ok" else f"{record['status']} ({shorten(record['detail'], 70)})"
    )
    return row(record["workload"], record["peer"], *map(figure, times + memory), *scores, note)


def summary(records: list[Record]) -> list[str]:
    """A line for each peer on how it compares with the first."""
    ratios = defaultdict(list)
    for record in records:
        if "ratio" in record:
            ratios[record["peer"]].append(record["ratio"])
    return [
        f"{peer} takes {figure(geometric_mean(found))} times as long as {records[0]['peer']} "
        f"(geometric mean of {len(found)}; the least is {figure(min(found))})."
        for peer, found in ratios.items()
    ]


def chart(records: list[Record], title: str, file: Path) -> None:
    """A panel of warm times for each workload."""
    from matplotlib.figure import Figure

    workloads = list(dict.fromkeys(record["workload"] for record in records))
    height = 0.5 + 0.25 * len(records) + 0.55 * len(workloads)
    page = Figure(figsize=(8, height), layout="constrained")
    page.suptitle(f"Seconds, warm, on {title}", fontsize=11)
    panels = page.subplots(len(workloads), squeeze=False)[:, 0]
    for workload, axes in zip(workloads, panels, strict=True):
        own = [record for record in records if record["workload"] == workload]
        colours = ["#1f6fb2" if r["peer"].startswith(("cpu", "cuda")) else "#a8adb3" for r in own]
        bars = axes.barh([r["peer"] for r in own], [r.get("warm", 0) for r in own], color=colours)
        notes = [
            f"{figure(r['warm'])} s, ARI {r['ari']:.2f}" if "warm" in r else r["status"]
            for r in own
        ]
        axes.bar_label(bars, notes, padding=4, fontsize=9)
        axes.set_title(workload, loc="left", fontsize=10, family="monospace")
        axes.set(xticks=[], xlim=(0, 1.3 * max(r.get("warm", 1e-9) for r in own)))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.invert_yaxis()
    page.savefig(file, dpi=130)
