"""What a job needs in memory, and the refusal of one that cannot fit.

The search fits itself into what is free, so the graph and the eigenvectors set the limit.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuspectral.backends import Backend, is_sparse
from gpuspectral.eigen.solve import block_width
from gpuspectral.errors import TooLargeError
from gpuspectral.graph.dense import BYTES_PER_EDGE
from gpuspectral.graph.weights import default_neighbors
from gpuspectral.labels.embedding import extra_vectors
from gpuspectral.neighbors.sparse import DENSE_SHARE, NARROW
from gpuspectral.settings import GIVEN_AFFINITIES, NEIGHBOR_AFFINITIES, Settings

BUILDING_BYTES = {"cpu": 21, "cuda": 50}
"""The peak while lists are made symmetric, for each entry and its mirror. CUDA sorts them."""

GIVEN_BYTES = 5
"""The Laplacian, for each entry of a symmetric graph that was given. Others need a copy too."""

HELD_BYTES = 13
"""For each entry, the graph and its Laplacian while the solver runs."""

COLUMN_BYTES = 12
"""For each row and column of the solver's block: it has three float32 blocks at once."""

ROW_BYTES = 64
"""Orders, degrees, labels and other vectors."""

UNCHECKED_BYTES = 1 << 26
"""Below this, asking what is free would take a good part of the job's time."""

MOST_ROWS = 2**31 - 1
"""Vertices are numbered in 32 bits. Offsets into their entries have 64."""


def estimate(
    shape: tuple[int, int],
    dtype: Any,
    settings: Settings,
    nnz: int | None = None,
    device: str = "cpu",
) -> int:
    """The peak bytes beyond the input on a device, if all rows differ. ``nnz`` is for sparse input.

    A search in one piece is faster, and takes up to three times the points if that is free.
    """
    rows, dim = map(int, shape)
    graph: float
    held: float
    building = BUILDING_BYTES[device.partition(":")[0]]
    if settings.affinity in (*NEIGHBOR_AFFINITIES, "precomputed_nearest_neighbors"):
        listed = rows * (min(settings.n_neighbors or default_neighbors(rows, dim), rows) - 1)
        # Half the neighbours are mutual, so a list's entry makes one and a half of the graph's.
        graph, held = 2 * listed * building, 1.5 * listed * HELD_BYTES
    elif nnz is not None and settings.affinity in GIVEN_AFFINITIES:
        graph = held = nnz * GIVEN_BYTES
    else:
        graph, held = rows * rows * BYTES_PER_EDGE, rows * rows * HELD_BYTES
    features = 0
    if nnz is not None and settings.affinity in NEIGHBOR_AFFINITIES:
        wide = dim > NARROW and nnz < DENSE_SHARE * rows * dim
        features = 24 * nnz if wide else rows * dim * np.dtype(dtype).itemsize
    solver = rows * min(rows, _columns(settings)) * COLUMN_BYTES
    return int(features + rows * ROW_BYTES + max(graph, held + solver))


def require_room(backend: Backend, data: Any, settings: Settings) -> None:
    """Refuse a table from ``as_table`` if its job cannot fit. No value is read."""
    rows = data.shape[0]
    if rows > MOST_ROWS:
        raise TooLargeError(
            f"The data has {rows:,} rows, but at most {MOST_ROWS:,} can be clustered. "
            "Fit a sample of the rows, and predict the rest."
        )
    searched = settings.affinity in NEIGHBOR_AFFINITIES
    if not (searched or (is_sparse(data) and settings.affinity in GIVEN_AFFINITIES)):
        return  # A dense graph is checked where it is made, once its zeros are known.
    nnz = data.nnz if is_sparse(data) else None
    needed = estimate(data.shape, data.dtype, settings, nnz, backend.name)
    if needed < UNCHECKED_BYTES or needed <= (free := backend.free_memory()):
        return
    changes = [f"lower {_count_setting(settings)}"]
    if searched:
        changes += [
            "lower n_neighbors",
            f"fit a sample of about {rows * free // needed:,} rows and predict the rest",
        ]
    raise TooLargeError(
        f"Clustering {rows:,} rows needs about {needed / 2**30:,.1f} GiB of memory, but "
        f"{backend.name} has {free / 2**30:,.1f} GiB free. To make it fit, {', '.join(changes)}, "
        "or use a device with more memory."
    )


def _count_setting(settings: Settings) -> str:
    """The setting that decides how many eigenvectors are found."""
    if settings.n_components:
        return "n_components"
    return "max_clusters" if settings.n_clusters == "auto" else "n_clusters"


def _columns(settings: Settings) -> int:
    halving = settings.assign_labels == "recursive" and settings.n_clusters != "auto"
    wanted = 2 if halving else getattr(settings, _count_setting(settings))
    return block_width(wanted, extra_vectors(wanted))
