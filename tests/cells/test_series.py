"""Several snapshots at uneven times, and the fates of their cells."""

import anndata
import numpy as np
import pandas as pd
import pytest
from support import TINY, blobs, same_weights, two_types

import ipmf
from ipmf import InputError
from ipmf.exact.gaussian import Gaussian, bridge
from ipmf.storage import run_folder

EPSILON, SPREADS = 0.3, {0: 1.0, 1: 2.0, 5: 1.5}
BRIEF = TINY | {"iterations": 0, "steps": 16, "calibrate": False}


@pytest.fixture(scope="module")
def gaussians(tmp_path_factory):
    random, out = np.random.default_rng(0), tmp_path_factory.mktemp("series")
    ipmf.fit_series(
        {t: random.normal(t, SPREADS[t], (20_000, 1)) for t in (5, 0, 1)}, epsilon=EPSILON, out=out, **BRIEF
    )
    return ipmf.load(out / "model.safetensors")


def exact_covariance(early, late):
    """Of the true process at two times. It is Markov, so covariances multiply across a snapshot."""
    if early < 1 < late:
        return exact_covariance(early, 1) * exact_covariance(1, late) / SPREADS[1] ** 2
    first, last = (0, 1) if late <= 1 and early < 1 else (1, 5)
    (s, t), epsilon = ((time - first) / (last - first) for time in (early, late)), EPSILON * (last - first)
    v_0, v_1 = SPREADS[first] ** 2, SPREADS[last] ** 2
    cross = bridge(Gaussian(0, v_0), Gaussian(0, v_1), epsilon).cross.item()
    return (1 - s) * (1 - t) * v_0 + s * t * v_1 + (s + t - 2 * s * t) * cross + epsilon * s * (1 - t)


@pytest.mark.parametrize(("start", "end"), [(0, 5), (1, 3.5), (5, 0.5), (0.5, 3), (4, 2), (1, 1)])
def test_a_series_of_gaussians_has_the_exact_law_from_any_time_to_any_other(gaussians, start, end, random):
    x = random.normal(start, exact_covariance(start, start) ** 0.5, (20_000, 1))
    y = gaussians.sample(x, start=start, end=end, seed=0)
    assert y.mean() == pytest.approx(end, abs=0.06)
    assert y.var() == pytest.approx(exact_covariance(end, end), rel=0.05)
    assert np.cov(x.T, y.T)[0, 1] == pytest.approx(exact_covariance(*sorted([start, end])), rel=0.04)


def test_the_deterministic_map_of_a_series_goes_there_and_back(gaussians):
    x = np.linspace(-1, 2, 9)[:, None]
    y = gaussians.sample(x, 0.5, 3, deterministic=True)
    gain = (exact_covariance(3, 3) / exact_covariance(0.5, 0.5)) ** 0.5
    np.testing.assert_allclose(y, 3 + gain * (x - 0.5), atol=0.06)
    np.testing.assert_allclose(gaussians.sample(y, 3, 0.5, deterministic=True), x, atol=0.02)
    assert (gaussians.times, gaussians.epsilon) == ([0, 1, 5], pytest.approx(EPSILON))
    with pytest.raises(InputError, match="from time 0 to 5, so it does not reach 6"):
        gaussians.sample(x, end=6)


@pytest.fixture
def cells(tmp_path):
    """At day 0 half are of each type. By day 4 the type A has lost a third of its cells to B."""
    parts = [two_types(1500, share, day) for day, share in ((0, 0.5), (1, 0.5), (4, 2 / 3))]
    obs = {
        "day": np.repeat([0, 1, 4], 1500),
        "cell_type": np.where(np.concatenate([p[1] for p in parts]), "B", "=A"),
    }
    found = anndata.AnnData(
        obs=pd.DataFrame(obs, [f"c{i}" for i in range(4500)]),
        obsm={"X_pca": np.vstack([p[0] for p in parts])},
    )
    with anndata.settings.override(allow_write_nullable_strings=True):
        found.write_h5ad(tmp_path / "cells.h5ad")
    return tmp_path / "cells.h5ad"


