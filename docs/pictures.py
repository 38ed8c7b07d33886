"""Draw the pictures in docs/images.

python docs/pictures.py
"""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from PIL import Image
from scipy import sparse
from scipy.cluster.hierarchy import dendrogram
from sklearn.datasets import make_blobs, make_circles
from sklearn.metrics.pairwise import rbf_kernel

import gpuspectral as gs

COLOURS = np.array(["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"])
"""Okabe and Ito's, which stay distinct under colour blindness."""


def panels(*titles: str) -> tuple[Figure, list[Axes]]:
    figure = Figure((3 * len(titles), 3.1), dpi=96, layout="constrained")
    axes = list(figure.subplots(1, len(titles)))
    for each, title in zip(axes, titles, strict=True):
        each.set_title(title, fontsize=11)
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def dots(axes: Axes, points: np.ndarray, colour: object, **style: object) -> None:
    axes.scatter(*points.T, **{"c": colour, "s": 11, "linewidths": 0, "zorder": 2, **style})
    axes.set_aspect("equal")
    axes.set_axis_off()


def two_rings(n: int, noise: float) -> np.ndarray:
    return make_circles(n, noise=noise, factor=0.5, random_state=0)[0]


def rings() -> Figure:
    figure, (left, middle, right) = panels("Points", "The second eigenvector", "Its sign")
    points = two_rings(900, 0.075)
    split = gs.bisect(gs.knn_graph(points))
    dots(left, points, "dimgray")
    radius = np.linalg.norm(points, axis=1)
    middle.scatter(radius, split.fiedler, c=COLOURS[split.labels], s=9, linewidths=0)
    middle.axhline(0, color="gray", linewidth=0.8)
    middle.set(xlabel="distance from the centre", yticks=[0])
    dots(right, points, COLOURS[split.labels])
    return figure


def ants() -> Figure:
    steps = (10, 300, 3000, 50_000)
    figure, axes = panels(*(f"After {count:,} steps" for count in steps))
    points = two_rings(900, 0.075)
    graph = gs.knn_graph(points)
    rest = gs.stationary_distribution(graph)
    for each, count in zip(axes, steps, strict=True):
        crowd = gs.spread(graph, int(points[:, 0].argmax()), count) / rest
        dots(each, points, "gainsboro")
        dots(each, points, COLOURS[5], alpha=(crowd / 2).clip(0, 1))
    return figure


def graphs() -> Figure:
    points = two_rings(160, 0.05)
    both = (
        sparse.coo_matrix(np.triu(rbf_kernel(points, gamma=1), 1)),
        sparse.triu(gs.knn_graph(points, 6)),
    )
    figure, axes = panels(
        *(f"{name}: {W.nnz:,} edges" for name, W in zip(("Dense", "Sparse"), both, strict=True))
    )
    for each, W, ink in zip(axes, both, (0.05, 1), strict=True):
        ends = np.stack([points[W.row], points[W.col]], axis=1)
        each.add_collection(
            LineCollection(
                ends, colors="gray", linewidths=0.8, alpha=ink * np.sqrt(W.data / W.data.max())
            )
        )
        dots(each, points, COLOURS[gs.bisect(W).labels], s=16)
    return figure


def tree() -> Figure:
    figure, (left, right) = panels("Six clusters", "The splits that made them")
    centres = [(0, 0), (3.6, 0), (1.8, 3.4), (10, 5), (10, 1), (4, 9)]
    points = make_blobs(1200, centers=centres, random_state=0)[0]
    model = gs.SpectralClustering(6, assign_labels="recursive", random_state=0).fit(points)
    dots(left, points, COLOURS[model.labels_], s=7)
    for label in range(6):
        left.text(
            *points[model.labels_ == label].mean(axis=0),
            label,
            ha="center",
            va="center",
            size=13,
            weight="bold",
        )
    dendrogram(model.tree_.linkage, ax=right, color_threshold=0, above_threshold_color="dimgray")
    right.set(ylabel="summed -log10(conductance)")
    return figure


def flow() -> Figure:
    figure, (left, middle, right) = panels("Links either way", "Links from row to column", "Phases")
    rng, group = np.random.default_rng(0), np.arange(500) % 5
    forward = np.select([(group - group[:, None]) % 5 == step for step in (1, 4)], [0.9, 0.1], 0.5)
    edges, along = np.triu(rng.random((500, 500)) < 0.4, 1), rng.random((500, 500)) < forward
    links = (edges & along) | (edges & ~along).T
    model = gs.SpectralClustering(5, affinity="directed", random_state=0).fit(links)
    order = np.argsort(model.phases_[model.labels_], kind="stable")
    for axes, matrix in ((left, links | links.T), (middle, links)):
        density = matrix[order][:, order].reshape(50, 10, 50, 10).mean(axis=(1, 3))
        axes.imshow(density, cmap="Blues", vmin=0, vmax=0.6)
        axes.set(xticks=[], yticks=[], xlabel="vertices, by phase")
    places = np.column_stack([np.cos(model.phases_), np.sin(model.phases_)])
    dots(right, places, COLOURS[:5], s=900)
    members = np.eye(5)[model.labels_]
    net = members.T @ (1.0 * links - links.T) @ members
    for source, target in np.argwhere(net > net.max() / 2):
        right.add_patch(
            FancyArrowPatch(
                places[source],
                places[target],
                arrowstyle="-|>",
                mutation_scale=16,
                shrinkA=17,
                shrinkB=17,
                color="dimgray",
            )
        )
    for place, phase in zip(places, np.degrees(model.phases_), strict=True):
        right.text(*place, f"{phase:.0f}°", ha="center", va="center", size=9)
    right.set(xlim=(-1.2, 1.3), ylim=(-1.25, 1.25))
    return figure


if __name__ == "__main__":
    for draw in (rings, ants, graphs, tree, flow):
        file = Path(__file__).parent / "images" / f"{draw.__name__}.png"
        draw().savefig(file)
        Image.open(file).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(
            file, optimize=True
        )
