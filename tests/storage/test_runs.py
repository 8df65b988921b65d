"""Run folders: what they hold, and that no accident loses one."""

import errno
import json
import os
import signal
import tomllib
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import PIXELS, TINY, blobs, mostly_slow, run_python, same_weights, squares

import ipmf
from ipmf import InputError, TrainingError
from ipmf.solvers import SOLVERS
from ipmf.storage import run_folder
from ipmf.training.phases import Learner

X, Y = blobs()
MODEL = "model.safetensors"


def at_step(monkeypatch, number, action):
    step, calls = Learner.step, iter(range(1, 10**6))

    def hooked(learner, *arguments):
        if next(calls) == number:
            action(learner)
        return step(learner, *arguments)

    monkeypatch.setattr(Learner, "step", hooked)


def test_what_a_run_folder_holds(tmp_path):
    bridge = ipmf.fit(X, Y, out=tmp_path, **TINY | {"iterations": 2})
    assert tomllib.loads((tmp_path / "settings.toml").read_text())["epsilon"] == bridge.epsilon
    assert [
        json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()
    ] == bridge.history
    for iteration in range(3):
        assert len(ipmf.load(tmp_path / "iterations" / f"00{iteration}.safetensors").history) == iteration + 1
        assert np.asarray(Image.open(tmp_path / "previews" / f"00{iteration}.png")).std() > 0
    assert same_weights(tmp_path / MODEL, tmp_path / "iterations" / "002.safetensors")
    np.testing.assert_array_equal(
        ipmf.load(tmp_path, device="cpu").sample(X, seed=0), bridge.sample(X, seed=0)
    )


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="the helper forks, to pay for its imports once")
def test_a_run_killed_again_and_again_ends_with_the_same_weights(tmp_path):
    run_python(Path(__file__).with_name("killed_runs.py"), tmp_path)
    for solver in SOLVERS:
        runs = tmp_path / solver / "killed", tmp_path / solver / "undisturbed"
        assert same_weights(*(run / MODEL for run in runs)), solver
        killed, undisturbed = ([each["forward"] for each in ipmf.load(run).history] for run in runs)
        assert killed == undisturbed
        assert not list(runs[0].rglob("*.partial"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_an_interrupt_saves_a_usable_model_and_resumes_exactly(monkeypatch, tmp_path, number, raised):
    data, settings = (
        (squares(0), squares(1)),
        PIXELS | {"first_steps": 12, "reuse": 1, "match_size": 8, "width": 32},
    )
    ipmf.fit(*data, out=tmp_path / "whole", **settings)
    learners = []
    at_step(monkeypatch, 3, lambda learner: (learners.append(learner), signal.raise_signal(number)))
    with pytest.raises(raised):
        ipmf.fit(*data, out=tmp_path / "cut", **settings)
    saved = ipmf.load(tmp_path / "cut", device="cpu")._model.endpoint(0)
    torch.testing.assert_close(saved.state_dict(), learners[0].average[0].state_dict(), rtol=0, atol=0)
    assert all(weight.any() for name, weight in saved.named_parameters() if "leave" in name), (
        "they begin at 0"
    )
    ipmf.fit(*data, out=tmp_path / "cut", **settings)
    assert same_weights(tmp_path / "cut" / MODEL, tmp_path / "whole" / MODEL)


def test_a_finished_run_says_so_and_can_be_extended(tmp_path, capsys):
    first = ipmf.fit(X, Y, out=tmp_path, **TINY)
    again = ipmf.fit(X, Y, out=tmp_path, **TINY | {"progress": True})
    assert "This run is finished" in capsys.readouterr().err
    np.testing.assert_array_equal(again.sample(X, seed=0), first.sample(X, seed=0))
    longer = ipmf.fit(X, Y, out=tmp_path, **TINY | {"iterations": 3})
    assert len(longer.history) == 4
    assert longer.history[:2] == first.history


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"epsilon": 2}, "epsilon: 1.0 -> 2.0"),
        ({"target": Y + 1e-3}, "target: 200 samples with checksum .* -> "),
    ],
)
def test_changed_settings_or_data_are_refused(tmp_path, change, shown):
    arguments = {"source": X, "target": Y, "epsilon": 1, "out": tmp_path} | TINY
    ipmf.fit(**arguments)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(InputError, match=shown):
        ipmf.fit(**arguments | change)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}


