"""Tables as people save them give the clean file's result, or an error that names the place."""

import csv
import io
import re
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import TINY, blobs

import ipmf
from ipmf import InputError
from ipmf.data.samples import Layout, Table
from ipmf.io.inputs import read
from ipmf.tables.files import cells as text_cells
from ipmf.tables.files.delimited import encode_delimited

VALUES = [[1.5, -2.25], [1234.5, 0.004]]


def table(tmp_path, text, encoding="utf-8"):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    return read(tmp_path / "t.csv", "x")


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.5,-2.25\n1234.5,0.004",
        "\ufeffa,b\r\n1.5,-2.25\r\n1234.5,4e-3\r\n",
        "a;b\n1,5;-2,25\n1.234,5;0,004\n",
        'a,b\n"1,5","-2,25"\n"1234,5","0,004"\n',
        'a,b\n1.5,\u22122.25\n"1,234.5",.004\n',
        "sep=;\na;b\n1.5;-2.25\n1 234.5;0.004\n",
        "a\tb\n1.5\t-2.25\n1234.5\t0.004\n",
        "My cells\n\na,b\n1.5,-2.25\n1234.5,0.004\n",
        "My cells,\nExported,2026\n,\na,b\n1.5,-2.25\n,\n\n1234.5,0.004\n,\n",
        "a,b,,\n 1.5 , -2.25,,\n1234.5,0.004,,\n",
        "id,a,b\n17,1.5,-2.25\n4,1234.5,0.004\n",
        ",a,b\n0,1.5,-2.25\n0,1234.5,0.004\n",
        '"a" , "b"\n"1.5" , "-2.25"\n1234.5,0.004\n\x1a',
        'a,"the\nkind",b\n1.5,"T\ncell",-2.25\n1234.5,,0.004,,\n',
        "a,b,kind\n1.5,-2.25,\n1234.5,0.004,T cell\n",
        "a,cell,b\n1.5,c1,-2.25\n1234.5,c2,0.004\n",
        "day,a,b\n2024-01-01,1.5,-2.25\n2024-01-02,1234.5,0.004\n",
        "day;a;b;at\n31.1.2024;1,5;-2,25;12:30\n1.2.2024;1234,5;0,004;9:05\n",
        "a,b,tags\n1.5,-2.25,p;q\n1234.5,0.004,r;s\n",
        "a,b,dose,method\n1.5,-2.25,6h,mean\n1234.5,0.004,6h,mean\n",
        "a,b,day\n1.5,-2.25,01/02/2024\n1234.5,0.004,3 Feb 2024\n",
        '"a"\t"b"\n"c1"\t1.5\t-2.25\n"c2"\t1234.5\t0.004\n',
        '"a" "b"\n"1" 1.5 -2.25\n"2" 1234.5 0.004\n',
        '"","X","a","b"\n"1",1,1.5,-2.25\n"2",2,1234.5,0.004\n',
        ",Unnamed: 0.1,Unnamed: 0,a,b\n0,0,0,1.5,-2.25\n1,1,1,1234.5,0.004\n",
    ],
)
def test_ways_to_save_one_table(tmp_path, text):
    found = table(tmp_path, text)
    assert (found.columns, found.values.tolist()) == (("a", "b"), VALUES)


@pytest.mark.parametrize("header", ["", "0,1\n", "A title\n"])
def test_tables_without_names(tmp_path, header):
    assert table(tmp_path, f"{header}1.5,-2.25\n1234.5,0.004\n").values.tolist() == VALUES


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    found = table(tmp_path, "größe,b\n1.5,2\n", encoding)
    assert found.columns == ("größe", "b")
    assert ["Windows-1252" in notice for notice in found.notices] == [True] * (encoding == "cp1252")


