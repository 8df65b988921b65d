"""A run says what state it is in, and outlasts its machine's and its caller's habits."""

import os
import signal
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from support import TINY, blobs, mostly_slow, prepared, same_weights, squares

import ipmf
from ipmf import InputError, TrainingError
from ipmf.storage import atomic
from ipmf.training.phases import Learner


class At:
    """Does something after that step."""

    def __init__(self, step, action):
        self.on_step = lambda state: state.step == step and action(state)


@pytest.mark.filterwarnings("error")
def test_an_untrained_direction_says_so_until_it_is_resumed(tmp_path, cli):
    (x, y), settings = blobs(), TINY | {"start": "ot", "network": "gradient", "out": tmp_path}
    stop = At(TINY["first_steps"] + 1, lambda state: state.stop())
    for bridge in (ipmf.fit(x, y, callbacks=[stop], **settings), ipmf.load(tmp_path)):
        bridge.sample(x)
        with pytest.warns(UserWarning, match="backward direction is untrained"):
            bridge.sample(y, "backward")
    assert "with backward untrained" in cli("info", tmp_path).out
    ipmf.fit(x, y, **settings).sample(y, "backward")
    assert "untrained" not in cli("info", tmp_path).out


def test_a_lost_model_is_written_again_and_a_damaged_state_is_named(tmp_path):
    run, model = tmp_path / "run", tmp_path / "run" / "model.safetensors"
    ipmf.fit(*blobs(), out=run, **TINY)
    model.rename(tmp_path / "before.safetensors")
    (leftover := run / f".{'0' * 32}.partial").touch()
    ipmf.fit(*blobs(), out=run, **TINY)
    assert same_weights(model, tmp_path / "before.safetensors")
    assert not leftover.exists()
    model.write_bytes(model.read_bytes()[:-99] + bytes(99))
    ipmf.fit(*blobs(), out=run, **TINY)
    assert same_weights(model, tmp_path / "before.safetensors")
    (run / "state.safetensors").write_bytes((run / "state.safetensors").read_bytes()[:-9])
    with pytest.raises(
        InputError, match=r"state.safetensors is truncated, damaged.*--init .*model.safetensors"
    ):
        ipmf.fit(*blobs(), out=run, **TINY)


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows ends a process at SIGTERM")
def test_a_second_sigterm_does_not_skip_the_save(tmp_path):
    twice = At(2, lambda _: [signal.raise_signal(signal.SIGTERM) for _ in range(2)])
    with pytest.raises(SystemExit, match="143"):
        ipmf.fit(*blobs(), out=tmp_path, callbacks=[twice], **TINY)
    assert ipmf.load(tmp_path).history == []


@pytest.mark.parametrize(("refusals", "content"), [(3, "new"), (99, "old")])
def test_a_locked_file_is_waited_for_but_not_for_ever(tmp_path, monkeypatch, refusals, content):
    (path := tmp_path / "a").write_text("old")
    pauses, replace = [], Path.replace

    def locked(draft, target):
        if len(pauses) < refusals:
            raise PermissionError(13, "Access is denied")
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", locked)
    monkeypatch.setattr(atomic.time, "sleep", pauses.append)
    with nullcontext() if content == "new" else pytest.raises(PermissionError):
        atomic.write(path, "new")
    assert [each.read_text() for each in tmp_path.iterdir()] == [content]


def test_running_out_of_memory_names_the_setting(monkeypatch, image_model, folders, tmp_path, cli):
    monkeypatch.setattr(Learner, "step", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(TrainingError, match=r"Ran out of memory.*batch_size"):
        ipmf.fit(*blobs(), **TINY)
    monkeypatch.setattr("ipmf.model.Model.simulate", lambda *_, **__: np.empty(2**60, np.uint8))
    result = cli("translate", image_model, folders[0], "--out", tmp_path / "out")
    assert (result.status, "Lower batch_size" in result.err) == (1, True)


@pytest.mark.parametrize(
    ("data", "setting"),
    [
        (blobs(), {"width": 10**7}),
        ((squares(0), squares(1)), {"width": 10**6}),
        ((squares(0), squares(1)), {"size": 10**6}),
        ((squares(0), squares(1)), {"size": 1024, "batch_size": 64, "width": 64}),
    ],
)
def test_what_cannot_fit_is_refused_at_once(monkeypatch, data, setting):
    monkeypatch.setattr("ipmf.training.checks.total_memory", lambda device: 8 * 10**9)
    with pytest.raises(InputError, match=r"has 8 GB. Lower size, width"):
        ipmf.fit(*data, **TINY | setting)


def test_too_many_results_are_refused_at_once(vector_bridge, tmp_path, cli):
    with pytest.raises(InputError, match="Lower draws"):
        vector_bridge.sample(blobs()[0], draws=10**12)
    ipmf.Bridge(prepared(None, squares(0), **TINY).model).save(model := tmp_path / "model.safetensors")
    for out in ("new", "new.npy"):
        assert "Lower count" in cli("generate", model, "--count", 10**13, "--out", tmp_path / out).err


def test_a_failure_in_the_closing_report_does_not_lose_the_model(vector_bridge, monkeypatch):
    monkeypatch.setattr("ipmf.tables.validation.crossing_share", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="closing check.*ZeroDivisionError"):
        bridge, (x, _) = ipmf.fit(*blobs(), epsilon=0.7, **TINY), blobs()
    np.testing.assert_array_equal(bridge.sample(x, seed=0), vector_bridge.sample(x, seed=0))


@contextmanager
def doubles():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "mode", mostly_slow([doubles, torch.inference_mode, torch.no_grad, partial(torch.device, "meta")])
)
@pytest.mark.parametrize("data", [blobs(), pytest.param((squares(0), squares(1)), marks=pytest.mark.slow)])
def test_the_callers_torch_modes_change_nothing(mode, data, tmp_path):
    def results():
        ipmf.fit(*data, **TINY).save(tmp_path / "model.safetensors")
        bridge = ipmf.load(tmp_path / "model.safetensors")
        return bridge.trajectory(data[0], seed=0), ipmf.evaluate(bridge, *data, max_points=8)

    expected = results()
    with mode():
        np.testing.assert_equal(results(), expected)