@pytest.mark.slow
def test_from_one_file_to_a_series_a_translation_and_fates_that_agree_with_pot(cells, cli, tmp_path):
    (tmp_path / "short.toml").write_text("iterations = 0\nfirst_steps = 5\nsteps = 4")
    table, run = f"{cells}:obsm=X_pca", tmp_path / "run"
    assert cli("train", table, "--time", "day", "--out", run, "--config", tmp_path / "short.toml").status == 0
    assert "From time 1 to 4" in cli("info", run).out
    assert (
        "several times in 'day'"
        in cli("translate", run, table, "--start", 1, "--out", tmp_path / "y.h5ad").err
    )
    assert cli("translate", run, table, "--end", 0, "--out", tmp_path / "y.h5ad").status == 0
    moved = anndata.read_h5ad(tmp_path / "y.h5ad")
    assert set(moved.obs.day) == {0}
    assert (moved.obsm["X_pca"][3000:, 0] > 0).mean() == pytest.approx(0.5, abs=0.04)
    done = cli(
        "fates", run, f"{table},day=1", table, "--by", "cell_type", "--draws", 8, "--out", tmp_path / "fates"
    )
    assert done.status == 0, done.err
    for name in ("transitions", "plan"):
        found = pd.read_csv(tmp_path / "fates" / f"{name}.csv", index_col=0)
        assert [*found.index] == [*found.columns] == ["'=A", "B"]
        np.testing.assert_allclose(found, [[2 / 3, 1 / 3], [0, 1]], atol=0.04)
    obs = anndata.read_h5ad(tmp_path / "fates" / "annotated.h5ad").obs
    np.testing.assert_allclose(obs.groupby("cell_type", observed=True).fate_B.mean(), [1 / 3, 1], atol=0.04)


@pytest.mark.slow
def test_a_series_from_a_frame_resumes_exactly_and_keeps_its_labels(tmp_path, random):
    frame = pd.DataFrame(
        {"t": np.repeat([0, 2, 3], 100), "kind": ["a", "b"] * 150, "v": random.normal(size=300)}
    )
    frame["large"] = 1e4 * random.normal(size=300)
    options = TINY | {"time": "t", "condition": "kind"}
    series = ipmf.fit_series(frame, out=tmp_path / "whole", **options)
    with pytest.MonkeyPatch.context() as patch:
        real = ipmf.cells.training.train
        patch.setattr(
            "ipmf.cells.training.train", lambda request: real(request) if request.out.name == "0" else 1 / 0
        )
        with pytest.raises(ZeroDivisionError):
            ipmf.fit_series(frame, out=tmp_path / "parts", **options)
    ipmf.fit_series(frame, out=tmp_path / "parts", **options)
    assert same_weights(*(tmp_path / name / "model.safetensors" for name in ("whole", "parts")))
    moved = series.sample(frame, seed=0)
    pd.testing.assert_frame_equal(moved[["t", "kind"]], frame[["t", "kind"]].assign(t=3), check_dtype=False)
    np.testing.assert_array_equal(moved.v == frame.v, frame.t == 3)
    assert moved.v.std() < 2, "the large column's noise is its own"
    with pytest.raises(InputError, match="times"):
        ipmf.fit_series(frame.replace({"t": {3: 4}}), out=tmp_path / "whole", **options)


@pytest.fixture(scope="module")
def days():
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=300), "day": np.arange(300) % 3})
    return ipmf.fit_series(frame, time="day", **TINY), frame


def test_a_rows_result_depends_on_no_other_rows_time_and_on_no_other_draw(days):
    series, frame = days
    mixed = series.sample(frame, seed=0, draws=3)
    alone = series.sample(frame.assign(day=0), seed=0, draws=2)
    for first, second in zip(mixed, alone, strict=False):
        np.testing.assert_allclose(first.x[frame.day == 0], second.x[frame.day == 0], atol=1e-5)
    assert not np.allclose(mixed[0].x, mixed[1].x)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_file_of_results_says_their_time(days, suffix, tmp_path, cli):
    series, frame = days
    series.save(model := tmp_path / "series.safetensors")
    getattr(frame, f"to_{suffix[1:]}")(source := tmp_path / f"in{suffix}", index=False)
    assert cli("translate", model, source, "--end", 1.5, "--out", tmp_path / f"out{suffix}").status == 0
    found = getattr(pd, f"read_{suffix[1:]}")(tmp_path / f"out{suffix}")
    pd.testing.assert_frame_equal(found, series.sample(frame, end=1.5, seed=0))
    assert set(found.day) == {1.5}


