"""Carries out an open run: its encoder, its refiner and then IPMF, with its callbacks."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict

from torch import nn

from ipmf import background
from ipmf.encoders import Autoencoder
from ipmf.errors import TrainingError
from ipmf.evaluation.diagnostics import summary
from ipmf.evaluation.validation import Validator
from ipmf.spaces.problem import Holding, Problem
from ipmf.starts import Start
from ipmf.storage import tensor_file
from ipmf.training import coordinates, dialling, potentials, smoothing
from ipmf.training.callbacks.base import Callback
from ipmf.training.callbacks.checkpoint import Checkpoint
from ipmf.training.callbacks.correcting import Correcting
from ipmf.training.callbacks.progress import ProgressReport
from ipmf.training.callbacks.tensorboard import TensorBoard
from ipmf.training.callbacks.validation import Validation
from ipmf.training.critics import critics_for
from ipmf.training.pace import Pace
from ipmf.training.pairs import PairSource, encoded_pairs
from ipmf.training.run import Run
from ipmf.training.runtime.display import clock
from ipmf.training.runtime.seeding import reseed
from ipmf.training.setup import Prepared
from ipmf.training.stages.autoencoder import AutoencoderStage
from ipmf.training.stages.loop import close_stage, train_stage
from ipmf.training.stages.refiner import RefinerStage
from ipmf.training.trainer import Trainer

_MEASURED_VALUES_PER_MINUTE = 2**17  # Keeps the measuring of a short run from eating its time.
_FEWEST_MEASURED, _MOST_MEASURED_VALUES = 8, 2**23


def launch(
    run: Run,
    prepared: Prepared,
    begin: Callable[[], float],
    find_starts: Callable[[Problem], list[Start]],
    callbacks: Sequence[Callback] = (),
    tensorboard: bool = False,
) -> None:
    """Train what is left of a run: its encoder, its refiner and then the bridge.

    `begin` returns the `time.monotonic` from which a new run counts. `find_starts` takes the problem that the
    bridge sees, and returns each direction's start.
    """
    model, progress, settings = run.model, run.progress, prepared.settings
    distributed, display, folder = run.runtime.distributed, run.runtime.display, run.runtime.folder
    progress.finished_length = None
    if run.resumed:
        place = f"the {progress.stages[0]}" if progress.stages else f"iteration {progress.iteration}"
        display.say(f"Resuming in {place}, after {clock(progress.seconds)} of training.")
    if folder:
        if not run.resumed:
            # Write the state first, so that the folder is recognised as a run whenever it is killed.
            folder.state_writer(model, asdict(progress), {})()
        folder.write_settings(model)

    def restated() -> Problem:
        reseed(settings.seed, "coordinates", distributed.rank)
        if model.external:
            display.say("Encoding the samples, or reading their saved latents.")
        moved = coordinates.in_coordinates(prepared.problem, model, folder.path if folder else None)
        return smoothing.smoothed(moved) if settings.smooth else moved

    # With an encoder that is ready, encoding is part of getting ready.
    ready = None if "encoder" in progress.stages else restated()
    clock_start = time.monotonic() - progress.seconds if progress.seconds else begin()
    critics = critics_for(model, run.saved)
    with ExitStack() as stack:
        pace = Pace(run, _watchers(run, prepared, critics, stack, callbacks, tensorboard), clock_start)
        if "encoder" in progress.stages:
            _train_encoder(prepared, pace)
        if pace.stopping:
            return
        problem = ready or restated()
        if model.codec and not (progress.has_begun or prepared.inherits):
            reseed(settings.seed, "moments", distributed.rank)
            coordinates.precondition(model, problem)
            distributed.broadcast(list(model.weights().values()))
        if potentials.are_due(model, settings, progress):
            potentials.fit(model, problem.marginals, settings, distributed, display)
        if "refiner" in progress.stages:
            reseed(settings.seed, "refiner")
            with RefinerStage(run, prepared, problem) as stage:
                train_stage(stage, pace)
        if run.ends_with_stages and folder and not pace.stopping:
            folder.write_model(run.best_model())
        if pace.stopping or run.ends_with_stages:
            return

        starts, stored = find_starts(problem), None
        if prepared.starts_from_pictures:
            reseed(settings.seed, "start", distributed.rank)
            stored = [encoded_pairs(model, prepared.problem, starts, settings, origin) for origin in (0, 1)]
        pairs = stack.enter_context(
            PairSource(model, problem, starts, settings, distributed.rank, progress.taken, stored)
        )

        def add_dial() -> bool:
            if not settings.dial or pace.stopping:
                return not settings.dial
            try:
                is_whole = dialling.add_rungs(model, problem, settings, run.runtime, pace.interrupts)
            except TrainingError as error:
                display.warn(f"The model is whole, but has no dial below 0.5. In training that: {error}")
                return True
            pace.tick()
            return is_whole

        with pace.stoppable():
            Trainer(pace, critics, pairs).train(add_dial)


def _train_encoder(prepared: Prepared, pace: Pace) -> None:
    run, problem = pace.run, prepared.problem
    assert run.model.codec is not None
    encoder, sides = run.model.codec.encoder, [*problem.marginals[problem.space.from_noise :]]
    if not run.progress.stage_step:
        reseed(prepared.settings.seed, "encoder")
        guided = bool(problem.conditions) or prepared.settings.start == "pairs"
        coordinates.fit_encoder(encoder, sides, prepared.inherits, guided)
        if encoder.remark:
            run.runtime.display.say(encoder.remark)
    if isinstance(encoder, Autoencoder):
        train_stage(AutoencoderStage(run, encoder, sides), pace)
    else:
        close_stage(pace)


def _watchers(
    run: Run,
    prepared: Prepared,
    critics: nn.ModuleList,
    stack: ExitStack,
    callbacks: Sequence[Callback],
    tensorboard: bool,
) -> list[Callback]:
    validator, folder = _validator(run, prepared), run.runtime.folder
    watching: list[Callback] = [Validation(run, validator)]
    if prepared.problem.tables:
        watching.append(Correcting(run, prepared.problem))
    if folder:
        watching.append(
            Checkpoint(run, folder, validator, critics, stack.enter_context(background.workers()))
        )
    if folder and tensorboard:
        log = TensorBoard(folder.path, validator, run.progress.total_steps)
        watching.append(stack.enter_context(closing(log)))
    if run.runtime.distributed.is_main:
        watching += [ProgressReport(run, validator), *callbacks]
    return watching


def _validator(run: Run, prepared: Prepared) -> Validator:
    run.progress.measured = run.progress.measured or _measured_count(prepared)
    reseed(prepared.settings.seed, "monitor")
    validator = Validator(run.model, prepared.problem, run.progress.measured)
    saved = list(tensor_file.below("outputs", run.saved).values())
    # Formats 1 and 2 left out some rows, and so may have held out fewer.
    validator.outputs = saved if [*map(len, saved)] == [*map(len, validator.held_out)] else []
    if prepared.problem.colour_maps and not run.resumed:
        for name, record in validator.baselines().items():
            run.runtime.display.say(f"Baseline, {name}: {summary(record)}")
    return validator


def _measured_count(prepared: Prepared) -> int:
    settings, size = prepared.settings, prepared.problem.marginals[0].held_out[0].numel()
    most = settings.held_out or Holding().of(None, prepared.model.space)
    if prepared.model.external and prepared.model.external.is_slow and prepared.model.device.type == "cpu":
        return settings.held_out or _FEWEST_MEASURED // 2  # A picture may take a second to decode.
    if settings.minutes:
        return min(most, max(_FEWEST_MEASURED, int(_MEASURED_VALUES_PER_MINUTE * settings.minutes / size)))
    return settings.held_out or min(most, max(_FEWEST_MEASURED, _MOST_MEASURED_VALUES // size))
