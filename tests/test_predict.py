"""New points, confidences, and the model's stored form."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.metrics.pairwise import rbf_kernel

import gpuspectral as gs
from benchmarks.workloads import flow_cycle
from gpuspectral.model import Model, predict
from gpuspectral.pipeline import cluster
from gpuspectral.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore:Graph is not fully connected")

X, Y = make_moons(600, noise=0.05, random_state=0)
OLD, NEW = X[:400], X[400:]
FORMS = {
    "auto": lambda rows: rows,
    "rbf": lambda rows: rows,
    "precomputed": lambda rows: rbf_kernel(rows, OLD, gamma=40),
    "precomputed_nearest_neighbors": lambda rows: pairwise_distances(rows, OLD),
}


def fit(data, n_clusters=2, **keywords):
    return gs.SpectralClustering(n_clusters, random_state=0, **keywords).fit(data)


@pytest.mark.parametrize("affinity", FORMS)
def test_new_points_follow_curved_clusters(device, affinity):
    form, gamma = FORMS[affinity], 40 if affinity == "rbf" else None
    model = fit(form(OLD), affinity=affinity, gamma=gamma, device=device)
    assert adjusted_rand_score(Y, np.r_[model.labels_, model.predict(form(NEW))]) == 1
    assert (model.predict(form(OLD)) == model.labels_).all()


@pytest.mark.parametrize("gamma", [None, 1])
def test_confidence_falls_on_the_border_and_far_off(device, gamma):
    data = make_blobs(800, centers=[[-2, 0], [2, 0]], random_state=0)[0]
    data[0] = -2, 7
    model = fit(data, gamma=gamma, device=device)
    sure, others = model.confidence_, model.labels_[:, None] != model.labels_
    across = np.where(others, pairwise_distances(data), np.inf).min(axis=1)
    assert sure.min() >= 0 and sure.max() <= 1 and sure[0] < 0.3
    # How much lower depends on the width of the gap that the cut happens to find.
    assert sure[across.argsort()[:12]].mean() + 0.05 < sure[across > 1.5].mean()
    assert (model.predict(data, return_confidence=True)[1] == sure).all()
    away = model.predict([[2, 0], [2, -5], [2, -20], [2, -1e30]], return_confidence=True)[1]
    assert away[0] > 0.8 and (np.diff(away) < 0).all() and away[2] < 0.1


def test_new_rows_are_searched_in_slabs(device, monkeypatch):
    model, data = fit(OLD, device=device), np.vstack([NEW] * 5)
    expected = model.predict(data)
    monkeypatch.setattr("gpuspectral.extension.SLAB_BYTES", 0)
    assert (model.predict(data) == expected).all()
    data[950, 1] = np.nan
    with pytest.raises(ValueError, match="NaN in row 950"):
        model.predict(data)


def test_rows_that_are_often_repeated_are_sure(device):
    model = fit(np.repeat(np.eye(3), [300, 200, 100], axis=0), 3, device=device)
    assert model.confidence_.min() > 0.95
    assert model.predict(np.eye(3) + 0.01).tolist() == [0, 1, 2]
    assert fit(np.ones((5, 2)), 1, device=device).predict([[3, 4]]).tolist() == [0]


def test_confidence_in_a_graph(device):
    graph = sparse.block_diag([np.ones((20, 20))] * 2 + [np.ones((2, 2)), np.ones((1, 1))]).tolil()
    graph[0, 20:30] = graph[20:30, 0] = 1
    sure = fit(graph, affinity="precomputed", device=device).confidence_
    assert sure[1:20].min() > 0.9 > 0.7 > sure[0] > 0.2 > sure[40] > sure[42] == 0


def test_confidence_in_a_flow_is_higher_where_the_label_is_right(device):
    graph, truth = flow_cycle(600, 3, degree=16)
    model = fit(graph, 3, affinity="directed", device=device)
    usual = np.array([np.bincount(model.labels_[truth == block]).argmax() for block in range(3)])
    right = usual[truth] == model.labels_
    assert model.confidence_[right].mean() > model.confidence_[~right].mean() + 0.1


@pytest.mark.parametrize("affinity", ["auto", "rbf"])
def test_a_model_outlives_changes_to_the_callers_array(affinity):
    data = OLD.astype(np.float32)
    model = fit(data, affinity=affinity)
    data[:] = 0
    assert (model.predict(OLD.astype(np.float32)) == model.labels_).all()


def test_a_large_array_is_not_copied_but_a_change_to_it_is_noticed(device, monkeypatch):
    monkeypatch.setattr("gpuspectral.estimators.base.COPIED_BYTES", 0)
    data = OLD.astype(np.float32)
    model = fit(data, device=device)
    loaded, labels = pickle.loads(pickle.dumps(model)), model.labels_
    model = fit(data, device="cpu")
    data += 1
    assert (loaded.predict(OLD) == labels).all()
    with pytest.raises(ValueError, match="changed since the fit"):
        model.predict(OLD)


@pytest.mark.parametrize("wide", [False, True])
def test_a_stored_model_serves_either_backend(device, wide, tmp_path):
    data = sparse.hstack([X, sparse.csr_matrix((600, 500))], format="csr") if wide else X
    model = Model.from_result(cluster(data[:400], Settings(2, device=device)))
    np.savez(tmp_path / "model.npz", **model.to_arrays())
    with np.load(tmp_path / "model.npz", allow_pickle=False) as arrays:
        loaded = Model.from_arrays(arrays)
    ours, theirs = predict(model, data, device), predict(loaded, data, "cpu")
    assert adjusted_rand_score(Y, ours[0]) == 1 and (ours[0] == theirs[0]).all()
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-4)
    with pytest.raises(ValueError, match="1 features"):
        predict(loaded, X[:, :1])

    arrays = model.to_arrays()
    for name, array in arrays.items():
        for spoilt in {}, {name: np.stack([array, array])}:
            with pytest.raises(ValueError, match="damaged"):
                Model.from_arrays({key: arrays[key] for key in arrays.keys() - {name}} | spoilt)


def test_the_stored_fields_keep_their_meaning():
    """Every release must read this."""
    stored = {"metric": "euclidean", "centre": [10.0], "scale": 0.5, "voters": 1, "labels": [1, 0]}
    stored |= {"points": [[0.0], [4.0]], "confidence": [0.25, 1.0], "radius": [1.0, 1.0]}
    model = Model.from_arrays({name: np.asarray(value) for name, value in stored.items()})
    labels, sure = predict(model, [[10], [17], [26]])
    assert labels.tolist() == [1, 0, 0] and sure.tolist() == [0.25, 1, 0.25]
