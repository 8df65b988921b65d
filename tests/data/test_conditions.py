"""A bridge for each label or covariate, and samples of unequal mass."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import PHOTO, TINY, blobs, mostly_slow, relative_error, scenes, two_types
from torch import nn

import ipmf
from ipmf import InputError
from ipmf.data.marginal import split
from ipmf.data.sides import growth
from ipmf.exact.gaussian import Coupling, Gaussian, bridge

SHORT = {"iterations": 3, "first_steps": 250, "batch_size": 512, "device": "cpu", "progress": False}
SHORT |= {"simulation_steps": 8, "calibrate": False, "held_out": 64}
X, Y = blobs()
LABELS = np.array(["a", "b"] * 100)


@pytest.mark.slow
def test_each_label_gets_its_own_gaussian_bridge():
    ends = {"a": (0, 1), "b": (0, 2), "c": (3, 1)}  # One source has two targets.
    ends = {label: [Gaussian.random(2, seed, spread=2) for seed in seeds] for label, seeds in ends.items()}
    counts = [(6000, 4000, 5000), (3000, 7000, 5000)]
    sides = [
        np.concatenate(
            [pair[side].sample(n, 10 + side) for pair, n in zip(ends.values(), counts[side], strict=True)]
        )
        for side in (0, 1)
    ]
    trained = ipmf.fit(
        *sides,
        condition=[np.repeat([*ends], each) for each in counts],
        epsilon=1,
        **SHORT | {"iterations": 5},
    )
    for label, pair in ends.items():
        for direction, exact in (("forward", bridge(*pair, 1)), ("backward", bridge(*pair, 1).reversed())):
            x = exact.source.sample(10_000, 5)
            found = Coupling.estimate(x, trained.sample(x, direction, seed=0, condition=label))
            assert relative_error(found.gain, exact.gain) < 0.1
            assert relative_error(found.conditional_covariance, exact.conditional_covariance) < 0.12
            np.testing.assert_allclose(found.target.mean, exact.target.mean, atol=0.15)


@pytest.mark.slow
def test_a_covariate_is_followed_between_its_values(random):
    doses = random.uniform(0, 10, (2, 4000))
    x, y = random.standard_normal((2, 4000, 1))
    trained = ipmf.fit(
        x,
        y + doses[1][:, None] / 2,
        condition=tuple(doses),
        epsilon=0.5,
        **SHORT | {"iterations": 1, "batch_size": 256, "first_steps": 150},
    )
    for dose in (1, 4.5, 9):
        found = trained.sample(x, condition=dose, seed=0)
        assert (found.mean(), found.std()) == pytest.approx((dose / 2, 1), abs=0.15)
    with pytest.warns(UserWarning, match="outside the range"):
        trained.sample(x[:3], condition=20)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["diffusion", "adversarial", "online"])
def test_subfolders_label_images_for_every_solver(solver, tmp_path, random):
    for side, levels in (("source", (128, 128)), ("target", (40, 215))):
        for label, level in zip(("dark", "light"), levels, strict=True):
            (tmp_path / side / label).mkdir(parents=True)
            for index, noise in enumerate(random.integers(-20, 20, (20, 8, 8))):
                Image.fromarray((level + noise).astype(np.uint8)).save(
                    tmp_path / side / label / f"{index}.png"
                )
    settings = TINY | {
        "first_steps": 240 if solver == "online" else 80,
        "batch_size": 16,
        "solver": solver,
        "epsilon": 0.1,
    }
    trained = ipmf.fit(tmp_path / "source", tmp_path / "target", condition="subfolder", **settings)
    means = np.stack(trained.sample(tmp_path / "source", seed=0)).reshape(2, -1).mean(1)
    np.testing.assert_allclose(means, (40, 215), atol=30)


@pytest.mark.slow
def test_photos_follow_their_label():
    labels = np.arange(24) % 2
    x, y = scenes(24, 0, (40, 40)), scenes(24, 1, (40, 40)) + 0.3 * (labels[:, None, None, None] - 0.5)
    trained = ipmf.fit(
        x,
        y.clip(0, 1),
        condition=(labels, labels),
        **PHOTO | {"first_steps": 150, "size": 16, "iterations": 0, "batch_size": 64},
    )
    darker, lighter = (trained.sample(x, condition=label, seed=0).mean() for label in (0, 1))
    assert lighter - darker == pytest.approx(0.3, abs=0.12)


def test_a_column_is_the_condition_on_the_command_line_and_passes_through(cli, tmp_path, random):
    for name, shift in (("a", 0), ("b", 6)):
        batch = random.integers(1, 3, 400)
        values = random.standard_normal(400) + shift * (batch - 1.5)
        pd.DataFrame({"batch": batch, "value": values, "mass": 1.5}).to_csv(
            tmp_path / f"{name}.csv", index=False
        )
    (tmp_path / "short.toml").write_text("iterations = 0\nfirst_steps = 80\nbatch_size = 128")
    train = (
        "train",
        tmp_path / "a.csv",
        tmp_path / "b.csv",
        "--out",
        tmp_path / "run",
        "--config",
        tmp_path / "short.toml",
    )
    assert "the labels '1', '2', in 'batch'" in cli(*train, "--condition", "batch", "--weights", "mass").err
    assert "source's weights" in cli(*train, "--condition", "batch").err
    given = pd.read_csv(tmp_path / "a.csv")
    for flags, expected in (((), (-3, 3)), (("--condition", 2), (3, 3))):
        assert (
            cli("translate", tmp_path / "run", tmp_path / "a.csv", "--out", tmp_path / "y.csv", *flags).status
            == 0
        )
        found = pd.read_csv(tmp_path / "y.csv")
        np.testing.assert_array_equal(found.mass, given.mass)
        np.testing.assert_array_equal(found.batch, flags[1] if flags else given.batch)
        np.testing.assert_allclose(found.groupby(given.batch).value.mean(), expected, atol=0.4)


def test_every_way_of_sampling_takes_the_condition(tmp_path):
    y = Y + 10 * (LABELS == "b")[:, None]
    ipmf.fit(X, y, condition=(LABELS, LABELS), out=tmp_path, **TINY | {"first_steps": 100, "batch_size": 64})
    trained, x = ipmf.load(tmp_path, device="cpu"), torch.tensor(X).float()
    each = {label: trained.sample(x, deterministic=True, condition=label) for label in "ab"}
    assert (each["b"] - each["a"]).mean() > 1
    mixed = trained.sample(x, deterministic=True, condition=LABELS, batch_size=64)
    torch.testing.assert_close(mixed[1::2], each["b"][1::2], atol=1e-3, rtol=0)
    torch.testing.assert_close(
        trained.module(deterministic=True, condition="b")(x), each["b"], atol=1e-3, rtol=0
    )
    drawn = trained.sample(x, draws=3, seed=0, condition=LABELS)
    torch.testing.assert_close(
        drawn[0], trained.trajectory(x, [1], seed=0, condition=LABELS)[0], atol=1e-3, rtol=0
    )
    assert (trained.sde(condition="b").f(0, x) - trained.sde(condition="a").f(0, x)).mean() > 1
    costs = [
        ipmf.evaluate(trained, X, y, condition=c, max_points=20)["forward"]["transport_cost"]["bridge"]
        for c in "ab"
    ]
    assert costs[0] < costs[1]
    for call, message in (
        (lambda: trained.sample(x), "Give the condition.*'a', 'b'"),
        (lambda: trained.sample(x, condition="c"), "no label 'c'. It knows 'a', 'b'"),
        (lambda: trained.sample(x, condition=LABELS[:9]), "one value for each of the 200"),
        (trained.module, "Give one value"),
    ):
        with pytest.raises(InputError, match=message):
            call()


def test_generation_from_noise_by_label(cli, tmp_path):
    y = pd.DataFrame(X + 10 * (LABELS == "b")[:, None], columns=[*"pqr"]).assign(arm=LABELS)
    prior = ipmf.fit(None, y, condition="arm", **TINY | {"first_steps": 150, "batch_size": 64, "width": 32})
    assert prior.generate(2, condition="b").arm.tolist() == ["b", "b"]
    means = prior.generate(400, 0, condition=np.tile(LABELS, 2)).groupby("arm").mean()
    assert means.mean(axis=1).tolist() == pytest.approx([0, 10], abs=1)
    prior.save(tmp_path / "model.safetensors")
    for name in ("new.csv", "new.npy"):
        assert (
            cli("generate", tmp_path, "--count", 2, "--condition", "b", "--out", tmp_path / name).status == 0
        )
    pd.testing.assert_frame_equal(
        found := pd.read_csv(tmp_path / "new.csv"), prior.generate(2, 0, condition="b")
    )
    np.testing.assert_allclose(np.load(tmp_path / "new.npy"), found[[*"pqr"]])


def test_stray_cells_do_not_spoil_the_estimated_growth():
    (x, types), (y, _) = two_types(600, 0.25, 0), two_types(600, 0.25, 1)
    x, target = torch.tensor(np.vstack([x, np.full((8, 5), 25.0)])), torch.tensor(y)
    masses = growth(lambda rows: x[rows], len(x), split(lambda rows, extent="crop": target[rows], len(y), 1))
    assert masses[600:].max() < 1e-3
    assert masses[:600][types].sum() / masses.sum() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("failure", ["warning", "wrong plan"])
def test_a_failed_estimate_of_growth_is_not_used(monkeypatch, failure):
    def solve(a, b, *_, **__):
        if failure == "warning":
            warnings.warn("Numerical errors at iteration 0", stacklevel=1)
        return np.outer(a, b) * (1 if failure == "warning" else 0.5)

    monkeypatch.setattr("ot.unbalanced.sinkhorn_unbalanced", solve)
    with pytest.raises(ipmf.TrainingError, match="Growth could not be estimated"):
        ipmf.fit(X, Y, weights="unbalanced", **TINY)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"condition": (LABELS, ["a"] * 200)}, "target has no sample labelled 'b'. Its labels are 'a'"),
        ({"condition": (LABELS, None)}, "target has no condition"),
        ({"condition": (LABELS, [None, *LABELS[1:]])}, "Sample 0 of target .* has no condition"),
        ({"condition": "type"}, "no column 'type'"),
        ({"condition": LABELS}, "as a pair"),
        ({"condition": (X[:, 0], X[:, 0] + 99)}, "do not overlap"),
        ({"condition": (LABELS, LABELS), "network": nn.Bilinear(3, 3, 3)}, "keyword condition"),
        ({"condition": (LABELS, LABELS), "start": "sdedit"}, "goes with none"),
        ({"weights": (-np.ones(200), None)}, "must not be negative"),
        ({"condition": (LABELS, LABELS), "weights": (1.0 * (LABELS == "a"), None)}, "label 'b' has weight"),
        ({"weights": (LABELS, None)}, "must be numbers"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        ipmf.fit(X, Y, **TINY | options)


def test_labels_stay_with_their_rows_when_an_absurd_one_is_left_out():
    x, y = X.copy(), Y + 20 * (LABELS == "b")[:, None]
    x[0, 0], y[0, 0] = 1e9, 1e9
    trained = ipmf.fit(x, y, condition=(LABELS, LABELS), **TINY | {"first_steps": 100, "batch_size": 64})
    assert trained.sample(X, condition="b", seed=0).mean() == pytest.approx(24, abs=3)


def test_a_draw_holds_each_sample_as_often_as_its_mass_asks():
    torch.manual_seed(0)
    masses = np.array([0, 1, 2, 3, 4.0])
    marginal = split(lambda rows, extent="crop": torch.tensor(rows), 5, 0, masses)
    assert marginal.draw(100).bincount().tolist() == [0, 10, 20, 30, 40]


@pytest.mark.slow
def test_weighted_samples_give_the_bridge_of_the_same_samples_repeated(random):
    x, y = random.standard_normal((2, 8000, 1))
    counts = np.round(8 * np.exp(-(x[:, 0] ** 2) / 2)).astype(int)  # They make the source N(0, 1/2).
    exact, fresh = (
        bridge(Gaussian(0, 0.5), Gaussian(0, 1), 0.5),
        0.5**0.5 * random.standard_normal((20_000, 1)),
    )
    for source, weights in ((x, (counts, None)), (x.repeat(counts, 0), None)):
        found = Coupling.estimate(
            fresh, ipmf.fit(source, y, weights=weights, epsilon=0.5, **TINY).sample(fresh, seed=0)
        )
        assert found.gain == pytest.approx(exact.gain, rel=0.06), "without the weights it is 27% less"
        assert found.conditional_covariance == pytest.approx(exact.conditional_covariance, rel=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("given", ["nothing", "weights", "unbalanced", "labels"])
def test_two_types_that_grow_unequally_keep_their_type(given, capsys):
    (x, types), (y, later) = two_types(2000, 0.5, 0), two_types(2000, 0.85, 1)
    options = {
        "weights": {"weights": (np.where(types, 0.85 / 0.5, 0.15 / 0.5), None)},
        "unbalanced": {"weights": "unbalanced"},
        "labels": {"condition": (types, later)},
    }.get(given, {})
    trained = ipmf.fit(x, y, **SHORT | {"iterations": 0, "first_steps": 120, "progress": True} | options)
    fresh, types = two_types(2000, 0.5, 2)
    changed = (
        trained.sample(fresh, seed=0, condition=types if given == "labels" else None)[:, 0] > 0
    ) != types
    assert changed[~types].mean() == pytest.approx(
        0.7 if given == "nothing" else 0, abs=0.05 if given == "nothing" else 0.03
    )
    assert changed[types].mean() < 0.03
    assert ("from one well-separated cluster to another" in capsys.readouterr().err) == (given == "nothing")


@pytest.mark.parametrize("values", mostly_slow([["a", "b"], [1, 2], [False, True], [0.5, 2.5]]))
def test_outputs_name_the_condition_that_they_were_given(values, tmp_path, cli):
    frame = pd.DataFrame({"value": np.linspace(0, 1, 40), "kind": values * 20})
    trained = ipmf.fit(frame, frame, condition="kind", out=tmp_path / "run", **TINY)
    series = ipmf.fit_series({0: frame, 1: frame}, condition="kind", **TINY)
    frame.to_csv(tmp_path / "x.csv", index=False)
    cli(
        "translate",
        tmp_path / "run",
        tmp_path / "x.csv",
        "--out",
        tmp_path / "y.csv",
        "--condition",
        values[1],
    )
    for found in (
        *(each.sample(frame, condition=values[1]) for each in (trained, series)),
        pd.read_csv(tmp_path / "y.csv"),
    ):
        assert found.kind.tolist() == [values[1]] * 40 and found.kind.dtype == frame.kind.dtype
    assert frame.kind.tolist() == trained.sample(frame).kind.tolist() == [*values] * 20


@pytest.mark.slow
def test_a_covariates_range_is_no_rows_own_value_but_an_earlier_runs_stands(tmp_path, monkeypatch):
    incomes = (np.linspace(12345.5, 87654.5, len(X)),) * 2
    assert ipmf.fit(X, Y, condition=incomes, **TINY)._model.conditions.range == (12000, 88000)
    with monkeypatch.context() as released:
        released.setattr("ipmf.data.conditions.rounded_outwards", lambda *ends, digits: ends)
        ipmf.fit(X, Y, condition=incomes, out=tmp_path / "run", **TINY)
        series = partial(
            ipmf.fit_series, {0: X, 1: Y}, condition=dict(enumerate(incomes)), out=tmp_path / "series"
        )
        series(**TINY)
    longer = TINY | {"iterations": 2}
    assert len(ipmf.fit(X, Y, condition=incomes, out=tmp_path / "run", **longer).history) == 3
    assert len(series(**longer)._chain.gaps[0].history) == 3
    with pytest.raises(ipmf.InputError, match="source's condition"):
        ipmf.fit(X, Y, condition=(incomes[0] / 1000,) * 2, out=tmp_path / "run", **longer)
