"""Every setting of a run, with its type and description. `ipmf --help` reads this without torch.

The defaults that depend on the data are in each kind's recipes. docs/settings.md is generated from both.
"""

import dataclasses
import functools
import numbers
import pkgutil
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Ge, Gt, Le, Lt

from ipmf.errors import InputError, check_choice

MAX_DEPTH = 64

Whole = Annotated[int, Ge(0)]
Count = Annotated[int, Ge(1)]
Positive = Annotated[float, Gt(0)]
Share = Annotated[float, Gt(0), Le(1)]
ShareBelowOne = Annotated[float, Ge(0), Lt(1)]


def _plain(value: Any) -> Any:
    """Turn one of NumPy's scalars into Python's."""
    return value.item() if isinstance(value, numbers.Number) and hasattr(value, "item") else value


def _number_as_text(value: Any) -> str:
    """Store a number as text, so that NaN equals itself when a resumed run's settings are compared."""
    try:
        return str(float(value))
    except (TypeError, ValueError) as error:
        raise InputError(f"no_data must be a number, not {value!r}.") from error


def _setting(
    description: str,
    default: Any = None,
    *,
    more: str | None = None,
    choices: Collection[str] | str = (),
    read: Callable[[Any], Any] = _plain,
    adjustable: bool = False,
    only: str | None = None,
) -> Any:
    """Declare a setting. `more` links to the manual, and `read` converts a value before it is checked.

    `choices` may name a registry, which is imported only when needed. An `adjustable` setting may change on
    resuming. `only` names the one kind of data that the setting is for.
    """
    metadata = {"description": description, "more": more, "choices": choices, "read": read}
    return dataclasses.field(default=default, metadata=metadata | {"adjustable": adjustable, "only": only})


@dataclass(frozen=True)
class _Problem:
    """The bridge"""

    epsilon: Positive = _setting(
        "The reference process's variance. Smaller keeps outputs nearer their inputs.",
        more="#the-default-epsilon",
    )
    layout: str | None = _setting(
        'What the axes of an array mean, such as "n c l" for signals or "n c d h w" for volumes.',
        more="fields.md#layouts",
        read=lambda value: " ".join(str(value).split()),
    )
    standardise: bool | None = _setting(
        "Take epsilon as a share of each column's or channel's own variance.",
        more="table-reference.md#columns-in-unlike-units",
    )
    solver: str = _setting(
        "How the Markovian projection is taken: diffusion, adversarial or online.",
        "diffusion",
        more="method.md#solvers",
        choices="ipmf.solvers:SOLVERS",
    )
    schedule: str = _setting(
        "ipmf, or imf for one-directional IMF.",
        "ipmf",
        more="method.md#the-procedure",
        choices=("ipmf", "imf"),
    )
    dial: bool = _setting(
        "Give a table or a field the similarity dial. Images always have it.",
        False,
        more="steering.md#the-dial",
        adjustable=True,
    )
    warm_up: ShareBelowOne = _setting(
        "The share of the adversarial solver's first fit that is plain regression.", 0.0
    )


@dataclass(frozen=True)
class _Start:
    """The start"""

    start: str = _setting(
        "The initial coupling: ot, potential, colour, independent, reference, identity or sdedit.",
        "ot",
        more="method.md#the-procedure",
        choices="ipmf.starts:START_NAMES",
    )
    match_size: Count = _setting("Samples a side that the start pairs up at once.")
    strength: Share | None = _setting(
        "How far along DDPM's noise schedule the sdedit start goes, from 0 to 1.",
        more="method.md#the-procedure",
    )
    prior: str | None = _setting(
        "For sdedit on images, a diffusers model's hub id or folder.", read=str, only="images"
    )
    edits: Annotated[int, Ge(2)] | None = _setting("The most pairs that sdedit makes.")


@dataclass(frozen=True)
class _Aids:
    """The aids"""

    plain: bool | None = _setting(
        "IPMF as published, with no encoder and none of ipmf's aids.", more="method.md#the-aids"
    )
    potential: bool = _setting(
        "Let the network correct a bridge in closed form, such as a mixture potential.",
        False,
        more="method.md#potentials",
    )
    calibrate: bool = _setting(
        "Match the outputs' mean and covariance to the destination's.", False, more="method.md#calibration"
    )
    smooth: bool = _setting(
        "Spread each row of a small table among its neighbours, so that none is learnt by heart.",
        False,
        more="table-reference.md#what-a-model-gives-away",
    )
    reweight: bool | None = _setting(
        "Weight the patches of pictures so that what both sides share stays as it is.",
        more="method.md#a-bridge-between-patches",
        only="images",
    )
    anchor: ShareBelowOne = _setting(
        "The share of pairs kept from the start.", 0.0, more="method.md#anchoring"
    )