@given(
    values=arrays(float, st.tuples(st.integers(2, 6), st.integers(2, 4)), elements=st.floats(-1e9, 1e9)),
    dialect=st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), (",", ",")]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    flags=st.fixed_dictionaries(dict.fromkeys(["bom", "title", "ids", "gaps", "quoted"], st.booleans())),
)
def test_any_mix_of_habits_reads_exactly(tmp_path_factory, values, dialect, newline, flags):
    names = [f"x {index}" for index in range(values.shape[1])]
    rows = [names, *([f"{value:.17e}".replace(".", dialect[1]) for value in row] for row in values)]
    if flags["ids"]:
        rows = [[f"r{index}" if index else "cell", *row] for index, row in enumerate(rows)]
    if flags["gaps"]:
        rows[2:2] = [[], [""] * len(rows[0])]
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=dialect[0], lineterminator=newline, quoting=int(flags["quoted"]))
    writer.writerows([["Results, day 2; raw"]] * flags["title"] + rows)
    found = table(tmp_path_factory.getbasetemp(), "\ufeff" * flags["bom"] + buffer.getvalue())
    assert found.columns == tuple(names)
    np.testing.assert_array_equal(found.values, values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n\n3,-\n", "row 4, column 'b': '-' is not a number"),
        ("kind,a,b\nx,1,2\ny,3,4\nSource: a survey,,\n", "row 4: 'Source: a survey' may be a remark"),
        ("a,b\n1,5 kg\n3,4 kg\n", "row 2, column 'b'"),
        ("a,b\n1,USD 5.50\n3,USD 4.25\n", "row 2, column 'b'"),
        ('a,b\n1,"1,23,456"\n3,"2,34,567"\n', "row 2, column 'b'"),
        ("a,b\n1,1e999\n", "row 2, column 'b'"),
        ("1.5,oops\n3,4\n", "row 1, column '2'"),
        ("a;b\n1,234;5\n2,500;6\n", "row 2, column 'a': '1,234' may hold"),
        ("a;b\n1,5;2.5\n2,5;3\n", "row 2, column 'b'"),
        ("a,b\n1,2\n1,5,2\n3,4\n", "row 3: 3 cells, not 2"),
        ("a,b,id\n1.5,2,7\n1.5,8\n", "row 3: 2 cells, not 3"),
        ("a,b\n7,1.5,2\n8,2.5,3\n", "row 2: 3 cells, not 2"),
        ('a,b\n2.5,"1,2"\n3.5,4\n', "row 2, column 'b': '1,2' is not a number"),
        ('a,b\n1,2\n3,"4\n5,6\n', "row 3. Look for an unclosed quote"),
        ("a,b\n1,2\x005\n", "not a text file"),
        ("x\n1,5\n2,25\n", "one number or two"),
        ("n,a\n1,.5\n2,.5\n3,.5\n4,.5\n5,.5\n", "only counts the rows"),
        ("id,a\nx,1\nTotal,1\n", "row 3 sums up"),
        ("a\n1.5\n2\n2\n4\n9.5\n", "row 6 sums up"),
        ("0,1,2\n5,3,8\n", "sample or the columns' names"),
        ("400,410,420\n0.5,0.3,0.8\n", "sample or the columns' names"),
        ("x\n1,5\n2,3E-05\n", "one number or two"),
        ("a,,c\n1,2,3\n", "column 2 has no name"),
        ("a,a\n1,2\n", "two columns named 'a'"),
        ("a,b\n", "no samples"),
        ("\n\n", "empty"),
    ],
)
def test_doubt_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, text)


@pytest.mark.parametrize("mark", ["", "NA", "n/a", "NaN", "null", "#N/A", "?"])
def test_missing_cells(tmp_path, in_blocks, mark):
    found = table(tmp_path, f"a;b\n{mark};1,5\n2,5;{mark}\n").values
    np.testing.assert_array_equal(found, [[np.nan, 1.5], [2.5, np.nan]])
    np.testing.assert_array_equal(in_blocks("a,b", "1.5,2", f"{mark},3").values[70], [np.nan, 3])


@pytest.mark.parametrize("late", ["1.5,08840", "NA,08840"])
def test_a_code_may_show_its_leading_zero_late(in_blocks, late):
    found = in_blocks("a,zip", "1.5,10115", late)
    assert (found.columns, found.layout.labels["zip"][69:71]) == (("a",), ["10115", "08840"])


def test_years_may_name_columns_and_numpy_separates_by_spaces(tmp_path):
    assert table(tmp_path, "country,2019,2020\nPeru,1.5,2\n").columns == ("2019", "2020")
    np.savetxt(tmp_path / "x.csv", VALUES)
    assert read(tmp_path / "x.csv", "x").values.tolist() == VALUES


