"""The arguments that several commands share, and the request that `train` and `tradeoff` make of them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ipmf.errors import InputError
from ipmf.settings import DEFAULTS, DESCRIPTIONS, LENGTHS, read_toml

if TYPE_CHECKING:
    from ipmf.training.request import Request


def flag(setting: str, *names: str, usually: str | None = None, metavar: str | None = None) -> Any:
    """Make a setting's option, with its help. `usually` describes a default that depends on the data."""
    default = usually or DEFAULTS[setting]
    hint = "" if default is None or isinstance(default, bool) else f" Default: {default}."
    return Option(*names, help=DESCRIPTIONS[setting] + hint, metavar=metavar)


Iterations = Annotated[int | None, flag("iterations")]
Solver = Annotated[str | None, flag("solver")]
Schedule = Annotated[str | None, flag("schedule")]
Network = Annotated[str | None, flag("network", usually="by the data")]
Layout = Annotated[str | None, flag("layout", usually="by the shape, if that is clear")]
Encoder = Annotated[str | None, flag("encoder", usually="by the data")]
Components = Annotated[int | None, flag("components", usually="by the encoder")]
Refine = Annotated[bool | None, flag("refine", usually="for photographs")]
Dial = Annotated[bool | None, flag("dial")]
Strength = Annotated[float | None, flag("strength", usually="0.3")]
Prior = Annotated[str | None, flag("prior", usually="train one")]
Size = Annotated[int | None, flag("size", metavar="PX")]
Crop = Annotated[bool, flag("crop", "--crop")]
Photos = Annotated[bool | None, flag("photos", usually="by the data")]
Plain = Annotated[bool, flag("plain", "--plain")]
SkipBad = Annotated[bool, flag("skip_bad", "--skip-bad")]
Tolerance = Annotated[float | None, flag("tolerance")]
Seed = Annotated[int | None, flag("seed")]
Device = Annotated[str | None, flag("device")]

Model = Annotated[str, Argument(help="A model file, a run folder or a Hugging Face repository.")]
Source = Annotated[
    Path,
    Argument(
        help="A folder of images or a table file; or, given alone, a folder that holds trainA and trainB."
    ),
]
Target = Annotated[Path | None, Argument(help="The other side, unpaired.")]
Out = Annotated[Path, Option(help="The run folder. Running the same command again resumes it.")]
Pairs = Annotated[
    tuple[Path, Path] | None,
    Option(metavar="INPUTS OUTPUTS", help="Start from your own pairs: two folders with matching names."),
]
Init = Annotated[str | None, Option(metavar="MODEL", help="Begin from a trained model's weights.")]
Carry = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="A column to copy, and not to model. Repeat it for more.")
]
Config = Annotated[Path | None, Option(metavar="FILE.toml", help="More settings. Flags override them.")]
Similarity = Annotated[
    float | None, Option(metavar="0..1", help="From freest to nearest the input. Default: 0.5.")
]
Features = Annotated[
    str | None,
    Option(help="For images: dinov2 (the default for photographs), edges, inception-tv, or a hub id."),
]
Steps = Annotated[int | None, Option(help="Network calls for each sample. Default: the model's.")]
SamplingSeed = Annotated[int, Option(help="Another seed gives other results.")]
Sampler = Annotated[str | None, Option(help="splitting, bridge, half-noise, euler or torchsde:METHOD.")]
BatchSize = Annotated[int | None, Option(help="Lower it to save memory.")]
SamplingDevice = Annotated[str, Option(help="auto takes CUDA or MPS if present.")]
Deterministic = Annotated[bool, Option("--deterministic", help="No noise: follow the probability-flow ODE.")]
KeepBounds = Annotated[
    bool | None, Option(help="Make a table's results valid, as is the default, or give the raw values.")
]
Condition = Annotated[
    str | None, Option(help="A label or number for all, or a column. Default: the column of training.")
]
OneCondition = Annotated[str | None, Option(help="The label or number, for a model that has a condition.")]
Start = Annotated[
    float | None, Option(help="For a series, the inputs' time. Default: their own, or the first.")
]
End = Annotated[float | None, Option(help="For a series, the time to reach. Default: the last.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that this model did not write, too.")]


def locate(model: str) -> Path:
    """Find or download a model, and register the kinds of data that its file may name."""
    import ipmf.kinds  # noqa: F401
    from ipmf.storage import hub

    return hub.locate(model)


def request_from(
    source: Path,
    target: Path | None,
    out: Path,
    config: Path | None,
    init: str | None,
    pairs: tuple[Path, Path] | None,
    photos: bool | None,
    refine: bool | None,
    dial: bool | None = None,
    tensorboard: bool = False,
    from_noise: bool = False,
    time: str | None = None,
    condition: str | None = None,
    weights: str | None = None,
    carry: list[str] | None = None,
    **flags: Any,
) -> "Request":
    """Build a training request. `flags` are settings; those that are None or False were not given."""
    from ipmf.fitting import parent_of
    from ipmf.training.request import Request

    sides: tuple[Path | None, Path | None] = source, target
    if time is not None:
        if target or from_noise or init or pairs:
            raise InputError("With --time, give one table, and none of --from-noise, --init and --pairs.")
    elif from_noise:
        if target is not None:
            raise InputError(
                f"With --from-noise the source is noise, so give only the target, not {source} too."
            )
        sides = None, source
    elif target is None:
        if not ((source / "trainA").is_dir() and (source / "trainB").is_dir()):
            raise InputError(
                f"No TARGET is given, and {source} does not hold trainA and trainB. Give both sides."
            )
        sides = source / "trainA", source / "trainB"
    flags = {name: value for name, value in flags.items() if value is not None and value is not False}
    switches = {"photos": photos, "refine": refine, "dial": dial}
    flags |= {name: value for name, value in switches.items() if value is not None}
    given = read_toml(config) if config else {}
    if flags.keys() & LENGTHS:
        given |= dict.fromkeys(LENGTHS)
    return Request(
        *sides,
        given | flags,
        out,
        init=parent_of(init),
        pairs=pairs,
        tensorboard=tensorboard,
        condition=condition,
        weights=weights,
        carry=carry or (),
    )
