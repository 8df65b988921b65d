"""The interface between a kind of data and the rest of the package."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from ipmf.data.arrays import fingerprint
from ipmf.data.layouts import as_table
from ipmf.data.problem import Problem
from ipmf.data.samples import Samples
from ipmf.data.space import Space
from ipmf.encoders.base import Encoder
from ipmf.errors import InputError
from ipmf.evaluation.scores import Scores
from ipmf.model import Model
from ipmf.settings import Settings
from ipmf.starts import Start
from ipmf.training.defaults import Defaults
from ipmf.training.latents import in_latents
from ipmf.training.sdedit import Editor
from ipmf.training.stages import Pretraining
from ipmf.training.trainer import Hook, Runtime, Trainer
from ipmf.training.validation import Validator


@dataclass(frozen=True)
class DataOptions:
    """What a kind needs to know, besides the samples, to fit its space."""

    given: Mapping[str, Any]
    """The user's settings."""
    device: torch.device
    layout: str | None
    encoder: str | None
    """The encoder's name, or None to choose one for the data."""
    from_noise: bool
    endless: tuple[bool, ...]
    """Whether each side comes from a callable."""
    aside: tuple[str, ...]
    """The columns that are not modelled."""
    carried: tuple[str, ...]
    """Those of `aside` that are read as text."""
    like: Space | None
    """The space of the init model or the resumed run. The data is read as it was read then."""
    base: Space | None
    """The init model's space, if the new one must have the same states."""


class Fitted(NamedTuple):
    space: Space
    encoder: str
    samples: Sequence[Samples]
    """Each side's samples to train on."""
    checksums: Sequence[str]
    notices: list[str]


class Kind(ABC):
    """All that is particular to one kind of data. Only `claim` and `fit` have no default.

    To add a kind, subclass this and `Space`, and pass an instance to `ipmf.kinds.register`.
    """

    name: ClassVar[str]
    """What messages call such data, such as "images"."""
    spaces: ClassVar[Sequence[type[Space]]]
    encoders: ClassVar[Sequence[type[Encoder]]] = ()
    """Its own encoders, besides those that all kinds share."""
    cuts_crops: ClassVar[bool] = False
    """Whether one sample may hold many to train on. If so, `fit` also gets sides of a single sample."""
    defaults: ClassVar[type[Defaults]] = Defaults
    validator: ClassVar[type[Validator]] = Validator
    scores: ClassVar[type[Scores]] = Scores

    @abstractmethod
    def claim(self, sides: Sequence[Samples], options: DataOptions) -> Sequence[Samples] | None:
        """Return both sides in the form that `fit` takes, or None if they are of another kind."""

    @abstractmethod
    def fit(self, sides: Sequence[Samples], options: DataOptions) -> Fitted:
        """Fit the space to both sides. For a source of noise, both are the target."""

    def describe(self, problem: Problem) -> list[str]:
        """Return any lines for the log that go beyond `Space.describe`."""
        return []

    def baseline(self, problem: Problem) -> Sequence[Callable[[Tensor], Tensor]]:
        """Fit a closed-form map of states for each direction, if there is one for such data."""
        return ()

    def align_pairs(self, space: Space, ends: Sequence[Samples]) -> tuple[Sequence[Samples], Sequence[str]]:
        """Line up the two ends of the user's pairs. Return them with a checksum of each."""
        return ends, [fingerprint(as_table(space.accept(each, side))) for side, each in enumerate(ends)]

    def starts(self, name: str, problem: Problem) -> list[Start]:
        """Return both directions' initial couplings, for a name that not all kinds share."""
        raise InputError(f"The {name} start is not for {self.name}. Choose another start.")

    def editor(self, settings: Settings, model: Model) -> Editor | None:
        """Load the pretrained model that SDEdit edits with, or return None to have one trained."""
        return None

    def latents(self, problem: Problem, model: Model, runtime: Runtime) -> Problem:
        """Restate the problem as the bridge sees it. Slow work may be kept in the run's folder."""
        return in_latents(problem, model, runtime)

    def stages(self, settings: Settings) -> Sequence[type[Pretraining]]:
        """Return the stages to train after the encoder and before the bridge."""
        return ()

    def hooks(self, trainer: Trainer, problem: Problem) -> Sequence[Hook]:
        """Return hooks that update the model before each iteration is saved."""
        return ()
