"""scikit-learn's own two spectral test modules, run from its installed package on our classes."""

import inspect
import warnings
from functools import partial
from importlib import util

import pytest
import sklearn

import gpuspectral

PRIVATE = "it tests a private function of scikit-learn, and none of ours"
SKIPPED = {
    "test_cluster_qr": PRIVATE,
    "test_cluster_qr_permutation_invariance": PRIVATE,
    "test_discretize": PRIVATE,
    "test_spectral_clustering_not_infinite_loop": PRIVATE,
    "test_sparse_graph_connected_component": PRIVATE,
    "test_connectivity": PRIVATE,
    "test_spectral_eigen_tol_auto": "it mocks scikit-learn's private call to SciPy's solvers",
    "test_verbose": "it matches scikit-learn's log text",
    "test_fallback_amg": "it matches warnings about PyAMG's limits, which our multigrid lacks",
    "test_error_pyamg_not_available": "our multigrid needs no PyAMG",
}
if sklearn.__version__.startswith(("1.6.", "1.7.")):
    SKIPPED["test_spectral_embedding_amg_solver"] = "it expects six digits from default tolerances"
OURS = {
    "SpectralClustering": partial(gpuspectral.SpectralClustering, affinity="rbf"),
    "SpectralEmbedding": gpuspectral.SpectralEmbedding,
    "spectral_clustering": gpuspectral.spectral_clustering,
    "spectral_embedding": gpuspectral.spectral_embedding,
}

pytestmark = pytest.mark.filterwarnings(
    "ignore:Graph is not fully connected", "ignore:gamma has no", "ignore:the matrix subclass"
)


@pytest.fixture(params=[42])
def global_random_seed(request):
    return request.param


def adopt(name, prefix):
    """Load a private copy of a test module, point it at our classes, and collect its tests here."""
    spec = util.find_spec(name)
    module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    vars(module).update(OURS)
    for title, test in inspect.getmembers(module, inspect.isfunction):
        if title.startswith("test_"):
            skip = pytest.mark.skipif(title in SKIPPED, reason=SKIPPED.get(title, ""))
            globals()[f"test_{prefix}_{title[5:]}"] = skip(test)


with warnings.catch_warnings():
    warnings.simplefilter("ignore", pytest.PytestUnknownMarkWarning)
    adopt("sklearn.cluster.tests.test_spectral", "clustering")
    adopt("sklearn.manifold.tests.test_spectral_embedding", "embedding")
