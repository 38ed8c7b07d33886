"""Frames, and the merging of equal rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

from gpuspectral.backends import get_backend, to_host
from gpuspectral.neighbors.points import condition_points
from tests.neighbors.helpers import manifold, search

CPU = get_backend("cpu")


def assert_merged(data, points):
    """Equal rows, and no others, share a point; points are in order of first appearance."""
    seen = {}
    expected = [seen.setdefault(tuple(row), len(seen)) for row in data.tolist()]
    assert_array_equal(to_host(points.point_of_row), expected)
    assert points.values.shape == (len(seen), data.shape[1])


@given(
    arrays(
        st.sampled_from([np.float16, np.float32, np.float64]),
        st.tuples(st.integers(1, 60), st.integers(1, 5)),
        elements=st.sampled_from([0.0, -0.0, 1.0, -1.0, 2.0, 0.5]),
    )
)
def test_equal_rows_are_merged(data):
    assert_merged(data, condition_points(CPU, data, "euclidean"))


@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_rows_of_the_same_values_in_another_order_stay_apart(backend, dtype):
    data = np.random.default_rng(0).permuted(np.tile(np.arange(16) < 5, (3000, 1)), axis=1)
    assert_merged(data, condition_points(backend, data.astype(dtype), "euclidean"))


def test_cosine_merges_multiples_and_sets_zero_apart(backend):
    data = np.array([[1.0, 2], [0, 0], [4, 8], [-1, -2], [0, 0], [2, 1]])
    points = condition_points(backend, data, "cosine")
    assert to_host(points.point_of_row).tolist() == [0, 1, 0, 2, 1, 3]
    values = to_host(points.values[:])
    assert np.linalg.norm(values[[0, 2, 3]] - values[1], axis=1).min() >= pdist(values[[0, 2]])[0]


@given(st.integers(-150, 150), st.integers(0, 9), st.integers(1, 30))
def test_a_frame_keeps_distances_at_any_scale_and_offset(exponent, offset, dim):
    plain = np.random.default_rng(dim).normal(size=(50, dim))
    points = condition_points(CPU, (plain + 10.0**offset) * 10.0**exponent, "euclidean")
    scale = points.frame.scale * 10.0**exponent
    assert_allclose(pdist(points.values[:]) / scale, pdist(plain), rtol=1e-4, atol=1e-5)


def test_ordinary_float32_is_read_in_place():
    data, _ = manifold(300)
    assert np.shares_memory(condition_points(CPU, data, "euclidean").values[:], data)
    for unsafe in (data + 1000, data * 1e20, data * 1e-20):
        assert not np.shares_memory(condition_points(CPU, unsafe, "euclidean").values[:], unsafe)


def test_a_wild_row_that_the_sample_missed_is_clipped(backend):
    data, _ = manifold(900, 6)
    data[451] = 3e38
    neighbors = search(backend, data)[1]
    assert np.isfinite(to_host(neighbors.distances)).all()
    assert 451 not in to_host(neighbors.order)[to_host(neighbors.ids)]


def test_rows_are_the_same_however_they_are_asked_for(backend):
    data = np.asfortranarray(np.repeat(manifold(40)[0], 2, axis=0).astype(np.float64) + 50)
    points = condition_points(backend, data, "euclidean")
    expected, rows = to_host(points.frame.apply(backend, data[::2])), np.array([7, 3, 7, 39])
    assert_array_equal(to_host(points.values[5:20]), expected[5:20])
    assert_array_equal(to_host(points.values.take(backend.asarray(rows), axis=0)), expected[rows])


@pytest.mark.parametrize("budget", [None, 1])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_value_that_is_not_finite_is_named(backend, budget, metric, value, name):
    data, _ = manifold(800)
    data[700, 3] = value
    with pytest.raises(ValueError, match=f"{name} in row 700, column 3"):
        search(backend, data, metric=metric, memory_budget=budget)