def test_words_may_begin_with_a_digit(tmp_path):
    found = table(tmp_path, "firm,x\nAlder,0.1\n3K,0.3\nBirch,0.5\n")
    assert (found.layout.labels, found.columns) == ({"firm": ["Alder", "3K", "Birch"]}, ("x",))


@pytest.fixture
def in_blocks(tmp_path, monkeypatch):
    """Reads a hundred alike rows, with a `late` one as row 72, in blocks of 32."""
    monkeypatch.setattr(text_cells, "FIRST_BLOCK", 0)
    monkeypatch.setattr(text_cells, "BLOCK", 0)
    return lambda head, row, late, encoding="utf-8": table(
        tmp_path, "\n".join([head, *[row] * 70, late, *[row] * 29]), encoding
    )


@pytest.mark.parametrize(
    ("head", "row", "late", "expected"),
    [
        ("a,b,id", "1.5,2,x", "0.30000000000000004,1e-7, y ", [0.30000000000000004, 1e-7]),
        ("a,b,id", "1.5,2,x", '"1,234.5",\u22122,"two\nlines"\n\n,,', [1234.5, -2]),
        ("a;b;id", "1,5;2;x", "1.234;0,25;y", [1234, 0.25]),
        ("a;b;id", "1;2;x", "1,5;0,25;y", [1.5, 0.25]),
        ("a,b,id,note", "1.5,2,x,", "3,4,y,late", [3, 4]),
        ("a,,b,id,", "1.5,,2,x,", "3,,4,y", [3, 4]),
    ],
)
def test_later_blocks_are_read_as_the_first(in_blocks, head, row, late, expected):
    found = in_blocks(head, row, late)
    assert (len(found), len(found.layout.labels["id"]), found.values[70].tolist()) == (100, 100, expected)
    assert (np.delete(found.values, 70, 0) == found.values[0]).all()


@pytest.mark.parametrize(
    ("head", "row", "late", "message"),
    [
        ("a,b", "1.5,2", "1.5,x", "column 'b': 'x' is not"),
        ("a,b", "1.5,2", "1.5,inf", "column 'b': 'inf' is not"),
        ("a,b", "1.5,2", "1,5,2", "a cell outside"),
        ("a,b,id", "1.5,2,7", "1.5,7", "2 cells, not 3"),
        ("a,,b", "1.5,,2", "1.5,3,2", "a cell outside"),
        ("a;b", "1,5;2", "1.5;2", "column 'a': '1.5' is not"),
        ("a;b", "1;2", "1.234;2", "thousands separator"),
        ("a;b", "1;2", "1.000;2", "thousands separator"),
    ],
)
def test_later_blocks_are_refused_as_the_first(in_blocks, head, row, late, message):
    with pytest.raises(InputError, match=f"row 72.*{message}"):
        in_blocks(head, row, late)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_an_accent_may_come_late(in_blocks, encoding):
    assert in_blocks("id,a", "x,1.5", "größe,2", encoding).layout.labels["id"][70] == "größe"


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    path = tmp_path_factory.mktemp("named") / "model.safetensors"
    x, y = (pd.DataFrame(side, columns=[*"abc"]) for side in blobs())
    ipmf.fit(x, y[[*"cab"]], **TINY).save(path)
    return path


def test_columns_are_matched_by_name(named):
    x, y = blobs()
    frame = pd.DataFrame(x, columns=[*"abc"], index=range(5, 205)).assign(kind="T cell")[
        ["b", "kind", "c", "a"]
    ]
    found = ipmf.load(named).sample(frame, seed=0)
    assert found.columns.equals(frame.columns)
    assert found["kind"].equals(frame["kind"])
    np.testing.assert_allclose(found[[*"abc"]], ipmf.fit(x, y, **TINY).sample(x, seed=0), atol=1e-4)
    with pytest.raises(InputError, match=r"lacks \['a'\] and adds \['z'\]"):
        ipmf.load(named).sample(frame.rename(columns={"a": "z"}))


