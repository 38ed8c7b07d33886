"""The estimators as scikit-learn's users meet them: keywords, inputs, attributes and pickles."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import cluster, manifold
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import gpuspectral as gs
from gpuspectral.backends import is_on_gpu, to_host
from gpuspectral.estimators.keywords import to_settings

X, Y = make_blobs([150, 100, 50], 4, random_state=1)


def fit(data=X, n_clusters=3, **keywords):
    return gs.SpectralClustering(n_clusters, random_state=0, **keywords).fit(data)


def test_importing_the_package_imports_nothing_else():
    code = "import gpuspectral, sys; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert all(getattr(gs, name).__name__ == name for name in gs.__all__)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [gs.SpectralClustering, gs.SpectralEmbedding])
@pytest.mark.parametrize("affinity", ["auto", "rbf", "precomputed"])
def test_scikit_learns_checks(kind, affinity):
    reason = "It passes features, whatever the affinity."
    unfit = {"check_clustering": reason, "check_estimators_nan_inf": reason}
    expected = unfit if affinity == "precomputed" else {}
    check_estimator(kind(affinity=affinity, device="cpu"), expected_failed_checks=expected)


def test_all_of_scikit_learns_keywords_and_defaults_are_taken():
    for ours, theirs in [
        (gs.SpectralClustering, cluster.SpectralClustering(3, gamma=0.1)),
        (gs.SpectralClustering, cluster.SpectralClustering(3, affinity="nearest_neighbors")),
        (gs.SpectralEmbedding, manifold.SpectralEmbedding()),
    ]:
        with warnings.catch_warnings(action="ignore"):
            assert len(ours(**theirs.get_params()).fit(X).embedding_) == len(X)


def test_gamma_chooses_rbf():
    distances = ((X[:, None] - X) ** 2).sum(axis=2)
    np.testing.assert_allclose(fit(gamma=0.2).affinity_matrix_, np.exp(-0.2 * distances), atol=1e-6)


@pytest.mark.parametrize(
    "keywords",
    [
        {"gamma": 2, "affinity": "nearest_neighbors"},
        {"n_neighbors": 5, "gamma": 2},
        {"degree": 2, "affinity": "rbf"},
        {"coef0": 0},
        {"metric": "cosine", "affinity": "rbf"},
        {"weighting": "inverse", "affinity": "precomputed"},
        {"search": "exact", "affinity": "precomputed_nearest_neighbors"},
        {"kernel_params": {"width": 2}},
        {"gamma": 2, "affinity": "rbf", "kernel_params": {"gamma": 3}},
        {"gamma": -1},
        {"max_clusters": 5},
        {"n_jobs": 0},
        {"random_state": "seed"},
        {"verbose": "loud"},
        {"device": "tpu"},
        {"affinity": ["rbf"]},
    ],
    ids=str,
)
def test_a_keyword_that_cannot_be_honoured_is_refused_by_name(keywords):
    with pytest.raises(ValueError, match=next(iter(keywords))):
        gs.SpectralClustering(3, **keywords).fit(X)


def test_jobs_seeds_and_verbosity(capsys):
    assert [to_settings({"n_jobs": jobs}).threads for jobs in (None, -1, 3)] == [None, None, 3]
    for make in np.random.RandomState, np.random.default_rng:
        seeds = [to_settings({"random_state": make(seed)}).seed for seed in (1, 1, 2)]
        assert seeds[0] == seeds[1] != seeds[2]
    fit()
    assert not capsys.readouterr().out
    fit(verbose=True)
    assert "eigenvectors" in capsys.readouterr().out


def test_only_a_graph_that_was_asked_for_warns_of_its_pieces():
    with warnings.catch_warnings(action="error"):
        assert fit().diagnostics_.components == 3
        fit(gamma=1)
    with pytest.warns(UserWarning, match="not fully connected.*joined"):
        fit(affinity="nearest_neighbors")
    with pytest.warns(UserWarning, match="not fully connected"):
        fit(np.kron(np.eye(3), np.ones((5, 5))), affinity="precomputed")


def test_attributes_follow_the_rows(device):
    data = np.vstack([X, X[:40], X[:1].repeat(500, axis=0)])
    model = fit(data, device=device)
    assert (model.labels_[:40] == model.labels_[300:340]).all()
    assert (np.diff(np.bincount(model.labels_)) <= 0).all()
    assert model.eigenvalues_.shape == (3,) and model.n_clusters_ == 3
    assert (model.embedding_[:40] == model.embedding_[300:340]).all()
    assert model.confidence_.shape == model.labels_.shape == (840,)
    matrix = model.affinity_matrix_
    assert matrix.shape == (840, 840) and matrix.nnz < 20 * 840 and not (matrix != matrix.T).nnz
    assert sparse.csgraph.connected_components(matrix)[0] == 1


def test_knn_graph_is_scikit_learns_with_uniform_weights(device):
    lists = kneighbors_graph(X, 7, include_self=True)
    expected = (lists + lists.T) / 2 - sparse.identity(len(X))
    graph = gs.knn_graph(X, 7, weighting="uniform", device=device)
    assert graph.has_canonical_format and not (graph != expected).nnz


def test_relabelling_matches_a_fresh_fit_without_a_search(device):
    model = fit(device=device)
    other = model.relabel(5)
    assert (other.labels_ == fit(X, 5, device=device).labels_).all()
    assert other.n_clusters == 5 and "neighbors" not in other.diagnostics_.seconds
    assert (other.predict(X) == other.labels_).all()
    assert model.n_clusters == model.n_clusters_ == len(model.diagnostics_.sizes) == 3
    with pytest.raises(ValueError, match="n_neighbors cannot change"):
        model.relabel(2, n_neighbors=5)


def test_a_failed_fit_leaves_nothing_of_the_last():
    model = fit()
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X * np.nan)
    with pytest.raises(NotFittedError):
        model.predict(X)
    assert not hasattr(model, "labels_") and not hasattr(model, "embedding_")


def test_data_frames():
    frame = pd.DataFrame(X, columns=list("abcd")).astype({"a": "Float64", "b": "float32"})
    model = fit(frame)
    assert list(model.feature_names_in_) == list("abcd")
    assert adjusted_rand_score(Y, model.predict(frame)) == 1
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("badc")])
    with pytest.raises(ValueError, match="'name'"):
        fit(frame.assign(name="x").astype({"name": "string"}))
    frame.loc[5, "a"] = pd.NA
    with pytest.raises(ValueError, match="NaN in row 5"):
        fit(frame)


def test_pipeline_and_clone():
    steps = make_pipeline(StandardScaler(), gs.SpectralClustering(3, random_state=0))
    assert adjusted_rand_score(Y, clone(steps).fit(X[::2]).predict(X)) == 1
    client = iter(value for value in "a connection, which cannot be copied")
    assert clone(gs.SpectralClustering(client=client)).client is client


class Exported:
    """An array of a library that speaks only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_arrays_come_back_where_they_came_from(backend, cuda):
    for data in X, cuda.asarray(X):
        for given in data, Exported(data):
            model = fit(given, device=backend.name)
            made = model.labels_, model.embedding_, model.confidence_, model.affinity_matrix_
            made += model.predict(given), gs.knn_graph(given, device=backend.name)
            assert {is_on_gpu(array) for array in made} == {is_on_gpu(data)}
            assert adjusted_rand_score(Y, to_host(model.labels_)) == 1


@pytest.mark.filterwarnings("ignore:Graph is not fully connected")
@pytest.mark.parametrize("affinity", ["auto", "rbf", "precomputed"])
def test_a_pickle_holds_nothing_of_the_gpu(cuda, affinity):
    data = gs.knn_graph(X).toarray() if affinity == "precomputed" else X
    options = {"affinity": affinity, "device": "cuda", "random_state": 0}
    model = gs.SpectralClustering(3, **options).fit(cuda.asarray(data))
    embedder = gs.SpectralEmbedding(**options).fit(cuda.asarray(data))
    stored = pickle.dumps((model, embedder))
    assert not any(name in stored for name in (b"cupy", b"tests.rig", b"backends.cuda"))
    loaded, placed = pickle.loads(stored)
    assert (loaded.predict(data) == to_host(model.labels_)).all()
    assert (loaded.embedding_ == to_host(model.embedding_)).all()
    assert loaded.relabel(2).n_clusters_ == 2
    np.testing.assert_allclose(placed.transform(data), embedder.transform(data), atol=1e-6)
