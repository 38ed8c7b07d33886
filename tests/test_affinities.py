"""Each affinity gives the graph that its formula says, on both backends."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import load_digits, make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from sklearn.neighbors import kneighbors_graph

import gpuspectral as gs
from gpuspectral.backends import get_backend, to_host
from gpuspectral.backends.cpu import long_rows
from gpuspectral.graph.build import build_graph
from gpuspectral.graph.distances import refuse_distances
from gpuspectral.labels.rotations import cluster_qr, discretize
from gpuspectral.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore:Graph is not fully connected")

X, Y = make_blobs(300, 4, centers=3, random_state=1)
KERNELS = {
    "rbf": {"gamma": 0.3},
    "laplacian": {"gamma": 0.2},
    "chi2": {"gamma": 0.5},
    "cosine": {},
    "linear": {},
    "poly": {"gamma": 0.1, "degree": 3, "coef0": 2},
    "polynomial": {"gamma": 0.1, "degree": 1.5, "coef0": 1},
    "sigmoid": {"gamma": 0.1, "coef0": 0.5},
}


def weights(backend, data, **options):
    graph = build_graph(backend, data, Settings(**options), {})
    return graph.unit * to_host(graph.weights).toarray().astype(float)


def hollow(matrix):
    return matrix - np.diag(np.diag(matrix))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("wide", [False, True])
def test_kernels_match_scikit_learn(backend, kernel, wide):
    table = sparse.random(150, *((200, 0.04) if wide else (5, 0.9)), format="csr", random_state=0)
    expected = pairwise_kernels(table.toarray(), metric=kernel, **KERNELS[kernel])
    data = table if wide else table.toarray()
    found = weights(backend, data, affinity=kernel, kernel_params=KERNELS[kernel])
    np.testing.assert_allclose(found, hollow(expected), rtol=1e-5, atol=1e-12)
    assert (found == found.T).all()


@pytest.mark.parametrize("width", [1, 8, long_rows.LANES])
def test_products_with_long_rows(width):
    rng, backend = np.random.default_rng(0), get_backend("cpu")
    dense = rng.random((150, 150), np.float32) * (rng.random((150, 150)) < 0.9)
    dense[3] = 0
    matrix, (x, z), b = sparse.csr_matrix(dense), rng.random((2, 150, width), np.float32), dense[0]
    expected = 2 * dense @ x + b[:, None] * x + 3 * z
    assert long_rows.suits(matrix, width)
    found = backend.multiply(matrix, x, a=2, b=b, c=3, z=z, out=z)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_wrapped_matrix_is_a_whole_one():
    """The CPU backend skips SciPy's constructor, so it must set all that the constructor would."""
    parts = np.array([1.0, 2, 3]), np.array([2, 0, 2]), np.array([0, 3, 3])
    ours, theirs = get_backend("cpu").csr(*parts, (2, 3)), sparse.csr_matrix(parts, (2, 3))
    assert vars(ours).keys() == vars(theirs).keys() and ours.shape == (2, 3)
    assert not ours.has_canonical_format and (ours.toarray() == theirs.toarray()).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("values", "columns", "starts", "expected"),
    [
        ([1, 2, 1, 2], [1, 2, 0, 0], [0, 2, 3, 4], (True, True)),
        ([], [], [0, 0, 0, 0], (True, True)),
        ([1, 2, 2, 1], [1, 2, 0, 0], [0, 2, 3, 4], (False, True)),
        ([1, 1, 1], [1, 2, 0], [0, 1, 2, 3], (False, True)),
        ([2, 1, 1, 2], [2, 1, 0, 0], [0, 2, 3, 4], (True, False)),
        ([1, 1, 1], [1, 1, 0], [0, 2, 3, 3], (False, False)),
        ([5, 1, 1], [0, 1, 0], [0, 2, 3, 3], (True, False)),
        ([-0.0, -0.0], [1, 0], [0, 1, 2, 2], (True, False)),
    ],
)
def test_symmetry_and_tidiness(backend, dtype, values, columns, starts, expected):
    parts = zip((values, columns, starts), (dtype, np.int32, np.int32), strict=True)
    matrix = backend.csr(*(backend.asarray(np.array(*part)) for part in parts), (3, 3))
    assert backend.symmetry(matrix) == expected


def test_a_kernel_ignores_an_offset_and_keeps_far_outliers(device):
    data = np.vstack([X, X[:1] + 300]) + 1e9
    model = gs.SpectralClustering(3, gamma=0.5, device=device, random_state=0).fit(data)
    assert adjusted_rand_score(Y, model.labels_[:-1]) == 1
    np.testing.assert_allclose(
        model.affinity_matrix_[:-1, :-1], rbf_kernel(X, gamma=0.5), atol=1e-5
    )


def test_a_callable_gets_its_parameters(device):
    def overlap(x, y, width):
        return np.exp(-np.abs(x - y).sum() / width)

    options = {"affinity": overlap, "kernel_params": {"width": 2}, "device": device}
    model = gs.SpectralClustering(3, random_state=0, **options).fit(X[:60])
    assert model.affinity_matrix_[3, 7] == overlap(X[3], X[7], 2)
    assert adjusted_rand_score(Y[:60], model.labels_) == 1
    assert adjusted_rand_score(Y[60:90], model.predict(X[60:90])) == 1


def test_a_kernel_that_cannot_fit_is_refused_before_a_row_is_read(device):
    data = np.broadcast_to(np.nan, (3_000_000, 2))
    with pytest.raises(gs.TooLargeError, match=r"3,000,000 x 3,000,000 .* GiB.*nearest_neighbors"):
        gs.SpectralClustering(3, affinity="rbf", device=device).fit(data)


