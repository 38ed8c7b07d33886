"""The report as one page: no script, nothing fetched, and the user's text always as text.

The two kinds of picture are plain SVG, since importing a plotting library takes longer than a
small job.
"""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from gpuspectral.io.report import Sample
from gpuspectral.io.tables import counted

# Beyond this many clusters their numbers would hide the picture.
MOST_NUMBERED = 30
SIZE, MARGIN = 400, 24

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1d2330; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1, li, code { overflow-wrap: anywhere }
h1 { margin-bottom: 0 } h2 { margin-top: 2rem }
.doubts, .fine { padding: .7rem 1rem .7rem 2rem; border-radius: 6px }
.doubts { background: #fff3d6 } .fine { background: #e4f5e7 }
.figures { display: grid; grid-template-columns: repeat(auto-fill, minmax(17rem, 1fr)); gap: 1rem }
figure { margin: 0 } figcaption, .note { color: #566; font-size: .9rem }
svg { width: 100%; border: 1px solid #d8dce3; border-radius: 6px; font-size: 14px }
svg .number { font-weight: bold; stroke: #fff; stroke-width: 4px; paint-order: stroke }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; padding: .3rem .7rem; border-bottom: 1px solid #d8dce3;
         vertical-align: top }
td:first-child { white-space: nowrap }
code { display: inline-block; background: #f0f2f5; padding: 0 .3em; border-radius: 3px;
       font-size: .8rem; unicode-bidi: isolate }
"""


def render_page(report: Mapping[str, Any], sample: Sample) -> str:
    """The page for a report, with pictures of a sample of its rows."""
    clusters, source = report["clusters"], report["input"]
    numbers = [cluster["cluster"] for cluster in clusters]
    axes, plane = _principal_axes(sample.embedding), sample.points
    views = [("The points.", plane)] if plane is not None and plane.shape[1] == 2 else []
    views.append(("The embedding, along its two widest directions.", axes[:, :2]))
    if len(views) == 1 and min(len(clusters), sample.embedding.shape[1]) > 4:
        views.append(("The embedding, along the next two.", axes[:, 2:4]))
    figures = [_figure(_scatter(xy, sample.labels, numbers), text) for text, xy in views]
    caption, filled = "The smallest eigenvalues.", 0
    if report["settings"]["affinity"] != "directed":  # whose eigenvalues do not count clusters
        filled = len(clusters)
        caption += (
            " Each cluster has a filled dot. A step up after them means that this number of "
            "clusters is a natural one."
        )
    figures.append(_figure(_spectrum(report["eigenvalues"], filled), caption))
    doubts = "".join(f"<li>{escape(doubt)}</li>" for doubt in report["doubts"])
    verdict = (
        f'<ul class="doubts">{doubts}</ul>'
        if doubts
        else '<p class="fine">None of the checks raised a doubt.</p>'
    )
    name = Path(source["path"]).name
    title = escape(f"{counted(len(clusters), 'cluster')} in {name}")
    return f"""<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{STYLE}</style>
<h1>{title}</h1>
<p class="note">{escape(source["summary"])}</p>
<h2>Doubts</h2>
{verdict}
<h2>Pictures</h2>
<div class="figures">{"".join(figures)}</div>
<h2>Clusters</h2>
<p class="note">Conductance is the share of a cluster's links that leave it: near 0, it stands
apart. Confidence is the mean over its members, from 0 (on a border) to 1. Traits are the
columns that set it apart, with its mean there in standard deviations from the overall mean.</p>
{_clusters(clusters, source["rows"])}
<h2>The run</h2>
{_run(report)}
</html>
"""


def _principal_axes(rows: np.ndarray) -> np.ndarray:
    rows = np.pad(rows - rows.mean(axis=0), ((0, 0), (0, max(4 - rows.shape[1], 0))))
    return rows @ np.linalg.eigh(rows.T @ rows)[1][:, :-5:-1]


def _colour(number: int) -> str:
    """Hues a golden angle apart, so that a cluster's colour follows its number between runs."""
    return f"hsl({(210 + 137.5 * number) % 360:.0f} 70% {(45, 58, 36)[number % 3]}%)"


def _figure(drawing: str, caption: str) -> str:
    return (
        f'<figure><svg viewBox="0 0 {SIZE} {SIZE}" role="img" aria-label="{caption}">{drawing}'
        f"</svg><figcaption>{caption}</figcaption></figure>\n"
    )


def _scatter(xy: np.ndarray, labels: np.ndarray, numbers: Sequence[int]) -> str:
    middle, span = xy.min(axis=0) + np.ptp(xy, axis=0) / 2, np.ptp(xy, axis=0).max() or 1
    xy = SIZE / 2 + (xy - middle) / span * (SIZE - 2 * MARGIN) * [1, -1]
    dots, marks = [], []
    for label in np.unique(labels):
        own = xy[labels == label]
        # A path of no length with round ends is a dot, in a fifth of a circle's bytes.
        path = "".join(f"M{x:.0f} {y:.0f}h0" for x, y in own)
        dots.append(f'<path stroke="{_colour(numbers[label])}" d="{path}"/>')
        x, y = own[np.abs(own - np.median(own, axis=0)).sum(axis=1).argmin()]
        marks.append(
            f'<text class="number" x="{x + 6:.0f}" y="{y - 6:.0f}">{numbers[label]}</text>'
        )
    drawing = f'<g stroke-width="5" stroke-linecap="round" opacity=".75">{"".join(dots)}</g>'
    return drawing + "".join(marks if len(marks) <= MOST_NUMBERED else [])


def _spectrum(eigenvalues: Sequence[float], k: int) -> str:
    low, high = min(eigenvalues, default=0), max(eigenvalues, default=0)
    top, bottom = 1.5 * MARGIN, SIZE - 1.5 * MARGIN
    parts = [
        f'<path stroke="#d8dce3" d="M0 {top}H{SIZE}M0 {bottom}H{SIZE}"/>',
        f'<text x="8" y="{top - 12}">{high:.4g}</text>',
        f'<text x="8" y="{bottom + 22}">{low:.4g}</text>',
    ]
    xs = np.linspace(MARGIN, SIZE - MARGIN, len(eigenvalues))
    for index, (x, value) in enumerate(zip(xs, eigenvalues, strict=True)):
        y = bottom - (value - low) / (high - low or 1) * (bottom - top)
        parts.append(
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{4 if len(xs) < 50 else 2}" stroke="#1d2330" '
            f'fill="{"#1d2330" if index < k else "#fff"}">'
            f"<title>{index + 1}: {value:.6g}</title></circle>"
        )
    return "".join(parts)


def _clusters(clusters: Sequence[Mapping[str, Any]], n: int) -> str:
    rows = [
        {
            "Cluster": f'<span style="color: {_colour(c["cluster"])}">●</span> {c["cluster"]}',
            "Size": f"{c['size']:,}&nbsp;({c['size'] / n:.1%})",
            "Conductance": f"{c['conductance']:.3f}",
            "Confidence": f"{c['confidence']:.2f}",
            "Phase": f"{np.degrees(c['phase']):.0f}°" if "phase" in c else "",
            "Traits": _codes(f"{name} {mean:+}" for name, mean in c["traits"].items()),
            "Typical members": _codes(c["typical"]),
        }
        for c in clusters
    ]
    header = [name for name in rows[0] if any(row[name] for row in rows)]
    return _table(([row[name] for name in header] for row in rows), header)


def _run(report: Mapping[str, Any]) -> str:
    source = report["input"]
    rows = [["Columns used", _codes(source["columns"])]] if source["columns"] else []
    rows += [[f"Left out: {why}", _codes(names)] for why, names in source["left_out"].items()]
    if source["id_column"] is not None:
        rows.append(["Id column", _codes([source["id_column"]])])
    if report["recall"] is not None:
        rows.append(["True neighbours found", f"{report['recall']:.1%}"])
    if others := [str(candidate["n_clusters"]) for candidate in report["candidates"][1:]]:
        rows.append(["Next best numbers of clusters", ", ".join(others)])
    rows.append(["Device", escape(f"{report['device']}: {report['hardware']}")])
    for name in ("settings", "versions"):
        pairs = (f"{key}={value}" for key, value in report[name].items() if value is not None)
        rows.append([name.capitalize(), _codes(pairs)])
    return _table(rows)


def _codes(texts: Iterable[object]) -> str:
    return " ".join(f"<code>{escape(str(text))}</code>" for text in texts)


def _table(rows: Iterable[Sequence[str]], header: Sequence[str] = ()) -> str:
    """A table of cells that are markup already."""
    lines = ["".join(f"<th>{name}</th>" for name in header)] if header else []
    lines += ["".join(f"<td>{cell}</td>" for cell in row) for row in rows]
    return "<table>\n" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table>"
