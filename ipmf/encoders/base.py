"""What every encoder is."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor, nn

from ipmf.spaces.marginal import Marginal


class Encoder(nn.Module, ABC):
    """Turns pictures (n, c, h, w) on [-1, 1] into the coordinates (n, size) that a bridge moves, and back.

    Coordinates have about unit variance, and one unit of them is `scale` long in the units of epsilon.
    """

    name: ClassVar[str]
    summary: ClassVar[str]
    """What its `{size}` coordinates are."""
    carries: ClassVar[bool] = True
    """Whether what the coordinates leave out of an input is carried into its output."""
    any_size: ClassVar[bool] = False
    """Whether it takes pictures of any height and width, and not only those of `shape`."""

    def __init__(self, shape: tuple[int, ...], size: int, scale: float) -> None:
        super().__init__()
        self.shape, self.size, self.scale = shape, size, scale

    @staticmethod
    def most_coordinates(shape: tuple[int, ...]) -> int:
        return math.prod(shape)

    @abstractmethod
    def fit(self, sides: Sequence[Marginal], inherited: bool = False, guided: bool = False) -> None:
        """Set whatever has a closed form, from the source's and the target's pictures.

        If `inherited` from a trained model, the coordinates keep their meaning. If `guided`, the bridge knows
        more than the two sets of pictures: their conditions, or the user's pairs.
        """

    @property
    def remark(self) -> str | None:
        """What a run should say of the fit."""
        return None

    @abstractmethod
    def encode(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def decode(self, z: Tensor, x: Tensor, origin: int, t: float = 1.0) -> Tensor:
        """The pictures `x` of side `origin`, moved to `z`. What is carried has come `t` of its way."""
