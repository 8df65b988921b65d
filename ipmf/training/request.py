"""The user's request to train: the checks that need no data, and the reading of the data that it names."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import nn

from ipmf.encoders import ENCODER_NAMES, External
from ipmf.encoders.pretrained import is_autoencoder
from ipmf.errors import InputError
from ipmf.hardware import by_device
from ipmf.model import Model
from ipmf.settings import OF_PHOTOS, checked
from ipmf.solvers import CUSTOM, Solver, name_of
from ipmf.spaces.annotated_sides import Annotations, MassEstimator
from ipmf.spaces.base import Space
from ipmf.spaces.column_scales import ColumnScales
from ipmf.spaces.conditions import Conditions
from ipmf.spaces.image_survey import Framing
from ipmf.spaces.problem import Holding, Problem, pose
from ipmf.storage import model_file
from ipmf.training.capacity import check_fits
from ipmf.training.runtime.distributed import Distributed
from ipmf.training.runtime.seeding import reseed


@dataclass(frozen=True)
class Shared:
    """What all gaps of a series have in common."""

    scales: ColumnScales | None = None
    time_column: str | None = None
    conditions: Conditions | None = None
    is_series: bool = False


@dataclass(frozen=True)
class Request:
    """The user's arguments for training. `ipmf.fit` explains each."""

    source: Any
    target: Any
    settings: Mapping[str, Any] = field(default_factory=dict)
    out: Path | None = None
    network: nn.Module | None = None
    init: Model | None = None
    pairs: Any = None
    shown: bool = True
    callbacks: Sequence[Any] = ()
    tensorboard: bool = False
    condition: Any = None
    weights: Any = None
    carry: Sequence[str] = ()
    estimate_masses: MassEstimator | None = None
    """Estimates the source's weights, in place of `weights`."""
    shared: Shared = field(default_factory=Shared)
    codec_only: bool = False
    """Whether to train only the encoder and the refiner."""
    codec_of: Model | None = None
    """A model whose encoder and refiner are taken as they are."""

    @property
    def folders(self) -> list[Any]:
        """The arguments that may name a folder of data."""
        return [self.source, self.target, *(self.pairs if isinstance(self.pairs, tuple | list) else ())]


def column_names(given: Any) -> tuple[str, ...]:
    """Check the argument `carry`: one column's name, or several."""
    names = (
        ()
        if given is None
        else given
        if isinstance(given, Iterable) and not isinstance(given, str)
        else [given]
    )
    return tuple(map(str, names))


def given_values(request: Request) -> dict[str, Any]:
    """Check the given settings and return them, with each of the user's objects replaced by its name."""
    given = request.settings
    solver, start, objects = given.get("solver"), given.get("start"), {}
    if isinstance(solver, Solver):
        objects["solver"] = name_of(solver)
    if callable(start):
        objects["start"] = CUSTOM + getattr(start, "__qualname__", type(start).__qualname__)
    if is_autoencoder(given.get("encoder")):
        objects["encoder"] = CUSTOM + type(given["encoder"]).__qualname__
    values = checked({name: value for name, value in given.items() if name not in objects}) | objects
    if request.pairs is not None and values.setdefault("start", "pairs") != "pairs":
        raise InputError(f"Your pairs are a start of their own. Leave out the start {values['start']!r}.")
    if request.pairs is None and values.get("start") == "pairs":
        raise InputError(
            "The pairs start needs your pairs: --pairs INPUTS OUTPUTS, or pairs=(inputs, outputs)."
        )
    return values


def standardising(values: Mapping[str, Any]) -> bool | None:
    """Return whether to standardise, or None to let the data decide.

    A given epsilon means white noise, unless the user says otherwise.
    """
    return values.get("standardise", False if "epsilon" in values else None)


def _space_of_init(init: Model | None, values: Mapping[str, Any]) -> Space | None:
    """Return the init model's space, unless it is standardised and the user gives a new white epsilon."""
    if init is None:
        return None
    is_white = standardising(values) is False and values.get("epsilon", init.epsilon) != init.epsilon
    return None if is_white and init.settings.get("standardise") else init.space


def _encoder(request: Request, values: Mapping[str, Any], earlier: dict[str, Any] | None) -> str | None:
    """Name the encoder, or return None to let the data decide.

    Plain IPMF, tiles and a chosen network work on pixels or columns, so they imply no encoder.
    """
    if request.init or "encoder" in values:
        return values.get("encoder") or (request.init.settings["encoder"] if request.init else None)
    tiled = values.get("crop") and not values.get("photos")
    if values.get("plain") or tiled or request.network is not None or "network" in values:
        return "none"
    return earlier["model"]["settings"]["encoder"] if earlier else None


def read_problem(
    request: Request, distributed: Distributed, earlier: dict[str, Any] | None, holding: Holding
) -> Problem:
    """Read the request's data as a problem. `earlier` describes a run to be resumed, whose choices stand."""
    values, shared = given_values(request), request.shared
    reseed(values.get("seed", 0), "preparation")
    ours, encoder = request.network is None and request.init is None, _encoder(request, values, earlier)
    is_external = encoder not in (None, *ENCODER_NAMES)
    return pose(
        request.source,
        request.target,
        framing=Framing(
            size=values.get("size"),
            crop=values.get("crop", False),
            **{name: values.get(name) for name in OF_PHOTOS},
            largest=by_device(distributed.device, cpu=64, mps=64, cuda=512 if is_external else 128),
            encoder=External.name if is_external else encoder,
            layout=values.get("layout"),
            asks_for_fields="standardise" in values,
            no_data=values.get("no_data"),
        ),
        standardise=shared.scales or standardising(values),
        annotations=Annotations(
            request.condition,
            request.weights,
            request.init.conditions if request.init else shared.conditions,
            shared.time_column,
            request.estimate_masses,
            request.carry,
            shared.is_series,
            model_file.conditions_of(earlier["model"]) if earlier else None,
        ),
        skip_bad=values.get("skip_bad", False),
        holding=replace(holding, exactly=values.get("held_out")),
        known=(earlier["fingerprints"], model_file.space_of(earlier["model"])) if earlier else None,
        imposed=_space_of_init(request.init, values),
        check=lambda space, encoded: check_fits(
            space, values, distributed.device, ours and not is_external, encoded
        ),
        agreed=distributed.on_rank_zero,
    )
