"""Whole jobs on the CUDA backend: on a real GPU if there is one, else on the stand-in."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import gpuspectral as gs
from benchmarks.workloads import communities, rings, sheets
from gpuspectral.backends import get_backend, is_on_gpu, is_sparse, to_host
from gpuspectral.eigen.lobpcg import lobpcg
from gpuspectral.eigen.multilevel import build_hierarchy, preconditioner
from gpuspectral.eigen.ritz import Goal, random_block
from gpuspectral.graph.laplacian import normalized_laplacian
from gpuspectral.pipeline import cluster
from gpuspectral.settings import Settings
from tests.conftest import has_gpu

JOBS = {
    "wide points": lambda n: sheets(n, 48, 4),
    "planar points": lambda n: rings(n, 2),
    "separate pieces": lambda n: make_blobs(n, 5, centers=6, cluster_std=0.1, random_state=0),
    "graph": lambda n: communities(n, 4, mixing=0.2),
}


def fit(data, truth, device, **options):
    affinity = "precomputed" if is_sparse(data) else "auto"
    return cluster(data, Settings(len(set(truth)), affinity=affinity, device=device, **options))


def labels_of(result):
    return to_host(result.by_row(result.clustering.labels))


def upload(backend, data):
    return backend.sparse.csr_matrix(data) if is_sparse(data) else backend.asarray(data)


def check_agreement(data, truth, **options):
    ours, host = fit(data, truth, "cuda", **options), fit(data, truth, "cpu")
    assert adjusted_rand_score(labels_of(ours), labels_of(host)) > 0.95
    assert adjusted_rand_score(labels_of(ours), truth) > 0.9
    values, expected = (r.clustering.eigenvalues[: len(set(truth)) + 1] for r in (ours, host))
    assert_allclose(values, expected, atol=0.2 * expected[-1])
    return ours


@pytest.mark.parametrize("job", JOBS)
def test_agrees_with_the_cpu(cuda, job):
    check_agreement(*JOBS[job](1200))


@pytest.mark.every_kernel
@pytest.mark.parametrize(("job", "search"), [("wide points", "cells"), ("planar points", "exact")])
def test_agrees_with_the_cpu_through_every_kernel(cuda, job, search):
    assert check_agreement(*JOBS[job](520), search=search).graph.neighbors.method == search


@pytest.mark.parametrize("flat_work", [0, np.inf])
def test_agrees_with_the_cpu_through_faiss(with_faiss, monkeypatch, flat_work):
    monkeypatch.setattr("gpuspectral.neighbors.faiss.FLAT_WORK", flat_work)
    assert (
        check_agreement(*JOBS["wide points"](1200), search="faiss").graph.neighbors.method
        == "faiss"
    )


@pytest.mark.skipif(not has_gpu(), reason="too large for the stand-in")
@pytest.mark.parametrize("job", JOBS)
def test_agrees_with_the_cpu_at_size_and_with_itself(cuda, job):
    data, truth = JOBS[job](200_000)
    first = labels_of(check_agreement(data, truth))
    with cuda.xp.cuda.Stream(non_blocking=True):
        assert_array_equal(labels_of(fit(upload(cuda, data), truth, "cuda")), first)


def test_threads_give_the_labels_of_one_fit_alone(cuda):
    data, truth = JOBS["wide points"](400)
    alone = labels_of(fit(data, truth, "cuda"))
    with ThreadPoolExecutor(2) as pool:
        for labels in pool.map(lambda _: labels_of(fit(data, truth, "cuda")), range(2)):
            assert_array_equal(labels, alone)


class Foreign:
    """Another library's tensor on the GPU, which speaks only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    ("job", "dress"),
    [
        ("wide points", lambda x: x),
        ("wide points", lambda x: x.T.copy().T),
        ("wide points", Foreign),
        ("graph", lambda x: x),
    ],
    ids=["cupy", "column-major", "dlpack", "cupy sparse"],
)
def test_device_data_gives_device_results_and_is_left_alone(cuda, job, dress):
    data, _ = JOBS[job](400)
    moved = upload(cuda, data)
    affinity = "precomputed" if is_sparse(data) else "auto"
    model = gs.SpectralClustering(4, affinity=affinity, device="cuda", random_state=0)
    expected = model.fit_predict(data)
    assert isinstance(expected, np.ndarray)
    model.fit(dress(moved))
    assert is_on_gpu(model.labels_) and is_on_gpu(model.embedding_)
    assert_array_equal(cuda.xp.from_dlpack(Foreign(model.labels_)).get(), expected)
    assert (to_host(moved) != data).sum() == 0


def counted(standin, work):
    before = standin.copy()
    work()
    return standin - before


@pytest.mark.parametrize("job", ["wide points", "graph"])
def test_more_rows_take_no_more_calls_and_stay_on_the_device(standin, job):
    backend, found = get_backend("cuda"), []
    for rows in 2500, 10_000:
        data, truth = JOBS[job](rows)
        data = upload(backend, data)
        options = {} if is_sparse(data) else {"search": "cells"}
        found.append(counted(standin, partial(fit, data, truth, "cuda", **options)))
    few, many = found
    assert many["launches"] < 1.5 * few["launches"] and many["syncs"] < 1.5 * few["syncs"]
    assert many["copied"] - few["copied"] < 16 * 7500


def test_a_solver_iteration_waits_for_the_device_twice(standin):
    backend, rng = get_backend("cuda"), np.random.default_rng(0)
    laplacian = normalized_laplacian(backend, upload(backend, communities(600, 4)[0]))
    cycle = preconditioner(build_hierarchy(laplacian, 8))
    start = random_block(laplacian, 8, rng)

    def syncs(iterations):
        solve = partial(lobpcg, laplacian, start.copy(), cycle, Goal(4, 0, 0), iterations, rng)
        return counted(standin, solve)["syncs"]

    syncs(0)  # Each matrix is measured once.
    assert 0 < syncs(5) - syncs(2) <= 2 * 3
