"""Takes a prepared run to its end, from wherever its folder says that it had got to."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass

from ipmf.couplings import Start
from ipmf.hardware import recycled_memory
from ipmf.model import DIRECTIONS, Model
from ipmf.spaces.problem import Holding
from ipmf.storage import tensor_file
from ipmf.storage.run_folder import RunFolder
from ipmf.training import potentials
from ipmf.training.critics import Critics
from ipmf.training.display import Display, clock, stage_name
from ipmf.training.distributed import Distributed
from ipmf.training.interrupts import deferred_interrupts
from ipmf.training.monitor import Validator
from ipmf.training.pairs import PairSource
from ipmf.training.schedule import Progress, Turns, schedule_for
from ipmf.training.seeding import reseed
from ipmf.training.setup import Prepared
from ipmf.training.trainer import Loop

_MEASURED_VALUES_PER_MINUTE = 2**17  # Keeps the measuring of a short run from eating its time.
_FEWEST_MEASURED, _MOST_MEASURED_VALUES = 8, 2**23


@dataclass(frozen=True)
class Surroundings:
    distributed: Distributed
    display: Display
    folder: RunFolder | None


def launch(
    prepared: Prepared,
    turns: Turns,
    around: Surroundings,
    begin: Callable[[], float],
    find_starts: Callable[[], list[Start]],
) -> Model:
    """Returns the best model. `begin` gives the `time.monotonic` from which a new run counts."""
    model, settings, marginals = prepared.model, prepared.settings, prepared.problem.marginals
    distributed, display, folder = around.distributed, around.display, around.folder
    resumed = distributed.on_rank_zero(lambda: folder.resume(model) if folder else None)
    model.history, components = distributed.on_rank_zero(lambda: (model.history, model.components))
    if not distributed.is_main:
        model.blank_potentials(components)
    distributed.broadcast(list(model.weights().values()))
    saved_progress, state = resumed or ({}, {})
    progress = Progress(**saved_progress)
    schedule = schedule_for(settings, progress, turns)
    if progress.finished_length is not None and schedule.length <= progress.finished_length:
        unit = "iterations" if settings.minutes is None else "minutes"
        display.say(
            f"This run is finished. To extend it, give more than {progress.finished_length:g} {unit}."
        )
        return model.with_weights(tensor_file.below("best", state), progress.best_iteration)
    progress.finished_length = None
    if resumed:
        display.say(
            f"Resuming in iteration {progress.iteration}, after {clock(progress.seconds)} of training."
        )
    if folder:
        if not resumed:  # First of all files, so that the folder is known for a run whenever it is killed.
            folder.write_state(model, asdict(progress), state)
        folder.write_settings(model)

    clock_start = time.monotonic() - progress.seconds if progress.seconds else begin()
    pairs = PairSource(model, marginals, find_starts(), settings)
    if settings.potential and not (progress.iteration or progress.turn or progress.pool):
        potentials.enter(model, marginals, settings, distributed, display)
    progress.measured = progress.measured or _measured_count(prepared)
    critics = Critics(prepared, distributed, state)
    if critics.marginal and not critics.judging:
        display.say(
            "Once their colours are matched, the critic cannot tell the sides apart. It stays off, and the "
            "model will stay at the colour map. More images would show a fainter difference."
        )
    reseed(settings.seed, "monitor")
    monitor = Validator(model, prepared.problem, progress.measured, critics.judging)
    if prepared.problem.colour_maps and not resumed:
        display.report_baselines(monitor.baselines())
    with deferred_interrupts() as interrupts, recycled_memory():
        loop = Loop(
            model, critics, schedule, pairs, monitor, display, folder, distributed, clock_start, interrupts
        )
        loop.run(state)
    for origin in model.potentials:
        display.say(
            f"The {DIRECTIONS[origin]} network did no better than the potential, so the model keeps that."
        )
    saved = f" The model is in {folder.path}." if folder else ""
    count = len(model.history) - 1
    done = f"{count} {settings.schedule.upper()} iterations" if count else "the first fit"
    display.say(f"Finished {done} in {clock(progress.seconds)}.{saved}")
    if progress.best_iteration is not None and progress.best_iteration < count:
        display.say(
            f"{stage_name(progress.best_iteration)} was clearly better than the last, and is the model."
        )
    return model.with_weights(loop.best, progress.best_iteration)


def _measured_count(prepared: Prepared) -> int:
    settings, size = prepared.settings, prepared.problem.marginals[0].held_out[0].numel()
    most = settings.held_out or Holding().of(None, prepared.model.space)
    if settings.minutes:
        return min(most, max(_FEWEST_MEASURED, int(_MEASURED_VALUES_PER_MINUTE * settings.minutes / size)))
    return settings.held_out or min(most, max(_FEWEST_MEASURED, _MOST_MEASURED_VALUES // size))
