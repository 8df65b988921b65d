"""Train a model with `fit`, or open a saved one with `load`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from ipmf.bridge import Bridge
from ipmf.cells import series_file
from ipmf.cells.chain import Chain
from ipmf.cells.growth import with_growth
from ipmf.cells.series import Series
from ipmf.encoders.pretrained import open_autoencoder
from ipmf.errors import InputError
from ipmf.solvers import Solver
from ipmf.storage import hub
from ipmf.training.fit import parent_of, train
from ipmf.training.request import Request, column_names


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
    layout: str | None = None,
    encoder: Any = None,
    components: int | None = None,
    refine: bool | None = None,
    init: str | os.PathLike[str] | Bridge | None = None,
    pairs: tuple[Any, Any] | None = None,
    condition: Any = None,
    weights: Any = None,
    carry: str | Sequence[str] | None = None,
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
        target: The samples at time 1, in any of the same forms.
        epsilon: The reference process's variance: in your units for vectors, and on [-1, 1] for pixels.
            Smaller keeps outputs nearer their inputs. By default it is scaled to the data.
        solver: "diffusion" (the default), "adversarial", "online", or an instance of their classes.
        start: The first coupling: "potential" or "ot" (by default), "colour", "independent",
            "reference", "identity", "sdedit", or a callable that takes unrelated batches (x_0, x_1) and
            returns them as pairs.
        minutes: How long the whole call should take. By default 10 for images and otherwise 2.
        iterations: In place of `minutes`, the number of IPMF iterations after the first fit. Such a run
            is reproducible from its seed.
        out: A run folder to write, or to resume.
        seed: Seeds everything, the global generators that callables draw from included.
        network: "mlp", "unet" or "photo"; or your own module, called as `network(x, t)` and copied for each
            direction. By default it suits the data. Giving one makes the default encoder "none".
        layout: What the axes of an array mean, in einops' notation: "n c l" for signals, "n c h w" or
            "n h w c" for pictures and latents, "n c d h w" for volumes, or "n d" for vectors.
        encoder: The coordinates that the bridge moves: "pca", "autoencoder", "colours", or "none" for the
            pixels or columns; or the hub id or folder of a diffusers AutoencoderKL; or any object with
            `encode` and `decode`. By default it suits the data.
        components: The number of those coordinates.
        refine: Whether a refiner makes the decoded pictures look real. By default, after "pca" and "colours".
        init: A trained bridge, or its file, whose weights the run begins from. It may be of any solver.
        pairs: Your own start, as (inputs, outputs): two folders with matching names, or two arrays.
        condition: A label or a number for each sample, with a bridge for each: a pair of arrays, a column's
            name, or "subfolder" for image folders. Floats are a covariate, and all else labels.
        weights: A mass for each sample: a pair of arrays or names, either of which may be None, or a
            column's name. "unbalanced" estimates the source's as growth.
        carry: The names of columns to copy to the outputs as they are, and not to model.
        progress: Whether to report on standard error.
        callbacks: Objects with some of the methods of `ipmf.Callback`, which watch the run and may stop it.
        tensorboard: Whether to log the metrics and previews for TensorBoard, in `out`.
        **settings: The less common settings, listed in docs/settings.md.

    Raises:
        InputError: Before any training, if the data or a setting is wrong.
        TrainingError: If training diverges.
    """
    settings |= {"epsilon": epsilon, "solver": solver, "start": start, "seed": seed}
    settings |= {"minutes": minutes, "iterations": iterations}
    settings |= {"layout": layout, "encoder": encoder, "components": components, "refine": refine}
    folder = None if out is None else Path(out).expanduser()
    if isinstance(network, str):
        settings["network"], network = network, None
    request = Request(
        source,
        target,
        settings,
        folder,
        network,
        parent_of(init),
        pairs,
        progress,
        callbacks,
        tensorboard,
        condition,
        weights,
        column_names(carry),
    )
    return Bridge(train(with_growth(request)))


def load(
    path: str | os.PathLike[str],
    *,
    device: str = "auto",
    network: nn.Module | tuple[nn.Module, nn.Module] | None = None,
    solver: Solver | None = None,
    encoder: Any = None,
) -> Any:
    """Open a `Bridge`, or the `Series` in a file of `fit_series`.

    Args:
        path: A model file, a run folder, or a Hugging Face repository such as "owner/name@revision".
        device: A torch device's name. "auto" takes CUDA, else MPS, else the CPU.
        network: For a model with a network of your own, a module of the same architecture, since a file
            holds no code. Pass a pair if the two directions differ.
        solver: For a solver of your own, an instance of its class.
        encoder: For an encoder of your own, that object. For one from a folder, where that now is.
    """
    found = series_file.load(hub.locate(path), device, network, solver)
    models = found.gaps if isinstance(found, Chain) else [found]
    if encoder is not None and not models[0].external:
        raise InputError("This model needs no encoder from elsewhere. Leave out encoder=.")
    opened = None if encoder is None else open_autoencoder(encoder)
    for external in filter(None, (model.external for model in models)):
        opened = external.opened(opened)
    return Series(found) if isinstance(found, Chain) else Bridge(found)
