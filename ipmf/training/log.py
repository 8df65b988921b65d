"""What a run tells its user before and after training. `Display.detail` is shown only with `verbose`."""

import json

from ipmf.data.problem import SIDES
from ipmf.encoders import codec
from ipmf.training.display import Display, clock, stage_name
from ipmf.training.setup import Setup
from ipmf.training.trainer import Runtime, Trainer


def announce_data(setup: Setup, display: Display) -> None:
    problem = setup.problem
    for name, marginal in zip(SIDES, problem.marginals, strict=True):
        held = len(marginal.held_out)
        count = "drawn from a callable" if marginal.count is None else f"{marginal.count + held:,} samples"
        is_noise = problem.space.from_noise and name == "source"
        summary = "Gaussian noise" if is_noise else f"{count}, {held:,} held out"
        display.say(f"{name.capitalize()}: {summary}")
    display.say(f"Data: {problem.space.describe()}")
    for line in setup.kind.describe(problem):
        display.say(line)
    if problem.conditions:
        display.say(f"Condition: {problem.conditions.describe()}")
    for notice in problem.notices:
        display.warn(notice, "Note")


def announce_training(setup: Setup, runtime: Runtime) -> None:
    model, settings, display = setup.model, setup.settings, runtime.display
    if model.codec_config:
        display.say(f"Encoder: {codec.describe(model.codec_config)}")
    if setup.implied:
        changes = ", ".join(f"{name} = {json.dumps(value)}" for name, value in setup.implied.items())
        display.detail(f"Your choices also set: {changes}")
    minutes = settings.minutes
    length = (
        _iterations(settings.iterations or 0)
        if minutes is None
        else f"for {round(minutes, 3):g} minute{'s' * (minutes != 1)}"
    )
    display.say(f"Training {length}, in {settings.precision} on {runtime.distributed.describe()}")

    network = model.network_config["name"] if model.network_config else "your own"
    count = sum(weight.numel() for weight in model.directions.parameters())
    weights = (
        f"{count:,} weights for both ways" if model.shares_network else f"{count // 2:,} weights each way"
    )
    display.detail(f"Network: {network}, {weights}{', from init' * setup.warm_start}")
    chosen = " (scaled to the data)" if "epsilon" in setup.defaults and not setup.warm_start else ""
    display.detail(
        f"Bridge: epsilon {settings.epsilon:g}{chosen}, {settings.solver} solver, "
        f"{'one-directional IMF, ' if settings.schedule == 'imf' else ''}{settings.start} start, "
        f"anchor {settings.anchor:g}{', calibrated' * settings.calibrate}"
    )
    if model.time_change:
        display.detail(f"Reference: {model.time_change.name}, with the Brownian coupling of that epsilon.")
    if noise := model.space.describe_noise(settings.epsilon):
        display.detail(f"Reference noise: {noise}.")
    display.detail("Metrics are on held-out samples, forward / backward.")


def conclude(trainer: Trainer, setup: Setup) -> None:
    """Say how a finished run ended, and score its model beside the baselines."""
    display, model, problem = trainer.runtime.display, trainer.best_model(), setup.problem
    count, best = len(model.history) - 1, trainer.progress.best_iteration
    done = _iterations(count)
    saved = f" The model is in {folder.path}." if (folder := trainer.runtime.folder) else ""
    display.say(f"Finished {done} in {clock(trainer.progress.seconds)}.{saved}")
    if best is not None and best < count:
        display.say(f"{stage_name(best)} was clearly better than the last, and is the model.")
    try:
        setup.kind.validator.report(model, problem, display)
    except Exception as error:  # Whatever failed, the trained model must reach its owner.
        display.warn(f"The closing check of the outputs failed ({error!r}). The model is whole.")


def _iterations(count: int) -> str:
    return "the first fit" + f" and {count} iteration{'s' * (count > 1)}" * (count > 0)
