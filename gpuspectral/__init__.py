"""Fast spectral clustering on CUDA GPUs and on the CPU.

Each public name is imported on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from gpuspectral.diagnostics import Diagnostics as Diagnostics
    from gpuspectral.errors import ConvergenceError as ConvergenceError
    from gpuspectral.errors import DeviceError as DeviceError
    from gpuspectral.errors import TooLargeError as TooLargeError
    from gpuspectral.estimators.clustering import SpectralClustering as SpectralClustering
    from gpuspectral.estimators.embedding import SpectralEmbedding as SpectralEmbedding
    from gpuspectral.estimators.functions import knn_graph as knn_graph
    from gpuspectral.estimators.functions import spectral_clustering as spectral_clustering
    from gpuspectral.estimators.functions import spectral_embedding as spectral_embedding
    from gpuspectral.labels.cuts import Bisection as Bisection
    from gpuspectral.labels.cuts import bisect as bisect
    from gpuspectral.walks import pagerank as pagerank
    from gpuspectral.walks import spread as spread
    from gpuspectral.walks import stationary_distribution as stationary_distribution

_HOMES = {
    "SpectralClustering": "estimators.clustering",
    "SpectralEmbedding": "estimators.embedding",
    "knn_graph": "estimators.functions",
    "spectral_clustering": "estimators.functions",
    "spectral_embedding": "estimators.functions",
    "Bisection": "labels.cuts",
    "bisect": "labels.cuts",
    "pagerank": "walks",
    "spread": "walks",
    "stationary_distribution": "walks",
    "Diagnostics": "diagnostics",
    "ConvergenceError": "errors",
    "DeviceError": "errors",
    "TooLargeError": "errors",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
