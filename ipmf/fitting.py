"""The steps of `fit`: resolve what is inherited, read the data, build the model, and launch its run."""

import os
import time

from ipmf.bridge import Bridge
from ipmf.callbacks import as_hook, checked_callbacks
from ipmf.data.problem import HoldOut, Problem
from ipmf.errors import InputError
from ipmf.hardware import memory_advice, own_modes
from ipmf.kinds import kind_of
from ipmf.model import Model
from ipmf.noise import borrowed_generators
from ipmf.reading import read_problem, with_pairs
from ipmf.storage import hub, model_file, run_folder
from ipmf.training.display import Display
from ipmf.training.distributed import Distributed
from ipmf.training.hooks import writer_class
from ipmf.training.inheritance import Inherited, inherit
from ipmf.training.launch import launch
from ipmf.training.log import announce_data, announce_training, conclude
from ipmf.training.request import Request
from ipmf.training.setup import Setup, dry_run, prepare
from ipmf.training.trainer import Trainer, open_runtime


@own_modes()
@memory_advice("Lower batch_size, or raise accumulate; or lower size, width or match_size.")
def train(request: Request, began: float | None = None, problem: Problem | None = None) -> Model:
    """Train or resume the requested run, and return its best model.

    `minutes` counts from `began`, a `time.monotonic`. A study gives the `problem` that it has read, and
    scores the model itself.
    """
    began, out, callbacks = began or time.monotonic(), request.out, checked_callbacks(request.callbacks)
    if request.tensorboard:
        writer_class(out)
    distributed = Distributed(str(request.settings.get("device") or "auto"))
    saved = distributed.on_rank_zero(lambda: run_folder.inspect(out, request.folders) if out else None)
    inherited = inherit(request, saved)
    if out and saved:
        run_folder.check_part(out, saved, inherited.given)
    with borrowed_generators():
        data = problem or read_problem(request, inherited, distributed, HoldOut())
        setup = set_up(request, inherited, data, distributed)
        dry_run(setup, previews=out is not None)
        display = Display(request.shown, distributed.is_main, request.verbose)
        with open_runtime(distributed, display, out, setup.problem.fingerprints, setup.defaults) as runtime:
            if problem is None:
                announce_data(setup, display)
            announce_training(setup, runtime)
            stages = ["encoder"] * setup.trains_encoder + [stage.name for stage in setup.stages]
            trainer = Trainer(setup.model, setup.settings, runtime, stages)
            trainer.resume()
            if trainer.is_finished:
                _report_finished(trainer)
            else:
                hooks = [as_hook(each, trainer) for each in callbacks]
                launch(trainer, setup, began, hooks, request.tensorboard, request.shared.codec_only)
                if problem is None and distributed.is_main and (trainer.is_finished or not trainer.stopping):
                    conclude(trainer, setup)
    model = trainer.best_model()
    model.directions.requires_grad_(False)
    return model


def set_up(request: Request, inherited: Inherited, problem: Problem, distributed: Distributed) -> Setup:
    kind = kind_of(problem.space)
    return prepare(request, inherited, kind, with_pairs(problem, request.pairs), distributed)


def _report_finished(trainer: Trainer) -> None:
    say, folder = trainer.runtime.display.say, trainer.runtime.folder
    unit = "iterations" if trainer.settings.minutes is None else "minutes"
    say(f"This run is finished. To extend it, give more than {trainer.progress.finished_length:g} {unit}.")
    if folder and not model_file.is_whole(folder.model_path):
        folder.write_model(trainer.best_model())
        say(f"{folder.model_path} was missing or damaged, and has been written again.")


def parent_of(init: str | os.PathLike[str] | Bridge | None) -> Model | None:
    if not isinstance(init, str | os.PathLike | Bridge | None):
        raise InputError(f"init is a {type(init).__name__}. Give a Bridge, a model file or a run folder.")
    parent: Model | None
    if isinstance(init, str | os.PathLike):
        parent = model_file.load(hub.locate(init), "cpu")
    else:
        parent = None if init is None else init._model
    if parent and parent.is_bare:
        raise InputError(
            "The init model's networks were trained elsewhere, and fit preconditions its own. Train them on "
            "with ipmf.core, or leave out init."
        )
    if parent and parent.settings.get("colour_map"):
        raise InputError(
            "The init model was trained with the marginal critic on a colour map, which an encoder and a "
            "refiner have replaced. It still translates, but cannot be trained on. Leave out init."
        )
    return parent
