"""What a run says before it trains: the data that it found, and what it chose."""

import json

from ipmf import codec
from ipmf.spaces.descriptions import describe, describe_columns, describe_noise
from ipmf.spaces.problem import SIDES, Problem
from ipmf.training.request import Request
from ipmf.training.run import Run, Runtime
from ipmf.training.runtime.display import Display
from ipmf.training.setup import Prepared


def announce_data(problem: Problem, display: Display) -> None:
    for name, marginal in zip(SIDES, problem.marginals, strict=True):
        held = len(marginal.held_out)
        count = "drawn from a callable" if marginal.count is None else f"{marginal.count + held:,} samples"
        is_noise = problem.space.from_noise and name == "source"
        display.say(
            f"{name.capitalize()}: " + ("Gaussian noise" if is_noise else f"{count}, {held:,} held out")
        )
    display.say(f"Data: {describe(problem.space)}")
    ids = [name for table in problem.tables[-1:] for name in table.ids]
    for line in describe_columns(problem.space, ids):
        display.say(f"  {line}")
    if problem.conditions:
        display.say(f"Condition: {problem.conditions.describe()}")
    for notice in problem.notices:
        display.warn(notice, "Note")


def announce_training(prepared: Prepared, request: Request, runtime: Runtime) -> None:
    model, settings, say = prepared.model, prepared.settings, runtime.display.say
    network = model.network_config["name"] if model.network_config else "your own"
    count = sum(weight.numel() for weight in model.directions.parameters())
    weights = (
        f"{count:,} weights for both ways" if model.shares_network else f"{count // 2:,} weights each way"
    )
    if model.codec_config:
        judged = f", judged in {settings.critic_features}" if prepared.features else ""
        say(f"Encoder: {codec.describe(model.codec_config)}{judged}")
    elif model.space.pixels:
        say("Encoder: none, so the bridge moves the pixels")
    processes = (
        f", in {runtime.distributed.world_size} processes" if runtime.distributed.world_size > 1 else ""
    )
    say(
        f"Network: {network}, {weights}{', from init' if request.init else ''}, "
        f"on {settings.device} in {settings.precision}{processes}"
    )
    length = (
        f"{settings.iterations} iterations" if settings.minutes is None else f"{settings.minutes:g} minutes"
    )
    chosen = " (scaled to the data)" if "epsilon" in prepared.defaults and not request.init else ""
    say(
        f"Training: epsilon {settings.epsilon:g}{chosen}, {settings.solver} solver, "
        f"{'one-directional IMF, ' if settings.schedule == 'imf' else ''}{settings.start} start, "
        f"anchor {settings.anchor:g}, {'calibrated, ' if settings.calibrate else ''}{length}"
    )
    if prepared.implied:
        changes = ", ".join(f"{name} = {json.dumps(value)}" for name, value in prepared.implied.items())
        say(f"Your choices also set: {changes}")
    if noise := describe_noise(model.space, settings.epsilon):
        say(f"Reference noise: {noise}.")
    say("Figures are on held-out samples, forward / backward.")


def announce_finished(run: Run) -> None:
    unit = "iterations" if run.schedule.settings.minutes is None else "minutes"
    length = run.progress.finished_length
    run.runtime.display.say(f"This run is finished. To extend it, give more than {length:g} {unit}.")
