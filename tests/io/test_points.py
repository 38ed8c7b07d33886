"""Tables and arrays of points, as people save them."""

import csv
import gzip
import io
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from scipy import sparse

from gpuspectral.io import tables, text
from gpuspectral.io.points import read_points
from gpuspectral.io.scaling import apply_recipe, fit_recipe, scale_doubt
from gpuspectral.io.scratch import Scratch
from gpuspectral.io.source import Source

IDS = ["00123", "NA", "9007199254740993", "Zoë #4", "#5", "# 6", "O'Neil", *"abcdefghijklmnopq"]
VALUES = np.random.default_rng(0).normal(0, 50, (len(IDS), 3)).round(2)
ROWS = [f"{name},{x},{y},{z}" for name, (x, y, z) in zip(IDS, VALUES, strict=True)]
HEADER = "id,x,y,z"
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="points.csv", limit=np.inf, **options):
        path = tmp_path / name
        if callable(content):
            content(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_points(Source(path, **options), Scratch(limit))

    return read


def lines(*rows):
    return "\n".join(rows) + "\n"


DIALECTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "space after the comma": CLEAN.replace(",", ", "),
    "all quoted": lines(*('"' + row.replace(",", '","') + '"' for row in [HEADER, *ROWS])),
    "title": "Customers; spring 2024\n\n" + CLEAN,
    "title with commas": "Customers, spring\n" + CLEAN,
    "title with a quote": 'Disks of 5" and more\n' + CLEAN,
    "title from a spreadsheet": "Customers,,,\n,,,\n" + CLEAN,
    "title with a year": "Customers,2024,,\n" + CLEAN,
    "title with two years": "Customers,2023,2024\n" + CLEAN,
    "title and mark and CRLF": "\ufeffCustomers\r\n\r\n" + CLEAN.replace("\n", "\r\n"),
    "group names": "Who,Where,,\n" + CLEAN,
    "comments": lines("# a, b, c, d", "#made today", HEADER, *ROWS[:3], "# more", *ROWS[3:]),
    "header as a comment": "# " + CLEAN,
    "empty rows": lines("", HEADER, "", *ROWS[:3], ",,,", "  ", ",,", *ROWS[3:], ",,,", ""),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "upper case": CLEAN.replace(HEADER, "ID ,X,Y,Z"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "text column": lines(HEADER + ",note", *(row + ',"a;b\n""c"""' for row in ROWS)),
    "column of dates": lines(HEADER + ",day", *(row + ",2024-01-02" for row in ROWS)),
    "column of tags": lines(HEADER + ",tags", *(row + ",a;b;c;d;e;f" for row in ROWS)),
}


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("id_option", [None, "Id"])
def test_every_dialect_reads_as_the_clean_file(read, dialect, id_option):
    points = read(DIALECTS[dialect], id=id_option)
    assert points.ids.to_pylist() == IDS
    np.testing.assert_array_equal(points.matrix, VALUES)


@pytest.mark.parametrize("name", ["a[1]*.csv", "it's ~ here.CSV", "x.csv.gz", "X.TSV.GZ"])
def test_the_name_is_only_a_name(read, name):
    content = gzip.compress(CLEAN.encode()) if name.lower().endswith("gz") else CLEAN
    np.testing.assert_array_equal(read(content, name).matrix, VALUES)


@given(
    ids=st.lists(
        st.text(st.characters(codec="utf-8", exclude_characters="\0\r"), max_size=6),
        min_size=1,
        max_size=30,
    ),
    separator=st.sampled_from(",;\t|"),
)
def test_any_id_comes_back(read, ids, separator):
    stream = io.StringIO()
    rows = [[name, j + 0.5, -j] for j, name in enumerate(ids)]
    csv.writer(stream, delimiter=separator).writerows([["name", "x", "y"], *rows])
    assert read(stream.getvalue(), id="name").ids.to_pylist() == ids


@pytest.mark.parametrize(
    "options", [{}, {"fmt": "%10.2f"}, {"delimiter": ","}, {"header": "made\nx y z"}]
)
def test_savetxt(read, options):
    points = read(lambda path: np.savetxt(path, VALUES, **options), "points.txt")
    np.testing.assert_array_equal(points.matrix, VALUES)
    assert points.ids.to_pylist() == list(range(len(IDS)))
    assert points.columns == (("x", "y", "z") if "header" in options else ("1", "2", "3"))


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("width", [2, 3])
def test_pandas_default_names_and_index_are_not_data(read, index, width):
    points = read(lambda path: pd.DataFrame(VALUES[:, :width]).to_csv(path, index=index))
    np.testing.assert_array_equal(points.matrix, VALUES[:, :width])


def test_headerless_decimal_commas(read):
    assert read("1,5;2,25\n3,5;4,75\n").matrix.tolist() == [[1.5, 2.25], [3.5, 4.75]]


def test_r_table(read):
    points = read('"x" "y"\n"New York" 1.5 2\n"Oslo" 3 4.5\n"Rome" 5 6\n')
    assert points.ids.to_pylist() == ["New York", "Oslo", "Rome"]
    assert points.columns == ("x", "y")


def test_a_title_is_not_taken_for_the_header_of_an_r_table(read):
    assert read("Spring survey\n1.5 2 3\n4.5 5 6\n7.5 8 9\n").matrix.shape == (3, 3)


@pytest.mark.parametrize("names", ["1990,2000,2010", "400,402,404,406,408"])
def test_years_and_wavelengths_are_names(read, names):
    row = ",".join(["0.5"] * len(names.split(",")))
    assert read(lines(names, row, row)).columns == tuple(names.split(","))


def clean_numbers():
    rng = np.random.default_rng(0)
    return {
        "three decimals": rng.uniform(1, 999, (300, 3)).round(3),
        "ratings": rng.integers(1, 6, (300, 4)),
        "pixels": rng.integers(10**6, size=(300, 2)),
        "sorted first column": np.c_[np.sort(rng.integers(18, 90, 300)), rng.random(300).round(3)],
        "sorted second column": np.c_[rng.random(30).round(3), np.arange(30) ** 3],
        "rising rows": np.sort(rng.random((30, 12)).round(3)),
        "rising first row": np.r_[[np.arange(9) ** 2], rng.integers(99, size=(30, 9))],
        "whole first row": np.array([[1, 2], [1.5, 2.5], [3.5, 0.5]]),
        "few rows": np.c_[1:11, 11:21, 5:15] * [1, 2, 3],
        "one column": np.c_[:30],
    }


@pytest.mark.parametrize("separator", [",", "\t", " "])
@pytest.mark.parametrize("name", clean_numbers())
def test_plain_numbers_without_a_header_are_read_whole(read, name, separator):
    values = clean_numbers()[name]
    points = read(lambda path: np.savetxt(path, values, "%.10g", separator))
    np.testing.assert_array_equal(points.matrix, values)


def test_whole_amounts_among_three_decimals(read):
    assert read("x,y\n974,1\n4.887,2\n").matrix[:, 0].tolist() == [974, 4.887]
    assert read("x;y\n974;1\n4.887;2\n", decimal=".").matrix[:, 0].tolist() == [974, 4.887]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("storeId", [j % 3 for j in range(200)]),
        ("USERID", [j % 3 for j in range(200)]),
        ("invoice_no", [j**3 for j in range(200)]),
        ("card", range(2**53, 2**53 + 200)),
        ("customer", [f"{j:.18e}" for j in range(200)]),
        ("customer", range(1000, 1200)),
        ("customer", np.random.default_rng(0).permutation(200)),
        ("zip", [f"{j % 7:05}" for j in range(200)]),
        ("account", 2**60 + np.random.default_rng(0).integers(2**50, size=200)),
        ("city", ["Oslo", "Rome"] * 100),
    ],
)
def test_ids_and_text_are_not_features(read, name, cells):
    rows = (f"{j % 5},{cell},{j / 7}" for j, cell in enumerate(cells))
    points = read(lines(f"count,{name},size", *rows))
    assert points.columns == ("count", "size")
    assert points.id_column == name or [name] in points.left_out.values()


