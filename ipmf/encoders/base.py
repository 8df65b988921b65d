"""The base class of encoders."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from ipmf.data.marginal import Marginal
from ipmf.noise import Noise


class Encoder(nn.Module, ABC):
    """Maps states, such as pictures (n, c, h, w) on [-1, 1], to the latents (n, size) that a bridge moves.

    Latents have about unit variance. A distance of 1 between them is a distance of `scale` between states.
    """

    name: ClassVar[str]
    summary: ClassVar[str]
    """A description of the latents, with `{size}` standing for their number."""
    keeps_residual: ClassVar[bool] = True
    """Whether an input's residual, which its latents leave out, is added to its output."""
    any_size: ClassVar[bool] = False
    """Whether it takes pictures of any height and width, and not only those of `shape`."""
    exact_size: ClassVar[bool] = False
    """Whether it always has `most_latents`."""
    is_local: ClassVar[bool] = False
    """Whether each place has its own latents, so that the dial can change fewer places all the way."""
    is_slow: ClassVar[bool] = False
    """Whether it runs a large pretrained network, so that few samples should go through it."""

    def __init__(self, shape: tuple[int, ...], size: int, scale: float) -> None:
        super().__init__()
        self.shape, self.size, self.scale = shape, size, scale
        self.limit = 1.0
        """The magnitude that decoded values are clipped to. For anything but pictures it is infinite."""
        self.batch_size = sys.maxsize
        """The most samples that a pretrained network takes in one call."""

    @staticmethod
    def most_latents(shape: tuple[int, ...]) -> int:
        return math.prod(shape)

    @abstractmethod
    def fit(self, sides: Sequence[Marginal], inherited: bool = False, guided: bool = False) -> None:
        """Fit the parameters that have a closed form to the source's and the target's pictures.

        If `inherited` from a trained model, the latents keep their meaning. If `guided`, the bridge knows
        more than the two sets of pictures: their conditions, or the user's pairs.
        """

    def load(self) -> None:
        """Fetch any weights that a model file does not hold."""
        return

    def rows_per_sample(self, x: Tensor) -> int:
        """Return how many rows of latents each of the states `x` has."""
        return 1

    def latent_noise(self, noise: Noise, x: Tensor) -> Noise:
        """Adapt `noise`, which has a stream for each of the states `x`, to the rows of their latents."""
        return noise

    def guide(self, x: Tensor, start: Tensor, end: Tensor) -> dict[str, Any]:
        """Return any further arguments of the refiner, for the states `x` whose latents have moved."""
        return {}

    def scatter(self, origin: int) -> Tensor | None:
        """The standard deviation of any noise that is added to what is decoded from side `origin`."""
        return None

    @abstractmethod
    def encode(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def decode(self, z: Tensor, x: Tensor, origin: int, t: float = 1.0) -> Tensor:
        """Decode `z`, the latents that the states `x` of side `origin` have moved to.

        The residual, which the latents leave out, is moved a fraction `t` of the way to the other side.
        """
