"""Carries out a request to train: reads the data, builds the model, and opens and launches its run."""

import os
import time
from contextlib import nullcontext
from functools import partial

import torch

from ipmf.bridge import Bridge
from ipmf.errors import InputError
from ipmf.hardware import memory_advice, own_modes
from ipmf.model import Model
from ipmf.noise import borrowed_generators
from ipmf.spaces.problem import Holding, Problem
from ipmf.starts import Start
from ipmf.storage import hub, model_file, run_folder
from ipmf.training import sdedit_pairs
from ipmf.training.announcements import announce_data, announce_finished, announce_training
from ipmf.training.callbacks import user
from ipmf.training.callbacks.tensorboard import writer_class
from ipmf.training.launch import launch
from ipmf.training.request import Request, read_problem
from ipmf.training.run import Run, Runtime
from ipmf.training.runtime.display import Display, clock
from ipmf.training.runtime.distributed import Distributed
from ipmf.training.setup import Prepared, prepare, rehearse

_MOST_PREPARING = 0.6  # The most of a timed run that preparing may use. Past it, too little is left to train.


@own_modes()
@memory_advice("Lower batch_size, or raise accumulate; or lower size, width or match_size.")
def train(request: Request, began: float | None = None, problem: Problem | None = None) -> Model:
    """Train or resume the requested run, and return its best model.

    `minutes` counts from `began`, a `time.monotonic`. `problem` is the request's data, if already read.
    """
    began, out, callbacks = began or time.monotonic(), request.out, user.adapted(request.callbacks)
    if request.tensorboard:
        writer_class(out)
    distributed = Distributed(str(request.settings.get("device") or "auto"))
    earlier = distributed.on_rank_zero(lambda: run_folder.inspect(out, request.folders) if out else None)
    with borrowed_generators():
        data = problem or read_problem(request, distributed, earlier, Holding())
        prepared = prepare(request, data, distributed, earlier)
        rehearse(prepared, previews=out is not None)
        pretrained = sdedit_pairs.pretrained_editor(prepared)
        claim = (
            run_folder.claim(out, prepared.problem.fingerprints, prepared.defaults)
            if out and distributed.is_main
            else nullcontext()
        )
        with claim as folder, Display(request.shown, distributed.is_main) as display, torch.enable_grad():
            runtime = Runtime(distributed, display, folder)

            def find_starts(moved: Problem) -> list[Start]:
                return prepared.starts or sdedit_pairs.edited_starts(
                    prepared, moved, run.progress.stage_began, pretrained, runtime
                )

            if problem is None:
                announce_data(prepared.problem, display)
            announce_training(prepared, request, runtime)
            run = Run.open(prepared, prepared.model.solver.turns, runtime)
            run.ends_with_stages = request.codec_only
            if run.is_finished:
                announce_finished(run)
                if folder and not model_file.is_whole(folder.model_path):
                    folder.write_model(run.best_model())
                    display.say(f"{folder.model_path} was missing or damaged, and has been written again.")
            else:
                begin = partial(_clock_start, began, prepared, display)
                launch(run, prepared, begin, find_starts, callbacks, request.tensorboard)
    model = run.best_model()
    model.directions.requires_grad_(False)
    return model


def _clock_start(began: float, prepared: Prepared, display: Display) -> float:
    """Return when a new run's clock starts: at `began`, or now if preparing took too long."""
    now, minutes = time.monotonic(), prepared.settings.minutes
    if minutes is None or now - began <= _MOST_PREPARING * 60 * minutes:
        return began
    display.say(f"Getting ready took {clock(now - began)}, so the {minutes:g} minutes count from now.")
    return now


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
