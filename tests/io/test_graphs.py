"""Edge lists and matrices, as people save them."""

import gzip

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from scipy import sparse

from gpuspectral.io.graphs import read_graph
from gpuspectral.io.source import Source


@pytest.fixture
def read(tmp_path):
    def read(content, name="edges.txt", **options):
        path = tmp_path / name
        if callable(content):
            content(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_graph(Source(path, **options))

    return read


def edges_of(graph):
    ids, matrix = graph.ids.to_pylist(), sparse.coo_array(graph.matrix)
    return {(ids[i], ids[j]): w for i, j, w in zip(*matrix.coords, matrix.data, strict=True)}


@pytest.mark.parametrize(
    "content",
    [
        "10 2\n2 7\n5 5\n",
        "10\t2\r\n2\t7\r\n5\t5",
        "  10   2\n\n2\t7 \n5 5\n",
        "10 2 \n2 7 \n5 5 \n",
        "10 2\n2  7\n5 5\n",
        "10 2\n2 7\n10 2\n5 5\n",
        "# Nodes: 4, edges: 3\n# From\tTo\n10\t2\n2\t7\n#8\t9\n5\t5\n",
        "% sym unweighted\n% 3\n10 2\n# note\n#a note\n2 7\n5 5\n",
        "\ufeffsource,target\n10,2\n2,7\n,\n5,5\n",
        "follower;followed\n10;2\n2;7\n5;5\n",
        "Who follows whom\n\nfollower,followed\n10, 2\n2, 7\n5, 5\n",
        "Target,Type,Source\n2,Directed,10\n7,Directed,2\n5,Directed,5\n",
        ",a,b\n0,10,2\n1,2,7\n2,5,5\n",
        "from,to,timestamp\n10,2,1700000000\n2,7,1700000001\n5,5,1700000002\n",
        ",0,1\n0,10,2\n1,2,7\n2,5,5\n",
        "Unnamed: 0,a,b\n0,10,2\n1,2,7\n2,5,5\n",
        '"from" "to"\n"1" 10 2\n"2" 2 7\n"3" 5 5\n',
        "10 2 1700000000\n2 7 1700000001\n5 5 1700000002\n",
        "10 2 {}\n2 7 {}\n5 5 {}\n",
    ],
)
def test_every_form_gives_the_same_graph(read, content):
    graph = read(content)
    assert graph.ids.to_pylist() == ["2", "5", "7", "10"]
    assert edges_of(graph) == {("10", "2"): 1, ("2", "7"): 1, ("5", "5"): 1}


def write_networkx(path):
    graph = nx.DiGraph()
    graph.add_weighted_edges_from([("a", "b", 1.5), ("b", "c", 2)])
    nx.write_edgelist(graph, path)


@pytest.mark.parametrize(
    "content",
    [
        "a b 1.5\nb c 2\n",
        "a b 1\nb c 2\na b 0.5\n",
        "a b 1.5 1700000000\nb c 2 1700000001\n",
        "p;q;calls\na;b;1,5\nb;c;2\n",
        "weight,year,source,target\n1.5,2020,a,b\n2,2021,b,c\n",
        write_networkx,
    ],
)
def test_weights(read, content):
    assert edges_of(read(content)) == {("a", "b"): 1.5, ("b", "c"): 2}


@pytest.mark.parametrize(
    "edges",
    [
        [(1, 2, 3), (2, 3, 1), (3, 1, 2)],
        [(0, 1, 2), (1, 2, 0.5)],
        [(j, j + 1, 1 + j % 3) for j in range(50)],
        [(j, j + 1, 1 + j / 8) for j in range(50)],
    ],
)
@pytest.mark.parametrize("title", ["", "Small graph\n"])
def test_triangles_and_paths_are_plain_edges(read, edges, title):
    graph = read(title + "".join(f"{a} {b} {w}\n" for a, b, w in edges))
    assert edges_of(graph) == {(str(a), str(b)): w for a, b, w in edges}


def test_what_pandas_adds_is_no_edge_and_no_weight(read):
    frame = pd.DataFrame([(j + 5, j + 6, 0.5) for j in range(30)])
    assert len(read(frame.to_csv(index=False)).ids) == 31
    frame = frame[[0, 1]].set_axis(["a", "b"], axis=1).rename_axis("n")
    assert read(frame.to_parquet, "a.parquet").columns == ("a", "b")


@pytest.mark.parametrize("name", ["Smith, {}", "sp|P{}|HUMAN"])
def test_tabs_part_names_that_hold_other_separators(read, name):
    pairs = [(name.format(j), name.format(j + 1)) for j in range(9)]
    assert edges_of(read("".join(f"{a}\t{b}\n" for a, b in pairs))) == dict.fromkeys(pairs, 1)


def test_stated_columns_choose_the_ends_and_drop_the_weights(read):
    graph = read("p,q,r,weight\na,x,b,-1\nb,y,c,2\n", columns=("R", "p"))
    assert edges_of(graph) == {("b", "a"): 1, ("c", "b"): 1}


NAMES = ["00123", "123", "NA", "9007199254740993", "9" * 30, "Zoë #4", "#5", "0x1f", "-1", "0"]


@given(st.lists(st.tuples(*[st.sampled_from(NAMES)] * 2), min_size=1, max_size=20))
def test_ids_are_opaque(read, pairs):
    pairs = [("NA", "0"), *pairs]
    content = "source,target\n" + "".join(f"{a},{b}\n" for a, b in pairs)
    assert edges_of(read(content)) == dict.fromkeys(pairs, 1)


def test_a_first_edge_of_names_is_not_a_header(read):
    assert len(read("ann bob\nbob cy\ncy dee\n").ids) == 4
    assert len(read("ann ann\ncy dee\n").ids) == 3
    assert len(read("ann bob\ncy dee\n", header=False).ids) == 4
    assert len(read("ann bob\ncy dee\n", header=True).ids) == 2


def test_a_stray_space_makes_no_second_vertex(read):
    assert read("source,target\na, b\nb,c\n").ids.to_pylist() == ["a", "b", "c"]


def test_an_edge_listed_both_ways_counts_once(read):
    assert read("0 1 2\n1 0 2\n1 2 3\n").undirected().toarray().tolist() == [
        [0, 2, 0],
        [2, 0, 3],
        [0, 3, 0],
    ]


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("names", [None, list("abcdef"), list(range(6))])
def test_a_square_table_is_a_matrix(read, names, index):
    matrix = np.triu(np.arange(36).reshape(6, 6) / 2)
    text = pd.DataFrame(matrix, names, names).to_csv(header=bool(names), index=index)
    for content in (text, text.replace("\n", ",\n")):
        graph = read(content)
        np.testing.assert_array_equal(graph.matrix, matrix)
        assert list(map(str, graph.ids.to_pylist())) == list(map(str, names or range(6)))


def test_listed_distances_hold_both_ways_and_may_be_zero(tmp_path):
    (tmp_path / "d.csv").write_text("from,to,score,distance\na,b,9,0\nb,c,9,3\nc,b,9,2\n")
    found = edges_of(read_graph(Source(tmp_path / "d.csv"), distances=True))
    assert found == {("a", "b"): 0, ("b", "a"): 0, ("b", "c"): 2, ("c", "b"): 2}


def test_binary_files(read):
    market = "%%MatrixMarket matrix coordinate pattern symmetric\n% note\n3 3 1\n2 1\n"
    for content, name in (
        ("\ufeff" + market, "a.mtx"),
        (gzip.compress(market.encode()), "a.mtx.gz"),
    ):
        graph = read(content, name)
        assert (graph.ids.to_pylist(), edges_of(graph)) == ([1, 2, 3], {(1, 2): 1, (2, 1): 1})
    matrix = np.array([[0, 2.0], [0, 0]])
    for save, name in (
        (lambda path: sparse.save_npz(path, sparse.coo_array(matrix)), "a.npz"),
        (lambda path: np.save(path, matrix), "a.npy"),
        (lambda path: np.save(path, [[0, 1, 2]]), "b.npy"),
        (lambda path: parquet.write_table(pa.table({"u": [0], "v": [1], "w": [2]}), path), "a.pq"),
    ):
        assert edges_of(read(save, name)) == {(0, 1): 2}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("ann bob\ncy dee\n", "header or an edge"),
        ("".join(f"{j},{j * 7 % 31},{j * 5 % 31}\n" for j in range(30)), "may number the edges"),
        ("1 2\t1\n2 3\t1\n3 4\t2\n", "--separator"),
        ("1 2 0,5\n2 3 1,5\n3 4 2,5\n", "--separator"),
        ("1 2 {'year': 1999}\n2 3 {'year': 2001}\n", "to ignore weights"),
        ("1\t2\t{'weight': 1, 'year': 1999}\n" * 2, "to ignore weights"),
        ("%%MatrixMarket matrix coordinate real general\n3 3 1\n2 1 1\n", "must end in .mtx"),
        ("1\n2\n", "two columns"),
        ("1,2\n3,\n2,3\n", "row 2 lacks one end"),
        ("1 2 1\n2 3 -1\n", "row 2 is negative"),
        ("1,2,1\n2,3,\n", "row 2 is missing"),
        ("1 2 1\n2 3 1\n3 4 high\n", "row 3 holds 'high'"),
        ("1 2 1\n2 3 1\n3 4\n", "2 cells, not 3"),
        ("1,2.0\n2,3.0\n", "save both alike"),
        ("1E+00,2\n2.1E+01,3\n", "save both alike"),
        ("0,1,1,0,0,1\n" * 5 + "0,1,1,0,0,1\n" * 4, "neither a square matrix"),
        ("source,target,calls,texts\n1,2,3,4\n", "several columns may hold the weights"),
    ],
)
def test_refusals_name_the_cause(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)


def test_damaged_matrices_are_refused(read):
    with pytest.raises(ValueError, match=r"(?i)truncated"):
        read("%%MatrixMarket matrix coordinate pattern general\n3 3 2\n2 1\n", "a.mtx")
    parts = {"format": "csr", "shape": (2, 2), "data": [1.0], "indices": [7], "indptr": [0, 1, 1]}
    with pytest.raises(ValueError, match=r"(?i)ind"):
        read(lambda path: np.savez(path, **parts), "a.npz")
