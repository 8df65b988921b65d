"""Photographs, textures and scans: trained on crops, and translated whole at their own scale and aspect."""

from dataclasses import dataclass, field
from typing import ClassVar

from torch import Tensor

from ipmf.spaces.base import Extent
from ipmf.spaces.images import ImageSpace
from ipmf.spaces.pixels import padded, random_crop

WORKING_SIZE = 512
_TILE = 1024  # The longest side that the network takes in one call.


@dataclass(frozen=True)
class PhotoSpace(ImageSpace):
    working_size: int
    """The limit on the shorter side. A larger picture is translated at this size and gets its detail back."""
    view: int
    """The side of the squares that are scored and shown."""
    in_tiles: bool
    """Whether pictures are translated in tiles of the training shape, as a bridge in pixels needs."""
    keeps_detail: bool = field(default=True, kw_only=True)

    kind: ClassVar[str] = "photos"

    def working_shape(self, size: tuple[int, ...]) -> tuple[int, ...]:
        shorter = min(size)
        return tuple(round(length * min(1, self.working_size / shorter)) for length in size)

    def cropped(self, state: Tensor, extent: Extent) -> Tensor:
        if extent == "view":
            return random_crop(padded(state, [self.view] * 2), [self.view] * 2)
        return super().cropped(state, extent)

    @property
    def any_size(self) -> bool:
        return not self.in_tiles

    @property
    def tile(self) -> tuple[int, ...]:
        return self.shape[1:] if self.in_tiles else (_TILE, _TILE)
