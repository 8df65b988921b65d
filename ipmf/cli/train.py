"""ipmf train"""

import time
from typing import Annotated

from typer import Option

from ipmf.cli import options


def train(
    source: options.Source,
    out: options.Out,
    target: options.Target = None,
    minutes: Annotated[
        float | None, Option(help="The run's length. Default: 10 for images, 2 for vectors.")
    ] = None,
    iterations: options.Iterations = None,
    epsilon: Annotated[
        float | None, Option(help="Smaller stays nearer the input. Default: scaled to the data.")
    ] = None,
    solver: options.Solver = None,
    schedule: options.Schedule = None,
    start: Annotated[
        str | None,
        Option(help="ot (the default), colour (that of photos), independent, reference, identity or sdedit."),
    ] = None,
    strength: options.Strength = None,
    prior: options.Prior = None,
    pairs: options.Pairs = None,
    init: options.Init = None,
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
    """Train a bridge between SOURCE and TARGET."""
    flags, began = dict(locals()), time.monotonic()  # Importing torch counts towards --minutes.
    from ipmf.training import run

    run.train(options.request_from(**flags), began)
