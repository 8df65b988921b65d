"""Every setting of a run, with its type, check and description. `ipmf --help` reads this without torch."""

import dataclasses
import pkgutil
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ipmf.errors import InputError, check_choice, check_integer, check_positive

Check = Callable[[str, Any], Any]
"""Takes a setting's name and value, and gives the plain Python value or raises an InputError."""


def _at_least(least: int) -> Check:
    def check(name: str, value: Any) -> int:
        check_integer(name, value, least)
        return int(value)

    return check


def _one_of(choices: Collection[str] | str) -> Check:
    """A text names a registry, which is imported only once a value is checked."""

    def check(name: str, value: Any) -> str:
        check_choice(name, value, pkgutil.resolve_name(choices) if isinstance(choices, str) else choices)
        return value

    return check


def _text(name: str, value: Any) -> str:
    return str(value)


def _number_as_text(name: str, value: Any) -> str:
    """As a number, NaN would not equal itself when a run is resumed."""
    try:
        return str(float(value))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a number, not {value!r}.") from error


def _switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {value!r}.")
    return value


def _positive(name: str, value: Any) -> float:
    check_positive(name, value)
    return float(value)


def _weight(name: str, value: Any) -> float:
    return 0.0 if value == 0 else _positive(name, value)


def _share_below_one(name: str, value: Any) -> float:
    if _weight(name, value) >= 1:
        raise InputError(f"{name} is a share, so it must be below 1, not {value!r}.")
    return float(value)


def _share_up_to_one(name: str, value: Any) -> float:
    if _positive(name, value) > 1:
        raise InputError(f"{name} is a share, so it must be at most 1, not {value!r}.")
    return float(value)


def _setting(check: Check, description: str, usual: Any = None, adjustable: bool = False) -> Any:
    """`usual` is its default unless the space or the solver has one. See ADJUSTABLE for `adjustable`."""
    return dataclasses.field(
        metadata={"check": check, "description": description, "usual": usual, "adjustable": adjustable}
    )


