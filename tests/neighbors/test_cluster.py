"""The search on a real Dask cluster of two worker processes on this machine."""

import os
import signal
import socket

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from gpuspectral.backends import get_backend, to_host
from gpuspectral.errors import DeviceError
from gpuspectral.neighbors import cluster as spread
from gpuspectral.pipeline import cluster
from gpuspectral.progress import listening
from gpuspectral.settings import Settings
from tests.neighbors.helpers import assert_same_neighbors, manifold, search

distributed = pytest.importorskip("distributed")
array = pytest.importorskip("dask.array")

CPU = get_backend("cpu")
DATA, TRUTH = manifold(12_000)


def local_cluster(workers):
    return distributed.LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )


@pytest.fixture(scope="module")
def client():
    with local_cluster(2) as local, spread.connect(local.scheduler_address) as client:
        yield client


@pytest.fixture(scope="module")
def alone():
    return search(CPU, DATA)[1]


def test_both_workers_search_and_agree_with_one_process(client, alone):
    with distributed.get_task_stream(client) as stream:
        result = cluster(DATA, Settings(4, n_neighbors=11, device="cpu", client=client))
    searches = [task for task in stream.data if "search_home" in str(task["key"])]
    assert len(searches) == 8 and len({task["worker"] for task in searches}) == 2
    shards = [task["nbytes"] for task in stream.data if "join" in str(task["key"])][-8:]
    assert sum(shards) == DATA.nbytes and max(shards) < DATA.nbytes / 6
    assert_same_neighbors(result.graph.neighbors, alone)
    single = cluster(DATA, Settings(4, n_neighbors=11, device="cpu"))
    assert adjusted_rand_score(single.clustering.row_labels, result.clustering.row_labels) >= 0.98


def test_a_dask_array_with_copies_under_cosine(client):
    data = np.concatenate([DATA[np.argsort(TRUTH)], np.tile(DATA[:3], (2000, 1))])
    lazy = array.from_array(data, chunks=(5000, 10))
    points, found = search(CPU, lazy, metric="cosine", client=client)
    known, expected = search(CPU, data, metric="cosine")
    assert_same_neighbors(found, expected)
    rows = np.array([11_999, 5, 7000])
    np.testing.assert_array_equal(points.values[rows], known.values[rows])


@pytest.mark.parametrize("visible", [True, False])
def test_workers_read_a_file_only_if_they_see_the_same(client, alone, tmp_path, visible):
    path = tmp_path / "points.npy"
    np.save(path, np.concatenate([DATA[:9] + 1, DATA]))
    table = np.asarray(np.load(path, mmap_mode="r"))[9:]
    if not visible:
        path.unlink()
        np.save(path, np.zeros((len(DATA) + 9, 24), np.float32))
    with spread.cluster_store(CPU, table, Settings(client=client), lambda budget: 10**6) as store:
        assert isinstance(store.pieces[0].result(), np.ndarray) != visible
    assert_same_neighbors(search(CPU, table, client=client)[1], alone)


def test_a_small_table_is_searched_exactly_for_either_backend(client, backend):
    found = search(backend, backend.asarray(DATA[:300]), client=client)[1]
    np.testing.assert_array_equal(to_host(found.ids), search(CPU, DATA[:300])[1].ids)


def test_bad_data_is_named_from_a_worker(client):
    data = DATA.copy()
    data[11_000, 2] = np.nan
    with pytest.raises(ValueError, match="NaN in row 11000, column 2"):
        search(CPU, data, client=client)


def test_a_killed_worker_costs_only_time(client, alone):
    class Killer:
        """Kills a worker when half of the shards have been searched."""

        done, killed = 0.0, False

        def advance(self, share):
            self.done += share
            if self.done > 0.25 and not self.killed:
                self.killed = True
                os.kill(
                    workers[max(client.has_what().items(), key=lambda w: len(w[1]))[0]],
                    signal.SIGKILL,
                )

    workers = client.run(os.getpid)
    with listening(Killer()):
        found = search(CPU, DATA, client=client)[1]
    assert set(workers.values()) - set(client.run(os.getpid).values())
    assert_same_neighbors(found, alone)


def test_a_scheduler_that_is_not_there(monkeypatch):
    monkeypatch.setattr(spread, "CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:  # Bound, so that nobody else has the port, but not listening.
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(DeviceError, match="No Dask scheduler answers"):
            spread.connect(f"tcp://127.0.0.1:{closed.getsockname()[1]}")


def test_a_cluster_that_cannot_work(monkeypatch):
    monkeypatch.setattr(spread, "WORKER_SECONDS", 0.1)
    with (
        local_cluster(0) as local,
        spread.connect(local.scheduler_address) as client,
        pytest.raises(DeviceError, match="no workers"),
    ):
        search(CPU, DATA, client=client)
    with pytest.raises(DeviceError, match="closed"):
        search(CPU, DATA, client=client)
    with pytest.raises(ValueError, match=r"must be a distributed\.Client"):
        search(CPU, DATA, client="a scheduler")