@dataclass(frozen=True)
class _Length:
    """The length of a run"""

    minutes: Positive | None = _setting("The length of the whole run, loading included.", more="#timed-runs")
    iterations: Whole | None = _setting(
        "The length in IPMF iterations, for a reproducible run. 0 stops after the first fit."
    )
    tolerance: Positive | None = _setting(
        "Stop once the coupling changes by less than this, both ways.", more="convergence.md#during-training"
    )
    first_share: Share = _setting("The first fit's share of a timed run. At 1 there are no iterations.")
    first_steps: Count = _setting(
        "In a run counted in iterations, the steps of the autoencoder, the refiner and each first fit."
    )
    iteration_steps: Count = _setting("Each network's gradient steps in an iteration.")
    held_out: Count | None = _setting(
        "Samples a side that are measured on and never trained on.", more="metrics.md#every-run"
    )


@dataclass(frozen=True)
class _Images:
    """Images"""

    encoder: str = _setting(
        "What the bridge moves: patches, textures, colours, pca, autoencoder, none, or a diffusers model.",
        "none",
        more="image-reference.md#how-pictures-are-treated",
        choices="ipmf.kinds:ENCODER_NAMES",
        read=str,
    )
    components: Count | None = _setting("The number of the encoder's latents.", more="method.md#encoders")
    refine: bool | None = _setting(
        "Redraw the patches of pictures. If false, only linear changes are made, with no download.",
        more="method.md#the-decoder",
        only="images",
    )
    critic_features: str | None = _setting(
        "What the refiner is judged in: a ResNet's hub id or folder, or pixels.",
        more="image-reference.md#downloads",
        read=str,
    )
    size: Count | None = _setting(
        "Train on square images with this side.", more="image-reference.md#sizes", only="images"
    )
    crop: bool = _setting("Train on random crops, and translate in tiles.", False, only="images")
    photos: bool | None = _setting(
        "Treat the images as photographs, at their own scale.",
        more="image-reference.md#how-pictures-are-treated",
        only="images",
    )
    working_size: Annotated[int, Ge(16)] | None = _setting(
        "For photographs, the longest shorter side that the network works at.",
        more="image-reference.md#sizes",
        only="images",
    )
    flip: bool | None = _setting(
        "Mirror half of the training pictures.",
        more="image-reference.md#how-pictures-are-treated",
        only="images",
    )
    no_data: str | None = _setting(
        "The pixel value that marks missing data, or nan.",
        more="image-reference.md#extreme-and-missing-pixels",
        read=_number_as_text,
        only="images",
    )
    skip_bad: bool = _setting("Train without the images that cannot be read.", False)


@dataclass(frozen=True)
class _Network:
    """The network"""

    network: str | None = _setting(
        "The network: mlp, gradient, unet or photo.",
        more="method.md#networks-and-optimiser",
        choices="ipmf.nn.registry:NETWORKS",
    )
    width: Count | None = _setting(
        "The width of the MLP for vectors, or of the first level of a network for pictures."
    )
    depth: Annotated[int, Ge(1), Le(MAX_DEPTH)] | None = _setting(
        "The blocks of the bridge's network: of the whole MLP, or of each level of the U-Net."
    )
    precondition: bool = _setting(
        "If false, the network sees the state as it is and gives the drift, as in DSBM.", True
    )


@dataclass(frozen=True)
class _Optimiser:
    """The optimiser"""

    optimiser: str = _setting("muon, or adam for every weight.", "muon", choices=("muon", "adam"))
    batch_size: Count = _setting("Pairs in a step, for each process.")
    accumulate: Count = _setting("Parts that a batch is split into, to save memory.", 1, adjustable=True)
    reuse: Count = _setting("Times that each pair is trained on.")
    learning_rate: Positive = _setting(
        "Muon's peak rate in the first fit. Adam's is a tenth of it.", 0.02, adjustable=True
    )
    iteration_rate: Positive = _setting(
        "The peak rate in the iterations. It falls to a tenth late in the run.", adjustable=True
    )
    weight_decay: Annotated[float, Ge(0)] = _setting(
        "Each step shrinks the weights by this times the rate, as in AdamW.", 0.0
    )
    average_length: Share = _setting(
        "The saved weights average about this share of a phase's latest steps.", 0.08
    )


@dataclass(frozen=True)
class _Sampling:
    """Sampling"""

    sampler: str = _setting(
        "The model's default sampler.", more="method.md#samplers", choices="ipmf.core.simulation:SAMPLERS"
    )
    steps: Count = _setting("The model's default number of network calls.")
    simulation_steps: Count = _setting("Network calls to simulate a training pair.")


