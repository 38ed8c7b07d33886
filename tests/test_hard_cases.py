"""Awkward inputs whose right answer is known by construction, through the estimator.

``HARD_CASE_SEEDS=20 pytest tests/test_hard_cases.py`` tries more seeds. ``HARD_CASES=all`` runs
every case on the stand-in for CUDA, as happens anyway on a real GPU.
"""

import os
import pickle
from functools import cache

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from gpuspectral import SpectralClustering
from tests import hard_cases, more_hard_cases
from tests.conftest import has_gpu

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.filterwarnings("ignore:.*not fully connected"),
]

SEEDS = range(int(os.environ.get("HARD_CASE_SEEDS", "2")))

EMULATED = """
    duplicates_three_distinct_rows identical_rows_three_clusters components_equal_clusters
    components_in_distant_groups giant_component_and_debris tiny_graph_with_lone_vertex
    offset_differs_between_sites scale_1e170 dtype_uint8 one_cluster_per_row two_rows
    cosine_zero_rows graph_explicit_zeros graph_int64_indices graph_unsorted_repeated_entries
    weights_differ_by_community repeated_ring_of_cliques power_law_with_dangling_trees
    refuse_nan_feature refuse_negative_weights one_cluster_is_one_repeated_row
    debris_follows_its_blob small_blobs_beside_a_ring no_edges
""".split()  # noqa: SIM905


@cache
def cases(seed):
    return {
        case.name: case for module in (hard_cases, more_hard_cases) for case in module.cases(seed)
    }


def contents(data):
    """The stored bytes, so that even tidying the input in place shows."""
    if sparse.issparse(data):
        names = ("data", "indices", "indptr", "row", "col", "rows")
        return [pickle.dumps(getattr(data, name, None)) for name in names]
    return np.asarray(data).tobytes()


def check(case, seed, device):
    before = contents(case.data)
    model = SpectralClustering(**case.params, random_state=seed, device=device)
    if case.error:
        with pytest.raises(ValueError, match=f"(?i){case.error}"):
            model.fit(case.data)
    else:
        labels = model.fit_predict(case.data)
        rows = np.shape(case.data)[0]
        given = case.params.get("affinity") == "precomputed" or sparse.issparse(case.data)
        distinct = rows if given else len(np.unique(case.data, axis=0))
        assert labels.shape == (rows,)
        assert set(labels) == set(range(min(case.params["n_clusters"], distinct)))
        if case.truth is not None:
            scored = case.truth >= 0
            found = adjusted_rand_score(case.truth[scored], labels[scored])
            assert found >= case.min_ari, case.why
    assert contents(case.data) == before


@pytest.mark.parametrize("name", cases(0))
@pytest.mark.parametrize("seed", SEEDS)
def test_on_the_cpu(name, seed):
    check(cases(seed)[name], seed, "cpu")


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize(
    "name", cases(0) if has_gpu() or os.environ.get("HARD_CASES") == "all" else EMULATED
)
def test_on_cuda(name):
    check(cases(0)[name], 0, "cuda")