@pytest.mark.parametrize(
    ("name", "cells", "used", "doubt"),
    [
        ("customer_id", range(200), False, None),
        ("", np.arange(200) / 4, False, None),
        ("key", [j % 12 for j in range(200)], True, None),
        ("customer", [*range(198), 5, 9], False, "Left out as ids"),
        ("second", [j**3 for j in range(200)], False, "Left out as ids"),
        ("paid", [j**3 for j in range(200, 0, -1)], True, "No value repeats"),
        ("member", [True, False] * 100, False, "true or false"),
    ],
)
def test_a_guess_about_a_column_comes_with_a_doubt(read, name, cells, used, doubt):
    points = read(lines(f"{name},size", *(f"{cell},{j / 7}" for j, cell in enumerate(cells))))
    assert points.columns == (name,) * used + ("size",)
    assert [doubt in text for text in points.doubts] == [True] * bool(doubt)


def test_truth_values_are_features_on_request(read):
    points = read("x,member\n0.5,True\n1.5,FALSE\n", columns=("x", "member"))
    assert points.matrix.tolist() == [[0.5, 1], [1.5, 0]]


def test_columns_are_chosen_and_left_out(read):
    np.testing.assert_array_equal(read(CLEAN, columns=("Z", "x")).matrix, VALUES[:, [2, 0]])
    np.testing.assert_array_equal(read(CLEAN, exclude=("y",)).matrix, VALUES[:, [0, 2]])
    chosen = read(lambda path: np.save(path, VALUES), "a.npy", exclude=("2",))
    np.testing.assert_array_equal(chosen.matrix, VALUES[:, [0, 2]])