@pytest.mark.parametrize(
    ("before", "after", "named"),
    mostly_slow(
        [
            ({"by": X[:, 0]}, {"by": 1024 * X[:, 0]}, "condition's labels or range"),
            ({"by": ["a", "b"] * 100}, {"by": ["control", "drug"] * 100}, "condition's labels or range"),
            ({"by": 1, "x": X[:, 1]}, {"by": 1, "y": X[:, 1]}, "columns' names"),
        ]
    ),
)
def test_other_names_labels_or_units_are_other_data(tmp_path, before, after, named):
    def train(columns):
        frame = pd.DataFrame({"value": X[:, 2]} | columns)
        return ipmf.fit(frame, frame, condition="by", out=tmp_path, **TINY | {"iterations": 0})

    assert train(before).history == train(before).history
    with pytest.raises(InputError, match=f"{named}: checksum"):
        train(after)


@pytest.mark.parametrize("choice", mostly_slow([{"solver": "adversarial"}, {"start": "sdedit"}]))
def test_a_choice_left_out_on_resuming_is_named(tmp_path, choice):
    ipmf.fit(X, Y, out=tmp_path, **TINY | choice | ({"edits": 16} if "start" in choice else {}))
    with pytest.raises(InputError, match="{}: {} -> ".format(*choice.popitem())):
        ipmf.fit(X, Y, out=tmp_path, **TINY)


def test_weights_left_out_on_resuming_are_named(tmp_path):
    ipmf.fit(X, Y, weights=(np.arange(1, 201), None), out=tmp_path, **TINY)
    with pytest.raises(InputError, match="source's weights"):
        ipmf.fit(X, Y, out=tmp_path, **TINY)


@pytest.mark.slow
def test_a_run_of_callables_with_their_own_generator_resumes(tmp_path, random):
    def draw(count):
        return random.normal(size=(count, 3))

    first = ipmf.fit(draw, draw, out=tmp_path, **TINY)
    again = ipmf.fit(draw, draw, out=tmp_path, **TINY)
    np.testing.assert_array_equal(again.sample(X, seed=0), first.sample(X, seed=0))


def test_a_folder_in_use_or_with_other_files_is_refused(tmp_path):
    with run_folder.claim(tmp_path, {}, {}), pytest.raises(InputError, match="Another run"):
        ipmf.fit(X, Y, out=tmp_path, **TINY)
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(InputError, match="other files"):
        ipmf.fit(X, Y, out=tmp_path, **TINY)


def test_a_loss_that_is_not_finite_stops_the_run(monkeypatch, tmp_path):
    at_step(monkeypatch, 14, lambda learner: next(learner.live.parameters()).data.fill_(torch.nan))
    with pytest.raises(TrainingError, match="forward loss stopped being finite in iteration 1"):
        ipmf.fit(X, Y, out=tmp_path, **TINY)
    assert same_weights(tmp_path / MODEL, tmp_path / "iterations" / "000.safetensors")


def test_a_full_disk_leaves_the_last_model_whole(monkeypatch, tmp_path, folders, tiny_config, cli):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    at_step(monkeypatch, 14, lambda _: monkeypatch.setattr(os, "fsync", full))
    result = cli("train", *folders, "--out", tmp_path / "run", "--config", tiny_config)
    assert result.status == 1
    assert "No space left" in result.err
    assert len(ipmf.load(tmp_path / "run").history) == 1
    assert not list(tmp_path.rglob("*.partial"))


def test_without_flock_a_dead_runs_lock_lapses_and_a_live_ones_holds(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(errno.ENOSYS, "not implemented")))
    monkeypatch.setattr(run_folder, "LEASE_SECONDS", 1.0)
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("socket.gethostname", lambda: "another-node")
        with run_folder.claim(tmp_path, {}, {}):
            left = (tmp_path / ".lease").read_bytes()
            with pytest.raises(InputError, match="Another run"):
                ipmf.fit(*blobs(), out=tmp_path, **TINY)
    (tmp_path / ".lease").write_bytes(left)
    assert len(ipmf.fit(*blobs(), out=tmp_path, **TINY).history) == 2


def test_a_folder_that_a_series_took_meanwhile_is_refused(tmp_path):
    x, y = blobs()

    def slow_source(count):
        ipmf.fit_series({0: x, 1: y}, out=tmp_path, **TINY)
        return np.resize(x, (count, 3))

    with pytest.raises(InputError, match="holds other files"):
        ipmf.fit(slow_source, y, out=tmp_path, **TINY)
    assert isinstance(ipmf.load(tmp_path), ipmf.Series)
