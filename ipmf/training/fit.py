"""The entry point of training."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ipmf.bridge import Bridge
from ipmf.couplings import Start
from ipmf.errors import InputError
from ipmf.hardware import memory_advice, own_modes
from ipmf.model import Model
from ipmf.solvers import Solver
from ipmf.spaces.problem import Holding, Problem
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
from ipmf.training.runtime.seeding import borrowed_generators
from ipmf.training.setup import Prepared, prepare, rehearse

_MOST_PREPARING = 0.6  # Of a timed run. Past this, ending on time would mean ending untrained.


def fit(
    source: Any,
    target: Any,
    *,
    epsilon: float | None = None,
    solver: str | Solver | None = None,
    start: str | Callable[..., Any] | None = None,
    minutes: float | None = None,
    iterations: int | None = None,
    out: str | os.PathLike[str] | None = None,
    seed: int = 0,
    network: nn.Module | str | None = None,
    encoder: str | None = None,
    components: int | None = None,
    refine: bool | None = None,
    init: str | os.PathLike[str] | Bridge | None = None,
    pairs: tuple[Any, Any] | None = None,
    condition: Any = None,
    weights: Any = None,
    progress: bool = True,
    callbacks: Sequence[Any] = (),
    tensorboard: bool = False,
    **settings: Any,
) -> Bridge:
    """Train a Schrödinger bridge between two unpaired sets of samples.

    For images it returns the best iteration, which is the last unless an earlier one was clearly better.

    Args:
        source: The samples at time 0: a path, an array, a tensor, a DataFrame, a list of PIL images, a
            torch Dataset, or a callable `n -> samples`. With None it is Gaussian noise, for
            `Bridge.generate`.
        target: The samples at time 1, likewise.
        epsilon: The reference process's variance: in your units for vectors, and on [-1, 1] for pixels.
            Smaller keeps outputs nearer their inputs. By default it is scaled to the data.
        solver: "diffusion" (the default), "adversarial", "online", or an instance of their classes.
        start: The first coupling: "potential" or "ot" (by default), "colour", "independent",
            "reference", "identity", "sdedit", or a callable that takes unrelated batches (x_0, x_1) and
            returns them as pairs.
        minutes: How long the whole call should take. By default 10 for images and 2 for vectors.
        iterations: In place of `minutes`, the number of IPMF iterations after the first fit. Such a run
            is reproducible from its seed.
        out: A run folder to write, or to resume.
        seed: Seeds everything, the global generators that callables draw from included.
        network: "mlp", "unet" or "photo"; or your own module, called as `network(x, t)` and copied for each
            direction. By default it suits the data. For images, giving one makes the default encoder "none".
        encoder: For images, the coordinates that the bridge moves: "pca", "autoencoder", "colours", or "none"
            for the pixels. By default it suits the data.
        components: The number of those coordinates.
        refine: Whether a refiner makes the decoded pictures look real. By default, after "pca" and "colours".
        init: A trained bridge, or its file, whose weights the run begins from. It may be of any solver.
        pairs: Your own start, as (inputs, outputs): two folders with matching names, or two arrays.
        condition: A label or a number for each sample, with a bridge for each: a pair of arrays, a column's
            name, or "subfolder" for image folders. Floats are a covariate, and all else labels.
        weights: A mass for each sample: a pair of arrays or names, either of which may be None, or a
            column's name. "unbalanced" estimates the source's as growth.
        progress: Whether to report on standard error.
        callbacks: Objects with some of the methods of `ipmf.Callback`, which watch the run and may stop it.
        tensorboard: Whether to log the metrics and previews for TensorBoard, in `out`.
        **settings: The rarer ones, listed in docs/settings.md.

    Raises:
        InputError: Before any training, if the data or a setting is wrong.
        TrainingError: If training diverges.
    """
    settings |= {"epsilon": epsilon, "solver": solver, "start": start, "seed": seed}
    settings |= {"minutes": minutes, "iterations": iterations}
    settings |= {"encoder": encoder, "components": components, "refine": refine}
    folder = None if out is None else Path(out).expanduser()
    if isinstance(network, str):
        settings["network"], network = network, None
    parent = parent_of(init)
    return Bridge(
        train(
            Request(
                source,
                target,
                settings,
                folder,
                network,
                parent,
                pairs,
                progress,
                callbacks,
                tensorboard,
                condition,
                weights,
            )
        )
    )


@own_modes()
@memory_advice("Lower batch_size, or raise accumulate; or lower size, width or match_size.")
def train(request: Request, began: float | None = None, problem: Problem | None = None) -> Model:
    """`minutes` counts from `began`, a `time.monotonic`. A `problem` is the request's data, already read."""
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
            if run.is_finished:
                announce_finished(run)
                if folder and not folder.model_path.exists():
                    folder.write_model(run.best_model())
                    display.say(f"{folder.model_path} was missing, and has been written again.")
            else:
                begin = partial(_clock_start, began, prepared, display)
                launch(run, prepared, begin, find_starts, callbacks, request.tensorboard)
    model = run.best_model()
    model.directions.requires_grad_(False)
    return model


def _clock_start(began: float, prepared: Prepared, display: Display) -> float:
    """When a new run's clock starts."""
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
    if parent and parent.settings.get("colour_map"):
        raise InputError(
            "The init model was trained with the marginal critic on a colour map, which an encoder and a "
            "refiner have replaced. It still translates, but cannot be trained on. Leave out init."
        )
    return parent
