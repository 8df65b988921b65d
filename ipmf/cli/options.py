"""The arguments that several commands share, and the request that `train` and `tradeoff` make of them."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

from typer import Argument, Option

from ipmf.errors import InputError
from ipmf.settings import DESCRIPTIONS, LENGTHS, Settings, read_toml

if TYPE_CHECKING:
    from ipmf.training.request import Request


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` a flag for each setting that it does not declare itself. It gets them as keywords."""
    *own, _ = inspect.signature(command).parameters.values()
    flags = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, Option(help=DESCRIPTIONS[name])],
        )
        for name, kind in get_type_hints(Settings).items()
        if name not in {each.name for each in own}
    ]
    command.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
    return command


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
Config = Annotated[Path | None, Option(metavar="FILE.toml", help="A file of settings. Flags override it.")]
Verbose = Annotated[bool, Option("--verbose", help="Also print the network and each iteration's metrics.")]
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
    verbose: bool,
    tensorboard: bool = False,
    from_noise: bool = False,
    time: str | None = None,
    condition: str | None = None,
    weights: str | None = None,
    carry: list[str] | None = None,
    **flags: Any,
) -> "Request":
    """Build a training request. `flags` are settings; those that are None were not given."""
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
    flags = {name: value for name, value in flags.items() if value is not None}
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
        verbose=verbose,
    )