TOTALS = "Total," + ",".join(f"{total:.2f}" for total in VALUES.sum(axis=0))
SPARSE_CODES = np.random.default_rng(0).integers(10**7, 10**8, 30)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no data"),
        (HEADER, "no rows"),
        (lines(HEADER, *ROWS, "r,1,2"), "3 cells, not 4.*r,1,2"),
        (lines("1 2", "1 2 3", "4 5 6", "7 8 9"), "2 cells, not 3"),
        (lines(HEADER, *ROWS, "r,1,oops,3"), r"column 'y', row 25 \(id 'r'\) holds 'oops'"),
        (lines("x,y", "#DIV/0!,2.5", *["1.5,2"] * 9), "column 'x', row 1 holds '#DIV/0!'"),
        (lines(HEADER, *ROWS, TOTALS), "total of those above"),
        (lines("x,price", "1.5,$12", "2.5,$14"), "'price' holds '\\$12'"),
        (lines("x\ty", "1,234\t5", "2,500\t6"), "decimals or thousands"),
        (lines("x;y", "974;1", "4.887;2", "2.870;3"), "'4.887' may be for decimals or thousands"),
        (lines("x,y", "1,2", "3,4", "5,true"), "holds 'true'"),
        (lines("year,v", '2024,"[0.1, 0.2]"', '2023,"[0.3, 0.4]"'), "'v' holds vectors"),
        (lines("1,2,3,4,5", "4,5,6,1,1", "7,7,7,1,2"), "--header or --no-header"),
        (lines("x;y", "1,5;1.200", "2,5;2,5", "3,5;4,5"), "holds '1.200'"),
        (lines("0,1,2", "4,5,6", "7,7,7"), "--header or --no-header"),
        (lines("who,x", *(f"{code},0.5" for code in SPARSE_CODES)), "ids or measurements"),
        (lines("x,note", "1,a", '2,"b', "3,c", '4,d"', "5,e"), "quote before 'b'"),
        (lines("source,target", "1,2", "2,3"), "--graph"),
        (lines("a,b", "x,y"), "no column holds measurements"),
        (CLEAN.encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (CLEAN.replace("Zoë", "Z\0e"), "--encoding"),
    ],
)
def test_refusals_name_the_cause(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_stated_encoding(read, encoding):
    assert read(CLEAN.encode(encoding), encoding=encoding).ids.to_pylist() == IDS


def test_truncated_gzip_is_refused_wherever_it_is_cut(read):
    packed = gzip.compress(lines(HEADER, *ROWS * 50).encode())
    for size in (5, len(packed) // 2, len(packed) - 3):
        with pytest.raises(ValueError, match=r"(?i)truncated"):
            read(packed[:size], "a.csv.gz")


def test_rows_keep_their_order_and_number_across_blocks(read, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", (256, 256))
    rows = [f"r{j},{j}.5,1" for j in range(3000)]
    assert read(lines("id,x,y", *rows)).matrix[:, 0].tolist() == [j + 0.5 for j in range(3000)]
    with pytest.raises(ValueError, match="row 3001 "):
        read(lines("id,x,y", *rows, "z,bad,1"))


@pytest.mark.parametrize("limit", [np.inf, 0])
@pytest.mark.parametrize("kind", [pa.list_, pa.large_list, lambda t: pa.list_(t, 3)])
def test_parquet_embeddings_in_memory_or_scratch(read, monkeypatch, kind, limit):
    monkeypatch.setattr(tables, "BATCH_VALUES", 1)
    vectors = pa.array(VALUES.tolist(), kind(pa.float32()))
    table = pa.table({"id": IDS, "year": [2024] * len(IDS), "vector": vectors})
    points = read(lambda path: parquet.write_table(table, path), "a.parquet", limit)
    np.testing.assert_array_equal(points.matrix, VALUES.astype(np.float32), strict=True)
    assert points.ids.to_pylist() == IDS
    assert isinstance(points.matrix, np.memmap) == (limit == 0)


def test_parquet_folder_is_read_in_the_order_of_its_numbers(read):
    def save(folder):
        folder.mkdir()
        (folder / "_SUCCESS").touch()
        for j in range(12):
            part = pa.table(
                {"id": [2**60 + j], "x": [j / 2], "kind": pa.array(["a"]).dictionary_encode()}
            )
            parquet.write_table(part, folder / f"part.{j}.parquet")

    points = read(save, "set")
    assert points.ids.to_pylist() == [2**60 + j for j in range(12)]
    assert points.matrix.tolist() == [[j / 2] for j in range(12)]


@pytest.mark.parametrize("index", [range(100, 148, 2), [5, 3] * 12, IDS])
def test_the_index_of_a_pandas_parquet_file_is_no_feature(read, monkeypatch, index):
    monkeypatch.setattr(tables, "BATCH_VALUES", 1)
    frame = pd.DataFrame(VALUES, pd.Index(index, name="who"), list("xyz"))
    points = read(frame.to_parquet, "a.parquet")
    np.testing.assert_array_equal(points.matrix, VALUES)
    assert points.ids.to_pylist() == list(index if frame.index.is_unique else range(len(IDS)))


def test_spark_vectors_are_not_passed_over(read):
    table = pa.table({"year": [2024], "v": [{"type": 1, "values": [0.5, 1.5]}]})
    with pytest.raises(ValueError, match="'v' holds vectors"):
        read(lambda path: parquet.write_table(table, path), "a.parquet")


@pytest.mark.parametrize(("odd", "count"), [([1.0], 1), (None, 0)])
def test_uneven_embeddings_are_refused(read, odd, count):
    table = pa.table({"v": [[1.0, 2.0], [3.0, 4.0], odd]})
    with pytest.raises(ValueError, match=f"row 3 holds {count} numbers, not 2"):
        read(lambda path: parquet.write_table(table, path), "a.parquet")


@pytest.mark.parametrize(("kind", "spelt"), [(pa.uuid(), str), (pa.binary(), lambda u: u.hex)])
def test_binary_ids_become_text(read, kind, spelt):
    ids = [UUID(int=2**128 - 1 - j) for j in range(3)]
    column = pa.array([u.bytes for u in ids], pa.binary(16)).cast(kind)
    table = pa.table({"id": column, "x": [0.5, 1.5, 2.5]})
    points = read(lambda path: parquet.write_table(table, path), "a.parquet")
    assert points.ids.to_pylist() == list(map(spelt, ids))


def test_arrays(read):
    mapped = read(lambda path: np.save(path, VALUES), "a.npy")
    assert isinstance(mapped.matrix, np.memmap)
    assert apply_recipe(mapped, fit_recipe(mapped, True, False), Scratch())[0] is mapped.matrix
    packed = read(lambda path: np.savez(path, data=VALUES, names=IDS), "a.npz", id="names")
    assert packed.ids.to_pylist() == IDS
    np.testing.assert_array_equal(packed.matrix, VALUES)
    names = np.char.encode(IDS, "utf-8")
    packed = read(lambda path: np.savez(path, data=VALUES, names=names), "a.npz", id="names")
    assert packed.ids.to_pylist() == IDS
    features = read(lambda path: sparse.save_npz(path, sparse.csc_array(VALUES)), "b.npz")
    np.testing.assert_array_equal(features.matrix.toarray(), VALUES)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.npy", lambda path: np.save(path, VALUES[0]), "shape"),
        ("a.npy", lambda path: np.save(path, VALUES.astype(object)), "objects"),
        ("a.npy", lambda path: np.save(path, VALUES.astype(complex)), "real numbers"),
        ("a.npy", "text", "a.npy"),
        ("a.npz", "text", "zip"),
        ("a.npz", lambda path: np.savez(path, a=VALUES, b=VALUES), "one matrix"),
        ("a.parquet", "text and more text", "Parquet"),
        ("a.csv", lambda path: None, "no such file"),
    ],
)
def test_bad_binary_files(read, name, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content, name)


def test_gaps_are_refused_or_filled_with_the_median(read):
    points = read("id,x,y\na,,1\nb,1,2\nc,2,NA\nd,9,4\n")
    with pytest.raises(ValueError, match=r"column 'x', row 1 \(id 'a'\) has a missing value"):
        apply_recipe(points, fit_recipe(points, False, True), Scratch())
    matrix, filled = apply_recipe(points, fit_recipe(points, True, False), Scratch())
    assert (matrix.tolist(), filled) == ([[2, 1], [1, 2], [2, 2], [9, 4]], 2)


@pytest.mark.parametrize("unit", [1, 1e200, 1e-200])
def test_standardizing_ends_the_dominance_of_a_column(read, unit):
    values = np.c_[VALUES * [1, 1000, 1] + 1e9, np.full(len(VALUES), 0.1)] * unit
    points = read(lambda path: np.save(path, values), "a.npy")
    assert "column 2 makes up 100%" in scale_doubt(points, points.matrix)
    matrix, _ = apply_recipe(points, fit_recipe(points, False, True), Scratch())
    np.testing.assert_allclose(matrix.std(axis=0), [1, 1, 1, 0], atol=1e-6)
    assert scale_doubt(points, matrix) is None
