"""ipmf train"""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ipmf.errors import InputError

_SOURCE = "A folder of images or a table file; or, given alone, a folder that holds trainA and trainB."


def train(
    source: Annotated[Path, Argument(help=_SOURCE)],
    out: Annotated[Path, Option(help="The run folder. Running the same command again resumes it.")],
    target: Annotated[Path | None, Argument(help="The other side, unpaired.")] = None,
    minutes: Annotated[
        float | None, Option(help="The run's length. Default: 10 for images, 2 for vectors.")
    ] = None,
    iterations: Annotated[
        int | None, Option(help="Its length in IPMF iterations, for a reproducible run.")
    ] = None,
    epsilon: Annotated[
        float | None, Option(help="Smaller stays nearer the input. Default: scaled to the data.")
    ] = None,
    solver: Annotated[str | None, Option(help="diffusion.")] = None,
    start: Annotated[str | None, Option(help="ot (the default), independent, reference or identity.")] = None,
    size: Annotated[int | None, Option(metavar="PX", help="Train on images of PX x PX.")] = None,
    crop: Annotated[bool, Option("--crop", help="Train on random crops, and translate in tiles.")] = False,
    skip_bad: Annotated[
        bool, Option("--skip-bad", help="Train without the images that cannot be read.")
    ] = False,
    tolerance: Annotated[
        float | None, Option(help="Stop once the coupling changes by less than this.")
    ] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    device: Annotated[str | None, Option(help="Default: CUDA or MPS if present, else the CPU.")] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE.toml", help="More settings. Flags override them.")
    ] = None,
) -> None:
    """Train a bridge between SOURCE and TARGET."""
    began = time.monotonic()  # Importing torch counts towards --minutes.
    from ipmf.training import run, settings

    if target is None:
        if not ((source / "trainA").is_dir() and (source / "trainB").is_dir()):
            raise InputError(
                f"No TARGET is given, and {source} does not hold trainA and trainB. Give both sides."
            )
        source, target = source / "trainA", source / "trainB"
    given = settings.read_toml(config) if config else {}
    if minutes is not None or iterations is not None:
        given |= {"minutes": minutes, "iterations": iterations}
    flags = {"epsilon": epsilon, "solver": solver, "start": start, "size": size, "tolerance": tolerance}
    flags |= {"seed": seed, "device": device, "crop": crop or None, "skip_bad": skip_bad or None}
    given |= {name: value for name, value in flags.items() if value is not None}
    run.train(source, target, given, out, began=began)
