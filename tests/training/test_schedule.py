"""The plan of a timed run, on a made-up clock; and the warning on growing errors."""

import time

import numpy as np
import pytest
from support import TINY, blobs, mostly_slow

import ipmf
from ipmf.model import Model
from ipmf.settings import Settings
from ipmf.training import validation
from ipmf.training.phases import Learner
from ipmf.training.schedule import Progress, Schedule


@pytest.fixture
def slow_machine(monkeypatch):
    """Time passes only in gradient steps and in measuring."""

    def install(step_seconds, measure_seconds):
        now, rates = [1.0], []
        step, measure = Learner.step, validation.Validator.measure

        def slow_step(learner, batches):
            now[0] += step_seconds
            rates.append(learner.schedule.learning_rate())
            return step(learner, batches)

        def slow_measure(self):
            now[0] += measure_seconds
            return measure(self)

        monkeypatch.setattr(time, "monotonic", lambda: now[0])
        monkeypatch.setattr("ipmf.cli.training.monotonic", time.monotonic)
        monkeypatch.setattr(Learner, "step", slow_step)
        monkeypatch.setattr(validation.Validator, "measure", slow_measure)
        return now, rates

    return install


@pytest.mark.parametrize(
    ("minutes", "step", "measure", "solver"),
    mostly_slow(
        [
            (0.5, 0.1, 0.2, "diffusion"),
            (10, 2, 1, "diffusion"),
            (1, 0.5, 4, "online"),
            (600, 100, 0, "adversarial"),
        ]
    ),
)
def test_a_timed_run_ends_on_time_with_its_rate_run_down(slow_machine, minutes, step, measure, solver):
    now, rates = slow_machine(step, measure)
    bridge = ipmf.fit(
        *blobs(), **TINY | {"iterations": None, "minutes": minutes, "iteration_steps": 20}, solver=solver
    )
    assert now[0] - 1 == pytest.approx(60 * minutes, rel=0.05)
    assert len(bridge.history) - 1 >= 2
    assert rates[-1] < max(rates) / 10


@pytest.mark.slow
def test_a_study_keeps_to_one_budget(slow_machine, cli, tmp_path):
    now, _ = slow_machine(1, 0.2)
    np.savez(tmp_path / "d.npz", *blobs())
    (tmp_path / "s.toml").write_text("batch_size = 8\nwidth = 8\nedits = 8\niteration_steps = 8")
    data = tmp_path / "d.npz:arr_0", tmp_path / "d.npz:arr_1"
    flags = "--start", "identity,sdedit", "--minutes", 4, "--config", tmp_path / "s.toml"
    assert cli("tradeoff", *data, *flags, "--out", tmp_path / "run").status == 0
    assert 0.85 * 240 < now[0] - 1 < 1.05 * 240, "scoring takes no time here, so its last share is left"


@pytest.mark.slow
def test_a_timed_run_can_be_extended(slow_machine, tmp_path):
    now, _ = slow_machine(0.5, 0.1)
    settings = TINY | {"iterations": None, "iteration_steps": 10, "out": tmp_path}
    short, long = (ipmf.fit(*blobs(), minutes=minutes, **settings).history for minutes in (1, 2))
    assert long[: len(short)] == short
    assert now[0] - 1 == pytest.approx(120, rel=0.05)


@pytest.mark.slow
def test_a_timed_run_can_be_shortened(slow_machine, monkeypatch, tmp_path):
    now, _ = slow_machine(1, 0.1)
    settings, step = TINY | {"iterations": None, "out": tmp_path}, Learner.step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Learner, "step", lambda *arguments: step(*arguments) if now[0] < 300 else 1 / 0)
        ipmf.fit(*blobs(), minutes=600, **settings)
    assert ipmf.fit(*blobs(), minutes=7, **settings).history[-1]["seconds"] == pytest.approx(420, rel=0.05)


def test_slow_data_does_not_eat_the_training_time(slow_machine):
    now, rates = slow_machine(0.5, 0.1)

    class Slow(list):
        def __getitem__(self, index):
            now[0] += 1
            return super().__getitem__(index)

    ipmf.fit(Slow(blobs()[0]), blobs()[1], **TINY | {"iterations": None, "minutes": 1})
    assert len(rates) > 100


@pytest.mark.parametrize(
    ("errors", "warned"),
    mostly_slow(
        [
            ([1, 2, 3, 4, 5], True),
            ([4, 3, 2, 1, 1], False),
            ([1, 3, 2, 4, 3], False),
            ([1e-6, 2e-6, 3e-6, 4e-6, 5e-6], False),
        ],
        2,
    ),
)
def test_a_growing_marginal_error_is_warned_of_once(monkeypatch, recwarn, errors, warned):
    both_ways = iter([value for error in errors for value in (error, 0.0)])
    monkeypatch.setattr(validation, "energy_distance", lambda *_: next(both_ways))
    ipmf.fit(*blobs(), **TINY | {"iterations": 4})
    assert sum("forward marginal error keeps growing" in str(each.message) for each in recwarn) == warned


@pytest.mark.slow
def test_calibration_and_postprocessing_keep_within_a_timed_run(slow_machine, monkeypatch):
    (now, _), simulate = slow_machine(0.1, 0), Model.simulate

    def slow_simulate(model, x, *arguments, **options):
        now[0] += 1e-3 * len(x)
        return simulate(model, x, *arguments, **options)

    monkeypatch.setattr(Model, "simulate", slow_simulate)
    ipmf.fit(*blobs(20_000), held_out=64, potential=False, **TINY | {"iterations": None, "minutes": 1})
    assert now[0] - 1 == pytest.approx(60, rel=0.07)


def test_the_time_left_is_true_though_an_earlier_stage_was_slower():
    settings = Settings(iterations=0, first_steps=100, iteration_steps=10)
    progress = Progress(["refiner"], stage_step=25, stage_began=10, seconds=260)
    assert Schedule(settings, progress, [(0,), (1,)]).outlook() == (0.25, 750)
    progress = Progress(turn=1, step=50, total_steps=250, stage_began=1010, seconds=1013)
    assert Schedule(settings, progress, [(0,), (1,)]).outlook() == (0.75, 1)
