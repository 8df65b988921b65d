"""How a kind of data becomes the tensors that a model works on, called states, and back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

import numpy as np
from torch import Tensor

from ipmf.data.samples import Samples
from ipmf.errors import InputError

Extent = Literal["crop", "view", "whole"]
"""How much of a picture a state holds: a training crop, the view that is scored and shown, or all of it."""

OnFault = Callable[[InputError], None] | None
"""Callback for the error of an unreadable sample, which is then skipped. If None, the error is raised."""


class Loader(Protocol):
    def __call__(self, indices: np.ndarray, /, extent: Extent = "crop") -> Tensor:
        """Load the states at `indices`. Whole pictures may differ in size, so load those one at a time."""


@dataclass(frozen=True)
class Encoded:
    """A batch of `samples` encoded as states, with the originals that decoding needs."""

    samples: Samples
    side: int
    indices: Sequence[int]
    originals: Any
    states: Tensor
    keys: Sequence[object]
    """Each key seeds the noise of `rows_per_key` states, so that results do not depend on the batching."""
    rows_per_key: int = 1


class Space(Protocol):
    """Encodes and decodes one kind of data. It is a frozen dataclass, whose fields a model file stores.

    A survey chooses it, `descriptions` puts it into words, and `training.recipes` has its defaults.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    kind: ClassVar[str]
    """The name of this kind of space in a model file."""
    pixels: ClassVar[bool]
    """Whether states are pictures, (channels, height, width) on [-1, 1]."""
    on_grid: ClassVar[bool]
    """Whether states are (channels, *grid), as those of pictures, signals and volumes are."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a training state."""

    @property
    def scale(self) -> float:
        """The length of one unit of state, in the units of epsilon."""

    @property
    def any_size(self) -> bool:
        """Whether the model takes pictures of any height and width in one call."""

    @property
    def tile(self) -> tuple[int, ...] | None:
        """The largest picture that a network takes in one call. None for vectors."""

    # A source of noise.

    @property
    def from_noise(self) -> bool:
        """Whether the source is standard normal noise, which is its own state."""

    def with_noise_source(self, target: Samples) -> "Space":
        """Return a copy of this space whose source is noise."""

    def noise(self, count: int, seed: int) -> Samples:
        """Draw samples of the noise source. Their translations come in the form that the target had."""

    # Samples as users give them.

    def accept(self, samples: Samples, side: int) -> Samples:
        """Bring `samples` into the form that this space encodes, or raise an InputError."""

    def loader(self, samples: Samples, side: int, cached: bool = True) -> Loader:
        """Return a loader with random access to the states of `samples`, for training."""

    def encode_batches(
        self,
        samples: Samples,
        side: int,
        batch_size: int | None,
        on_fault: OnFault = None,
        multiplier: int = 1,
    ) -> Iterator[Encoded]:
        """Encode accepted `samples` in order. The default batch size is `multiplier` times that for a CPU."""

    def decode_batch(self, states: Tensor, batch: Encoded, t: float | None = None) -> Iterator[Any]:
        """Decode the translated `states` of `batch` into parts for `assemble`.

        If `t` is given, the states are the points of the paths at that time.
        """

    # Tensors, in operations that can be differentiated and exported.

    def tensor_shape(self, side: int) -> tuple[int, ...]:
        """The shape of one sample of `side`, at the training size."""

    def encode_tensor(self, x: Tensor, side: int) -> Tensor:
        """Encode a batch of floats in the side's units."""

    def decode_tensor(self, states: Tensor, x: Tensor, origin: int) -> Tensor:
        """Decode the translated states of `x` into the destination's units."""

    def to_units(self, states: Tensor) -> Tensor:
        """Convert states to the values that a user's own start and an SDE see."""

    def from_units(self, values: Tensor) -> Tensor:
        """Undo `to_units`."""

    def slopes(self, values: Tensor) -> tuple[Tensor | float, Tensor | float]:
        """The first and second derivatives of `to_units`, at the states that it maps to `values`."""
