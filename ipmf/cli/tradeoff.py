"""ipmf tradeoff"""

import time
from typing import Annotated

from typer import Option, echo

from ipmf.cli import options
from ipmf.errors import InputError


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
            help="Starts to try. Default: ot,independent,reference,identity,sdedit.",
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
    flags, began = dict(locals()), time.monotonic()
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
