"""The commands that train: `train` and `tradeoff`."""

import os
import shlex
from time import monotonic
from typing import Annotated, Any

from typer import Option, echo

from ipmf.cli import options
from ipmf.errors import InputError


@options.with_settings
def train(
    source: options.Source,
    out: options.Out,
    target: options.Target = None,
    minutes: Annotated[
        float | None, Option(help="The length of the whole run. Default: 10 for images, 2 for others.")
    ] = None,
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
    pairs: options.Pairs = None,
    init: options.Init = None,
    config: options.Config = None,
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Log metrics and previews to OUT/tensorboard.")
    ] = False,
    verbose: options.Verbose = False,
    **settings: Any,
) -> None:
    """Train a bridge between SOURCE and TARGET.

    The flags after --verbose are settings, whose defaults suit the data. OUT/settings.toml records them.
    """
    flags, began = dict(locals()), monotonic()  # Importing torch counts towards --minutes.
    flags |= flags.pop("settings")
    from ipmf import fitting
    from ipmf.cells.training import train_series

    if time is None:
        fitting.train(options.request_from(**flags), began)
    else:
        train_series(options.request_from(**flags), time)
    words = ["generate", str(out), "--count", "64"] if from_noise else ["translate", str(out), "INPUT"]
    words += ["--condition", "VALUE"] * bool(from_noise and condition)
    if os.environ.get("RANK", "0") == "0":
        echo(f"Next: ipmf {shlex.join(words)} --out OUTPUT", err=True)


@options.with_settings
def tradeoff(
    source: options.Source,
    out: options.Out,
    target: options.Target = None,
    minutes: Annotated[
        float | None, Option(help="For all runs, scores and the dial. Default: 30 for images, 6 for vectors.")
    ] = None,
    epsilon: Annotated[
        list[str] | None, Option(metavar="E[,E...]", help="Values to try. Default: one, scaled to the data.")
    ] = None,
    start: Annotated[
        list[str] | None,
        Option(
            metavar="S[,S...]",
            help="Initial couplings to try. Default: ot,independent,reference,identity,sdedit.",
        ),
    ] = None,
    carry: options.Carry = None,
    features: options.Features = None,
    pairs: options.Pairs = None,
    init: Annotated[
        str | None, Option(metavar="MODEL", help="Take this model's encoder and refiner.")
    ] = None,
    dial_only: Annotated[
        bool, Option("--dial-only", help="Compare no starts: only give the --init model a dial.")
    ] = False,
    config: options.Config = None,
    verbose: options.Verbose = False,
    **settings: Any,
) -> None:
    """Follow each start through its iterations, and plot quality against similarity."""
    flags, began = dict(locals()), monotonic()
    from ipmf.study.running import study

    flags |= flags.pop("settings")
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