def test_a_time_that_is_a_files_index_is_set_too(days, tmp_path, cli):
    series, frame = days
    series.save(tmp_path / "model.safetensors")
    frame.set_index("day").to_parquet(tmp_path / "in.parquet")
    assert cli("translate", tmp_path, tmp_path / "in.parquet", "--out", tmp_path / "out.parquet").status == 0
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "out.parquet").reset_index(), series.sample(frame, seed=0), check_like=True
    )


def test_a_series_and_fates_warn_as_a_bridge_does(days):
    series, frame = days
    far = frame[frame.day == 0].assign(x=500.0)
    with pytest.warns(UserWarning, match="another scale"):
        series.sample(far)
    with pytest.warns(UserWarning, match="another scale"):
        ipmf.fates(series, far, frame, (None, frame.x > 0), draws=2)


def test_a_series_holds_its_folder_unless_it_is_refused(tmp_path, random):
    x, y = random.normal(size=(2, 50, 2))
    with pytest.raises(InputError, match="belongs to the sdedit start"):
        ipmf.fit_series({0: y, 1: x}, out=tmp_path, strength=0.5, **TINY)
    with run_folder.claim(tmp_path, {}, {}), pytest.raises(InputError, match="Another run"):
        ipmf.fit_series({0: x, 1: y}, out=tmp_path, **TINY)
    ipmf.fit_series({0: x, 1: y}, out=tmp_path, **TINY)
    (tmp_path / "series.json").write_text('{"times": [')
    with pytest.raises(InputError, match=r"series\.json is damaged"):
        ipmf.fit_series({0: x, 1: y}, out=tmp_path, **TINY)


def test_columns_are_matched_by_name_and_times_as_they_are_written(random):
    times = np.float32([0.1, 0.3, 0.7])
    frames = [
        pd.DataFrame({"t": t, "a": random.normal(0, 1, 200), "b": random.normal(50, 1, 200)}) for t in times
    ]
    series = ipmf.fit_series({0.1: frames[0], 0.3: frames[1][["b", "t", "a"]], 0.7: frames[2]}, **TINY)
    assert series.sample(frames[0], seed=0)[["a", "b"]].mean().tolist() == pytest.approx([0, 50], abs=1)
    series = ipmf.fit_series(pd.concat(frames), time="t", **TINY)
    assert series.times == [0.1, 0.3, 0.7]
    row = frames[1].iloc[0]
    pd.testing.assert_series_equal(series.sample(row, end=0.3), row, rtol=1e-6)


@pytest.mark.parametrize(
    ("snapshots", "message"),
    [
        ({0: np.ones((9, 2))}, "from 2 to 64 distinct times"),
        ({"early": np.ones((9, 2)), 1: np.ones((9, 2))}, "must be numbers"),
        ({0: np.eye(2), 1: np.eye(2), 2: np.eye(3)}, "snapshot at time 2 have shape"),
        ({0: np.ones((9, 8, 8)), 1: np.ones((9, 8, 8))}, "holds images"),
        (np.ones((9, 2)), "as a dict"),
    ],
)
def test_mistakes_are_named_before_any_training(snapshots, message):
    with pytest.raises(InputError, match=message):
        ipmf.fit_series(snapshots, minutes=60)


def test_many_draws_take_as_few_network_calls_as_from_a_bridge():
    x, y = blobs(50)
    series, calls = ipmf.fit_series({0: x, 1: y}, **TINY), []
    (model := series._chain.gaps[0]).endpoint(0).network.register_forward_hook(lambda *_: calls.append(1))
    ipmf.Bridge(model).sample(x[:4], draws=100)
    of_bridge = len(calls)
    assert series.sample(x[:4], draws=100).shape == (100, 4, 3) and len(calls) == 2 * of_bridge == 8
