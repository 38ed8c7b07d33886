"""Every choice that a job makes, checked once. The estimators and the command both build this."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

NEIGHBOR_AFFINITIES = ("auto", "nearest_neighbors")
GIVEN_AFFINITIES = ("precomputed", "precomputed_nearest_neighbors", "directed")
KERNELS = (
    *("rbf", "laplacian", "linear", "poly", "polynomial"),
    *("sigmoid", "cosine", "chi2", "additive_chi2"),
)
CHOICES = {
    "metric": ("euclidean", "cosine"),
    "weighting": ("rank", "uniform", "exponential", "inverse"),
    "search": ("auto", "exact", "cells", "tree", "faiss"),
    "assign_labels": ("kmeans", "discretize", "cluster_qr", "recursive", "balanced"),
    "eigen_solver": (None, "lobpcg", "amg", "arpack"),
}


@dataclass(frozen=True)
class Settings:
    """``SpectralClustering`` documents each field."""

    n_clusters: int | str = 8
    max_clusters: int = 100
    affinity: str | Callable[..., Any] = "auto"
    n_neighbors: int | None = None
    metric: str = "euclidean"
    weighting: str = "rank"
    search: str = "auto"
    kernel_params: dict[str, Any] | None = None
    regularization: float | str = "auto"
    assign_labels: str = "kmeans"
    n_components: int | None = None
    n_init: int = 10
    eigen_solver: str | None = None
    eigen_tol: float | str = "auto"
    device: str = "auto"
    threads: int | None = None
    memory_budget: int | None = None
    """Bytes that the search may hold on the device; by default, what is free."""

    client: Any = None
    """A ``distributed.Client`` to spread the search over."""

    seed: int = 0

    def __post_init__(self) -> None:
        for name, allowed in CHOICES.items():
            _require_choice(name, getattr(self, name), allowed)
        if not callable(self.affinity):
            _require_choice(
                "affinity", self.affinity, NEIGHBOR_AFFINITIES + GIVEN_AFFINITIES + KERNELS
            )
        _require_number("n_clusters", self.n_clusters, Integral, 1, "auto")
        _require_number("max_clusters", self.max_clusters, Integral, 1)
        _require_number("n_neighbors", self.n_neighbors, Integral, 2, None)
        _require_number("n_components", self.n_components, Integral, 1, None)
        _require_number("n_init", self.n_init, Integral, 1)
        _require_number("threads", self.threads, Integral, 1, None)
        _require_number("memory_budget", self.memory_budget, Integral, 1, None)
        _require_number("seed", self.seed, Integral, 0)
        _require_number("regularization", self.regularization, Real, 0, "auto")
        _require_number("eigen_tol", self.eigen_tol, Real, 0, "auto")


def _require_choice(name: str, value: Any, allowed: tuple[str | None, ...]) -> None:
    if not isinstance(value, str | None) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")


def _require_number(name: str, value: Any, kind: type, least: int, *other: str | None) -> None:
    if isinstance(value, str | None) and value in other:
        return
    number: Any = value
    if isinstance(value, bool) or not isinstance(value, kind) or not least <= number < float("inf"):
        noun = "a whole number" if kind is Integral else "a number"
        alternative = "".join(f", or {choice!r}" for choice in other)
        raise ValueError(f"{name} must be {noun} of at least {least}{alternative}, not {value!r}.")
