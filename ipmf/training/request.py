"""The user's request to train, and the checks of it that need no data."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from ipmf.core.time_change import TimeChange
from ipmf.data.conditions import Conditions
from ipmf.encoders.external import is_autoencoder
from ipmf.errors import InputError
from ipmf.model import Model
from ipmf.nn.adapters import adapted
from ipmf.settings import checked
from ipmf.solvers import CUSTOM, Solver, name_of
from ipmf.training.kind import Kind


@dataclass(frozen=True)
class Shared:
    """What a run has in common with the others of its series or its study."""

    kind: Kind | None = None
    time_column: str | None = None
    conditions: Conditions | None = None
    codec_of: Model | None = None
    """A model whose encoder and refiner are taken as they are."""
    codec_only: bool = False
    """Whether to train only the encoder and the refiner, for the other runs to take."""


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
    shared: Shared = field(default_factory=Shared)
    verbose: bool = False
    time_change: TimeChange | None = None
    """What turns Brownian motion, with the setting `epsilon`, into the user's reference."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "network", adapted(self.network))

    @property
    def folders(self) -> list[Any]:
        """The arguments that may name a folder of data."""
        return [self.source, self.target, *(self.pairs if isinstance(self.pairs, tuple | list) else ())]


def column_names(given: Any) -> tuple[str, ...]:
    """Check the argument `carry`: one column's name, or several."""
    if given is None:
        return ()
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    return tuple(map(str, given if is_several else [given]))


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
