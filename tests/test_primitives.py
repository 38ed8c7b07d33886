"""The contract of gpuspectral/backends/base.py, on both backends, against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from gpuspectral.backends import to_host

pytestmark = pytest.mark.every_kernel
reals = pytest.mark.parametrize("dtype", [np.float32, np.float64])
layouts = pytest.mark.parametrize(
    ("dtype", "index"), [(np.float32, np.int32), (np.float64, np.int64)]
)
seeds = st.integers(0, 2**32)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def close(actual, expected, dtype, scale=1.0):
    tolerance = 100 * np.finfo(dtype).eps
    assert actual.shape == expected.shape
    assert_allclose(to_host(actual), expected, rtol=tolerance, atol=tolerance * scale)


def strided(backend, array):
    """The same values on the device, as every second element of a larger array."""
    return backend.asarray(np.repeat(array, 2, axis=-1))[..., ::2]


def awkward_matrix(rng, rows, columns, dtype, hub=0):
    """Empty rows, unsorted and repeated columns, loops, stored zeros, and perhaps two hubs."""
    lengths = rng.integers(0, 9, rows) * (rng.random(rows) < 0.8)
    lengths[rng.integers(rows, size=2)] += hub
    data = (rng.random(lengths.sum()) * (rng.random(lengths.sum()) < 0.9)).astype(dtype)
    parts = data, rng.integers(columns, size=len(data)), np.r_[0, lengths.cumsum()]
    return sparse.csr_matrix(parts, shape=(rows, columns))


def upload(backend, matrix, index=np.int32):
    parts = (backend.asarray(part.copy()) for part in (matrix.data, matrix.indices, matrix.indptr))
    moved = backend.csr(*parts, matrix.shape)
    moved.indices, moved.indptr = moved.indices.astype(index), moved.indptr.astype(index)
    return moved


def check_merged(actual, expected, dtype):
    actual = to_host(actual)
    np.fill_diagonal(expected, 0)
    assert actual.dtype == dtype and actual.indices.dtype == actual.indptr.dtype
    close(actual.toarray(), expected, dtype)
    entries = actual.tocoo()
    assert len(set(zip(entries.row, entries.col, strict=True))) == actual.nnz
    assert (entries.row != entries.col).all()


def test_housekeeping(backend, device):
    assert backend.name in (device, f"{device}:0")
    assert backend.describe() and backend.free_memory() > 0
    array = backend.asarray(np.arange(6), np.float32)
    assert array.dtype == np.float32 and backend.asarray(array) is array
    with backend.active():
        backend.synchronize()


@pytest.mark.parametrize(("rows", "row_bytes"), [(1, 1), (1000, 8), (1000, 2**24), (3, 2**40)])
def test_map_blocks_covers_the_rows_in_order(backend, rows, row_bytes):
    blocks = backend.map_blocks(lambda block: np.arange(rows)[block], rows, row_bytes)
    assert_array_equal(np.concatenate(blocks), np.arange(rows))
    assert max(map(len, blocks)) * row_bytes <= max(row_bytes, 2**32)


def test_noise(backend):
    values = to_host(backend.noise(5000, 3, 7))
    assert values.dtype == np.float32 and values.shape == (5000, 3)
    assert -1 <= values.min() < -0.99 and 0.99 < values.max() < 1
    assert_array_equal(values, to_host(backend.noise(5000, 3, 7)))
    columns = np.hstack([values, to_host(backend.noise(5000, 3, 8)), np.roll(values, 1, axis=0)])
    assert_allclose(columns.T @ columns / 5000, np.eye(9) / 3, atol=0.025)


@reals
@pytest.mark.parametrize(("n", "a", "b"), [(1, 1, 1), (7, 3, 1), (512, 1, 5), (1301, 33, 6)])
def test_dense_products(backend, rng, dtype, n, a, b):
    left, right, small = (rng.normal(size=s).astype(dtype) for s in [(n, a), (n, b), (a, b)])
    columns = backend.asarray(np.hstack([right, left, right]))[:, b : b + a]
    for tall in backend.asarray(left), strided(backend, left), columns, backend.asarray(left.T).T:
        product = backend.matmul(tall, backend.asarray(small))
        gram = backend.gram(tall, backend.asarray(right))
        assert (product.dtype, gram.dtype) == (dtype, np.float64)
        close(product, left.astype(float) @ small, dtype)
        close(gram, left.T.astype(float) @ right, dtype, n**0.5)


def test_gram_does_not_drift_over_many_rows(backend):
    column = backend.asarray(np.full((2_000_000, 1), 0.1, np.float32))
    assert_allclose(to_host(backend.gram(column, column)), [[20_000]], rtol=3e-5)


@layouts
@pytest.mark.parametrize(("width", "hub"), [(1, 0), (1, 3000), (3, 257), (33, 700), (400, 0)])
def test_multiply(backend, rng, dtype, index, width, hub):
    matrix = awkward_matrix(rng, 70, 70, dtype, hub)
    x, z = rng.normal(size=(2, 70, width)).astype(dtype)
    a, b, c = rng.normal(size=(3, 70, 1)).astype(dtype)
    moved, product = upload(backend, matrix, index), matrix.astype(float) @ x
    dx, dz, da, db, dc = (strided(backend, v) for v in (x, z, a[:, 0], b[:, 0], c[:, 0]))
    scale = 1 + hub**0.5

    close(backend.multiply(moved, dx), product, dtype, scale)
    close(backend.multiply(moved, dx, a=-2, b=0.5), x / 2 - 2 * product, dtype, scale)
    close(backend.multiply(moved, dx, a=da, z=dz), a * product + z, dtype, scale)
    out = dz.copy()
    assert backend.multiply(moved, dx, a=da, b=db, c=dc, z=out, out=out) is out
    close(out, a * product + b * x + c * z, dtype, scale)
    assert_array_equal(to_host(dz), z)
    assert_array_equal(to_host(moved.indices), matrix.indices)


@pytest.mark.parametrize("shape", [(5, 40), (40, 5)])
def test_multiply_by_rectangular_and_empty_matrices(backend, rng, shape):
    x = rng.normal(size=(shape[1], 2))
    for matrix in awkward_matrix(rng, *shape, float), sparse.csr_matrix(shape):
        close(backend.multiply(upload(backend, matrix), backend.asarray(x)), matrix @ x, float)


@layouts
@pytest.mark.parametrize(("shape", "hub"), [((70, 50), 0), ((70, 3), 3000), ((1, 300), 0)])
def test_transposed(backend, rng, dtype, index, shape, hub):
    matrix, x = awkward_matrix(rng, *shape, dtype, hub), rng.normal(size=shape[0])
    product = backend.transposed(upload(backend, matrix, index))(strided(backend, x))
    entries = matrix.tocoo()
    close(
        product, np.bincount(entries.col, entries.data * x[entries.row], shape[1]), float, 1 + hub
    )


@layouts
@pytest.mark.parametrize("hub", [0, 3000])
def test_row_sums(backend, rng, dtype, index, hub):
    matrix = awkward_matrix(rng, 70, 50, dtype, hub)
    sums = backend.row_sums(upload(backend, matrix, index))
    expected = [row.sum(dtype=float) for row in np.split(matrix.data, matrix.indptr[1:-1])]
    close(sums, np.array(expected), np.float64)


@layouts
@pytest.mark.parametrize("target", [np.float32, np.float64])
def test_rescale(backend, rng, dtype, index, target):
    matrix = awkward_matrix(rng, 70, 50, dtype, 300)
    left, right = 1e-60 * rng.random(70), 1e60 * rng.random(50)
    factors = strided(backend, left), strided(backend, right)
    scaled = to_host(backend.rescale(upload(backend, matrix, index), *factors, target))
    assert scaled.dtype == target
    assert_array_equal(scaled.indices, matrix.indices)
    rows = np.repeat(np.arange(70), np.diff(matrix.indptr))
    close(scaled.data, left[rows] * matrix.data * right[matrix.indices], target)


@given(seeds, st.sampled_from([0, 1, 50, 700]), st.sampled_from([1, 2, 255, 256, 65_536]))
def test_group(backend, seed, n, count):
    keys = (count - 1 - np.random.default_rng(seed).integers(count, size=n) // 2).astype(np.int32)
    order, starts = map(to_host, backend.group(strided(backend, keys), count))
    assert (order.dtype, starts.dtype) == (np.int32, np.int64)
    assert_array_equal(order, np.argsort(keys, kind="stable"))
    assert_array_equal(starts, np.r_[0, np.bincount(keys, minlength=count).cumsum()])


@reals
@pytest.mark.parametrize("sets", [(), (1,), (3,)])
@pytest.mark.parametrize(
    ("shape", "count"), [((0, 2), 3), ((1,), 1), ((5000,), 2), ((900, 7), 4), ((300, 33), 1000)]
)
def test_segment_sum(backend, rng, dtype, sets, shape, count):
    values = (1000 + rng.normal(size=shape)).astype(dtype)
    keys = rng.integers(count, size=(*sets, shape[0]), dtype=np.int32)
    expected = (keys[..., None, :] == np.arange(count)[:, None]) @ values.astype(float)
    sums = backend.segment_sum(strided(backend, values), strided(backend, keys), count)
    assert sums.dtype == np.float64
    close(sums, expected, np.float64)


@reals
@pytest.mark.parametrize(
    ("n", "d", "sets", "k"), [(1, 1, 1, 1), (257, 2, 3, 5), (300, 16, 2, 16), (70, 37, 2, 35)]
)
def test_nearest_centre(backend, rng, dtype, n, d, sets, k):
    points = rng.normal(size=(n, d)).astype(dtype)
    centres = points[rng.integers(n, size=(sets, k))]
    found = backend.nearest_centre(strided(backend, points), strided(backend, centres))
    labels, distances = map(to_host, found)
    table = np.stack([cdist(points, group, "sqeuclidean") for group in centres])
    assert (labels.dtype, distances.dtype) == (np.int32, dtype) and distances.min() >= 0
    close(distances, table.min(axis=2), dtype, d)
    close(np.take_along_axis(table, labels[..., None], 2)[..., 0], table.min(axis=2), dtype, d)


def check_search(backend, rng, sizes, n, d, p, count, dtype=np.float32, rough=False, offset=0.0):
    """Ties may fall either way, so each id is checked through its true distance."""
    starts = np.r_[0, np.cumsum(sizes)].astype(np.int64)
    owners = np.repeat(np.arange(len(sizes)), sizes)
    anchors = (offset + rng.normal(size=(len(sizes), d))).astype(dtype)
    points = (anchors[owners] + rng.normal(size=(len(owners), d))).astype(dtype)
    points[1::7] = points[:-1:7]
    queries = (offset + rng.normal(size=(n, d))).astype(dtype)
    queries[: len(points) : 3] = points[:n:3]
    probes = rng.random((n, len(sizes))).argsort(axis=1)[:, :p].astype(np.int32)
    probes[rng.random(probes.shape) < 0.1] = -1

    arguments = (strided(backend, array) for array in (queries, points, starts, anchors, probes))
    ids, distances = map(to_host, backend.search_cells(*arguments, count, rough))

    table = cdist(queries, points, "sqeuclidean")
    table[~(owners[None, :, None] == probes[:, None, :]).any(axis=2)] = np.inf
    table = np.hstack([table, np.full((n, count), np.inf)])
    expected = np.sort(table, axis=1)[:, :count]
    # Tensor cores keep ten bits of each factor.
    slack = d * (2**-7 if rough else 400 * np.finfo(dtype).eps)
    assert (ids.dtype, distances.dtype) == (np.int32, dtype)
    assert_allclose(distances, expected, rtol=0, atol=slack)
    assert_allclose(np.take_along_axis(table, ids, 1), expected, rtol=0, atol=2 * slack)
    assert_array_equal(ids == -1, np.isinf(expected))
    assert (distances >= 0).all() and (distances[:, 1:] >= distances[:, :-1]).all()
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in ids)


@reals
@pytest.mark.parametrize(
    ("sizes", "n", "d", "p", "count"),
    [
        ([1], 1, 1, 1, 1),
        ([0, 0], 3, 12, 2, 2),
        ([0, 3, 0, 128, 129, 31, 300, 0], 150, 2, 3, 10),
        ([0, 3, 0, 128, 129, 31, 300, 0], 150, 19, 3, 33),
        ([40] * 60, 20, 32, 50, 32),
        ([5, 9], 400, 9, 1, 1),
        ([9000], 5, 3, 1, 80),
        ([9000], 5, 17, 1, 80),
        ([700, 600], 2, 130, 2, 1500),
    ],
)
def test_search_cells(backend, rng, dtype, sizes, n, d, p, count):
    check_search(backend, rng, sizes, n, d, p, count, dtype)


@given(seeds, st.lists(st.integers(0, 270), min_size=1, max_size=6), st.integers(1, 40))
def test_search_cells_of_any_shape(backend, seed, sizes, n):
    rng = np.random.default_rng(seed)
    d, p, count = (int(rng.integers(top)) + 1 for top in (24, len(sizes), 70))
    check_search(backend, rng, sizes, n, d, p, count, rough=seed % 4 == 0)


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e4), (np.float64, 1e12)])
def test_search_cells_far_from_the_origin(backend, rng, dtype, offset):
    check_search(backend, rng, [90, 140, 20], 30, 20, 2, 8, dtype, offset=offset)


@pytest.mark.parametrize("scratch", [1, 200_000])
def test_search_cells_in_many_batches(cuda, rng, scratch):
    cuda.scratch_bytes = scratch
    check_search(cuda, rng, [3, 0, 1500, 20, 200], 90, 12, 2, 5)


def test_search_cells_with_more_tiles_than_one_call_takes(cuda, rng, monkeypatch):
    monkeypatch.setattr("gpuspectral.backends.cuda.blas.MAX_BATCH", 3)
    check_search(cuda, rng, [300, 20, 200], 90, 12, 2, 5)


def test_a_rough_search_leaves_other_products_precise(cuda, rng):
    check_search(cuda, rng, [200], 40, 32, 1, 5, rough=True)
    block = rng.normal(size=(64, 64)).astype(np.float32)
    close(cuda.gram(*[cuda.asarray(block)] * 2), block.T.astype(float) @ block, np.float32, 8)


@reals
@pytest.mark.parametrize(("d", "width"), [(1, 1), (2, 40), (11, 7), (150, 20)])
def test_pair_distances(backend, rng, dtype, d, width):
    # Small integers far from the origin: plain differences are exact, and ties are common.
    queries, points = ((5000 + rng.integers(3, size=(n, d))).astype(dtype) for n in (21, 50))
    ids = rng.integers(-1, 50, size=(21, width), dtype=np.int32)
    table = np.hstack([cdist(queries, points, "sqeuclidean"), np.full((21, 1), np.inf)])
    expected = np.take_along_axis(table, ids, 1)
    order = expected.argsort(axis=1, kind="stable")
    ranked, distances = backend.pair_distances(
        *(strided(backend, a) for a in (queries, points, ids))
    )
    assert (ranked.dtype, distances.dtype) == (np.int32, dtype)
    assert_array_equal(to_host(ranked), np.take_along_axis(ids, order, 1))
    assert_array_equal(to_host(distances), np.take_along_axis(expected, order, 1))


@pytest.mark.parametrize(("n", "k"), [(2, 1), (30, 9), (80, 70)])
def test_reverse_ranks(backend, rng, n, k):
    ids = rng.random((n, n)).argsort(axis=1)[:, :k].astype(np.int32)
    ids[::5, -1] = -1
    lists = ids.tolist()
    expected = [
        [lists[j].index(i) if j >= 0 and i in lists[j] else -1 for j in row]
        for i, row in enumerate(lists)
    ]
    assert_array_equal(to_host(backend.reverse_ranks(strided(backend, ids))), expected)


@layouts
@given(seeds, st.integers(1, 60), st.sampled_from([0, 600]))
def test_add_transpose(backend, dtype, index, seed, n, hub):
    matrix = awkward_matrix(np.random.default_rng(seed), n, n, dtype, hub)
    actual = backend.add_transpose(upload(backend, matrix, index))
    dense = matrix.astype(float).toarray()
    check_merged(actual, dense + dense.T, dtype)
    assert to_host(actual.data).all()


@layouts
@given(seeds, st.integers(1, 60), st.integers(1, 70), st.sampled_from([0, 600]))
def test_contract(backend, dtype, index, seed, n, count, hub):
    rng = np.random.default_rng(seed)
    matrix = awkward_matrix(rng, n, n, dtype, hub)
    groups = rng.integers(-1, count, size=n, dtype=np.int32)
    actual = backend.contract(upload(backend, matrix, index), strided(backend, groups), count)
    members = groups == np.arange(count)[:, None]
    check_merged(actual, members @ matrix.astype(float).toarray() @ members.T, dtype)


def test_graph_primitives_without_edges(backend):
    matrix, vertices = upload(backend, sparse.csr_matrix((3, 3))), np.arange(3, dtype=np.int32)
    assert backend.add_transpose(matrix).nnz == 0
    assert_array_equal(to_host(backend.row_sums(matrix)), np.zeros(3))
    assert backend.contract(matrix, backend.asarray(vertices), 4).shape == (4, 4)
    assert_array_equal(to_host(backend.components(matrix)), vertices)
    columns, strengths = backend.strongest_neighbor(matrix, backend.asarray(np.ones(3)))
    assert_array_equal(to_host(columns), vertices)
    assert_array_equal(to_host(strengths), 0)


@layouts
@pytest.mark.parametrize("hub", [0, 100, 500])
def test_strongest_neighbor(backend, rng, dtype, index, hub):
    matrix = awkward_matrix(rng, 90, 90, dtype, hub)
    matrix.data[:] = np.ceil(2 * matrix.data + 0.01)
    scale = rng.integers(1, 3, size=90).astype(float)

    def strength(i, j, weight):
        h = (min(i, j) * 0x9E3779B1 + max(i, j) * 0x85EBCA77) % 2**32
        h = (h ^ h >> 15) * 0x2C1B3C6D % 2**32
        return weight * (scale[i] + scale[j]) * (1 + (h ^ h >> 13) / 2**33)

    expected = []
    for i in range(90):
        row = slice(*matrix.indptr[i : i + 2])
        entries = zip(matrix.indices[row].tolist(), matrix.data[row].tolist(), strict=True)
        expected.append(min(((-strength(i, j, w), j) for j, w in entries), default=(0, i)))
    found = backend.strongest_neighbor(upload(backend, matrix, index), strided(backend, scale))
    assert (found[0].dtype, found[1].dtype) == (np.int32, np.float64)
    assert_array_equal(to_host(found[0]), [j for _, j in expected])
    close(found[1], -np.array([s for s, _ in expected]), np.float64)


@layouts
@given(seeds, st.integers(1, 600), st.sampled_from(["random", "paths", "stars"]))
def test_components(backend, dtype, index, seed, n, kind):
    rng = np.random.default_rng(seed)
    a = rng.permutation(n)
    b = {"random": rng.permutation(n), "paths": np.roll(a, 1), "stars": a[a % 3 % n]}[kind]
    kept = rng.random(n) < (0.6 if kind == "random" else 0.99)
    half = sparse.csr_matrix((np.ones(kept.sum(), dtype), (a[kept], b[kept])), shape=(n, n))
    _, labels = connected_components(half, directed=False)
    roots = backend.components(upload(backend, half + half.T, index))
    assert roots.dtype == np.int32
    assert_array_equal(to_host(roots), np.unique(labels, return_index=True)[1][labels])