@dataclass(frozen=True)
class _Machine:
    """The machine"""

    seed: Whole = _setting("Seeds everything that is random.", 0)
    device: str = _setting(
        "A torch device's name; auto takes CUDA, else MPS, else the CPU.", "auto", read=str, adjustable=True
    )
    precision: str = _setting(
        "The number format of training: auto takes bfloat16 where the hardware has it, else float32.",
        "auto",
        choices=("auto", "float32", "bfloat16"),
        adjustable=True,
    )
    compile: bool = _setting(
        "Train through torch.compile. On a CPU it costs a minute and gains nothing.", False, adjustable=True
    )


@dataclass(frozen=True)
class Settings(_Machine, _Sampling, _Optimiser, _Network, _Images, _Length, _Aids, _Start, _Problem):
    """A run's resolved settings. They are declared in groups, but keywords and TOML keys are flat."""

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value is not None}


_DECLARED = {field.name: field for field in dataclasses.fields(Settings)}
DESCRIPTIONS = {name: field.metadata["description"] for name, field in _DECLARED.items()}
DEFAULTS: dict[str, Any] = {name: field.default for name, field in _DECLARED.items()}
ADJUSTABLE = [name for name, field in _DECLARED.items() if field.metadata["adjustable"]]
LENGTHS = ("minutes", "iterations")
OF_SDEDIT = ("strength", "prior", "edits")
OF_PHOTOS = ("photos", "working_size", "flip")
OF_CODEC = ("encoder", "components", "refine")
RETIRED = ("critic", "guidance", "colour_map")
"""Settings that no longer exist, but that run folders of format 2 may hold."""
_RULES = {
    "int_type": "a whole number",
    "bool_type": "true or false",
    "greater_than": "above {gt:g}",
    "greater_than_equal": "at least {ge:g}",
    "less_than": "below {lt:g}",
    "less_than_equal": "at most {le:g}",
}


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """Check the settings that were given, and return them as plain Python values. None is not given."""
    for name in given:
        if name in RETIRED:
            raise InputError(
                f"{name} is no longer a setting: an encoder and a refiner have replaced the marginal critic "
                "and its colour map. Leave it out. A model that was trained with it still translates, but "
                "its run cannot go on, so choose a new folder."
            )
        check_choice("setting", name, _DECLARED)
    values = {name: _checked(name, value) for name, value in given.items() if value is not None}
    if "minutes" in values and "iterations" in values:
        raise InputError("Both minutes and iterations are given. A run's length is one or the other.")
    return values


def check_kind(given: Mapping[str, Any], kind: str, holder: str) -> None:
    """Refuse settings that are for another `kind` of data than what `holder` holds."""
    for name, value in given.items():
        if value and (only := _DECLARED[name].metadata["only"]) not in (None, kind):
            raise InputError(f"{name} is for {only}, but {holder} holds {kind}. Leave it out.")


def names_weights(value: object) -> bool:
    """Whether the setting `encoder` is a hub id or a folder, and not the name of one of ipmf's own."""
    if not isinstance(value, str):
        return isinstance(value, Path)
    is_ours = value in pkgutil.resolve_name(_DECLARED["encoder"].metadata["choices"])
    return not is_ours and ("/" in value or Path(value).expanduser().is_dir())


def _checked(name: str, value: Any) -> Any:
    import pydantic

    metadata = _DECLARED[name].metadata
    if (choices := metadata["choices"]) and not (name == "encoder" and names_weights(value)):
        check_choice(name, value, pkgutil.resolve_name(choices) if isinstance(choices, str) else choices)
    try:
        return _validator(name)(metadata["read"](value))
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        rule = _RULES.get(fault["type"], "a finite number").format(**fault.get("ctx", {}))
        raise InputError(f"{name} must be {rule}, not {value!r}.") from None


@functools.cache
def _validator(name: str) -> Callable[[Any], Any]:
    import pydantic

    config = pydantic.ConfigDict(strict=True, allow_inf_nan=False)
    annotation: Any = _DECLARED[name].type
    return pydantic.TypeAdapter(annotation, config=config).validate_python


def read_toml(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return checked(values)
    except OSError as error:
        raise InputError(f"Cannot read the settings in {path}: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise InputError(f"In {path}: {error}") from error


def standardising(values: Mapping[str, Any]) -> bool | None:
    """Return whether to standardise, or None to let the data decide.

    A given epsilon means white noise, unless the user says otherwise.
    """
    return values.get("standardise", False if "epsilon" in values else None)
