"""What sets the solvers apart, and beginning one from another's model."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import TINY, blobs, mostly_slow, squares
from torch import nn

import ipmf
from ipmf import InputError
from ipmf.model import Model
from ipmf.nn.critics import VectorCritic
from ipmf.nn.mlp import MLP
from ipmf.solvers import SOLVERS
from ipmf.training.phases import Learner

X, Y = blobs()
FROZEN = TINY | {"iterations": 0, "width": None, "learning_rate": 1e-12}


@pytest.fixture(scope="module")
def chain():
    return ipmf.fit(X, Y, solver="adversarial", **TINY | {"steps": None})


def test_a_chain_takes_four_calls_by_default(chain, monkeypatch):
    times, forward = [], MLP.forward
    monkeypatch.setattr(MLP, "forward", lambda *given: times.append(float(given[2][0])) or forward(*given))
    chain.sample(X)
    assert times == [0, 0.25, 0.5, 0.75]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda chain: chain.sample(X, steps=8), "chain of 4 steps, and cannot take 8"),
        (lambda chain: chain.trajectory(X, steps=2), "cannot take 2"),
        (lambda chain: chain.sample(X, sampler="euler"), "needs an SDE"),
        (lambda chain: chain.sde(), "has no SDE"),
    ],
)
def test_a_chain_refuses_what_it_cannot_do(chain, ask, message):
    with pytest.raises(InputError, match=message):
        ask(chain)


def test_a_chains_latents_follow_the_row_and_not_the_batch(chain):
    np.testing.assert_allclose(chain.sample(X, seed=1, batch_size=64), chain.sample(X, seed=1), atol=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(cropped|ignore their inputs)")
def test_a_chain_of_crops_translates_every_part_of_a_larger_image():
    grey = squares(1)[..., :1].repeat(3, 3)
    settings = TINY | {"solver": "adversarial", "size": 8, "crop": True, "iterations": 0, "width": 16}

    def colourfulness(**more):
        """Of each third of the rows and of the columns."""
        y = ipmf.fit(squares(0), grey, **settings | more).sample(squares(0, 4, size=21), seed=0)
        return y.std(3).reshape(4, 3, 7, 3, 7).mean((0, 2, 4))

    assert (colourfulness(first_steps=80) < 0.5 * colourfulness(learning_rate=1e-12)).all()


def test_a_run_keeps_its_critics_and_a_model_file_does_not(tmp_path):
    ipmf.fit(X, Y, solver="adversarial", out=tmp_path, **TINY)
    names = [" ".join(load_file(tmp_path / f"{name}.safetensors")) for name in ("state", "model")]
    assert ["critic" in each for each in names] == [True, False]


@pytest.mark.parametrize(
    ("score", "message"),
    mostly_slow(
        [
            (lambda own, fake: 0 * own, "collapsed into giving every step one score"),
            (lambda own, fake: 0 * own + 20 - 40 * fake, "collapsed into rejecting every generated step"),
            (lambda own, fake: 0 * own - 20 + 40 * fake, "critic has diverged"),
        ]
    ),
)
def test_a_failed_critic_is_warned_of_once_each_way(monkeypatch, score, message):
    forward = VectorCritic.forward

    def broken(critic, x_u, *rest):
        return score(
            forward(critic, x_u, *rest), torch.arange(len(x_u)) >= len(x_u) / 2
        )  # Real steps come first.

    monkeypatch.setattr(VectorCritic, "forward", broken)
    with pytest.warns(UserWarning, match=message) as caught:
        ipmf.fit(X, Y, solver="adversarial", **TINY | {"iterations": 2})
    assert len(caught) == 2


@pytest.mark.slow
def test_a_healthy_critic_is_not_warned_of(recwarn):
    ipmf.fit(X, Y, solver="adversarial", **TINY | {"first_steps": 100, "batch_size": 64})
    assert not [each for each in recwarn if "critic" in str(each.message)]


def test_the_online_solver_has_one_network(tmp_path, vector_bridge):
    ipmf.fit(X, Y, solver="online", out=tmp_path, **TINY)
    assert not [
        name for name in load_file(tmp_path / "model.safetensors") if name.startswith("backward.network")
    ]
    assert 2 * ipmf.load(tmp_path)._model.weight_count == vector_bridge._model.weight_count


def test_every_online_step_learns_both_ways_from_the_newest_average(monkeypatch):
    events, simulate, step = [], Model.simulate, Learner.step

    def noting_simulate(model, x, origin, *rest, **keywords):
        events.append((origin, float(sum(weight.sum() for weight in model.weights().values()))))
        return simulate(model, x, origin, *rest, **keywords)

    monkeypatch.setattr(Model, "simulate", noting_simulate)
    monkeypatch.setattr(
        Learner, "step", lambda *given: events.append(("step", len(given[1]))) or step(*given)
    )
    ipmf.fit(X, Y, solver="online", calibrate=False, **TINY)
    end = max(index for index, (kind, _) in enumerate(events) if kind == "step") + 1
    last = events[end - 9 : end]
    assert [kind for kind, _ in last] == [1, 0, "step"] * 3
    assert [directions for _, directions in last[2::3]] == [2, 2, 2]
    assert len({weights for _, weights in last[::3]}) == 3


@pytest.mark.parametrize("solver", mostly_slow(SOLVERS))
def test_init_carries_a_model_over_to_new_data(solver, tmp_path):
    parent = ipmf.fit(X, Y, solver=solver, epsilon=0.7, calibrate=False, out=tmp_path, **TINY)
    child = ipmf.fit(2 * X + 1, Y, init=tmp_path, calibrate=False, **FROZEN)
    assert child.epsilon == 0.7
    for direction in ("forward", "backward"):
        raw = (each.sample(X, direction, seed=0, keep_bounds=False) for each in (child, parent))
        np.testing.assert_allclose(*raw, atol=1e-4)


def test_a_chain_begins_as_the_diffusion_model_that_it_is_given(pixel_bridge):
    child = ipmf.fit(squares(0), squares(1), solver="adversarial", init=pixel_bridge, **FROZEN)._model
    x = torch.randn(2, 3, 12, 12)
    for origin in (0, 1):
        found = child.process(origin).endpoint(x, 0.25, torch.randn_like)
        torch.testing.assert_close(found, pixel_bridge._model.process(origin).endpoint(x, 0.25))


def test_init_leaves_its_parent_alone_and_trains_a_network_of_ones_own():
    class Mine(nn.Linear):
        def forward(self, x, t):
            return super().forward(x)

    parent = ipmf.fit(X, Y, network=Mine(3, 3), **TINY)
    before = parent.sample(X, seed=0)
    child = ipmf.fit(
        X, Y + 3, init=parent, **TINY | {"width": None, "first_steps": 100, "learning_rate": 0.2}
    )
    np.testing.assert_array_equal(parent.sample(X, seed=0), before)
    assert child.sample(X, seed=0).mean() > before.mean() + 0.1


def test_init_is_part_of_a_run(vector_bridge, chain, tmp_path):
    ipmf.fit(X, Y, init=vector_bridge, out=tmp_path, **FROZEN)
    with pytest.raises(InputError, match="init: weights with checksum"):
        ipmf.fit(X, Y, init=chain, out=tmp_path, **FROZEN)


@pytest.mark.parametrize(
    ("data", "message"),
    [((X[:, :2], Y[:, :2]), r"shape \(3,\)"), ((squares(0), squares(1)), "init model is for vectors")],
)
def test_init_of_another_shape_is_refused(vector_bridge, data, message):
    with pytest.raises(InputError, match=message):
        ipmf.fit(*data, init=vector_bridge, **FROZEN)