@dataclass(frozen=True)
class Settings:
    """A run's resolved settings."""

    epsilon: float = _setting(
        _positive, "The reference process's variance. Smaller keeps outputs nearer their inputs."
    )
    standardise: bool | None = _setting(
        _switch, "For vectors, take epsilon as a share of each column's own variance."
    )
    encoder: str = _setting(
        _one_of("ipmf.encoders:ENCODER_NAMES"),
        "For images, what the bridge moves: pca, autoencoder, colours, or none for the pixels.",
        "none",
    )
    components: int | None = _setting(_at_least(1), "The number of the encoder's coordinates.")
    refine: bool | None = _setting(_switch, "Train a refiner, which makes decoded pictures look real.")
    critic_features: str | None = _setting(
        _text, "What the refiner is judged in: a ResNet's hub id or folder, or pixels."
    )
    solver: str = _setting(
        _one_of("ipmf.solvers:SOLVERS"),
        "How the Markovian projection is taken: diffusion, adversarial or online.",
        "diffusion",
    )
    schedule: str = _setting(_one_of(("ipmf", "imf")), "ipmf, or imf for one-directional IMF.", "ipmf")
    start: str = _setting(
        _one_of("ipmf.couplings:START_NAMES"),
        "The first coupling: ot, potential, colour, independent, reference, identity or sdedit.",
        "ot",
    )
    strength: float | None = _setting(_share_up_to_one, "Of the sdedit start, from 0 to 1.")
    prior: str | None = _setting(_text, "For sdedit on images, a diffusers model's hub id or folder.")
    edits: int | None = _setting(_at_least(2), "The most pairs that sdedit makes.")
    seed: int = _setting(_at_least(0), "Seeds everything that is random.", 0)
    minutes: float | None = _setting(_positive, "The length of the whole run, loading included.")
    iterations: int | None = _setting(
        _at_least(0), "The length in IPMF iterations, for a reproducible run. 0 stops after the first fit."
    )
    tolerance: float | None = _setting(
        _positive, "Stop once the coupling changes by less than this, both ways."
    )
    size: int | None = _setting(_at_least(1), "Train on square images with this side.")
    crop: bool = _setting(_switch, "Train on random crops, and translate in tiles.", False)
    photos: bool | None = _setting(_switch, "Treat the images as photographs, at their own scale.")
    working_size: int | None = _setting(
        _at_least(16), "For photographs, the longest shorter side that the network works at."
    )
    flip: bool | None = _setting(_switch, "Mirror half of the training pictures.")
    no_data: str | None = _setting(_number_as_text, "The pixel value that marks missing data, or nan.")
    skip_bad: bool = _setting(_switch, "Train without the images that cannot be read.", False)
    held_out: int | None = _setting(_at_least(1), "Samples a side that are measured on and never trained on.")
    device: str = _setting(
        _text, "A torch device's name; auto takes CUDA, else MPS, else the CPU.", adjustable=True
    )
    precision: str = _setting(
        _one_of(("auto", "float32", "bfloat16")),
        "Of training: auto takes bfloat16 where the hardware has it, else float32.",
        adjustable=True,
    )
    compile: bool = _setting(_switch, "Train through torch.compile.", False, adjustable=True)
    network: str | None = _setting(_one_of("ipmf.networks:NETWORKS"), "The network: mlp, unet or photo.")
    width: int | None = _setting(
        _at_least(1), "Of the MLP for vectors, or of the first level of a network for pictures."
    )
    precondition: bool = _setting(
        _switch, "If false, the network sees the state as it is and gives the drift, as in DSBM.", True
    )
    optimiser: str = _setting(_one_of(("muon", "adam")), "muon, or adam for every weight.", "muon")
    batch_size: int = _setting(_at_least(1), "Pairs in a step, for each process.")
    accumulate: int = _setting(
        _at_least(1), "Parts that a batch is split into, to save memory.", 1, adjustable=True
    )
    learning_rate: float = _setting(
        _positive, "Muon's peak rate in the first fit. Adam's is a tenth of it.", adjustable=True
    )
    iteration_rate: float = _setting(
        _positive, "The same in the iterations. It falls to a tenth late in the run.", adjustable=True
    )
    first_share: float = _setting(
        _share_up_to_one, "The first fit's share of a timed run. At 1 there are no iterations."
    )
    first_steps: int = _setting(
        _at_least(1),
        "In a run counted in iterations, the steps of the autoencoder, the refiner and each first fit.",
    )
    iteration_steps: int = _setting(_at_least(1), "Each network's gradient steps in an iteration.")
    warm_up: float = _setting(
        _share_below_one, "The share of the adversarial solver's first fit that is plain regression.", 0.0
    )
    plain: bool | None = _setting(_switch, "IPMF as published, with no encoder and none of ipmf's aids.")
    anchor: float = _setting(_share_below_one, "The share of pairs kept from the start.")
    calibrate: bool = _setting(_switch, "Match the outputs' mean and covariance to the destination's.", False)
    potential: bool = _setting(
        _switch, "Let the network correct a bridge in closed form, with a mixture potential.", False
    )
    match_size: int = _setting(_at_least(1), "Samples a side that the start pairs up at once.")
    reuse: int = _setting(_at_least(1), "Times that each pair is trained on.")
    sampler: str = _setting(_one_of("ipmf.samplers:SAMPLERS"), "The model's default sampler.")
    steps: int = _setting(_at_least(1), "The model's default number of network calls.")
    simulation_steps: int = _setting(_at_least(1), "Network calls to simulate a training pair.")

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value is not None}


_DECLARED = {field.name: field.metadata for field in dataclasses.fields(Settings)}
DESCRIPTIONS = {name: each["description"] for name, each in _DECLARED.items()}
DEFAULTS = {name: each["usual"] for name, each in _DECLARED.items()}
ADJUSTABLE = [name for name, each in _DECLARED.items() if each["adjustable"]]
"""Those that may change on resuming: for another machine, or to cure a run that failed."""
LENGTHS = ("minutes", "iterations")
OF_SDEDIT = ("strength", "prior", "edits")
OF_PHOTOS = ("photos", "working_size", "flip")
OF_CODEC = ("encoder", "components", "refine")
RETIRED = ("critic", "guidance", "colour_map")
"""Of format 2's way of training photographs."""


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that were given (None counts as not given), as plain Python values."""
    for name in given:
        if name in RETIRED:
            raise InputError(
                f"{name} is no longer a setting: an encoder and a refiner have replaced the marginal critic "
                "and its colour map. Leave it out. A model that was trained with it still translates, but "
                "its run cannot go on, so choose a new folder."
            )
        check_choice("setting", name, _DECLARED)
    values = {
        name: _DECLARED[name]["check"](name, value) for name, value in given.items() if value is not None
    }
    if "minutes" in values and "iterations" in values:
        raise InputError("Both minutes and iterations are given. A run's length is one or the other.")
    return values


def read_toml(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return checked(values)
    except OSError as error:
        raise InputError(f"Cannot read the settings in {path}: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise InputError(f"In {path}: {error}") from error
