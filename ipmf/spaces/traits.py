"""Detects whether a side's pictures are plain shapes, have an aligned subject, or can be mirrored."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d

from ipmf.data.images.picture import Picture

_MOST_THUMBNAILS, _GRID = 512, 16
_MOST_PATCHES, _PATCH = 128, 96
# A plain background covers over _GROUND of a picture, and varies by at most _LEVEL of its range.
_GROUND, _LEVEL = 1 / 3, 0.02
_ALIGNED = 0.05  # The least share of the variance that position explains in aligned pictures.
# Mirroring is ruled out if this share of pictures can be told from their mirror images. The share is
# 0.5 to 0.8 for landscapes, tiles and faces, and 0.9 to 1 for text.
_HANDED = 0.88


@dataclass
class Traits:
    thumbnails: list[np.ndarray] = field(default_factory=list)
    """The brightness of the first pictures, on a coarse grid."""
    patches: list[np.ndarray] = field(default_factory=list)
    """The brightness of the first pictures' centres, at full resolution."""

    def add(self, picture: Picture) -> None:
        if len(self.thumbnails) >= _MOST_THUMBNAILS:
            return
        pixels = picture.filled(0)
        rows, columns = (((np.arange(_GRID) + 0.5) * length / _GRID).astype(int) for length in picture.size)
        self.thumbnails.append(pixels[np.ix_(rows, columns)].astype(float).mean(2))
        if len(self.patches) < _MOST_PATCHES:
            top, left = (max(0, length - _PATCH) // 2 for length in picture.size)
            self.patches.append(pixels[top : top + _PATCH, left : left + _PATCH].astype(float).mean(2))

    @property
    def are_shapes(self) -> bool:
        """Whether a typical picture has a plain background at its darkest or brightest, as a digit does."""
        shares = [
            max((abs(x - end) <= _LEVEL * np.ptp(x)).mean() for end in (x.min(), x.max()))
            for x in self.patches
        ]
        return bool(np.median(shares) > _GROUND)

    @property
    def are_aligned(self) -> bool:
        """Whether a pixel's place in its row explains some of the variance, well beyond chance.

        Rows are not compared with each other, since a landscape has its sky above.
        """
        pictures = np.stack(self.thumbnails)
        along = pictures - pictures.mean(2, keepdims=True)
        by_chance = along.var(0).mean() / max(1, len(pictures) - 1)
        return bool(along.mean(0).var() - 2 * by_chance > _ALIGNED * pictures.var())

    @property
    def can_be_mirrored(self) -> bool:
        """True unless a ridge classifier tells nearly every unseen picture from its mirror image."""
        pictures = zip(self.thumbnails, self.patches, strict=False)
        gaps = torch.stack([_look(*both) - _look(*(x[:, ::-1] for x in both)) for both in pictures])
        gaps = gaps / gaps.square().mean(0).sqrt().clamp_min(1e-6)
        kernel = gaps @ gaps.T / gaps.shape[1]
        inverse = torch.linalg.inv(kernel + torch.eye(len(kernel)))
        left_out = 1 - inverse.sum(1) / inverse.diag()
        return bool((left_out > 1e-6).double().mean() < _HANDED)


def _look(thumbnail: np.ndarray, patch: np.ndarray) -> Tensor:
    """Compute a picture's features: its layout, and the responses of fixed random filters at three scales."""
    layout, x = (
        torch.from_numpy((each - each.mean()) / (each.std() or 1)).float() for each in (thumbnail, patch)
    )
    filters = torch.randn(64, 1, 5, 5, generator=torch.Generator().manual_seed(0)) / 5
    filters = filters - filters.mean((2, 3), keepdim=True)
    shrunk = (avg_pool2d(x[None], scale, ceil_mode=True) for scale in (1, 2, 4))
    responses = [conv2d(each, filters, padding=2).relu().square().mean((1, 2)).sqrt() for each in shrunk]
    return torch.cat([avg_pool2d(layout[None], 2).flatten(), *responses])
