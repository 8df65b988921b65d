"""A run from end to end: prepare it, say what was found, resume or begin, and train."""

import math
import time
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ipmf.data.problem import SIDES
from ipmf.evaluation.previews import preview
from ipmf.model import Model
from ipmf.training import run_folder
from ipmf.training.display import Display, clock
from ipmf.training.interrupts import deferred_interrupts
from ipmf.training.learner import Learner
from ipmf.training.loop import Loop
from ipmf.training.monitor import Monitor
from ipmf.training.pairs import PairSource
from ipmf.training.preparation import Prepared, prepare
from ipmf.training.schedule import Progress, schedule_for
from ipmf.training.seeding import borrowed_generators

_MOST_PREPARING = 0.6  # Of a timed run. Past this, ending on time would mean ending untrained.
_MEASURED_VALUES_PER_MINUTE = 2**17  # Keeps the measuring of a short run from eating its time.


def train(
    source: Any,
    target: Any,
    given: Mapping[str, Any],
    out: Path | None,
    network: nn.Module | None = None,
    shown: bool = True,
    began: float | None = None,
) -> Model:
    """`began` is the `time.monotonic` from which `minutes` counts; by default, now."""
    began = began or time.monotonic()
    earlier = None if out is None else run_folder.inspect(out, (source, target))
    with borrowed_generators():
        prepared = prepare(source, target, given, network, earlier)
        _rehearse(prepared, previews=out is not None)
        fingerprints = prepared.problem.fingerprints
        claim = run_folder.claim(out, fingerprints, prepared.defaults) if out else nullcontext()
        with claim as folder, Display(shown) as display, torch.enable_grad():
            _announce(prepared, display)
            _carry_out(prepared, folder, display, began)
    prepared.model.directions.requires_grad_(False)
    return prepared.model


def _rehearse(prepared: Prepared, previews: bool) -> None:
    """Try each part on two samples, so that faults show now and slow imports stay out of timed phases."""
    model, settings = prepared.model, prepared.settings
    ends = [marginal.draw(2) for marginal in prepared.problem.marginals]
    prepared.starts[0](ends[0], ends[1], model.state_epsilon)
    for steps in (settings.steps, settings.simulation_steps):
        model.simulate(ends[0], 0, torch.randn_like, steps)
    Learner(model.directions[0], model.solver, torch.float32)
    if previews:
        preview(model.space, ends, ends)


def _carry_out(
    prepared: Prepared, folder: run_folder.RunFolder | None, display: Display, began: float
) -> None:
    model, settings, marginals = prepared.model, prepared.settings, prepared.problem.marginals
    resumed = folder.resume(model) if folder else None
    progress, state = resumed or (Progress(), {})
    schedule = schedule_for(settings, progress)
    if progress.finished_length is not None and schedule.length <= progress.finished_length:
        unit = "iterations" if settings.minutes is None else "minutes"
        display.say(
            f"This run is finished. To extend it, give more than {progress.finished_length:g} {unit}."
        )
        return
    progress.finished_length = None
    if resumed:
        display.say(
            f"Resuming in iteration {progress.iteration}, after {clock(progress.seconds)} of training."
        )
    if folder:
        if not resumed:  # First of all files, so that the folder is known for a run whenever it is killed.
            folder.write_state(model, progress, state)
        folder.write_settings(model)

    progress.measured = progress.measured or _measured_count(prepared)
    monitor = Monitor(
        model, [marginal.held_out[: progress.measured] for marginal in marginals], 2 * settings.batch_size
    )
    pairs = PairSource(model, marginals, prepared.starts, settings)
    epoch = time.monotonic() - progress.seconds if progress.seconds else _epoch(began, prepared, display)
    with deferred_interrupts() as interrupts:
        Loop(model, schedule, pairs, monitor, display, folder, epoch).run(state, interrupts)
    saved = f" The model is in {folder.path}." if folder else ""
    display.say(f"Finished {len(model.history) - 1} IPMF iterations in {clock(progress.seconds)}.{saved}")


def _epoch(began: float, prepared: Prepared, display: Display) -> float:
    """When a new run's clock starts."""
    now, minutes = time.monotonic(), prepared.settings.minutes
    if minutes is None or now - began <= _MOST_PREPARING * 60 * minutes:
        return began
    display.say(f"Getting ready took {clock(now - began)}, so the {minutes:g} minutes count from now.")
    return now


def _measured_count(prepared: Prepared) -> int:
    minutes, size = prepared.settings.minutes, math.prod(prepared.model.space.shape)
    if minutes is None:
        return max(len(marginal.held_out) for marginal in prepared.problem.marginals)
    return max(8, int(_MEASURED_VALUES_PER_MINUTE * minutes / size))


def _announce(prepared: Prepared, display: Display) -> None:
    model, settings = prepared.model, prepared.settings
    for name, marginal in zip(SIDES, prepared.problem.marginals, strict=True):
        held = len(marginal.held_out)
        count = "drawn from a callable" if marginal.count is None else f"{marginal.count + held:,} samples"
        display.say(f"{name.capitalize()}: {count}, {held:,} held out")
    display.say(f"Data: {model.space.describe()}")
    for notice in prepared.problem.notices:
        display.warn(notice, "Note")
    network = model.blueprint["name"] if model.blueprint else "your own"
    display.say(
        f"Network: {network}, {model.weight_count // 2:,} weights each way, "
        f"on {settings.device} in {settings.precision}"
    )
    length = (
        f"{settings.iterations} iterations" if settings.minutes is None else f"{settings.minutes:g} minutes"
    )
    chosen = " (scaled to the data)" if "epsilon" in prepared.defaults else ""
    display.say(
        f"Training: epsilon {settings.epsilon:g}{chosen}, "
        f"{settings.solver} solver, {settings.start} start, anchor {settings.anchor:g}, "
        f"{'calibrated, ' if settings.calibrate else ''}{length}"
    )
    display.say("Figures are on held-out samples, forward / backward.")
