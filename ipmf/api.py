"""Train a model with `fit`, open a saved one with `load`, and score it with `evaluate`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ipmf.bridge import Bridge
from ipmf.cells.series import Chain, Series, load_models
from ipmf.core.reference import Reference, check_reference
from ipmf.data.problem import SIDES
from ipmf.encoders.external import open_autoencoder
from ipmf.errors import InputError, check_integer
from ipmf.fitting import parent_of, train
from ipmf.hardware import memory_advice, own_modes
from ipmf.io.inputs import read_for
from ipmf.kinds import kind_of
from ipmf.model import DIRECTIONS
from ipmf.nn.adapters import adapted
from ipmf.sampling.options import SamplingOptions
from ipmf.solvers import Solver
from ipmf.storage import hub
from ipmf.training.request import Request, column_names


def fit(
    source: Any,
    target: Any,
    *,
    epsilon: float | None = None,
    reference: Reference | None = None,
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
    verbose: bool = False,
    callbacks: Sequence[Any] = (),
    tensorboard: bool = False,
    **settings: Any,
) -> Bridge:
    """Train a Schrödinger bridge between two unpaired sets of samples.

    Args:
        source: The samples at time 0: a path, an array or tensor (n, ...), a DataFrame, a list of PIL
            images, a torch Dataset, or a callable `n -> samples`. With None it is Gaussian noise, for
            `Bridge.generate`.
        target: The samples at time 1, in any of the same forms.
        epsilon: The reference process's variance: in your units for vectors, and on [-1, 1] for pixels.
            Smaller keeps outputs nearer their inputs. By default it is scaled to the data.
        reference: In place of `epsilon`, a process from `ipmf.core`, such as an `OrnsteinUhlenbeck`.
        solver: "diffusion" (the default), "adversarial", "online", or an instance of their classes.
        start: The initial coupling: "potential" or "ot" (by default), "colour", "independent",
            "reference", "identity", "sdedit", or a callable that takes unrelated batches (x_0, x_1) and
            returns them as pairs.
        minutes: How long the whole call should take. By default 10 for images and otherwise 2.
        iterations: In place of `minutes`, the number of IPMF iterations after the first fit. Such a run
            is reproducible from its seed, on a CPU.
        out: A run folder to write, or to resume.
        seed: Seeds everything, the global generators that callables draw from included.
        network: "gradient", "mlp", "unet" or "photo"; or your own module, which is called as `network(x, t)`
            and copied for each direction; or a diffusers `UNet2DModel`.
            By default it suits the data. Giving one makes the default encoder "none".
        layout: What the axes of an array mean, in einops' notation: "n c l" for signals, "n c h w" or
            "n h w c" for pictures and latents, "n c d h w" for volumes, or "n d" for vectors.
        encoder: Gives the latents that the bridge moves: "patches", "textures", "colours", "pca",
            "autoencoder", or "none" for the pixels or columns; or the hub id or folder of an autoencoder of
            diffusers; or any object with `encode` and `decode`. By default it suits the data.
        components: The number of those latents.
        refine: Whether a network redraws the patches of pictures, as it does with "patches" and "textures".
            False makes the default encoder "colours", or "pca" for aligned pictures.
        init: A trained bridge, or its file, whose weights the run begins from. It may be of any solver.
        pairs: Your own initial coupling, (inputs, outputs): two folders with matching names, or two arrays.
        condition: A label or a number for each sample, with a bridge for each: a pair of arrays, a column's
            name, or "subfolder" for image folders. Floats are a covariate, and all else labels. A numeric
            column of a file is labels if it has at most 32 whole numbers. It rules out `pairs` and "sdedit".
        weights: A mass for each sample: a pair of arrays or names, either of which may be None, or a
            column's name. "unbalanced" estimates the source's as growth.
        carry: The names of columns to copy to the outputs as they are, and not to model.
        progress: Whether to report on standard error.
        verbose: Whether that report includes the network, the bridge's settings and each iteration's metrics.
        callbacks: Objects with some of the methods of `ipmf.Callback`, which watch the run and may stop it.
        tensorboard: Whether to log the metrics and previews for TensorBoard, in `out`.
        **settings: The less common settings, listed in docs/settings.md.

    Returns:
        The trained bridge. For images it is the best iteration, which is the last unless an earlier one was
            clearly better.

    Raises:
        InputError: Before any training, if the data or a setting is wrong.
        TrainingError: If training diverges.
    """
    time_change = None
    if reference is not None:
        check_reference(reference)
        if epsilon is not None or isinstance(reference.epsilon, Tensor):
            raise InputError(
                "Give either epsilon or a reference, with one number for its epsilon. For a noise that suits "
                "each column, add standardise=True."
            )
        epsilon, time_change = reference.brownian.mean_epsilon, reference.time_change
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
        verbose=verbose,
        time_change=time_change,
    )
    return Bridge(train(request))


def load(
    path: str | os.PathLike[str],
    *,
    device: str = "auto",
    network: nn.Module | tuple[nn.Module, nn.Module] | None = None,
    solver: Solver | None = None,
    encoder: Any = None,
) -> Any:
    """Open a saved model.

    Args:
        path: A model file, a run folder, or a Hugging Face repository such as "owner/name@revision".
        device: A torch device's name. "auto" takes CUDA, else MPS, else the CPU.
        network: For a model with a network of your own, a module of the same architecture, since a file
            holds no code. Pass a pair if the two directions differ.
        solver: For a solver of your own, an instance of its class.
        encoder: For an encoder of your own, that object. For one from a folder, where that now is.

    Returns:
        A `Series` if the file is of `fit_series`, and otherwise a `Bridge`.
    """
    found = load_models(hub.locate(path), device, adapted(network), solver)
    models = found.gaps if isinstance(found, Chain) else [found]
    if encoder is not None and not models[0].external:
        raise InputError("This model needs no encoder from elsewhere. Leave out encoder=.")
    opened = None if encoder is None else open_autoencoder(encoder)
    for external in filter(None, (model.external for model in models)):
        opened = external.opened(opened)
    return Series(found) if isinstance(found, Chain) else Bridge(found)


@own_modes()
@memory_advice("Lower max_points.")
def evaluate(
    bridge: Bridge,
    source: Any,
    target: Any,
    *,
    steps: int | None = None,
    seed: int = 0,
    similarity: float | None = None,
    features: str | Callable[[Tensor], Tensor] | None = None,
    max_points: int | None = None,
    condition: Any = None,
) -> dict[str, Any]:
    """Score a bridge on held-out samples, in both directions.

    Vectors are compared with POT's plan. Images are scored for similarity, quality and diversity, and signals
    and volumes for spread and roughness. docs/metrics.md defines the metrics.

    Args:
        bridge: What to score.
        source: Held-out source samples, in any form that `Bridge.sample` takes.
        target: Held-out target samples.
        steps: Network calls for each sample. By default, the model's own number.
        seed: Fixes the noise and the choice of samples.
        similarity: The position of the dial, if the model has one.
        features: For images: "dinov2" (the default for photographs), "edges" (for others), "inception-tv",
            "inception", the hub id or folder of a vision model, or a function from images (n, c, h, w) on
            [-1, 1] to features (n, d).
        max_points: The most samples of a side to use: by default 10,000 images, or 1,000 vectors in a plan.
        condition: For a model that has one, the label or number that all these samples share.

    Returns:
        The metrics by name, as `ipmf evaluate --json` prints them.
    """
    if not isinstance(bridge, Bridge):
        raise InputError(
            "evaluate scores a bridge between two ends. A series' run folder has those in gaps/."
        )
    if max_points is not None:
        check_integer("max_points", max_points, 4)
    model = bridge._model
    options = {"steps": steps, "seed": seed, "similarity": similarity, "condition": condition}
    both_ways = [SamplingOptions.checked(model, way, **options).of(None) for way in DIRECTIONS]
    scores = kind_of(model.space).scores(model, features)
    sides = [read_for(model.space, data, name) for name, data in zip(SIDES, (source, target), strict=True)]
    return scores.evaluate(both_ways, sides, max_points)
