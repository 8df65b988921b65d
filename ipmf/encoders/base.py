"""The base class of encoders."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor, nn

from ipmf.data.marginal import Marginal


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

    def __init__(self, shape: tuple[int, ...], size: int, scale: float) -> None:
        super().__init__()
        self.shape, self.size, self.scale = shape, size, scale
        self.limit = 1.0
        """The magnitude that decoded values are clipped to. For anything but pictures it is infinite."""

    @staticmethod
    def most_latents(shape: tuple[int, ...]) -> int:
        return math.prod(shape)

    @abstractmethod
    def fit(self, sides: Sequence[Marginal], inherited: bool = False, guided: bool = False) -> None:
        """Fit the parameters that have a closed form to the source's and the target's pictures.

        If `inherited` from a trained model, the latents keep their meaning. If `guided`, the bridge knows
        more than the two sets of pictures: their conditions, or the user's pairs.
        """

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
