"""Wide sparse tables are searched as they are."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import adjusted_rand_score, pairwise_distances

import gpuspectral as gs
from gpuspectral.backends import get_backend
from gpuspectral.neighbors import sparse as search


def documents(rows, columns=5000, words=40, topics=4):
    """Counts of words, half of them from the row's own topic."""
    rng = np.random.default_rng(0)
    truth = rng.integers(topics, size=rows)
    rank = (columns ** rng.random((rows, words))).astype(int)
    word = (rank + (rng.random(rank.shape) < 0.5) * (1 + truth[:, None]) * 997) % columns
    parts = (1 + rng.random(rank.size)), word.ravel(), np.arange(rows + 1) * words
    return sparse.csr_matrix(parts, (rows, columns)), truth


def framed(table, metric):
    rows = search.finite_rows(table)
    frame = search.fit_sparse_frame(rows, metric)
    return search.into_frame(rows, frame), frame


@given(st.integers(0, 999), st.sampled_from([1, 1e-100, 1e100]), st.sampled_from([0, 1e6]))
def test_the_exact_search_matches_dense_distances(seed, unit, offset):
    rng = np.random.default_rng(seed)
    table = rng.integers(-2, 4, (40, 90)) * (rng.random((40, 90)) < 0.03 * rng.random((40, 1)))
    table[:, 0] = rng.integers(1, 3, 40) * bool(offset)
    expected = pairwise_distances(table)
    rows, frame = framed(sparse.coo_matrix((table + offset * np.eye(1, 90)) * unit), "euclidean")
    ids, squares, _ = search.nearest_sparse(get_backend("cpu"), rows, rows, 6, "euclidean")
    found = np.sqrt(squares, dtype=float) / (frame.scale * unit)
    np.testing.assert_allclose(found, np.sort(expected)[:, :6], atol=1e-3)
    np.testing.assert_allclose(found, np.take_along_axis(expected, ids, 1), atol=1e-3)
    assert len(np.unique(table, axis=0)) == search.distinct_rows(rows)[0].shape[0]


def test_short_lists_report_their_true_recall(monkeypatch):
    monkeypatch.setattr(search, "EXACT_WORK", 0)
    table = documents(4000)[0]
    table += table[np.arange(4000) // 12]  # Families, so that rows have near neighbours.
    rows = framed(TfidfTransformer().fit_transform(table), "cosine")[0]
    host = get_backend("cpu")
    _, squares, recall = search.nearest_sparse(host, rows, rows, 11, "cosine")
    limit = search.nearest_sparse(host, rows, rows, 11, "cosine", exact=True)[1][:, -1:]
    assert 0.95 <= recall < 1
    assert (squares[:, 1:] <= limit).mean() == pytest.approx(recall, abs=0.02)


def test_topics_are_found_among_more_columns_than_would_fit_dense(device):
    table, truth = documents(900)
    table = sparse.vstack([table[:50], sparse.csr_matrix((30, 5000)), table], format="csr")
    table.resize(980, 5_000_000)
    before = table.copy()
    model = gs.SpectralClustering(4, metric="cosine", device=device, random_state=0)
    labels = np.r_[model.fit_predict(table[:780])[80:], model.predict(table[780:])]
    assert adjusted_rand_score(truth, labels) > 0.9
    assert (model.labels_[:50] == labels[:50]).all()
    assert (table.data == before.data).all() and (table.indices == before.indices).all()


def test_a_bad_entry_is_named():
    table = documents(50)[0].tolil()
    table[7, 4321] = np.inf
    with pytest.raises(ValueError, match="infinity in row 7, column 4321"):
        gs.SpectralClustering(2).fit(table)
