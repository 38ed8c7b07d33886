"""The embedding, k-means, and the steps that consult the graph."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

from benchmarks import peers, quality
from benchmarks.workloads import communities
from gpuspectral.backends import get_backend, to_host
from gpuspectral.eigen.solve import block_width
from gpuspectral.graph.laplacian import normalized_laplacian
from gpuspectral.labels import kmeans
from gpuspectral.labels.embedding import diffusion_scales, extra_vectors, unit_rows
from gpuspectral.labels.kmeans import draw_sample, fit_centres
from gpuspectral.labels.partition import partition
from gpuspectral.labels.refinement import Quotient, agglomerate, quotient, vote
from tests.quality.test_graph import on_device


@given(st.integers(1, 60), st.integers(0, 30))
def test_extra_vectors_pass_the_islands_and_fill_the_block(n_clusters, islands):
    extra = extra_vectors(n_clusters, islands)
    assert extra > islands
    assert block_width(n_clusters, extra) == n_clusters + extra


def test_diffusion_scales_ignore_the_shift_and_scale_of_the_values():
    values = np.array([0, 1, 4, 9.0])
    np.testing.assert_allclose(diffusion_scales(0.03 + 1e-6 * values), diffusion_scales(values))
    assert (np.diff(diffusion_scales(values)) < 0).all()
    assert (diffusion_scales(np.zeros(3)) == 1).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_unit_rows_scale_the_leading_columns(backend, dtype):
    vectors = np.array([[3, 2, 7], [0, 0, 7], [-3e-12, 2e-12, 7]], dtype)
    found = to_host(unit_rows(backend, backend.asarray(vectors), np.array([1, 2.0])))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, [[0.6, 0.8], [0, 0], [-0.6, 0.8]], rtol=1e-5)


def test_a_sample_holds_important_rows_and_keeps_sums_in_proportion(backend):
    weights, importance = np.repeat([1.0, 3.0, 0.0], 10_000), np.zeros(30_000)
    importance[[5, 25_000]] = 1
    arrays = map(backend.asarray, (weights, importance))
    sample = draw_sample(backend, *arrays, 2, np.random.default_rng(0))
    assert 5 in sample.rows
    assert sample.rows.max() < 20_000
    assert np.average(sample.rows < 10_000, weights=sample.weights) == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize("cheap", [0, kmeans.CHEAP_WORK])
def test_k_means_does_as_well_as_scikit_learn(backend, monkeypatch, cheap):
    monkeypatch.setattr(kmeans, "CHEAP_WORK", cheap)
    points = make_blobs(700, 3, centers=8, random_state=0)[0].astype(np.float32)
    weights = np.random.default_rng(0).uniform(0.1, 2, len(points))
    centres = fit_centres(backend, backend.asarray(points), weights, 8, np.random.default_rng(0))
    cost = weights @ ((points[:, None] - to_host(centres)) ** 2).sum(axis=2).min(axis=1)
    assert cost < 1.02 * KMeans(8, n_init=10, random_state=0).fit(points, None, weights).inertia_


@pytest.mark.parametrize("seed", range(5))
def test_twelve_rows_apart_are_found_among_a_hundred_thousand(seed):
    backend, rng = get_backend("cpu"), np.random.default_rng(seed)
    truth = rng.permutation(np.repeat([0, 1], [100_000, 12]))
    vectors = (np.eye(2)[truth] / np.sqrt([100_000, 12])).astype(np.float32)
    laplacian = normalized_laplacian(backend, sparse.csr_matrix((len(truth),) * 2))
    labels = partition(laplacian, np.zeros(2), vectors, 2, rng).labels
    assert adjusted_rand_score(truth, labels) == 1


def test_a_quotient_sums_the_graph(backend):
    matrix, labels = communities(90, 3)
    laplacian = normalized_laplacian(backend, on_device(backend, matrix))
    found = quotient(laplacian, backend.asarray(labels, np.int32), 3, backend.xp.ones(90))
    links = np.eye(3)[labels].T @ matrix @ np.eye(3)[labels]
    np.testing.assert_allclose(found.links, links - np.diag(links.diagonal()))
    assert found.escape == pytest.approx(1 - np.mean(links.diagonal() / links.sum(axis=1)))


def test_merging_follows_a_chain_to_its_weak_link_and_spends_no_label_on_an_empty_group():
    links = np.diag([5, 5, 5, 0.1, 5, 0], 1)
    size = np.array([10.0] * 6 + [0])
    group, merged = agglomerate(Quotient(links + links.T, np.full(7, 50.0), size), 2)
    assert list(group[:6]) == [0, 0, 0, 0, 1, 1]
    np.testing.assert_allclose(merged.links, [[0, 0.1], [0.1, 0]])
    np.testing.assert_allclose([merged.size, merged.volume], [[40, 20], [200, 100]])


def test_a_vote_mends_wrong_labels_across_several_ballots(backend):
    matrix, truth = communities(35 * 20, 35, 16, 0.05)
    labels = np.where(np.arange(len(truth)) % 10, truth, 34 - truth)
    laplacian = normalized_laplacian(backend, on_device(backend, matrix))
    assert np.mean(to_host(vote(laplacian, backend.asarray(labels, np.int32), 35)) == truth) > 0.98


@given(st.integers(0, 999), st.integers(1, 30), st.floats(0, 1), st.data())
def test_any_graph_uses_every_label_the_same_way_each_time(seed, rows, density, data):
    k = data.draw(st.integers(1, rows))
    matrix = sparse.random(rows, rows, density**2, "csr", random_state=seed)
    labels, again = (quality.ours(seed=seed, device="cpu")(matrix + matrix.T, k) for _ in range(2))
    assert set(labels) == set(range(k))
    np.testing.assert_array_equal(labels, again)


@given(st.integers(0, 999), st.integers(2, 120), st.integers(1, 6), st.integers(1, 8))
def test_any_points_use_as_many_labels_as_distinct_rows_allow(seed, rows, dim, k):
    points = np.rint(np.random.default_rng(seed).standard_cauchy((rows, dim)))
    distinct, point = np.unique(points, axis=0, return_inverse=True)
    labels = quality.ours(seed=seed, device="cpu")(points, min(k, rows))
    assert set(labels) == set(range(min(k, len(distinct))))
    assert len(set(zip(point.ravel(), labels, strict=True))) == len(distinct)


@pytest.mark.parametrize(
    ("data", "least"),
    [(load_digits(return_X_y=True), 0.8), (make_moons(600, noise=0.12, random_state=0), 0.95)],
    ids=["digits", "noisy moons"],
)
def test_the_defaults_beat_scikit_learn(data, least):
    points, truth = data
    ours, theirs = (
        adjusted_rand_score(truth, method(points, int(truth.max()) + 1))
        for method in (quality.ours(device="cpu"), quality.scikit_learn)
    )
    assert ours > max(least, theirs)


def test_a_noisy_network_is_clustered_better_than_by_the_textbook():
    matrix, truth = communities(4000, 8, 8, 0.5)
    ours, theirs = (
        adjusted_rand_score(truth, method(matrix, 8))
        for method in (quality.ours(device="cpu"), peers.expert)
    )
    assert ours > theirs


def test_the_benchmark_takes_the_best_labelling_and_skips_unscored_rows(tmp_path):
    points, truth = make_blobs(90, centers=[[0, 0], [50, 0], [0, 50]], random_state=0)
    np.savez(tmp_path / "blobs.npz", X=points, y=[np.arange(90) % 2, np.r_[-1, truth[1:]]])
    np.savez(tmp_path / "pairs.npz", edges=[[0, 1], [1, 0], [2, 3], [2, 2]], y=[0, 0, 1, 1])
    methods = {"ours": quality.ours(), "one": quality.ours(n_clusters=1)}
    lines = quality.table("toy", quality.measure(tmp_path, methods)).splitlines()
    assert lines[2:] == [f"| {name} | 1.000 | 0.000 |" for name in ("blobs", "pairs", "**mean**")]
