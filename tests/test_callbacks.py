import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import TINY, blobs, mostly_slow, same_weights, squares
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ipmf
from ipmf import InputError

X, Y = blobs()
MODEL = "model.safetensors"
EVENTS = ("on_step", "on_phase_end", "on_iteration_end", "on_end")


def test_the_events_come_in_order():
    seen = []

    def noting(event):
        return lambda state: seen.append((event, state.iteration, state.directions, state.step))

    ipmf.fit(X, Y, callbacks=[SimpleNamespace(**{event: noting(event) for event in EVENTS})], **TINY)
    expected, step = [], 0
    for iteration, steps in enumerate((TINY["first_steps"], TINY["iteration_steps"])):
        for way in (("forward",), ("backward",)):
            expected += [("on_step", iteration, way, step + count + 1) for count in range(steps)]
            step += steps
            expected.append(("on_phase_end", iteration, way, step))
        expected.append(("on_iteration_end", iteration, way, step))
    assert seen == [*expected, ("on_end", *expected[-1][1:])]


def test_each_iteration_gives_its_metrics_and_a_bridge_that_training_leaves_alone(tmp_path):
    kept = []

    class Keep(ipmf.Callback):
        def on_iteration_end(self, state):
            kept.append((state.metrics, state.bridge))

    bridge = ipmf.fit(X, Y, out=tmp_path, callbacks=[Keep()], **TINY)
    assert [metrics for metrics, _ in kept] == bridge.history
    outputs = [each.sample(X, seed=0) for _, each in kept]
    for iteration, y in enumerate(outputs):
        saved = ipmf.load(tmp_path / "iterations" / f"{iteration:03d}.safetensors", device="cpu")
        np.testing.assert_array_equal(y, saved.sample(X, seed=0))
    assert not np.allclose(*outputs)


def test_within_a_phase_there_are_losses_and_the_latest_weights():
    seen = []
    watch = SimpleNamespace(on_step=lambda state: seen.append((state.losses, state.bridge.sample(X, seed=0))))
    bridge = ipmf.fit(X, Y, callbacks=[watch], calibrate=False, **TINY | {"iterations": 0})
    losses, outputs = zip(*seen[: TINY["first_steps"]], strict=True)
    assert all(each.keys() == {"forward"} and each["forward"]["loss"] > 0 for each in losses)
    np.testing.assert_array_equal(outputs[-1], bridge.sample(X, seed=0))
    assert not np.allclose(outputs[0], outputs[-1])


@pytest.mark.slow
def test_a_callback_that_draws_and_samples_does_not_change_a_seeded_run(tmp_path):
    busy = SimpleNamespace(on_step=lambda state: (torch.rand(3), state.bridge.sample(X[:2])))
    ipmf.fit(X, Y, out=tmp_path / "watched", callbacks=[busy], **TINY)
    ipmf.fit(X, Y, out=tmp_path / "alone", **TINY)
    assert same_weights(tmp_path / "watched" / MODEL, tmp_path / "alone" / MODEL)


@pytest.mark.parametrize("solver", mostly_slow(["diffusion", "online"]))
@pytest.mark.parametrize("event", mostly_slow(EVENTS[:3]))
def test_a_stopped_run_takes_no_more_steps_and_resumes_exactly(event, solver, tmp_path):
    steps, settings = [], TINY | {"solver": solver}
    stop = SimpleNamespace(**{event: lambda state: (steps.append(state.step), state.stop())})
    stop.on_end = lambda state: steps.append(state.step)
    stopped = ipmf.fit(X, Y, out=tmp_path / "cut", callbacks=[stop], **settings)
    assert steps == [steps[0]] * 2 and len(stopped.history) < 2
    saved = ipmf.load(tmp_path / "cut", device="cpu")
    np.testing.assert_array_equal(stopped.sample(X, seed=0), saved.sample(X, seed=0))
    for name in ("cut", "whole"):
        ipmf.fit(X, Y, out=tmp_path / name, **settings)
    assert same_weights(tmp_path / "cut" / MODEL, tmp_path / "whole" / MODEL)


@pytest.mark.parametrize(
    ("callbacks", "message"),
    [
        (ipmf.Callback(), "Give a list"),
        ([ipmf.Callback], "Give an instance"),
        ([print], "has none"),
        ([SimpleNamespace(on_iteration=print)], "Did you mean 'on_iteration_end'"),
    ],
)
def test_what_is_no_callback_is_refused_before_anything_is_written(callbacks, message, tmp_path):
    with pytest.raises(InputError, match=message):
        ipmf.fit(X, Y, out=tmp_path / "run", callbacks=callbacks, **TINY)
    assert not (tmp_path / "run").exists()


def test_tensorboard_gets_the_losses_metrics_and_previews(cli, folders, tiny_config, tmp_path):
    run = tmp_path / "run"
    assert cli("train", *folders, "--out", run, "--config", tiny_config, "--tensorboard").status == 0
    logged = EventAccumulator(str(run / "tensorboard")).Reload()
    history = ipmf.load(run).history
    for direction in ("forward", "backward"):
        found = [(each.step, each.value) for each in logged.Scalars(f"{direction}/mse")]
        assert found == [
            (step, pytest.approx(each[direction]["mse"]))
            for step, each in zip((12, 18), history, strict=True)
        ]
    assert [each.step for each in logged.Scalars("training backward/loss")] == [10]
    assert [each.step for each in logged.Images("preview")] == [12, 18]


def test_tensorboard_needs_a_folder_and_its_extra(monkeypatch, tmp_path):
    with pytest.raises(InputError, match="Give out too"):
        ipmf.fit(squares(0), squares(1), tensorboard=True, **TINY)
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", None)
    with pytest.raises(InputError, match=r"\[tensorboard\]"):
        ipmf.fit(squares(0), squares(1), tensorboard=True, out=tmp_path, **TINY)
