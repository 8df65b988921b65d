"""A model reads a table by what it learnt in training, and invents nothing in its results."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from support import TINY, blobs, mostly_slow

import ipmf
from ipmf import InputError
from ipmf.io.inputs import read

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(40, 3)).round(3)


def written(path, header, rows):
    path.write_text(
        "".join(",".join(map(str, row)) + "\n" for row in [*[header.split(",")] * bool(header), *rows])
    )
    return path


def people(count, shift, share=0.5):
    random = np.random.default_rng([count, shift])
    kind = random.choice(["u", "v"], count, p=[share, 1 - share])
    return pd.DataFrame({"x": random.normal(shift, 1, count), "y": random.normal(0, 1, count), "kind": kind})


@pytest.fixture(scope="module")
def mixed():
    return ipmf.fit(people(200, 0), people(200, 3), **TINY)


@pytest.mark.parametrize(
    "header", ["gene,400,500,600", "gene,600,500,400", "gene,40.5,50.5,60.5", "id2,x,7,z"]
)
def test_a_header_may_mix_words_and_numbers(header, tmp_path):
    found = read(written(tmp_path / "t.csv", header, [[f"g{i}", *row] for i, row in enumerate(ROWS)]), "x")
    assert (found.columns, found.values.tolist()) == (tuple(header.split(",")[1:]), ROWS.tolist())


@pytest.mark.parametrize("first", ["", "g,0,1,0", "ann,0.1,0.5,1.5"])
def test_a_first_sample_is_not_taken_for_such_a_header(first, tmp_path):
    with pytest.raises(InputError, match="may be a sample or the columns' names"):
        read(written(tmp_path / "t.csv", first, [[f"g{i}", *row] for i, row in enumerate(ROWS)]), "x")


@pytest.mark.parametrize("header", ["x", "x,y"])
def test_the_first_row_may_be_missing(header, tmp_path):
    width = header.count(",") + 1
    found = read(written(tmp_path / "t.csv", header, [["NA"] * width, *ROWS[:, :width]]), "x")
    assert found.columns == tuple(header.split(","))
    np.testing.assert_array_equal(found.values, [[np.nan] * width, *ROWS[:, :width]])


def test_a_last_row_called_average_is_a_sample_unless_it_is_the_average(tmp_path):
    rows = [[("good", "poor")[i % 2], *row] for i, row in enumerate(ROWS)]
    assert len(read(written(tmp_path / "t.csv", "rating,a,b,c", [*rows, ["average", 0.5, 0, 1]]), "x")) == 41
    with pytest.raises(InputError, match="sums up"):
        read(written(tmp_path / "t.csv", "rating,a,b,c", [*rows, ["Average", *ROWS.mean(0).round(2)]]), "x")


@pytest.mark.parametrize(
    ("name", "values", "is_id"),
    [
        ("PERSONID", RANDOM.permutation(40), True),
        ("userid", np.arange(40) // 4, True),
        ("Arrivalid", 41_000_000 + RANDOM.integers(9, size=40), True),
        ("LIPID", RANDOM.integers(150, 200, 40), False),
        ("medicaid", np.arange(40) // 20, False),
    ],
)
def test_an_id_is_known_in_any_letter_case(name, values, is_id, tmp_path):
    frame = pd.DataFrame({name: values, "x": ROWS[:, 0], "tsid": ROWS[:, 1]})
    frame.to_csv(tmp_path / "t.csv", index=False)
    for table in (frame, tmp_path / "t.csv"):
        assert read(table, "x").columns == (name, "x", "tsid")[is_id:]


@pytest.mark.parametrize(
    ("levels", "dialect"),
    mostly_slow(
        [
            (["6h", "12h", "24h"], {"sep": ";", "decimal": ","}),
            (["Adult", "K", "12"], {}),
            (["No", "Partial", "Total"], {}),
        ]
    ),
)
def test_any_few_rows_translate_as_they_do_in_the_training_file(levels, dialect, tmp_path, cli):
    level = [*levels[:1] * 3, *levels, *RANDOM.choice(levels, 194, p=[0.5, 0.46, 0.04])]
    visit, dose = [*range(1, 7), *RANDOM.integers(9, size=194)], [*[1.125] * 6, *RANDOM.random(194)]
    frame = pd.DataFrame({"visit": visit, "dose": dose, "level": level})
    frame.to_csv(whole := tmp_path / "whole.csv", index=False, **dialect)
    frame[:6].to_csv(few := tmp_path / "few.csv", index=False, **dialect)
    ipmf.fit(whole, whole, **TINY).save(model := tmp_path / "model.safetensors")
    results = []
    for path in (whole, few):
        done = cli("translate", model, path, "--out", out := path.with_stem(f"{path.stem}-out"))
        assert done.status == 0, done.err
        results.append(pd.read_csv(out, dtype={"level": str}, **dialect)[:6])
    pd.testing.assert_frame_equal(*results, atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"keep_bounds": False}, {"deterministic": True}])
def test_a_cell_stays_missing_if_training_never_saw_its_column_empty(mixed, options):
    x = people(6, 0)
    x.loc[1, "y"], x.loc[2, "kind"] = np.nan, None
    pd.testing.assert_frame_equal(mixed.sample(x, seed=0, **options).isna(), x.isna())


def test_a_module_a_path_and_a_series_keep_such_a_cell_missing(vector_bridge):
    x = blobs(4)[0]
    x[1, 2] = np.nan
    series = ipmf.fit_series(dict(enumerate([*blobs(), blobs()[0]])), **TINY)
    for y in (
        vector_bridge.module()(torch.tensor(x)),
        vector_bridge.trajectory(x, [0.5])[0],
        series.sample(x),
    ):
        np.testing.assert_array_equal(np.isnan(np.asarray(y)), np.isnan(x))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [None, ".csv", ".parquet"])
def test_a_raw_deterministic_round_trip_returns_the_categories(suffix, tmp_path, cli):
    a, b = people(1000, 0, 0.8), people(1000, 1, 0.3)
    bridge = ipmf.fit(a, b, **TINY | {"first_steps": 300, "width": 32, "batch_size": 128})
    raw = {"deterministic": True, "keep_bounds": False}
    if suffix:
        bridge.save(model := tmp_path / "model.safetensors")
        paths = [tmp_path / f"{name}{suffix}" for name in "abc"]
        getattr(a, f"to_{suffix[1:]}")(paths[0], index=False)
        for source, out, way in zip(paths, paths[1:], ("forward", "backward"), strict=False):
            flags = "--direction", way, "--deterministic", "--no-keep-bounds"
            assert cli("translate", model, source, "--out", out, *flags).status == 0
        there, back = map(getattr(pd, f"read_{suffix[1:]}"), paths[1:])
    else:
        back = bridge.sample(there := bridge.sample(a, **raw), "backward", **raw)
    assert [*there] == ["x", "y", "kind", "kind[u]", "kind[v]"]
    assert (there.kind == a.kind).mean() < 0.9 < 0.98 < (back.kind == a.kind).mean()
    np.testing.assert_allclose(back.x, a.x, atol=0.1)
    assert bridge.sample(there, "backward")["kind[u]"].isna().all(), "they would be out of date"
    edited = there.assign(kind=there.kind.map({"u": "v", "v": "u"}))
    expected = bridge.sample(edited[["x", "y", "kind"]], "backward", **raw)
    pd.testing.assert_frame_equal(bridge.sample(edited, "backward", **raw), expected, check_dtype=False)


def test_embeddings_of_the_input_are_renamed(vector_bridge):
    x = blobs(5)[0]
    cells = anndata.AnnData(x, obsm={"X_pca": x[:, :2], "spatial": x[:, 1:]}, uns={"neighbors": {}, "own": 1})
    moved = vector_bridge.sample(cells, seed=0)
    assert ({*moved.obsm}, {*moved.uns}) == ({"input_X_pca", "spatial"}, {"own"})
    np.testing.assert_array_equal(moved.obsm["input_X_pca"], x[:, :2])
    assert ({*cells.obsm}, {*cells.uns}) == ({"X_pca", "spatial"}, {"neighbors", "own"})


@pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")
@pytest.mark.parametrize(
    "container",
    [
        *(
            getattr(scipy.sparse, f"{name}_{kind}")
            for name in ("coo", "dok", "lil", "dia", "bsr")
            for kind in ("matrix", "array")
        ),
        lambda x: torch.tensor(x).to_sparse(),
        lambda x: torch.tensor(x).to_sparse(1),
        lambda x: torch.tensor(x).to_sparse_csr(),
        lambda x: pd.DataFrame(x).astype(pd.SparseDtype(float, 0)),
    ],
)
def test_every_sparse_container_gives_the_dense_result(container, vector_bridge):
    x = blobs(5)[0].clip(0)
    found = vector_bridge.sample(given := container(x), seed=0)
    assert type(found) is type(given)
    dense = getattr(found, "toarray", None) or getattr(found, "sparse", found).to_dense
    np.testing.assert_allclose(dense(), vector_bridge.sample(x, seed=0))


def test_sparse_files_are_read_and_other_sparse_shapes_are_named(tmp_path):
    scipy.sparse.save_npz(tmp_path / "x.npz", matrix := scipy.sparse.csr_matrix(ROWS))
    np.testing.assert_array_equal(read(tmp_path / "x.npz", "x").values[:], ROWS)
    for given in (torch.ones(2, 2, 2).to_sparse(), [*matrix], [*matrix.todok()]):
        with pytest.raises(InputError, match="sparse"):
            read(given, "x")


def test_a_warning_points_at_the_users_line(mixed):
    x = people(20, 0).assign(kind="w")
    calls = (
        mixed.sample,
        mixed.trajectory,
        mixed.kl,
        lambda x: ipmf.fit(*[x.assign(day="1.2.2024")] * 2, **TINY),
    )
    for call in calls:
        with pytest.warns(UserWarning) as caught:
            call(x)
        assert {each.filename for each in caught} == {__file__}


@pytest.mark.parametrize(
    "text", ['"g"\t"x"\n"s0"\t"red"\tNA\n"s1"\t"red"\t1.5\n', "g,x\n\nred,NA\nred,1.5\n"]
)
def test_a_first_row_of_words_and_gaps_is_a_sample(text, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    found = read(tmp_path / "t.csv", "x")
    assert found.columns == ("x",)
    np.testing.assert_array_equal(found.values, [[np.nan], [1.5]])


def test_a_sample_that_holds_the_models_numbered_names_is_no_header(tmp_path):
    counts = np.array([[3, 3, 1], [2, 1, 0], *RANDOM.integers(5, size=(30, 3))])
    bridge = ipmf.fit(pd.DataFrame(counts), pd.DataFrame(counts + 1), **TINY)
    np.testing.assert_array_equal(bridge.encode(written(tmp_path / "t.csv", "", counts)).round(), counts)
