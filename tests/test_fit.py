"""What `fit` takes, and what it refuses before any training."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from support import TINY, blobs, mostly_slow, prepared, squares
from torch import nn
from torch.utils.data import TensorDataset

import ipmf
from ipmf import InputError
from ipmf.model import Model
from ipmf.solvers import SOLVERS
from ipmf.starts import START_NAMES
from ipmf.training.phases import Learner

X, Y = blobs()


class Small(nn.Module):
    def __init__(self, width=3):
        super().__init__()
        self.layer = nn.Linear(4, width)

    def forward(self, x, t):
        return self.layer(torch.cat([x, t[:, None]], dim=1))


@pytest.mark.parametrize(
    "data",
    [(X, Y), pytest.param((squares(0), squares(1)), marks=pytest.mark.slow)],
    ids=["vectors", "images"],
)
@pytest.mark.parametrize("start", START_NAMES)
@pytest.mark.parametrize("solver", mostly_slow(SOLVERS))
def test_every_solver_and_start_survives_saving(solver, start, data, tmp_path):
    if start == "colour" and data[0] is X:
        with pytest.raises(InputError, match="colour start is not for vectors"):
            ipmf.fit(*data, solver=solver, start=start, **TINY)
        return
    if start == "potential" and (data[0] is X or solver == "adversarial"):
        with pytest.raises(InputError, match="potential is for vectors"):
            ipmf.fit(*data, solver=solver, start=start, **TINY)
        return
    own = {"sdedit": {"edits": 32}, "pairs": {"pairs": data}}.get(start, {})
    own |= {} if start in ("ot", "pairs") else {"refine": False}  # The refiner depends on no other start.
    bridge = ipmf.fit(*data, solver=solver, start=start, **TINY | own)
    bridge.save(tmp_path / "a.safetensors")
    loaded = ipmf.load(tmp_path / "a.safetensors", device="cpu")
    assert (loaded.epsilon, loaded.history) == (bridge.epsilon, bridge.history)
    for direction, x in zip(("forward", "backward"), data, strict=True):
        np.testing.assert_array_equal(
            loaded.sample(x, direction, seed=0), bridge.sample(x, direction, seed=0)
        )


def test_each_network_learns_real_ends_from_the_others_simulation(monkeypatch):
    simulated, fitted, simulate, step = [], [], Model.simulate, Learner.step

    def noting_simulate(model, x, origin, *rest, **keywords):
        y = simulate(model, x, origin, *rest, **keywords)
        simulated.append((origin, {tuple(row) for row in torch.cat([y, x], 1).tolist()}))
        return y

    def noting_step(learner, batches, *rest):
        x_0, x_1 = batches[0].x_0, batches[0].x_1
        fitted.append((simulated[-1], {tuple(row) for row in torch.cat([x_0, x_1], 1).tolist()}, x_1))
        return step(learner, batches, *rest)

    monkeypatch.setattr(Model, "simulate", noting_simulate)
    monkeypatch.setattr(Learner, "step", noting_step)
    model = ipmf.fit(X, Y, smooth=False, **TINY | {"iterations": 2})._model
    later = fitted[2 * TINY["first_steps"] :]
    assert [origin for (origin, _), _, _ in later] == [1, 1, 1, 0, 0, 0] * 2
    for (origin, made), pairs, x_1 in later:
        assert pairs <= made
        assert (x_1[:, None] == model.space.encode((X, Y)[origin])).all(2).any(1).all()


def test_all_kinds_of_input_train_alike(tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.savetxt(tmp_path / "x.csv", X, delimiter=",")
    expected = ipmf.fit(X, Y, **TINY).sample(X, seed=0)
    for source in (
        torch.tensor(X),
        X.tolist(),
        TensorDataset(torch.tensor(X), torch.zeros(200)),
        tmp_path / "x.npy",
        str(tmp_path / "x.csv"),
    ):
        np.testing.assert_array_equal(ipmf.fit(source, Y, **TINY).sample(X, seed=0), expected)


@pytest.mark.slow
def test_datasets_of_images_train_alike():
    x, y = squares(0), squares(1)
    expected = ipmf.fit(x, y, **TINY).sample(x, seed=0)
    for source in (
        [Image.fromarray(image) for image in x],
        TensorDataset(torch.from_numpy(x).permute(0, 3, 1, 2)),
    ):
        np.testing.assert_array_equal(ipmf.fit(source, y, **TINY).sample(x, seed=0), expected)


@pytest.mark.slow
def test_a_seed_fixes_a_run_of_callables_and_leaves_the_global_generators_alone():
    def result(seed):
        bridge = ipmf.fit(lambda n: torch.randn(n, 3), lambda n: np.random.randn(n, 3), seed=seed, **TINY)
        return bridge.sample(X, seed=0)

    before = torch.get_rng_state()
    assert np.array_equal(result(1), result(1))
    assert not np.array_equal(result(1), result(2))
    assert torch.get_rng_state().equal(before)


def test_the_default_epsilon_scales_with_the_data():
    plain, scaled = (prepared(unit * X, unit * Y + 7, **TINY).settings.epsilon for unit in (1, 100))
    assert scaled == pytest.approx(100**2 * plain)


def test_a_start_of_ones_own_sees_source_then_target_in_its_units():
    def shift(x_0, x_1):
        assert x_0.mean() < 2 < x_1.mean()
        return x_0, x_0 - 3

    settings = TINY | {"iterations": 0, "first_steps": 150, "batch_size": 64, "width": 32, "steps": 16}
    bridge = ipmf.fit(X, Y, start=shift, epsilon=0.5, **settings)
    assert (bridge.sample(X, seed=0, keep_bounds=False) - X).mean() == pytest.approx(-3, abs=0.5)


def test_a_start_that_sorts_its_pairs_does_not_skew_a_small_pool(monkeypatch):
    def by_first_column(x_0, x_1):
        return x_0[x_0[:, 0].argsort()], x_1[x_1[:, 0].argsort()]

    seen, step = [], Learner.step
    monkeypatch.setattr(
        Learner, "step", lambda *arguments: seen.append(arguments[1][0].x_1) or step(*arguments)
    )
    settings = TINY | {"iterations": 0, "first_steps": 1, "batch_size": 32}
    space = ipmf.fit(X, Y, start=by_first_column, **settings)._model.space
    assert space.decode(seen[0])[:, 0].mean() == pytest.approx(4, abs=1), "the lowest quarter averages 1.5"


def test_a_network_of_ones_own(tmp_path):
    mine = Small()
    weights = mine.layer.weight.clone()
    bridge = ipmf.fit(X, Y, network=mine, out=tmp_path, **TINY)
    assert mine.layer.weight.equal(weights)
    np.testing.assert_array_equal(
        ipmf.load(tmp_path, device="cpu", network=Small()).sample(X, seed=0), bridge.sample(X, seed=0)
    )
    with pytest.raises(InputError, match=r"network=\.\.\."):
        ipmf.load(tmp_path)
    with pytest.raises(InputError, match="do not fit"):
        ipmf.load(tmp_path, network=Small(5))


def test_a_solver_of_ones_own(tmp_path):
    class Mine(ipmf.DiffusionSolver):
        def losses(self, endpoint, critic, batch, steps, warming):
            return super().losses(endpoint, critic, replace(batch, x_1=batch.x_0 + 1), steps, warming)

    settings = TINY | {"iterations": 0, "first_steps": 100, "batch_size": 64, "calibrate": False}
    ipmf.fit(X, X, epsilon=0.1, solver=Mine(), out=tmp_path, **settings)
    raw = ipmf.load(tmp_path, solver=Mine()).sample(X, seed=0, keep_bounds=False)
    assert (raw - X).mean() == pytest.approx(1, abs=0.2)
    with pytest.raises(InputError, match="needs the solver"):
        ipmf.load(tmp_path)


def test_flat_and_constant_data():
    y = ipmf.fit(X[:, 0], np.full(50, 3.0), **TINY).sample(X[:, 0], steps=32, seed=0)
    assert y.shape == (200,)
    np.testing.assert_allclose(y, 3, atol=0.2)


def with_nan(array):
    array = array.astype(float)
    array[7, 1] = np.nan
    return array


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": "no/such/place"}, "does not exist"),
        ({"source": X[:, :2]}, r"\(3,\).*\(2,\)"),
        ({"source": squares(0)}, "holds images, but target holds vectors"),
        ({"source": squares(0), "target": squares(1, size=16)}, "12 x 12.*16 x 16.*--size"),
        (
            {"target": np.nan_to_num(with_nan(Y), nan=np.inf)},
            "target holds an infinite value at row 7, column 1",
        ),
        ({"source": with_nan(squares(0)), "target": squares(1)}, "image 7 of source holds NaN"),
        ({"source": X[:1]}, "at least two"),
        ({"source": X.astype(str)}, "real numbers"),
        ({"source": [[1, 2, 3], [1, 2]]}, "one shape"),
        ({"source": iter(X)}, "Pass a path"),
        ({"source": lambda n: X}, "asked for"),
        ({"epsilonn": 1}, "Did you mean 'epsilon'"),
        ({"epsilon": 0}, "epsilon must be"),
        ({"epsilon": float("nan")}, "epsilon must be"),
        ({"minutes": 1}, "one or the other"),
        ({"iterations": 1.5}, "whole number"),
        ({"anchor": 1}, "below 1"),
        ({"size": 32}, "for images"),
        ({"solver": "magic"}, "Unknown solver"),
        ({"start": "idenity"}, "Did you mean 'identity'"),
        ({"start": lambda x: x}, "two arguments"),
        ({"start": lambda a, b: (a, b[:, :1])}, "returned shape"),
        ({"network": Small(5)}, "returned torch.Size"),
        ({"network": nn.Linear(3, 3)}, r"network\(x, t\)"),
        ({"strength": 0.5}, "belongs to the sdedit start"),
        ({"start": "sdedit", "strength": 2}, "at most 1"),
        ({"start": "sdedit", "prior": "a/b"}, "prior is for images"),
        ({"start": "pairs"}, "needs your pairs"),
        ({"pairs": (X, Y[:5])}, "one of each"),
        ({"pairs": (X, Y), "start": "ot"}, "start of their own"),
        ({"pairs": X}, r"\(inputs, outputs\)"),
        ({"warm_up": 0.5}, "belongs to the adversarial"),
        ({"solver": "adversarial", "simulation_steps": 9}, "always takes its 4 steps"),
        ({"solver": "adversarial", "network": Small()}, r"network\(x, t, latent\)"),
        ({"schedule": "ipf"}, "Unknown schedule"),
        ({"init": 3}, "Give a Bridge"),
        ({"init": "no/such/model"}, "does not exist"),
        ({"held_out": 200}, "cannot be held out"),
        ({"accumulate": 8}, "parts of at least 2"),
        ({"device": "abacus"}, "cannot be used"),
        ({"sampler": "torchsde:srk", "steps": 3}, "multiple of 2"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(arguments, message, tmp_path):
    with pytest.raises(InputError, match=message):
        ipmf.fit(**{"source": X, "target": Y, "out": tmp_path / "run"} | TINY | arguments)
    assert not (tmp_path / "run").exists()
