"""The embedding, against dense eigenvectors and scikit-learn."""

import numpy as np
import pytest
from scipy import linalg, sparse
from sklearn import manifold
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import rbf_kernel

import gpuspectral as gs

RNG = np.random.default_rng(0)
ALONG = RNG.uniform(0, 9, 700)
SPIRAL = np.c_[(3 + ALONG) * np.cos(ALONG), (3 + ALONG) * np.sin(ALONG), RNG.uniform(0, 6, 700)]


@pytest.mark.parametrize("normalized", [True, False])
@pytest.mark.parametrize("unit", [1, 1e-12])
def test_coordinates_are_the_generalized_eigenvectors(device, normalized, unit):
    graph = gs.knn_graph(SPIRAL, 14).astype(float) * unit
    degrees = np.diag(np.ravel(graph.sum(axis=1)))
    pencil = degrees - graph.toarray(), degrees if normalized else None
    expected = linalg.eigh(*pencil, subset_by_index=(1, 3))[1]
    expected *= np.sign(expected[np.abs(expected).argmax(axis=0), range(3)])
    options = {"n_components": 3, "norm_laplacian": normalized, "device": device, "random_state": 0}
    for tolerance, error in ("auto", 0.02), (0, 1e-5):
        found = gs.spectral_embedding(graph, eigen_tol=tolerance, **options)
        np.testing.assert_allclose(found, expected, atol=error * np.abs(expected).max())


@pytest.mark.parametrize("options", [{"n_neighbors": 12}, {"affinity": "rbf"}], ids=str)
def test_the_estimator_agrees_with_scikit_learn(device, options):
    expected = manifold.SpectralEmbedding(random_state=0, **options).fit_transform(SPIRAL)
    found = gs.SpectralEmbedding(random_state=0, device=device, **options).fit_transform(SPIRAL)
    np.testing.assert_allclose(found, expected, atol=0.02 * np.abs(expected).max())


def test_pieces_are_told_apart_with_a_warning(device):
    data, truth = make_blobs(90, centers=20 * np.eye(3), random_state=0)
    with pytest.warns(UserWarning, match="not fully connected: it has 3 pieces"):
        places = gs.SpectralEmbedding(2, device=device).fit_transform(data)
    corners = np.array([places[truth == piece][0] for piece in range(3)])
    np.testing.assert_allclose(places, corners[truth], atol=1e-6)
    assert np.linalg.matrix_rank(corners - corners.mean(axis=0), tol=1e-3) == 2
    with pytest.warns(UserWarning, match="not fully connected"):
        level = gs.spectral_embedding(gs.knn_graph(data), n_components=2, drop_first=False)[:, 0]
    assert np.ptp(level) < 1e-6


@pytest.mark.parametrize("affinity", ["auto", "rbf", "precomputed", rbf_kernel])
def test_new_points_land_in_their_order_along_the_spiral(device, affinity):
    data = SPIRAL
    if affinity == "precomputed":
        data = sparse.csr_matrix(np.round(rbf_kernel(SPIRAL, SPIRAL[:500]), 3))
    model = gs.SpectralEmbedding(1, affinity=affinity, device=device, random_state=0)
    old, new = model.fit_transform(data[:500])[:, 0], model.transform(data[500:])[:, 0]
    order = np.argsort(ALONG[:500])
    expected = np.interp(ALONG[500:], ALONG[order], old[order])
    assert np.abs(new - expected).mean() < 0.03 * old.std()


def test_a_wide_kernel_does_not_shrink_new_points(device):
    kernel = rbf_kernel(SPIRAL[:300], SPIRAL[:200], gamma=1e-3)
    model = gs.SpectralEmbedding(affinity="precomputed", device=device).fit(kernel[:200])
    np.testing.assert_allclose(model.transform(kernel[:200]), model.embedding_, atol=1e-8)
    spread = model.transform(kernel[200:]).std(axis=0)
    np.testing.assert_allclose(spread, model.embedding_.std(axis=0), rtol=0.2)


def test_too_many_components_are_refused():
    with pytest.raises(ValueError, match=r"n_components is 3.* only 3 distinct rows"):
        gs.SpectralEmbedding(3).fit(np.eye(3).repeat(4, axis=0))
