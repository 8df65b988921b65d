"""What training and translation need to know of a kind of data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

import numpy as np
import torch
from torch import Tensor

from ipmf.data.samples import Samples
from ipmf.errors import InputError
from ipmf.samplers.process import Predictor

Extent = Literal["crop", "view", "whole"]
"""How much of a picture a state holds: what is trained on, what is scored and shown, or all of it."""

OnFault = Callable[[InputError], None] | None
"""Takes the error of a sample that cannot be read, which is then left out. With None it is raised."""


class Loader(Protocol):
    def __call__(self, indices: np.ndarray, /, extent: Extent = "crop") -> Tensor:
        """The states of the samples at `indices`. Whole ones may differ in size, so ask for one at a time."""


@dataclass(frozen=True)
class Encoded:
    """Some of `samples` as states, ready to be translated, with what decoding needs of the originals."""

    samples: Samples
    side: int
    indices: Sequence[int]
    originals: Any
    states: Tensor
    keys: Sequence[object]
    """Each seeds the noise of `rows_per_key` states, so that results do not depend on the batching."""
    rows_per_key: int = 1
    notices: Sequence[str] = ()
    """What was done to them that their owner might not expect."""


class Space(Protocol):
    """A frozen dataclass, whose fields a model file stores."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    kind: ClassVar[str]
    """Its name in a model file."""
    task: ClassVar[str]
    """Its models' tag on the Hub."""
    pixels: ClassVar[bool]
    """Whether states are pictures, (channels, height, width)."""
    bounded: ClassVar[bool]
    """Whether real states lie between -1 and 1."""
    sdedit_calls: ClassVar[int]
    """Of a trained prior, for each edit."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of a training state."""

    @property
    def scale(self) -> float:
        """The length, in the units of epsilon, of one unit of state."""

    @property
    def from_noise(self) -> bool:
        """Whether the source is standard normal noise, which is its own state."""

    def with_noise_source(self, target: Samples) -> "Space": ...

    def noise(self, count: int, seed: int) -> Samples:
        """Samples of such a source, whose results come in the form that the target had."""

    def describe(self) -> str: ...

    # Users' values to states, and back.

    def accept(self, samples: Samples, side: int) -> Samples:
        """`samples` in the form that this space encodes, or else an InputError."""

    def loader(self, samples: Samples, side: int, cached: bool = True) -> Loader:
        """For training, which draws samples in any order."""

    def encode_batches(
        self, samples: Samples, side: int, batch_size: int | None, on_fault: OnFault = None, headroom: int = 1
    ) -> Iterator[Encoded]:
        """For translation: all of the accepted `samples`, in order, in batches `headroom` times a CPU's."""

    def decode_batch(self, states: Tensor, batch: Encoded, t: float | None = None) -> Iterator[Any]:
        """What `batch` became, as parts for `batch.samples.assemble`; with `t`, a point on its paths."""

    def encode_tensor(self, x: Tensor, side: int) -> Tensor:
        """A batch of floats in the side's units, in operations that can be differentiated and exported."""

    def decode_tensor(self, states: Tensor, x: Tensor, origin: int) -> Tensor:
        """Likewise, what `x` became."""

    def tensor_shape(self, side: int) -> tuple[int, ...]:
        """Of one such sample, at the size that was trained on."""

    @property
    def any_size(self) -> bool:
        """Whether the network takes pictures of any height and width in one call."""

    def to_units(self, states: Tensor) -> Tensor:
        """As a user's own start and an SDE see them."""

    def from_units(self, values: Tensor) -> Tensor: ...

    def slopes(self, values: Tensor) -> tuple[Tensor | float, Tensor | float]:
        """The first and second derivatives of `to_units`, where it gives `values`."""

    def within_bounds(self, parts: list[Any], side: int) -> tuple[list[Any], list[str]]:
        """Decoded results, kept to what all of that side's training values obey; and notices."""

    # The networks and settings that suit it.

    @property
    def network(self) -> str:
        """The default, a name in `NETWORKS`."""

    def width_for(self, count: int | None) -> int | None:
        """Of that network, where so few samples call for a narrower one."""

    @property
    def latent_size(self) -> int: ...

    def extended(self, predict: Predictor) -> Predictor:
        """`predict`, which was trained at `shape`, for every state that a translation may bring."""

    def defaults(self, real: Sequence[Tensor], device: torch.device) -> dict[str, Any]:
        """Given some states of each side."""

    def aids(self, real: Sequence[Tensor], epsilon: float) -> dict[str, Any]:
        """The defaults that depend on epsilon too."""

    def describe_noise(self, epsilon: float) -> str | None:
        """The reference process, unless it is white."""

    def noise_warnings(self, real: Sequence[Tensor], epsilon: float) -> list[str]: ...

    def suits_potential(self, real: Sequence[Tensor]) -> bool: ...

    def check_settings(self, settings: Mapping[str, Any]) -> None:
        """Refuse those that are for another kind of data."""
