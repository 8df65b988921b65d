"""Encodes each patch of a picture as the principal components of its features and its mean colour."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d, pad, pixel_shuffle, pixel_unshuffle

from ipmf.data.marginal import Marginal
from ipmf.encoders.base import Encoder
from ipmf.errors import check_choice
from ipmf.images.patches import dinov2
from ipmf.nn.grids import tiled, with_channels
from ipmf.noise import Noise

MULTIPLE = 16
"""Pictures are padded to a multiple of this, which every stride and the decoder's levels divide."""
_WINDOW = 48  # The most patches along a side that DINOv2 takes in one call.
_FILTER = 6  # The side of the filters that stand in for DINOv2.
_FITTED_PATCHES = 8192  # Of each side, for the principal components.
_NOISE_WINDOW = 3  # Neighbours this near share some of their noise.


class Patches(Encoder):
    """Each patch of `stride` pixels is a row of latents, and so a sample of the bridge.

    Its `decode` changes nothing. A `PatchDecoder` draws what the latents' move means.
    """

    name, summary = "patches", "{size} components for each patch of {stride} px, from {source}"
    any_size = is_local = is_slow = True
    colour_share = 0.02
    """The colours' variance over the tokens'. With much more, a dark horse finds no zebra."""

    centre: Tensor
    axes: Tensor

    def __init__(
        self, shape: tuple[int, ...], size: int, scale: float, stride: int, source: str, revision: str
    ) -> None:
        super().__init__(shape, size, scale)
        check_choice("stride", str(stride), ("8", "16"))
        self.stride, self.pretrained = stride, (source, revision)
        self.register_buffer("centre", torch.zeros(self.most_latents(shape)))
        self.register_buffer("axes", torch.zeros(self.most_latents(shape), size))

    @staticmethod
    def most_latents(shape: tuple[int, ...]) -> int:
        return dinov2.WIDTH + shape[0]

    def load(self) -> None:
        dinov2.load_weights(*self.pretrained)

    def grid(self, x: Tensor) -> tuple[int, int]:
        height, width = (
            (side + MULTIPLE - 1) // MULTIPLE * (MULTIPLE // self.stride) for side in x.shape[2:]
        )
        return height, width

    def rows_per_sample(self, x: Tensor) -> int:
        return math.prod(self.grid(x))

    def fit(self, sides: Sequence[Marginal], inherited: bool = False, guided: bool = False) -> None:
        if inherited:
            return
        count = math.ceil(_FITTED_PATCHES / self.rows_per_sample(sides[0].held_out))
        views = (x for side in sides for x in side.batches(count, "view"))
        rows = torch.cat([as_rows(self._features(x, x.dtype)) for x in views]).double()
        of_tokens, of_colours = (each.sum() + 1e-12 for each in rows.var(0).tensor_split([dinov2.WIDTH]))
        gains = torch.ones_like(rows[0])
        gains[dinov2.WIDTH :] = (self.colour_share * of_tokens / of_colours).sqrt()
        variances, axes = (
            each.flip(-1)[..., : self.size] for each in torch.linalg.eigh((rows * gains).T.cov())
        )
        self.centre.copy_(rows.mean(0))
        self.axes.copy_(gains[:, None] * axes / variances.mean().clamp_min(1e-6).sqrt())

    def encode(self, x: Tensor) -> Tensor:
        rows = as_rows(self.on_grid(x, x.dtype))
        torch._check(rows.shape[0] >= 1)  # Tracing cannot tell, and would fix the size.
        return rows

    def on_grid(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """Encode pictures as latents (n, size, *grid). DINOv2 runs in `dtype`."""

        def window(folded: Tensor) -> Tensor:
            features = self._features(pixel_shuffle(folded, self.stride), dtype).movedim(1, -1)
            return ((features - self.centre) @ self.axes).movedim(-1, 1)

        # A traced graph takes any size, and so cannot loop over windows.
        whole = window if torch.compiler.is_compiling() else tiled(window, (_WINDOW, _WINDOW))
        return whole(pixel_unshuffle(to_multiple(x), self.stride))

    def decode(self, z: Tensor, x: Tensor, origin: int, t: float = 1.0) -> Tensor:
        return x

    def guide(self, x: Tensor, start: Tensor, end: Tensor) -> dict[str, Any]:
        start, end = (z.view(-1, *self.grid(x), self.size).movedim(-1, 1) for z in (start, end))
        return {"start": start, "end": end, "stride": self.stride}

    def latent_noise(self, noise: Noise, x: Tensor) -> Noise:
        """Make the noise smooth across patches. Each still gets standard normal noise, and so its own law."""

        def draw(like: Tensor) -> Tensor:
            size = x.shape[0], math.prod(like.shape[1:]), *self.grid(x)
            return as_rows(smooth_noise(noise, like.new_empty(size))).reshape(like.shape)

        return draw

    def tokens(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """Describe each patch of pictures whose sides are whole multiples: (n, dinov2.WIDTH, *grid)."""
        return dinov2.tokens(x.to(dtype), self.grid(x), *self.pretrained)

    def _features(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        x = to_multiple(x)
        return torch.cat([self.tokens(x, dtype).to(x.dtype), avg_pool2d(x, self.stride)], 1)


class Textures(Patches):
    """Needs no download: a patch's features are the log energies of random filters, which know no meaning."""

    name, summary = "textures", "{size} components of the colour and texture of each patch of {stride} px"
    is_slow, colour_share = False, 1.0

    filters: Tensor

    def __init__(self, shape: tuple[int, ...], size: int, scale: float, stride: int) -> None:
        super().__init__(shape, size, scale, stride, "", "")
        filters = torch.randn(dinov2.WIDTH, 3, _FILTER, _FILTER) / _FILTER
        self.register_buffer("filters", filters - filters.mean((2, 3), keepdim=True))

    def load(self) -> None:
        return

    def tokens(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        padded = pad(with_channels(x, 3), [(_FILTER - 4) // 2] * 4, "replicate")
        return (avg_pool2d(conv2d(padded, self.filters, stride=4).square(), self.stride // 4) + 1e-3).log()


def as_rows(z: Tensor) -> Tensor:
    """Reshape maps (n, c, h, w) to a row for each place, (n h w, c)."""
    return z.movedim(1, -1).flatten(0, 2)


def to_multiple(x: Tensor) -> Tensor:
    """Repeat the last row and column of pictures up to a multiple of MULTIPLE."""
    below, beside = ((side + MULTIPLE - 1) // MULTIPLE * MULTIPLE - side for side in x.shape[2:])
    return pad(x, (0, beside, 0, below), "replicate")


def smooth_noise(noise: Noise, like: Tensor) -> Tensor:
    """Draw standard normal maps like `like` (n, c, h, w), in which neighbours are correlated."""
    white = noise(pad(like, (0, _NOISE_WINDOW - 1, 0, _NOISE_WINDOW - 1)))
    return _NOISE_WINDOW * avg_pool2d(white, _NOISE_WINDOW, 1)
