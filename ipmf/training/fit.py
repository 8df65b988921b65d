"""The entry point of training."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn

from ipmf.bridge import Bridge, load
from ipmf.errors import InputError
from ipmf.model import Model
from ipmf.solvers import Solver
from ipmf.training.request import Request
from ipmf.training.run import train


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
    network: nn.Module | None = None,
    init: str | os.PathLike[str] | Bridge | None = None,
    pairs: tuple[Any, Any] | None = None,
    progress: bool = True,
    **settings: Any,
) -> Bridge:
    """Train a Schrödinger bridge between two unpaired sets of samples.

    For images it returns the best iteration, which is the last unless an earlier one was clearly better.

    Args:
        source: The samples at time 0: a path, an array, a tensor, a DataFrame, a list of PIL images, a
            torch Dataset, or a callable `n -> samples`.
        target: The samples at time 1, likewise.
        epsilon: The reference process's variance: in your units for vectors, and on [-1, 1] for pixels.
            Smaller keeps outputs nearer their inputs. By default it is scaled to the data.
        solver: "diffusion" (the default), "adversarial", "online", or an instance of their classes.
        start: The first coupling: "ot" (the default), "colour" (that of photographs), "independent",
            "reference", "identity", "sdedit", or a callable that takes unrelated batches (x_0, x_1) and
            returns them as pairs.
        minutes: How long the whole call should take. By default 10 for images and 2 for vectors.
        iterations: In place of `minutes`, the number of IPMF iterations after the first fit. Such a run
            is reproducible from its seed.
        out: A run folder to write, or to resume.
        seed: Seeds everything, the global generators that callables draw from included.
        network: Your own module, called as `network(x, t)` and copied for each direction.
        init: A trained bridge, or its file, whose weights the run begins from. It may be of any solver.
        pairs: Your own start, as (inputs, outputs): two folders with matching names, or two arrays.
        progress: Whether to report on standard error.
        **settings: The rarer ones, listed in docs/settings.md.

    Raises:
        InputError: Before any training, if the data or a setting is wrong.
        TrainingError: If training diverges.
    """
    settings |= {"epsilon": epsilon, "solver": solver, "start": start, "seed": seed}
    settings |= {"minutes": minutes, "iterations": iterations}
    folder = None if out is None else Path(out).expanduser()
    return Bridge(train(Request(source, target, settings, folder, network, parent_of(init), pairs, progress)))


def parent_of(init: str | os.PathLike[str] | Bridge | None) -> Model | None:
    if not isinstance(init, str | os.PathLike | Bridge | None):
        raise InputError(f"init is a {type(init).__name__}. Give a Bridge, a model file or a run folder.")
    return None if init is None else (init if isinstance(init, Bridge) else load(init, device="cpu"))._model
