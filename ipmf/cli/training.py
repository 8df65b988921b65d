"""The commands that train: `train` and `tradeoff`."""

from time import monotonic
from typing import Annotated

from typer import Option, echo

from ipmf.cli import options
from ipmf.errors import InputError


def train(
    source: options.Source,
    out: options.Out,
    target: options.Target = None,
    from_noise: Annotated[
        bool,
        Option("--from-noise", help="Learn to generate the one side that is given, from Gaussian noise."),
    ] = False,
    time: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Train a series through the times in this column of SOURCE."),
    ] = None,
    condition: Annotated[
        str | None, Option(metavar="COLUMN", help="A label or number for each sample; for images, subfolder.")
    ] = None,
    weights: Annotated[
        str | None,
        Option(metavar="COLUMN", help="A mass for each sample; or unbalanced, to estimate growth."),
    ] = None,
    carry: options.Carry = None,
    minutes: Annotated[float | None, options.flag("minutes", usually="10 for images, 2 for vectors")] = None,
    iterations: options.Iterations = None,
    epsilon: Annotated[float | None, options.flag("epsilon", usually="scaled to the data")] = None,
    solver: options.Solver = None,
    schedule: options.Schedule = None,
    start: Annotated[
        str | None, options.flag("start", usually="potential, or ot where there is none")
    ] = None,
    strength: options.Strength = None,
    prior: options.Prior = None,
    pairs: options.Pairs = None,
    init: options.Init = None,
    layout: options.Layout = None,
    encoder: options.Encoder = None,
    components: options.Components = None,
    refine: options.Refine = None,
    dial: options.Dial = None,
    network: options.Network = None,
    size: options.Size = None,
    crop: options.Crop = False,
    photos: options.Photos = None,
    plain: options.Plain = False,
    skip_bad: options.SkipBad = False,
    tolerance: options.Tolerance = None,
    seed: options.Seed = None,
    device: options.Device = None,
    config: options.Config = None,
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Log metrics and previews to OUT/tensorboard.")
    ] = False,
) -> None:
    """Train a bridge between SOURCE and TARGET."""
    flags, began = dict(locals()), monotonic()  # Importing torch counts towards --minutes.
    from ipmf import fitting
    from ipmf.cells.training import train_series

    if time is None:
        fitting.train(options.request_from(**flags), began)
    else:
        train_series(options.request_from(**flags), time)


def tradeoff(
    source: options.Source,
    out: options.Out,
    target: options.Target = None,
    minutes: Annotated[
        float | None, Option(help="For all runs, scores and the dial. Default: 30 for images, 6 for vectors.")
    ] = None,
    iterations: options.Iterations = None,
    epsilon: Annotated[
        list[str] | None, Option(metavar="E[,E...]", help="Values to try. Default: one, scaled to the data.")
    ] = None,
    solver: options.Solver = None,
    schedule: options.Schedule = None,
    start: Annotated[
        list[str] | None,
        Option(
            metavar="S[,S...]",
            help="Initial couplings to try. Default: ot,independent,reference,identity,sdedit.",
        ),
    ] = None,
    carry: options.Carry = None,
    features: options.Features = None,
    strength: options.Strength = None,
    prior: options.Prior = None,
    pairs: options.Pairs = None,
    init: Annotated[
        str | None, Option(metavar="MODEL", help="Take this model's encoder and refiner.")
    ] = None,
    dial_only: Annotated[
        bool, Option("--dial-only", help="Compare no starts: only give the --init model a dial.")
    ] = False,
    layout: options.Layout = None,
    encoder: options.Encoder = None,
    components: options.Components = None,
    refine: options.Refine = None,
    network: options.Network = None,
    size: options.Size = None,
    crop: options.Crop = False,
    photos: options.Photos = None,
    plain: options.Plain = False,
    skip_bad: options.SkipBad = False,
    tolerance: options.Tolerance = None,
    seed: options.Seed = None,
    device: options.Device = None,
    config: options.Config = None,
) -> None:
    """Follow each start through its iterations, and plot quality against similarity."""
    flags, began = dict(locals()), monotonic()
    from ipmf.study.running import study

    flags.update(epsilon=None, start=None, features=None)  # These belong to the study, not to one run.
    del flags["dial_only"]
    request = options.request_from(**flags)
    try:
        epsilons = [float(word) for word in _words(epsilon)]
    except ValueError as error:
        raise InputError(f"--epsilon takes numbers between commas, such as 0.5,2 ({error}).") from error
    echo(study(request, _words(start), epsilons, features, began, dial_only).text)


def _words(values: list[str] | None) -> list[str]:
    return [word.strip() for value in values or () for word in value.split(",")]
