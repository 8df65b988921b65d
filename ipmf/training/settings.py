"""Every setting of a run, its check, and its default for each kind of data."""

import dataclasses
import math
import numbers
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ipmf.couplings import STARTS
from ipmf.errors import InputError, check_choice, check_integer, check_positive
from ipmf.samplers import SAMPLERS
from ipmf.solvers import SOLVERS


@dataclass(frozen=True)
class Settings:
    """A run's resolved settings. docs/settings.md explains each."""

    epsilon: float
    solver: str
    start: str
    seed: int
    minutes: float | None
    iterations: int | None
    tolerance: float | None
    size: int | None
    crop: bool
    skip_bad: bool
    device: str
    precision: str
    width: int | None
    batch_size: int
    learning_rate: float
    iteration_rate: float
    first_share: float
    first_steps: int
    iteration_steps: int
    anchor: float
    calibrate: bool
    match_size: int
    reuse: int
    sampler: str
    steps: int
    simulation_steps: int

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value is not None}


NAMES = [field.name for field in dataclasses.fields(Settings)]
LENGTHS = ("minutes", "iterations")
CUSTOM = "custom:"
"""Begins the recorded name of a solver or start that was given as an object."""

_COMMON = {
    **dict.fromkeys(NAMES),
    "solver": "diffusion",
    "start": "ot",
    "seed": 0,
    "crop": False,
    "calibrate": False,
    "skip_bad": False,
}
_IMAGES = {
    "minutes": 10.0,
    "batch_size": 64,
    "learning_rate": 0.02,
    "iteration_rate": 0.005,
    "reuse": 4,
    "first_share": 0.7,
    "first_steps": 3000,
    "iteration_steps": 250,
    "anchor": 0.4,
    "match_size": 2048,
    "sampler": "bridge",
    "steps": 8,
    "simulation_steps": 8,
}
_VECTORS = {
    "minutes": 2.0,
    "batch_size": 512,
    "learning_rate": 0.02,
    "iteration_rate": 0.02,
    "reuse": 8,
    "first_share": 0.15,
    "first_steps": 600,
    "iteration_steps": 100,
    "anchor": 0.0,
    "match_size": 256,
    "sampler": "half-noise",
    "steps": 16,
    "simulation_steps": 16,
}

# A step on so little costs about the same at any smaller batch, and few steps fit it well.
_FEW_DIMENSIONS = {"batch_size": 1024, "iteration_steps": 60, "match_size": 128, "first_share": 0.1}

_MOST_CALIBRATED = 512
_COUNTS = ("size", "width", "batch_size", "first_steps", "iteration_steps", "match_size", "reuse")
_LEAST = {"seed": 0, "iterations": 0, "steps": 1, "simulation_steps": 1} | dict.fromkeys(_COUNTS, 1)
_CHOICES = {
    "solver": SOLVERS,
    "start": STARTS,
    "sampler": SAMPLERS,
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
    if name == "device":
        return str(value)
    if name in ("crop", "skip_bad", "calibrate"):
        if not isinstance(value, bool):
            raise InputError(f"{name} must be true or false, not {value!r}.")
        return value
    if name != "anchor" or value != 0:
        check_positive(name, value)
    assert isinstance(value, numbers.Real)
    if name in ("anchor", "first_share") and not value < 1:
        raise InputError(f"{name} is a share, so it must be below 1, not {value!r}.")
    return float(value)


def resolve(given: Mapping[str, Any], images: bool, size: int, grain: float, widest: float) -> Settings:
    """Fill in what was not given, for samples of `size` numbers.

    `grain` is a variance that the bridge's noise should not drown, and `widest` is the variance along
    the data's widest axis, both in the units of epsilon.
    """
    values: dict[str, Any] = _COMMON | (_IMAGES if images else _VECTORS)
    # Costs between unrelated pairs differ by an amount that grows as sqrt(size), so epsilon does too.
    values["epsilon"] = float(f"{grain * math.sqrt(size) * (0.44 if images else 0.1):.3g}")
    if not images and size <= 8:
        values |= _FEW_DIMENSIONS
    # An IPF step removes about epsilon / widest of a marginal's error. Below this, fitting adds more.
    if not images and given.get("epsilon", values["epsilon"]) < widest / 50:
        values |= {"anchor": 0.1, "calibrate": True} if size <= _MOST_CALIBRATED else {"anchor": 0.25}
    if given.get("start", values["start"]) != "ot":
        values |= {"anchor": 0.0, "calibrate": False}  # The other starts are run as in the paper.
    if given.get("calibrate") and (images or size > _MOST_CALIBRATED):
        raise InputError(f"calibrate is for vectors of at most {_MOST_CALIBRATED} numbers. Leave it out.")
    if "iterations" in given:
        values["minutes"] = None
    return Settings(**(values | dict(given)))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return checked(values)
    except OSError as error:
        raise InputError(f"Cannot read the settings in {path}: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise InputError(f"In {path}: {error}") from error