@pytest.mark.parametrize(
    ("kernel", "words"),
    [("linear", "Negative"), ("chi2", "negative"), ("additive_chi2", "never positive")],
)
def test_negative_similarities_are_refused(kernel, words):
    with pytest.raises(ValueError, match=words):
        gs.SpectralClustering(3, affinity=kernel).fit(X - X.mean(axis=0))


@given(st.integers(0, 999), st.booleans(), st.booleans(), st.sampled_from([1, 1e-80, 1e80]))
def test_a_given_matrix_becomes_its_symmetric_part(backend, seed, dense, symmetric, unit):
    matrix = unit * sparse.random(30, 30, 0.3, format="csr", random_state=seed)
    matrix = (matrix + matrix.T).tocsr()
    if not symmetric:  # By one weight, and not in the pattern.
        matrix.data[seed % matrix.nnz] *= 2
    before = matrix.toarray()
    found = weights(backend, before.copy() if dense else matrix, affinity="precomputed")
    np.testing.assert_allclose(found, hollow(before + before.T) / 2, rtol=1e-6)
    assert (matrix.toarray() == before).all()


@pytest.mark.parametrize("form", ["dense", "lists", "with_self", "sorted_columns"])
def test_distances_give_the_graph_of_their_points(backend, form):
    lists = kneighbors_graph(X, 20, mode="distance", include_self=form == "with_self")
    data = {"dense": pairwise_distances(X), "sorted_columns": lists.sorted_indices()}.get(
        form, lists
    )
    options = {"n_neighbors": 8, "weighting": "uniform"}
    found = weights(backend, data, affinity="precomputed_nearest_neighbors", **options)
    expected = kneighbors_graph(X, 8, include_self=True).toarray()
    assert (found == hollow(expected + expected.T) / 2).all()


def test_short_lists_of_distances_serve_unless_more_are_asked_for(device):
    distances = pairwise_distances(X)
    near = sparse.csr_matrix(distances * (distances < 2))
    model = gs.SpectralClustering(3, affinity="precomputed_nearest_neighbors", device=device)
    linked = np.diff(near.indptr) > 2
    assert adjusted_rand_score(Y[linked], model.fit(near).labels_[linked]) == 1
    with pytest.raises(ValueError, match="holds only"):
        model.set_params(n_neighbors=10).fit(near)


def test_equal_rows_do_not_shatter_a_matrix_of_distances(device):
    distances = np.kron(pairwise_distances(X[:45]), np.ones((20, 20)))
    model = gs.SpectralClustering(3, affinity="precomputed_nearest_neighbors", device=device)
    assert adjusted_rand_score(np.repeat(Y[:45], 20), model.fit_predict(distances)) == 1


TABLES = [X, X[:20], make_moons(100, random_state=0)[0], load_digits().data[:300]]


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock", "cosine"])
def test_distances_are_refused_as_affinities(device, metric):
    for table in TABLES:
        distances = pairwise_distances(table, metric=metric)
        lists = kneighbors_graph(table, 12, mode="distance", metric=metric)
        for data in [distances, sparse.csr_matrix(distances), lists][: 2 + (len(table) > 100)]:
            with pytest.raises(ValueError, match="precomputed_nearest_neighbors"):
                gs.SpectralClustering(2, affinity="precomputed", device=device).fit(data)


def test_affinities_with_a_zero_diagonal_pass():
    rng = np.random.default_rng(0)
    sides = np.arange(80)[:, None] % 2 != np.arange(80) % 2
    noise = rng.random((80, 80))
    noise += noise.T
    matrices = [np.ones((40, 40)), 1.0 * sides, sides + 0.1 * noise, noise, noise + 5]
    for table in TABLES:
        far = pairwise_distances(table)
        matrices += [np.exp(-gamma * (far / far.mean()) ** 2) for gamma in (1e-3, 0.1, 1, 30)]
        matrices += [far.max() - far, 1 / (1 + far), np.abs(table) @ np.abs(table).T]
        rising = kneighbors_graph(table, 12, mode="distance")
        rising.data = 1 / (1 + rising.data.reshape(-1, 12)[:, ::-1].ravel())
        rising.indices = rising.indices.reshape(-1, 12)[:, ::-1].ravel()
        refuse_distances(get_backend("cpu"), rising)
    for matrix in matrices:
        refuse_distances(get_backend("cpu"), hollow(matrix))


@pytest.mark.parametrize("size", [200, 5000])
def test_rotations_find_hidden_axes(backend, size):
    rng = np.random.default_rng(0)
    truth = rng.choice(6, size, p=[0.4, 0.3, 0.1, 0.1, 0.05, 0.05])
    vectors = np.linalg.qr(np.eye(6)[truth] + 0.03 * rng.normal(size=(size, 6)))[0]
    vectors = backend.asarray(vectors @ np.linalg.qr(rng.normal(size=(6, 6)))[0], np.float32)
    for labels in discretize(backend, vectors, rng), cluster_qr(backend, vectors):
        assert adjusted_rand_score(truth, to_host(labels)) == 1


@pytest.mark.parametrize("method", ["kmeans", "discretize", "cluster_qr"])
@pytest.mark.parametrize("solver", [None, "arpack", "lobpcg", "amg"])
def test_each_solver_and_assignment_parts_two_rings(device, method, solver):
    data, truth = make_circles(300, factor=0.4, noise=0.05, random_state=0)
    options = {"assign_labels": method, "eigen_solver": solver, "device": device}
    graph = gs.knn_graph(data, 30)
    assert adjusted_rand_score(truth, gs.spectral_clustering(graph, n_clusters=2, **options)) == 1
