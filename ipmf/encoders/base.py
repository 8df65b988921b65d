"""The base class of encoders."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor, nn

from ipmf.spaces.marginal import Marginal


class Encoder(nn.Module, ABC):
    """Turns pictures (n, c, h, w) on [-1, 1] into the coordinates (n, size) that a bridge moves, and back.

    Some also take the states of tables, signals or volumes. Coordinates have about unit variance, and one
    unit of them is `scale` states long.
    """

    name: ClassVar[str]
    summary: ClassVar[str]
    """A description of the coordinates, with `{size}` standing for their number."""
    carries: ClassVar[bool] = True
    """Whether what the coordinates leave out of an input is carried into its output."""
    any_size: ClassVar[bool] = False
    """Whether it takes pictures of any height and width, and not only those of `shape`."""

    def __init__(self, shape: tuple[int, ...], size: int, scale: float) -> None:
        super().__init__()
        self.shape, self.size, self.scale = shape, size, scale
        self.limit = 1.0
        """The size that decoded values are clipped to. For anything but pictures it is infinite."""

    @staticmethod
    def most_coordinates(shape: tuple[int, ...]) -> int:
        return math.prod(shape)

    @abstractmethod
    def fit(self, sides: Sequence[Marginal], inherited: bool = False, guided: bool = False) -> None:
        """Fit the parameters that have a closed form to the source's and the target's pictures.

        If `inherited` from a trained model, the coordinates keep their meaning. If `guided`, the bridge knows
        more than the two sets of pictures: their conditions, or the user's pairs.
        """

    @property
    def remark(self) -> str | None:
        """A remark on the fit for the run to report, if there is one."""
        return None

    def scatter(self, origin: int) -> Tensor | None:
        """The standard deviation of any noise that is added to what is decoded from side `origin`."""
        return None

    @abstractmethod
    def encode(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def decode(self, z: Tensor, x: Tensor, origin: int, t: float = 1.0) -> Tensor:
        """Decode `z`, the coordinates that the pictures `x` of side `origin` have moved to.

        The part of `x` that is carried, not encoded, is moved a share `t` of the way to the other side.
        """