def test_output_keeps_names_ids_and_dialect_and_disarms_formulas(named, tmp_path, cli):
    (tmp_path / "in.csv").write_text("c;id;a;b\n0,5;007;1;2\n1,5;=1+1;3;4\n")
    assert cli("translate", named, tmp_path / "in.csv", "--out", tmp_path / "out.csv").status == 0
    found = pd.read_csv(tmp_path / "out.csv", sep=";", decimal=",", dtype={"id": str})
    assert (list(found), list(found["id"])) == (["c", "id", "a", "b"], ["007", "'=1+1"])
    np.testing.assert_allclose(
        found[[*"abc"]], ipmf.load(named).sample(np.array([[1, 2, 0.5], [3, 4, 1.5]]), seed=0)
    )


@pytest.mark.parametrize(
    "text",
    [
        "0.1,1e-07\r\n-0.30000000000000004,1e+22\r\n",
        '\ufeffgröße;id;b\r\n0,1;"p;q.r";1e-07\r\n-2,5;;3,0\r\n',
        "id,n,zip,x\r\na,3,08840,\r\nb,,10115,0.5\r\n",
        "id,x\r\na,NA\r\nb,0.5\r\n",
    ],
)
def test_a_table_is_written_as_it_was_read(tmp_path, text):
    found = table(tmp_path, text)
    assert encode_delimited(tmp_path / "out.csv", [found]) == text.encode()


@given(st.lists(st.text("'=+-@ab1", min_size=1), min_size=2, max_size=4))
def test_text_that_is_guarded_against_formulas_reads_back_as_it_was(tmp_path_factory, cells):
    layout = Layout(("id", "-log p"), {"id": cells})
    written = Table("x", np.full((len(cells), 1), 0.5), ("-log p",), layout=layout)
    text = encode_delimited(Path("x.csv"), [written]).decode()
    found = table(tmp_path_factory.getbasetemp(), text)
    assert (found.columns, found.layout.labels) == (written.columns, layout.labels)
    assert not re.search(r"(?m)(^|,)[=@]", text)


def test_bytes_that_no_encoding_explains_are_refused(tmp_path):
    (tmp_path / "t.csv").write_bytes("id,a\nx,1\n".encode("utf-16") + b"\x00\xd8y\x00,\x002\x00")
    with pytest.raises(InputError, match=r"Save it as CSV in UTF-8"):
        read(tmp_path / "t.csv", "x")


def test_a_series_keeps_its_order_and_a_sparse_matrix_is_read():
    series = read(pd.Series([3.0, 1.0], index=[7, 0]), "x")
    assert series.restore(series.values + 1).to_dict() == {7: 4, 0: 2}
    assert read(scipy.sparse.csr_matrix(VALUES), "x").values[:].tolist() == VALUES


def test_numpy_files(tmp_path):
    np.savez(tmp_path / "two.npz", x=VALUES, y=[1])
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    assert read(tmp_path / "two.npz:x", "x").values.tolist() == VALUES
    for name, message in (
        ("two.npz", "holds x, y"),
        ("two.npz:z", "Unknown array"),
        ("objects.npy", "pickled"),
    ):
        with pytest.raises(InputError, match=message):
            read(tmp_path / name, "x")


def test_anndata(named, tmp_path, cli):
    x, path = blobs(6)[0], tmp_path / "cells.h5ad"
    cells = anndata.AnnData(
        scipy.sparse.csr_matrix(x), pd.DataFrame({"day": [2, 4, 3] * 2}, index=[*"uvwxyz"])
    )
    cells.var_names, cells.layers["twice"], cells.obsm["X_pca"] = [*"abc"], 2 * x, x[:, :2]
    cells.write_h5ad(path)
    for selector, expected in (
        ("", x),
        (":layer=twice,day=4", 2 * x[1::3]),
        (":obsm=X_pca,day=2,day=3", x[[0, 2, 3, 5], :2]),
    ):
        np.testing.assert_array_equal(read(f"{path}{selector}", "x").values, expected)
    with pytest.raises(InputError, match="Choose from: 2, 3, 4"):
        read(f"{path}:day=9", "x")
    assert cli("translate", named, f"{path}:day=2", "--out", tmp_path / "out.h5ad").status == 0
    found = anndata.read_h5ad(tmp_path / "out.h5ad")
    assert (list(found.obs_names), list(found.var_names)) == ([*"ux"], [*"abc"])
    np.testing.assert_array_equal(found.X.toarray(), ipmf.load(named).sample(x[::3], seed=0))
