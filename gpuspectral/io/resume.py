"""Keeping a long neighbour search beside the results, for a rerun of the same job."""

import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gpuspectral import __version__
from gpuspectral.backends import Backend, is_sparse, to_host
from gpuspectral.backends.cpu.threads import available_threads
from gpuspectral.graph.base import Graph
from gpuspectral.io.folder import PRIVATE, keep_private
from gpuspectral.io.points import row_blocks
from gpuspectral.io.source import reading
from gpuspectral.neighbors.search import Neighbors
from gpuspectral.settings import NEIGHBOR_AFFINITIES, Settings

NAME = "neighbors.npz"
# A search that takes less is not worth its disk space.
LONG_SECONDS = 1.0
# The search must leave room on the disk for the results.
DISK_SHARE = 0.25
# Settings that the search does not read. Any other, including one added later, must match.
IRRELEVANT = (
    *("n_clusters", "max_clusters", "weighting", "regularization", "assign_labels"),
    *("n_components", "n_init", "eigen_solver", "eigen_tol", "seed", "threads", "device", "client"),
)


class SavedSearch:
    """The search of one job. Failing to load or to keep it costs time and nothing else."""

    def __init__(self, folder: Path, matrix: Any, settings: Settings, backend: Backend) -> None:
        self.folder, self.matrix, self.settings, self.backend = folder, matrix, settings, backend
        self.reused = False

    @cached_property
    def key(self) -> str:
        """A digest of the points themselves, since a file's name and time prove nothing."""
        matrix, settings = self.matrix, vars(self.settings)
        job = [__version__, self.backend.name, self.backend.searches, settings["client"] is None]
        job += [
            matrix.shape,
            matrix.dtype,
            {n: settings[n] for n in settings if n not in IRRELEVANT},
        ]
        parts = (matrix.data, matrix.indices, matrix.indptr) if is_sparse(matrix) else None
        with ThreadPoolExecutor(self.settings.threads or available_threads()) as pool:
            job += pool.map(_digest, parts or row_blocks(matrix))
        return hashlib.sha256(repr(job).encode()).hexdigest()

    def load(self) -> Neighbors | None:
        """The neighbours that an equal job found, if it kept them."""
        path = self.folder / PRIVATE / NAME
        if self.settings.affinity not in NEIGHBOR_AFFINITIES:
            return None
        with suppress(ValueError, KeyError), reading(path), np.load(path) as saved:
            if saved["key"] == self.key:
                with self.backend.active():
                    arrays = (saved[field.name] for field in fields(Neighbors))
                    found = [self.backend.asarray(a) if a.ndim else a.item() for a in arrays]
                self.reused = True
                return Neighbors(*found)
        return None

    def keep(self, graph: Graph, seconds: dict[str, float]) -> None:
        """Store the graph's neighbours, if finding them took long."""
        if self.reused or graph.neighbors is None or seconds.get("neighbors", 0) < LONG_SECONDS:
            return
        arrays = {name: np.asarray(to_host(v)) for name, v in vars(graph.neighbors).items()}
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            room = DISK_SHARE * shutil.disk_usage(self.folder).free
            if sum(array.nbytes for array in arrays.values()) < room:
                saved: dict[str, Any] = {"key": self.key, **arrays}
                keep_private(self.folder, NAME, lambda file: np.savez(file, **saved))


def _digest(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()
