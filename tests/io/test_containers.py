"""Whatever has names is matched by name, and gets back what travelled with it."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from support import TINY, squares

import ipmf
from ipmf import InputError
from ipmf.exact import discrete, gaussian
from ipmf.io.inputs import read
from ipmf.sampling.samples import warn_of

FRAME = pd.DataFrame(np.random.default_rng(0).normal([0, 10, 20], 1, (60, 3)), columns=[*"abc"])
SHUFFLED = FRAME[[*"cab"]]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("containers") / "model.safetensors"
    ipmf.fit(FRAME, FRAME + 1, **TINY).save(path)
    return path


@pytest.fixture(scope="module")
def bridge(model):
    return ipmf.load(model)


def cells_of(frame):
    types = ["CD4-positive, alpha-beta T cell", "B cell", "NK/T"] * 20
    obs = pd.DataFrame({"day": np.repeat([5.0, 11.5], 30), "type": types}, [f"c{i}" for i in range(60)])
    cells = anndata.AnnData(frame.to_numpy(), obs, pd.DataFrame({"symbol": [*"pqr"]}, frame.columns))
    cells.obsm["spatial"], cells.uns["donor"] = frame.to_numpy()[:, :2], "one"
    return cells


@pytest.mark.parametrize(
    ("container", "as_frame"),
    [
        (SHUFFLED.rename(columns=str.upper), lambda y: y.rename(columns=str.lower)),
        (SHUFFLED.to_dict("list"), pd.DataFrame),
        (SHUFFLED.to_dict("records"), pd.DataFrame),
        ([row for _, row in SHUFFLED.iterrows()], pd.DataFrame),
        (list(SHUFFLED.itertuples(index=False)), pd.DataFrame),
        ({name: torch.tensor(SHUFFLED[name], requires_grad=True) for name in SHUFFLED}, pd.DataFrame),
        (SHUFFLED.to_records(index=False)[0], pd.DataFrame),
        (SHUFFLED.to_records(index=False), pd.DataFrame),
        (pa.table(SHUFFLED), lambda y: y.to_pandas()),
        (cells_of(SHUFFLED), lambda y: y.to_df()),
        (SHUFFLED.iloc[0], lambda y: y.to_frame().T),
    ],
)
def test_names_are_matched_in_every_container(bridge, container, as_frame):
    found = as_frame(bridge.sample(container, seed=0))
    assert list(found) == [*"cab"]
    np.testing.assert_allclose(
        found[[*"abc"]], bridge.sample(FRAME.to_numpy(), seed=0)[: len(found)], atol=1e-4
    )


def test_a_row_with_words_keeps_them(bridge):
    found = bridge.sample(SHUFFLED.assign(firm="3K").iloc[0], seed=0)
    assert (found["firm"], found["b"]) == (
        "3K",
        pytest.approx(bridge.sample(FRAME, seed=0)["b"][0], abs=1e-4),
    )


def test_duplicate_names_are_kept_apart_or_refused():
    with pytest.warns(UserWarning, match="not unique"):
        x, y = (cells_of(FRAME.set_axis([*names], axis=1)) for names in ("att", "tta"))
    np.testing.assert_allclose(ipmf.fit(x, x, **TINY).sample(x.X, seed=0).mean(0), [0, 10, 20], atol=0.5)
    with pytest.raises(InputError, match="'t' names more than one"):
        ipmf.fit(x, y, **TINY)


def test_case_counts_where_it_tells_columns_apart():
    frame = FRAME.set_axis(["t", "T", "c"], axis=1)
    found = ipmf.fit(frame, frame[["T", "t", "c"]], **TINY).sample(frame, seed=0)
    np.testing.assert_allclose(found.mean(), [0, 10, 20], atol=0.5)


def test_a_dataset_of_dicts(image_bridge):
    images = squares(0)
    with pytest.warns(UserWarning, match="only 'image' is used"):
        found = image_bridge.sample([{"label": 1, "mask": x, "image": x} for x in images], seed=0)
    np.testing.assert_array_equal(found, image_bridge.sample(images, seed=0))
    with pytest.raises(InputError, match="any of 'A', 'B' may be the sample"):
        image_bridge.sample([{"A": x, "B": x} for x in images])


def test_parquet_keeps_types_and_the_index(model, bridge, tmp_path, cli):
    frame = SHUFFLED.assign(day=pd.date_range("2024-01-01", periods=60)).set_axis(
        [f"r{i}" for i in range(60)]
    )
    frame.to_parquet(tmp_path / "in.parquet")
    for name in ("out.parquet", "out.csv"):
        assert cli("translate", model, tmp_path / "in.parquet", "--out", tmp_path / name).status == 0
    expected = frame.assign(**bridge.sample(frame[[*"abc"]], seed=0))
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), expected)
    as_text = pd.read_csv(tmp_path / "out.csv", index_col=0, parse_dates=["day"])
    pd.testing.assert_frame_equal(as_text, expected, check_names=False, check_dtype=False)


def test_a_folder_of_parquet_parts_is_one_table(model, tmp_path, cli):
    FRAME.assign(part=["p", "q"] * 30).to_parquet(tmp_path / "table", partition_cols="part")
    (tmp_path / "table" / "_SUCCESS").touch()
    np.testing.assert_array_equal(read(tmp_path / "table", "x").values, pd.concat([FRAME[::2], FRAME[1::2]]))
    assert cli("translate", model, tmp_path / "table", "--out", tmp_path / "y.parquet").status == 0
    assert pd.read_parquet(tmp_path / "y.parquet").part.tolist() == ["p"] * 30 + ["q"] * 30


def test_masked_arrays_in_a_list_are_refused(bridge, image_bridge):
    for model, x in ((bridge, FRAME.to_numpy()), (image_bridge, squares(0))):
        with pytest.raises(InputError, match="masked values"):
            model.sample([x[0], np.ma.masked_equal(x[1], x[1].max())])


@pytest.mark.filterwarnings("ignore")
def test_a_result_that_its_type_cannot_hold_is_refused():
    x = FRAME.to_numpy()
    with pytest.raises(InputError, match=r"overflow float16\. Pass it as float64"):
        ipmf.fit(x, x + 1e5, **TINY).sample(np.float16(x))


def test_a_datasets_random_transforms_are_drawn_afresh(pixel_bridge):
    class Dimmed(torch.utils.data.TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0] * torch.rand(())

    load = pixel_bridge._model.space.loader(read(Dimmed(torch.ones(2, 3, 12, 12)), "x"), 0)
    assert len({float(load(np.array([0])).mean()) for _ in range(3)}) == 3


def test_no_warning_is_dropped():
    notices = [f"notice {number}" for number in range(9)]
    with pytest.warns(UserWarning) as caught:
        warn_of(notices * 2)
    assert [str(each.message) for each in caught] == notices


def test_annotations_reach_the_output_and_an_embedding_its_key(model, bridge, tmp_path, cli):
    cells, path, out = cells_of(SHUFFLED), tmp_path / "in.h5ad", tmp_path / "out.h5ad"
    cells.obsm["X_pca"] = FRAME.set_axis(cells.obs_names)
    cells.write_h5ad(path)
    expected = bridge.sample(FRAME[:30], seed=0)
    for selector, result in (("", lambda y: y.to_df()), (",obsm=X_pca", lambda y: y.obsm["X_pca"])):
        said = cli("translate", model, f"{path}:day=5{selector}", "--out", out).err
        found = anndata.read_h5ad(out)
        np.testing.assert_allclose(result(found)[[*"abc"]], expected)
        pd.testing.assert_frame_equal(found.obs, cells.obs[:30])
        pd.testing.assert_frame_equal(found.var, cells.var)
        np.testing.assert_array_equal(found.obsm["spatial"], cells.obsm["spatial"][:30])
        assert (found.uns, "X not copied" in said) == ({"donor": "one"}, bool(selector))
    assert (
        "obs, var, obsm, uns not copied" in cli("translate", model, path, "--out", tmp_path / "out.csv").err
    )


@pytest.mark.parametrize(
    ("selector", "rows"),
    [
        ("day=5", range(30)),
        ("day=11.50", range(30, 60)),
        ("type=CD4-positive, alpha-beta T cell,day=5.0", range(0, 30, 3)),
        ("type=b cell, type=NK/T", [row for row in range(60) if row % 3]),
    ],
)
def test_selectors(tmp_path, selector, rows):
    cells_of(FRAME).write_h5ad(tmp_path / "c.h5ad")
    np.testing.assert_array_equal(read(f"{tmp_path}/c.h5ad:{selector}", "x").values, FRAME.iloc[rows])


def test_an_embedding_is_read_without_x_and_suggested_when_forgotten(tmp_path):
    cells, path = cells_of(FRAME), tmp_path / "c.h5ad"
    cells.write_h5ad(path)
    bridge = ipmf.fit(f"{path}:obsm=spatial", f"{path}:obsm=spatial", **TINY)
    for forgetful, hint in ((f"{path}:day=5", "c.h5ad:obsm=spatial,day=5"), (cells, r"x.obsm\['spatial'\]")):
        with pytest.raises(InputError, match=f"Did you mean .*{hint}"):
            bridge.sample(forgetful)
    with h5py.File(path, "r+") as file:
        file["X"].attrs["encoding-type"] = "unreadable"
    np.testing.assert_array_equal(read(f"{path}:obsm=spatial", "x").values, cells.obsm["spatial"])


def test_exact_answers_take_tensors_and_match_names():
    x, y = torch.tensor([[0.0], [1]], requires_grad=True), torch.tensor([[3.0], [2]]).bfloat16()
    assert discrete.exact_plan(x, y).transport_cost == 2
    assert gaussian.Gaussian(x[1], y[1:]).covariance == 2
    assert discrete.exact_plan(FRAME, SHUFFLED).transport_cost == 0


@pytest.mark.parametrize(("shape", "layout"), [((3,), None), ((1, 16), "n c l")])
def test_a_dataset_of_vectors_is_drawn_afresh_too(shape, layout):
    class Jittered(torch.utils.data.TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0] + torch.randn(shape)

    def start(x_0, x_1):
        seen.extend(x_1.flatten(1)[:, 0].tolist())
        return x_0, x_1

    seen, side = [], Jittered(torch.zeros(20, *shape))
    ipmf.fit(side, side, start=start, layout=layout, **TINY | {"iterations": 0})
    assert len(set(seen)) == len(seen) > 3 * 20 and np.std(seen) == pytest.approx(1, abs=0.25)
