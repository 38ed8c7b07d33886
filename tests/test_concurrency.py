"""A fit gives the same labels alone, beside others, and in another process."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from joblib import Parallel, delayed

import gpuspectral as gs

# No clusters, so the labels show any change in rounding; enough rows for the threads to share.
X = np.random.default_rng(0).normal(size=(4000, 12))


def labels(seed, jobs=None):
    model = gs.SpectralClustering(6, device="cpu", random_state=seed, n_jobs=jobs)
    return model.fit_predict(X)


@pytest.fixture(scope="module")
def alone():
    return [labels(seed) for seed in range(2)]


def test_threads(alone):
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(
            list(pool.map(labels, [0, 1, 0, 1], [1, 2, 3, None])), alone * 2
        )


def test_joblib(alone):
    np.testing.assert_array_equal(Parallel(2)(delayed(labels)(seed) for seed in range(2)), alone)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_after_a_fit(alone):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        np.testing.assert_array_equal(pool.map_async(labels, range(2)).get(timeout=60), alone)
