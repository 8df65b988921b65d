"""Photographs, textures and scans: trained on crops, and translated whole at their own scale and aspect."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor

from ipmf.data.images.picture import Picture
from ipmf.data.samples import ImageDataset
from ipmf.networks.tiling import tiled
from ipmf.samplers.process import Predictor
from ipmf.spaces.base import Extent
from ipmf.spaces.images import ImageSpace
from ipmf.spaces.pixels import padded, random_crop

WORKING_SIZE = 512
_TILE = 1024  # The longest side that the network takes in one call.


@dataclass(frozen=True)
class PhotoSpace(ImageSpace):
    working_size: int
    """A picture whose shorter side is longer is translated at this, and gets its detail back afterwards."""
    view: int
    """The side of the squares that are scored and shown."""
    in_tiles: bool
    """Whether the model needs one shape, as a bridge in pixels does."""
    keeps_detail: bool = field(default=True, kw_only=True)

    kind: ClassVar[str] = "photos"

    def working_shape(self, size: tuple[int, ...]) -> tuple[int, ...]:
        shorter = min(size)
        return tuple(round(length * min(1, self.working_size / shorter)) for length in size)

    def cropped(self, state: Tensor, extent: Extent) -> Tensor:
        if extent == "view":
            return random_crop(padded(state, [self.view] * 2), [self.view] * 2)
        return super().cropped(state, extent)

    def defaults(self, real: Sequence[Tensor], device: torch.device) -> dict[str, Any]:
        own = {"photos": True, "working_size": self.working_size, "flip": self.flip}
        return super().defaults(real, device) | own

    @property
    def any_size(self) -> bool:
        return not self.in_tiles

    def extended(self, predict: Predictor) -> Predictor:
        return tiled(predict, self.shape[1:] if self.in_tiles else (_TILE, _TILE))

    def conversions(self, picture: Picture, side: int, dataset: ImageDataset, index: int) -> list[str]:
        is_large = min(picture.size) > self.working_size
        shrunk = [f"translated with a shorter side of {self.working_size} px, and given its own detail back"]
        return super().conversions(picture, side, dataset, index) + shrunk * is_large

    def describe(self) -> str:
        how = f"at their own scale up to a shorter side of {self.working_size} px"
        return f"photos {how}, learnt from {super().describe()}"
