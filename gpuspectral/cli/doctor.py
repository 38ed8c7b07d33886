"""``gpuspectral doctor``: what is installed, which devices there are, and whether they work."""

import platform
from argparse import Namespace
from importlib.metadata import distributions
from itertools import count

import numpy as np

from gpuspectral import __version__, pipeline
from gpuspectral.backends import Backend, get_backend, to_host
from gpuspectral.cli.console import show
from gpuspectral.errors import DeviceError
from gpuspectral.settings import Settings

# As prefixes, since CuPy and FAISS have a package for each kind of device.
PACKAGES = ("numpy", "scipy", "numba", "scikit-learn", "pyarrow", "cupy", "faiss", "distributed")


def doctor(options: Namespace) -> None:
    show(f"gpuspectral {__version__}, Python {platform.python_version()}, {platform.platform()}")
    installed = {package.name or "": package for package in distributions()}
    for wanted in PACKAGES:
        found = [f"{n} {p.version}" for n, p in installed.items() if n.lower().startswith(wanted)]
        show(f"  {', '.join(found) or f'{wanted} is not installed'}")
    backends = [get_backend("cpu")]
    try:
        for index in count():
            backends.append(get_backend(f"cuda:{index}"))
    except DeviceError as error:
        if len(backends) == 1:
            show(f"cuda: not available. {error}")
    failed = [backend.name for backend in backends if not _works(backend)]
    if failed:
        raise DeviceError(f"The check failed on {', '.join(failed)}.")


def _works(backend: Backend) -> bool:
    """Cluster two rings with each search that the backend has."""
    with backend.active():
        show(f"{backend.name}: {backend.describe()}, {backend.free_memory() / 2**30:.1f} GiB free")
    rng = np.random.default_rng(0)
    ring = np.arange(3000) % 3 == 0  # the smaller, which is numbered 1
    turns = (1 + ring + rng.normal(0, 0.05, len(ring))) * np.exp(2j * np.pi * rng.random(len(ring)))
    points = np.column_stack([turns.real, turns.imag]).astype(np.float32)
    works = True
    for search in ("cells", *backend.searches):
        try:
            result = pipeline.cluster(points, Settings(2, search=search, device=backend.name))
            right = (to_host(result.clustering.row_labels) == ring).mean()
            verdict = "ok" if right > 0.99 else f"FAILED: {right:.0%} of the labels are right"
        except Exception as error:  # whatever a broken install raises is the finding
            verdict = f"FAILED: {type(error).__name__}: {error}"
        show(f"  a small job with the {search} search: {verdict}")
        works &= verdict == "ok"
    return works
