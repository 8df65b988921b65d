"""A table's outputs are rows that its destination could hold, with no flag."""

import json
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from safetensors import safe_open
from scipy.stats import ks_2samp
from support import TINY, prepared

import ipmf
from ipmf.io.inputs import read
from ipmf.tables.marginals import Histograms

BRIEF = TINY | {"iterations": 0, "steps": 8}
LEARNT = BRIEF | {"first_steps": 250, "batch_size": 256, "width": 48}
COPIED = ["id", "day", "note", "zip"]


def patients(count, side):
    """In the target most women recover and most men do not, and `outcome` always repeats `recovered`."""
    random = np.random.default_rng([count, side])
    is_woman = random.random(count) < 0.5
    recovered = random.random(count) < (np.where(is_woman, 0.95, 0.2) if side else 0.5)
    return pd.DataFrame(
        {
            "id": np.arange(count) + 2**60,
            "sex": pd.Categorical(np.where(is_woman, "f", "m")),
            "age": np.where(random.random(count) < 0.3 - 0.2 * side, np.nan, random.normal(50, 10, count)),
            "recovered": recovered,
            "outcome": np.where(recovered, "well", "ill"),
            "visits": random.poisson(1 + side, count).astype(np.int16),
            "cost": (random.lognormal(5, 1, count) * (random.random(count) < 0.6 - 0.3 * side)).round(2),
            "day": random.choice(["2024-01-01", "2024-06-30"], count),
            "note": [f"seen by no. {index}" for index in range(count)],
            "zip": random.choice(["08840", "10115"], count),
        }
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("patients")
    with pytest.warns(UserWarning, match="'day', 'note', 'zip' copied as text"):
        ipmf.fit(patients(900, 0), patients(900, 1), out=out, **LEARNT)
    return out


@pytest.fixture(scope="module")
def moved(run):
    return ipmf.load(run).sample(patients(3000, 0), seed=0)


def test_types_are_kept_and_ids_dates_text_and_codes_are_copied(moved):
    x = patients(3000, 0)
    pd.testing.assert_series_equal(moved.dtypes, x.dtypes)
    pd.testing.assert_frame_equal(moved[COPIED], x[COPIED])


def test_categories_move_with_the_rest_of_their_row(moved):
    shares = moved.groupby("sex", observed=True).recovered.mean()
    np.testing.assert_allclose(shares, [0.95, 0.2], atol=0.08)
    assert (moved.recovered == (moved.outcome == "well")).mean() > 0.97
    assert (moved.recovered == patients(3000, 0).recovered).mean() > 0.8


def test_point_masses_signs_and_decimals_are_the_destinations(moved):
    real = patients(900, 1)
    assert (moved.cost == 0).mean() == pytest.approx((real.cost == 0).mean(), abs=0.03)
    assert (moved.cost >= 0).all() and (moved.visits >= 0).all() and moved.cost.equals(moved.cost.round(2))
    assert max(ks_2samp(moved[name], real[name]).statistic for name in ("cost", "visits")) < 0.04


def test_cells_are_missing_as_often_as_in_the_destination(run, moved):
    back = ipmf.load(run).sample(patients(3000, 1).assign(visits=None), "backward", seed=0)
    for found, side in ((moved, 1), (back, 0)):
        assert found.age.isna().mean() == pytest.approx(patients(900, side).age.isna().mean(), abs=0.03)
        assert found.drop(columns=["age", "visits"]).notna().all(axis=None)
    assert moved.visits.notna().all() and back.visits.isna().all()


def test_raw_values_come_on_request(run):
    raw = ipmf.load(run).sample(patients(300, 0), seed=0, keep_bounds=False)
    assert (raw.visits % 1 != 0).all() and (raw.cost != 0).all()


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_file_gets_what_a_frame_does(run, moved, suffix, tmp_path, cli):
    x, given, out = patients(3000, 0), tmp_path / f"x{suffix}", tmp_path / f"y{suffix}"
    if suffix == ".csv":
        x.assign(recovered=np.where(x.recovered, "TRUE", "FALSE")).to_csv(given, index=False, na_rep="NA")
    else:
        x.to_parquet(given)
    assert cli("translate", run, given, "--out", out).status == 0
    if suffix == ".csv":
        assert {*read(out, "y").layout.labels["recovered"]} == {"TRUE", "FALSE"}
        found = pd.read_csv(out, dtype={"zip": str, "sex": "category", "visits": np.int16})
    else:
        found = pd.read_parquet(out)
    pd.testing.assert_frame_equal(found, moved)


def test_other_containers_and_draws_get_their_categories(run, moved, tmp_path, cli):
    trained, x = ipmf.load(run), patients(3000, 0)[:64]
    assert trained.sample(pa.table(x), seed=0)["outcome"].to_pylist() == [*moved.outcome[:64]]
    assert trained.sample(x.iloc[0], seed=0).outcome == moved.outcome[0]
    x.to_csv(tmp_path / "x.csv", index=False)
    cli("translate", run, tmp_path / "x.csv", "--out", tmp_path / "y.csv", "--draws", 2)
    expected = pd.concat(trained.sample(x, seed=0, draws=2)).outcome
    assert [*pd.read_csv(tmp_path / "y.csv").outcome] == [*expected] != [*moved.outcome[:64]] * 2


def test_an_unknown_level_is_told_and_becomes_a_known_one(run):
    with pytest.warns(UserWarning, match="knows no 'gone' in 'outcome'"):
        y = ipmf.load(run).sample(patients(50, 0).assign(outcome="gone"), seed=0)
    assert {*y.outcome} <= {"well", "ill"}


def test_the_module_and_the_end_of_a_path_agree_with_sample(run):
    trained, x = ipmf.load(run), patients(40, 0)
    expected = trained.sample(x, deterministic=True)
    pd.testing.assert_frame_equal(trained.trajectory(x, [0.5, 1], deterministic=True)[1], expected)

    def as_tensor(rows):
        codes = rows.assign(sex=rows.sex == "m", outcome=rows.outcome == "well")
        return torch.tensor(codes[["age", "visits", "cost", "sex", "recovered", "outcome"]].to_numpy(float))

    found = trained.module(deterministic=True)(as_tensor(x))
    torch.testing.assert_close(found, as_tensor(expected), equal_nan=True, atol=1e-3, rtol=1e-4)


def test_evaluate_shows_the_baselines(run):
    x, y = patients(400, 0), patients(400, 1)
    found = ipmf.evaluate(ipmf.load(run), x, y, max_points=200)["baselines"]["forward"]
    assert found["copying"]["transport_cost"] == 0 and found["copying"]["worst_column"] > 0.2
    assert found["bridge"]["marginal_error"] < found["copying"]["marginal_error"] / 3
    assert max(found[name]["worst_column"] for name in ("bridge", "quantile map")) < 0.18


@pytest.mark.filterwarnings("ignore:.*copied as text")
def test_the_run_says_what_it_took_each_column_for_and_scores_held_out_rows(capsys):
    ipmf.fit(patients(200, 0), patients(200, 1), carry="visits", held_out=16, **BRIEF | {"progress": True})
    log = capsys.readouterr().err
    for line in (
        "Numbers (non-negative, some missing): 'age'",
        "Categories: 'sex', 'outcome'",
        "Booleans: 'recovered'",
        "Copied: 'visits', 'day', 'note', 'zip', 'id'",
        *(f"| backward  | {name}" for name in ("bridge", "mean shift", "quantile map", "Gaussian map")),
    ):
        assert line in log


def test_carried_columns_are_copied_as_they_were_typed(tmp_path, cli, tiny_config, random):
    cells = [["1.50", "12345678901234567891", "5 kg"][index % 3] for index in range(60)]
    table = pd.DataFrame({"x": random.random(60), "account": cells, "kind": ["a", "b"] * 30})
    table.to_csv(path := tmp_path / "t.csv", index=False)
    flags = "--out", tmp_path / "run", "--config", tiny_config, "--carry", "account"
    assert cli("train", path, path, *flags, "--carry", "kind").status == 0
    assert cli("translate", tmp_path / "run", path, "--out", tmp_path / "y.csv").status == 0
    assert pd.read_csv(tmp_path / "y.csv", dtype=str)[["account", "kind"]].equals(table[["account", "kind"]])
    assert "carry: " in cli("train", path, path, *flags).err
    with pytest.raises(ipmf.InputError, match="no column 'acount' to carry"):
        ipmf.fit(table[["x"]], table[["x"]], carry=["acount"], **BRIEF)


@pytest.mark.slow
def test_a_right_marginal_is_left_alone_and_inputs_beyond_training_are_carried_on(random):
    x, y = random.standard_normal((2, 4000, 2))
    trained, far = ipmf.fit(x, y + 2, **BRIEF), np.array([[8.0, -8], [12, -12]])
    np.testing.assert_array_equal(trained.sample(x, seed=0), trained.sample(x, seed=0, keep_bounds=False))
    rounded = ipmf.fit(x.round(), y.round() + 2, **BRIEF)
    for each in (trained, rounded):
        np.testing.assert_allclose(each.sample(far, seed=0, draws=50).mean(0), far + 2, atol=2)


@pytest.mark.slow
def test_a_far_tier_is_data_and_an_outlier_sets_no_scale(random):
    doses, codes = random.choice([0, 1, 2, 500], (2, 800)), random.random((2, 800)) < 0.1
    x, y = (
        pd.DataFrame({"dose": doses[side], "age": np.where(codes[side], -9999, random.normal(40, 10, 800))})
        for side in (0, 1)
    )
    found = ipmf.fit(x, y, **LEARNT).sample(x, seed=0)
    assert (found.dose[x.dose == 500] == 500).mean() > 0.9
    assert (found.age == -9999).mean() == pytest.approx(codes[1].mean(), abs=0.02)
    assert found.age.where(found.age > 0).corr(x.age.where(x.age > 0)) > 0.7
    clean = random.standard_normal((200, 2))
    with pytest.warns(UserWarning, match="holds 1000000 at row 7, column 0"):
        with_outlier = ipmf.fit(np.where(clean == clean[7, 0], 1e6, clean), clean, **BRIEF)
    assert with_outlier.epsilon == pytest.approx(prepared(clean, clean, **BRIEF).settings.epsilon, rel=0.05)


@pytest.mark.slow
def test_a_small_table_is_not_learnt_by_heart(random):
    table, fresh = random.standard_normal((40, 8)), random.standard_normal((500, 8))

    def copies(**settings):
        drawn = ipmf.fit(None, table, **LEARNT | {"first_steps": 400, "width": 64} | settings).generate(
            500, 0
        )
        made, usual = (np.linalg.norm(each[:, None] - table, axis=2).min(1) for each in (drawn, fresh))
        return (made < np.median(usual) / 5).mean()

    assert copies() < 0.02 < 0.1 < copies(smooth=False)


def test_a_model_holds_no_value_of_one_row_alone(tmp_path, random):
    table = pd.DataFrame(
        {
            "income": random.lognormal(10, 1.5, 201) * (random.random(201) < 0.8),
            "debt": -random.lognormal(3, 1, 201),
            "job": ["astronaut", *random.choice(["cook", "clerk"], 200)],
        }
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        trained = ipmf.fit(None, table, **BRIEF)
    trained.export(tmp_path)
    with safe_open(tmp_path / "model.safetensors", "np") as file:
        text, names, numbers = file.metadata()["description"], file.keys(), []
        json.loads(text, parse_float=lambda each: numbers.append(float(each)))
        stored = np.concatenate([numbers, *(file.get_tensor(name).ravel() for name in names)])
    own = table[["income", "debt"]].to_numpy().ravel()
    assert not np.isclose(stored[:, None], own[own != 0], rtol=1e-9, atol=0).any()
    assert "astronaut" not in text + (tmp_path / "README.md").read_text("utf-8")
    rows = trained.generate(500, seed=0)
    assert {*rows.job} == {"cook", "clerk"} and (rows.debt <= 0).all()
    assert (rows.income == 0).mean() == pytest.approx((table.income == 0).mean(), abs=0.06)


def test_a_histogram_has_exact_point_masses_and_follows_the_masses():
    column, masses = np.r_[np.zeros(50), np.arange(100, 150), np.nan], np.r_[np.full(50, 3), np.ones(51)]
    found = Histograms.of(column[:, None], masses, 15)
    assert found.values[:3, 0].tolist() == [0, 0, 101] and found.values[-1, 0] == 148
    assert found.levels[:3, 0].tolist() == [0, 0.75, 0.75] and found.levels[-1, 0] == 1
