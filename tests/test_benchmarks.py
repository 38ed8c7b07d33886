"""The benchmark harness reports what it should. No time is checked."""

import json
import sys

import joblib
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from benchmarks import results
from benchmarks.__main__ import main
from benchmarks.groups import GROUPS, maker
from benchmarks.trial import measure, recall, run_trial


@pytest.fixture
def workload(tmp_path):
    joblib.dump(maker("sheets(300, 8, 3, gap=3)")(), tmp_path / "workload")
    return tmp_path / "workload"


def test_every_group_holds_calls():
    assert all(callable(maker(call)) for calls in GROUPS.values() for call in calls)


@pytest.mark.parametrize("call", ["sheets", "sheets(n)", "print(1)", "rings(9, size=2)", "rings(9"])
def test_other_text_is_refused(call):
    with pytest.raises(ValueError, match="neither a group"):
        maker(call)


def test_one_command_writes_figures_and_shows_a_missing_peer(tmp_path, monkeypatch):
    (tmp_path / "cuml.py").write_text("raise ImportError('not here')")
    monkeypatch.syspath_prepend(tmp_path)
    main(["--workloads", "rings(900, 2)", "--peers", "cpu", "cuml", "--output", str(tmp_path)])
    ours, missing = json.loads((tmp_path / "results.json").read_text())["records"]
    assert (ours["status"], missing["status"]) == ("ok", "missing")
    assert ours["ari"] > 0.95 and ours["recall"] == 1
    assert set(ours["stages"]) == set(results.STAGES)
    assert sum(ours["stages"].values()) <= ours["warm"]
    assert "| missing (" in (tmp_path / "results.md").read_text()


def test_a_slow_peer_is_stopped(workload):
    assert run_trial("expert", workload, 2, timeout=0.01)["status"] == "timed out"


def test_a_trial_on_the_gpu(cuda, workload, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    record = {key: value for news in measure("cuda", workload, 1) for key, value in news.items()}
    assert record["device"] == cuda.describe() and record["ari"] > 0.95 and record["recall"] == 1


def test_recall_counts_wrong_neighbours():
    points = np.random.default_rng(0).normal(size=(50, 3))
    found = cdist(points, points).argsort(axis=1)[:, [0, 1, 2, 3, 40]]
    assert recall(points, found.__getitem__) == 0.75


def test_the_summary_is_a_geometric_mean():
    records = [{"peer": "cpu"}, {"peer": "expert", "ratio": 2}, {"peer": "expert", "ratio": 8}]
    (line,) = results.summary(records)
    assert line.startswith("expert takes 4.00 times as long as cpu") and "least is 2.00" in line
