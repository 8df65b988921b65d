"""Every setting of a run, and its check."""

import dataclasses
import numbers
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ipmf.couplings import START_NAMES
from ipmf.errors import InputError, check_choice, check_integer, check_positive
from ipmf.samplers import SAMPLERS
from ipmf.solvers import SOLVERS


@dataclass(frozen=True)
class Settings:
    """A run's resolved settings. docs/settings.md explains each."""

    epsilon: float
    solver: str
    schedule: str
    start: str
    strength: float | None
    prior: str | None
    edits: int | None
    seed: int
    minutes: float | None
    iterations: int | None
    tolerance: float | None
    size: int | None
    crop: bool
    photos: bool | None
    working_size: int | None
    flip: bool | None
    skip_bad: bool
    held_out: int | None
    device: str
    precision: str
    compile: bool
    width: int | None
    precondition: bool
    optimiser: str
    batch_size: int
    accumulate: int
    learning_rate: float
    iteration_rate: float
    first_share: float
    first_steps: int
    iteration_steps: int
    warm_up: float
    plain: bool | None
    colour_map: bool | None
    critic: float | None
    critic_features: str | None
    guidance: float | None
    anchor: float
    calibrate: bool
    potential: bool
    match_size: int
    reuse: int
    sampler: str
    steps: int
    simulation_steps: int

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision)

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value is not None}


NAMES = [field.name for field in dataclasses.fields(Settings)]
LENGTHS = ("minutes", "iterations")
OF_SDEDIT = ("strength", "prior", "edits")
OF_PHOTOS = ("photos", "working_size", "flip")

_COUNTS = (
    "size",
    "width",
    "batch_size",
    "accumulate",
    "first_steps",
    "iteration_steps",
    "match_size",
    "reuse",
)
_LEAST = {"seed": 0, "iterations": 0, "steps": 1, "simulation_steps": 1, "held_out": 1, "edits": 2}
_LEAST |= dict.fromkeys(_COUNTS, 1) | {"working_size": 16}
_SWITCHES = (
    "crop",
    "photos",
    "flip",
    "skip_bad",
    "compile",
    "precondition",
    "plain",
    "colour_map",
    "calibrate",
    "potential",
)
_CHOICES = {
    "solver": SOLVERS,
    "schedule": ("ipmf", "imf"),
    "start": START_NAMES,
    "sampler": SAMPLERS,
    "optimiser": ("muon", "adam"),
    "precision": ("auto", "float32", "bfloat16"),
}


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that were given (None counts as not given), as plain Python values."""
    for name in given:
        check_choice("setting", name, NAMES)
    values = {name: _checked(name, value) for name, value in given.items() if value is not None}
    if "minutes" in values and "iterations" in values:
        raise InputError("Both minutes and iterations are given. A run's length is one or the other.")
    return values


def _checked(name: str, value: Any) -> Any:
    if name in _LEAST:
        check_integer(name, value, _LEAST[name])
        return int(value)
    if name in _CHOICES:
        check_choice(name, value, _CHOICES[name])  # type: ignore[arg-type]
        return value
    if name in ("device", "prior", "critic_features"):
        return str(value)
    if name in _SWITCHES:
        if not isinstance(value, bool):
            raise InputError(f"{name} must be true or false, not {value!r}.")
        return value
    if name not in ("anchor", "warm_up", "critic", "guidance") or value != 0:
        check_positive(name, value)
    assert isinstance(value, numbers.Real)
    if name in ("anchor", "warm_up") and not value < 1:
        raise InputError(f"{name} is a share, so it must be below 1, not {value!r}.")
    if name in ("first_share", "strength") and not value <= 1:
        raise InputError(f"{name} is a share, so it must be at most 1, not {value!r}.")
    return float(value)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return checked(values)
    except OSError as error:
        raise InputError(f"Cannot read the settings in {path}: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise InputError(f"In {path}: {error}") from error
