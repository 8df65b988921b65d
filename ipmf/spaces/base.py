"""What training and a model need to know of a kind of data."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Protocol

import numpy as np
import torch
from torch import Tensor

from ipmf.data.samples import Samples
from ipmf.networks import NetworkConfig
from ipmf.samplers.process import Predictor

Extent = Literal["crop", "view", "whole"]
"""How much of a picture a state holds: what is trained on, what is scored and shown, or all of it."""


class Encoder(Protocol):
    def __call__(self, indices: np.ndarray, /, extent: Extent = "crop") -> Tensor:
        """The states of the samples at `indices`. Whole ones may differ in size, so ask for one at a time."""


class Space(Protocol):
    """A frozen dataclass, whose fields a model file stores."""

    kind: ClassVar[str]
    """Its name in a model file."""
    pixels: ClassVar[bool]
    """Whether states are pictures, (channels, height, width), bounded by -1 and 1."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of a training state."""

    @property
    def scale(self) -> float:
        """The length, in the units of epsilon, of one unit of state."""

    def accept(self, samples: Samples, side: int) -> Samples:
        """`samples` in the form that this space encodes, or else an InputError."""

    def encoder(self, samples: Samples, side: int, cached: bool = True) -> Encoder: ...

    def defaults(self, real: Sequence[Tensor], device: torch.device) -> dict[str, Any]:
        """The settings that suit it, given some states of each side."""

    def network_config(self, device: torch.device, width: int | None) -> NetworkConfig:
        """A network of a size at which the device gets through enough steps in minutes."""

    def extended(self, predict: Predictor) -> Predictor:
        """`predict`, which was trained at `shape`, for every state that a translation may bring."""

    def describe(self) -> str: ...
