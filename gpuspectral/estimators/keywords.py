"""From scikit-learn's keywords to ``Settings``. Each is honoured, or refused with a reason."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils import check_random_state

from gpuspectral.graph.kernels import DEFAULTS, PARAMETERS
from gpuspectral.settings import KERNELS, NEIGHBOR_AFFINITIES, Settings

SEARCH_KEYWORDS = ("metric", "search", "memory_budget", "client")
LIST_KEYWORDS = ("n_neighbors", "weighting")

INERT = {"n_neighbors": 10, **DEFAULTS}
"""scikit-learn's defaults. Code that spells out all its keywords passes these with any affinity."""


def to_settings(keywords: dict[str, Any]) -> Settings:
    """Settings from the keywords of either estimator, less ``verbose``."""
    given = dict(keywords)
    seed, threads = to_seed(given.pop("random_state", 0)), to_threads(given.pop("n_jobs", None))
    kernel = {name: value for name in DEFAULTS if (value := given.pop(name, None)) is not None}
    extra = given.pop("kernel_params", None)
    if not isinstance(extra, dict | None):
        raise ValueError(f"kernel_params must be a dict or None, not {extra!r}.")
    affinity = given.pop("affinity", "auto")
    if isinstance(affinity, str) and affinity == "auto" and "gamma" in kernel | (extra or {}):
        affinity = "rbf"
    settings = Settings(affinity=affinity, **given)  # Checks each value on its own.

    used = PARAMETERS.get(affinity, ()) if isinstance(affinity, str) else ()
    idle = {name: value for name, value in kernel.items() if name not in used}
    if affinity not in NEIGHBOR_AFFINITIES:
        lists = () if affinity == "precomputed_nearest_neighbors" else LIST_KEYWORDS
        for name in SEARCH_KEYWORDS + lists:
            if getattr(settings, name) != getattr(Settings, name):
                idle[name] = getattr(settings, name)
    if extra and not (callable(affinity) or affinity in KERNELS):
        idle["kernel_params"] = extra
    for name, value in idle.items():
        if name not in INERT or not np.array_equal(value, INERT[name]):
            hint = " A callable takes its own from kernel_params." if callable(affinity) else ""
            raise ValueError(
                f"{name}={value!r} has no effect with affinity={affinity!r}. Leave it out, or "
                f"choose an affinity that uses it.{hint if name in DEFAULTS else ''}"
            )
    if settings.n_clusters != "auto" and settings.max_clusters != Settings.max_clusters:
        raise ValueError("max_clusters limits n_clusters='auto', and has no effect on a number.")

    params = dict(extra or {})
    for name in kernel.keys() & set(used):
        if params.setdefault(name, kernel[name]) != kernel[name] and kernel[name] != INERT[name]:
            raise ValueError(f"{name} is given twice, as a keyword and in kernel_params.")
    return Settings(affinity=affinity, kernel_params=params, seed=seed, threads=threads, **given)


def to_seed(random_state: Any) -> int:
    """A number is the seed itself, so that the command's ``--seed`` gives the same labels."""
    if isinstance(random_state, Integral):
        if int(random_state) < 0:
            raise ValueError(f"random_state must not be negative, but it is {random_state}.")
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if not (random_state is None or isinstance(random_state, np.random.RandomState)):
        raise ValueError(
            f"random_state must be None, a whole number or a generator, not {random_state!r}."
        )
    return int(check_random_state(random_state).randint(2**31 - 1))


def to_threads(n_jobs: Any) -> int | None:
    """None and -1 take every core that this process may use, and -2 all but one."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or not n_jobs):
        raise ValueError(f"n_jobs must be None, or a whole number other than 0, not {n_jobs!r}.")
    if n_jobs in (None, -1):
        return None
    return int(n_jobs) if int(n_jobs) > 0 else int(effective_n_jobs(n_jobs))
