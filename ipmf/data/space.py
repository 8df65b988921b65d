"""The conversion between users' samples and the tensors that a model works on, which are called states."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Literal, Protocol, cast

import numpy as np
from torch import Tensor, nn

from ipmf.data.samples import Samples, Schema
from ipmf.errors import InputError

Extent = Literal["crop", "view", "whole"]
"""How much of a picture a state holds: a training crop, the view that is scored and shown, or all of it."""

OnFault = Callable[[InputError], None] | None
"""Callback for the error of an unreadable sample, which is then skipped. If None, the error is raised."""


Postprocess = Callable[[Tensor, int], Tensor] | None
"""`postprocess(states, side)` gives valid samples in the user's units. If None, outputs stay raw."""

_ROUNDING = 1e-5  # States are in float32.
_LONGEST_DRAWN = 256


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


class Space(ABC):
    """Converts one kind of data to states and back.

    A subclass is a frozen dataclass, whose fields a model file stores. For samples that are arrays, derive
    from `ArraySpace`. Wherever a method takes `t`, it is the time on the bridge: 0 at the source.
    """

    kind: ClassVar[str]
    """The name of this class in a model file."""
    bounded: ClassVar[bool] = False
    """Whether states lie in [-1, 1] and may be blended, as 8-bit pixels do."""
    hub_tag: ClassVar[str] = "optimal-transport"
    shape: tuple[int, ...]
    """The shape of a training state."""
    scale: float
    """The length of one unit of state, in the units of epsilon."""
    layout: str | None = None
    """The meaning of an array's axes, if the user gave it."""
    columns: tuple[str, ...] | None = None
    """The names of the modelled columns of numbers."""
    aside: tuple[str, ...] = ()
    """The columns that are copied to the outputs, and not modelled."""
    carried: tuple[str, ...] = ()
    """Those of `aside` that are read as text."""

    @property
    def on_grid(self) -> bool:
        """Whether states are (channels, *grid), so that networks may be convolutional."""
        return False

    @property
    def any_size(self) -> bool:
        """Whether the model takes a grid of any size in one call."""
        return False

    @property
    def tile(self) -> tuple[int, ...] | None:
        """The largest grid that a network takes in one call, if samples may be larger."""
        return None

    @property
    def from_noise(self) -> bool:
        """Whether the source is standard normal noise, which is its own state."""
        return False

    @property
    def allows_missing(self) -> bool:
        """Whether NaN is a value that the model knows."""
        return False

    @property
    def relaxed(self) -> "Space":
        """The space that a bridge with no encoder moves in, where one-hot columns are continuous."""
        return self

    @property
    def invertible(self) -> "Space":
        """This space, with results that hold the whole state, where they would otherwise round it."""
        return self

    @property
    def schema(self) -> Schema:
        """What a reader should know of this model's columns, so that it need not guess."""
        return Schema(self.carried, self.columns or ())

    # Samples as users give them.

    @abstractmethod
    def accept(self, samples: Samples, side: int) -> Samples:
        """Bring `samples` into the form that this space encodes, or raise an InputError."""

    @abstractmethod
    def loader(self, samples: Samples, side: int, cached: bool = True) -> Loader:
        """Return a loader with random access to the states of `samples`, for training."""

    @abstractmethod
    def encode_batches(
        self,
        samples: Samples,
        side: int,
        batch_size: int | None,
        on_fault: OnFault = None,
        multiplier: int = 1,
    ) -> Iterator[Encoded]:
        """Encode accepted `samples` in order. The default batch size is `multiplier` times that for a CPU."""

    @abstractmethod
    def decode_batch(
        self, states: Tensor, batch: Encoded, t: float | None = None, postprocess: Postprocess = None
    ) -> Iterator[Any]:
        """Decode the `states` that `batch` reaches at time `t`, or at its far end, into parts to assemble."""

    def notices(self, batch: Encoded) -> list[str]:
        """Say what happens to these inputs that their owner might not expect."""
        return []

    def masked(self, samples: Samples, side: int, mask: Any) -> Samples:
        """Make the results of `samples` equal them wherever `mask` is false."""
        raise InputError(f"A mask is for pictures, and this model is for {self.describe()}. Leave it out.")

    def with_column(self, samples: Samples, name: str, values: np.ndarray) -> Samples:
        """Make the results of `samples` hold `values` in the column `name`, if they have columns."""
        return samples

    # Tensors, in operations that can be differentiated and exported.

    @abstractmethod
    def tensor_shape(self, side: int) -> tuple[int, ...]:
        """Return the shape of one sample of `side`, at the training size."""

    @abstractmethod
    def encode_tensor(self, x: Tensor, side: int) -> Tensor:
        """Encode a batch of floats in the side's units."""

    @abstractmethod
    def decode_tensor(self, states: Tensor, x: Tensor, origin: int) -> Tensor:
        """Decode the translated states of `x` into the destination's units."""

    def keeping_gaps(self, y: Tensor, x: Tensor) -> Tensor:
        """Make the results `y` miss whatever their inputs `x` miss, where the model cannot fill it in."""
        return y

    def to_units(self, states: Tensor, t: float = 1) -> Tensor:
        """Convert states to the values that a user's own initial coupling and an SDE see."""
        return states * self.scale

    def from_units(self, values: Tensor, t: float = 1) -> Tensor:
        """Undo `to_units`."""
        return values / self.scale

    def slopes(self, values: Tensor) -> tuple[Tensor | float, Tensor | float]:
        """Return the first and second derivatives of `to_units`, at the states that it maps to `values`."""
        return self.scale, 0.0

    # Generating from noise.

    def with_noise_source(self, target: Samples) -> "Space":
        """Return a copy of this space whose source is noise."""
        raise InputError(f"There is no model from noise for {self.describe()}. Give a source.")

    def noise(self, count: int, seed: int, labels: Mapping[str, Any]) -> Samples:
        """Draw from the noise source. Results take the target's form, with `labels` as further columns."""
        raise NotImplementedError

    # What a model holds besides its bridge.

    def refiner(self, **config: Any) -> nn.Module:
        """Build the network that corrects what an encoder has decoded."""
        raise InputError(f"There is no refiner for {self.describe()}.")

    def postprocessors(self, stored: Sequence[Mapping[str, Tensor]]) -> list[nn.Module]:
        """Restore the postprocessors from their tensors in a model file."""
        raise InputError(f"There is no postprocessing for {self.describe()}.")

    def postprocesses(self, requested: bool | None, fitted: bool) -> bool:
        """Resolve the option `keep_bounds`, for a model whose postprocessors are or are not `fitted`."""
        return False

    def postprocess(
        self, states: Tensor, side: int, postprocessor: nn.Module | None, labels: Tensor | None = None
    ) -> Tensor:
        """Turn the states that arrive at `side`, with any `labels`, into valid samples in users' units."""
        return self.to_units(states, side)

    def part_way(self, states: Tensor, y: Tensor, side: int, weight: float) -> Tensor:
        """Return valid samples that are a share `weight` of the way from `states` to the results `y`."""
        x, beside = (self.to_units(states + each, 1 - side) for each in (0, _ROUNDING))
        # What the results share with their inputs, such as a zero, must outlast the states' rounding.
        return x.lerp(y, weight).where((x - y).abs() > (beside - x).abs(), y)

    # Messages, pictures and files.

    @abstractmethod
    def describe(self, with_range: bool = True) -> str:
        """Say what the data is, as in "vectors of shape (3,)"."""

    def describe_noise(self, epsilon: float) -> str | None:
        """Describe the reference process, unless it is white."""
        return None

    @property
    def plot_limits(self) -> tuple[float, ...] | None:
        """The range of both axes, in scatter plots that are to be compared."""
        return None

    def to_images(self, states: Tensor) -> Tensor:
        """Draw states on a grid as pictures (n, c, h, w) on about [-1, 1]: a signal's start, or a slice."""
        if len(self.shape) > 2:
            return (states[:, :1] if len(self.shape) == 3 else states[:, :1, self.shape[1] // 2]) / 3
        drawn = states[:, None, :_LONGEST_DRAWN, :_LONGEST_DRAWN]
        return drawn.repeat_interleave(math.ceil(drawn.shape[3] / 2 / drawn.shape[2]), 2) / 3

    def as_dict(self) -> dict[str, Any]:
        """Return what a model file stores."""
        return {"kind": self.kind, **asdict(cast(Any, self))}

    def migrated(self, sides: Sequence[Samples]) -> "Space":
        """Complete the space of a resumed run with whatever its file's format did not store."""
        return self


SPACES: dict[str, Callable[..., Space]] = {}
"""Every class of space, by its name in a model file. `ipmf.kinds.register` fills it."""
