"""The entry point of training."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn

from ipmf.bridge import Bridge
from ipmf.solvers import Solver
from ipmf.training.run import train


def fit(
    source: Any,
    target: Any,
    *,
    epsilon: float | None = None,
    solver: str | Solver = "diffusion",
    start: str | Callable[..., Any] = "ot",
    minutes: float | None = None,
    iterations: int | None = None,
    out: str | os.PathLike[str] | None = None,
    seed: int = 0,
    network: nn.Module | None = None,
    progress: bool = True,
    **settings: Any,
) -> Bridge:
    """Train a Schrödinger bridge between two unpaired sets of samples.

    Args:
        source: The samples at time 0: a path, an array, a tensor, a DataFrame, a list of PIL images, a
            torch Dataset, or a callable `n -> samples`.
        target: The samples at time 1, likewise.
        epsilon: The reference process's variance: in your units for vectors, and on [-1, 1] for pixels.
            Smaller keeps outputs nearer their inputs. By default it is scaled to the data.
        solver: "diffusion", or a `Solver`.
        start: The first coupling: "ot", "independent", "reference", "identity", or a callable that
            takes unrelated batches (x_0, x_1) and returns them as pairs.
        minutes: How long the whole call should take. By default 10 for images and 2 for vectors.
        iterations: In place of `minutes`, the number of IPMF iterations after the first fit. Such a run
            is reproducible from its seed.
        out: A run folder to write, or to resume.
        seed: Seeds everything, the global generators that callables draw from included.
        network: Your own module, called as `network(x, t)` and copied for each direction.
        progress: Whether to report on standard error.
        **settings: The rarer ones, listed in docs/settings.md.

    Raises:
        InputError: Before any training, if the data or a setting is wrong.
        TrainingError: If training diverges.
    """
    settings |= {"epsilon": epsilon, "solver": solver, "start": start, "seed": seed}
    settings |= {"minutes": minutes, "iterations": iterations}
    return Bridge(
        train(source, target, settings, None if out is None else Path(out).expanduser(), network, progress)
    )
