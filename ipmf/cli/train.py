"""ipmf train"""

from time import monotonic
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
    from ipmf.cells.training import train_series
    from ipmf.training import fit

    if time is None:
        fit.train(options.request_from(**flags), began)
    else:
        train_series(options.request_from(**flags), time)
