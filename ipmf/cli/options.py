"""The arguments that `train` and `tradeoff` share, and the request that they make."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ipmf.errors import InputError

if TYPE_CHECKING:
    from ipmf.training.request import Request

Model = Annotated[str, Argument(help="A model file, a run folder or a Hugging Face repository.")]
Source = Annotated[
    Path,
    Argument(
        help="A folder of images or a table file; or, given alone, a folder that holds trainA and trainB."
    ),
]
Target = Annotated[Path | None, Argument(help="The other side, unpaired.")]
Out = Annotated[Path, Option(help="The run folder. Running the same command again resumes it.")]
Iterations = Annotated[int | None, Option(help="The length in IPMF iterations, for a reproducible run.")]
Solver = Annotated[str | None, Option(help="diffusion (the default), adversarial or online.")]
Schedule = Annotated[str | None, Option(help="ipmf (the default), or imf for one-directional IMF.")]
Strength = Annotated[float | None, Option(help="Of the sdedit start, from 0 to 1. Default: 0.3.")]
Prior = Annotated[
    str | None, Option(help="A diffusers model's hub id or folder, for sdedit. Default: train one.")
]
Pairs = Annotated[
    tuple[Path, Path] | None,
    Option(metavar="INPUTS OUTPUTS", help="Start from your own pairs: two folders with matching names."),
]
Init = Annotated[str | None, Option(metavar="MODEL", help="Begin from a trained model's weights.")]
Size = Annotated[int | None, Option(metavar="PX", help="Train on images of PX x PX.")]
Crop = Annotated[bool, Option("--crop", help="Train on random crops, and translate in tiles.")]
Photos = Annotated[
    bool | None, Option(help="Treat the images as photographs, at their own scale. Default: by the data.")
]
Plain = Annotated[bool, Option("--plain", help="IPMF as published, with none of ipmf's aids.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Train without the images that cannot be read.")]
Tolerance = Annotated[float | None, Option(help="Stop once the coupling changes by less than this.")]
Seed = Annotated[int | None, Option(help="Default: 0.")]
Device = Annotated[str | None, Option(help="Default: CUDA or MPS if present, else the CPU.")]
Config = Annotated[Path | None, Option(metavar="FILE.toml", help="More settings. Flags override them.")]
Similarity = Annotated[
    float | None, Option(metavar="0..1", help="The dial of a model from `ipmf tradeoff`. Default: 0.5.")
]
Features = Annotated[
    str | None,
    Option(help="For images: edges (the default), inception, or a hub id such as facebook/dinov2-small."),
]


def request_from(
    source: Path,
    target: Path | None,
    out: Path,
    config: Path | None,
    init: str | None,
    pairs: tuple[Path, Path] | None,
    photos: bool | None,
    **flags: Any,
) -> "Request":
    """`flags` are settings. Those that are None or False were not given."""
    from ipmf import settings
    from ipmf.training.fit import parent_of
    from ipmf.training.request import Request

    if target is None:
        if not ((source / "trainA").is_dir() and (source / "trainB").is_dir()):
            raise InputError(
                f"No TARGET is given, and {source} does not hold trainA and trainB. Give both sides."
            )
        source, target = source / "trainA", source / "trainB"
    flags = {name: value for name, value in flags.items() if value is not None and value is not False}
    flags |= {} if photos is None else {"photos": photos}
    given = settings.read_toml(config) if config else {}
    if flags.keys() & settings.LENGTHS:
        given |= dict.fromkeys(settings.LENGTHS)
    return Request(source, target, given | flags, out, init=parent_of(init), pairs=pairs)
