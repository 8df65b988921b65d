"""ipmf train"""

import time
from typing import Annotated

from typer import Option

from ipmf.cli import options


def train(
    source: options.Source,
    out: options.Out,
    target: options.Target = None,
    from_noise: Annotated[
        bool,
        Option("--from-noise", help="Learn to generate the one side that is given, from Gaussian noise."),
    ] = False,
    minutes: Annotated[float | None, options.flag("minutes", usually="10 for images, 2 for vectors")] = None,
    iterations: options.Iterations = None,
    epsilon: Annotated[float | None, options.flag("epsilon", usually="scaled to the data")] = None,
    solver: options.Solver = None,
    schedule: options.Schedule = None,
    start: Annotated[str | None, options.flag("start", usually="colour for photos, else ot")] = None,
    strength: options.Strength = None,
    prior: options.Prior = None,
    pairs: options.Pairs = None,
    init: options.Init = None,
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
    flags, began = dict(locals()), time.monotonic()  # Importing torch counts towards --minutes.
    from ipmf.training import fit

    fit.train(options.request_from(**flags), began)
