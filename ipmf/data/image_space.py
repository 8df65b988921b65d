"""How pictures become states: pixels on [-1, 1], at the model's size and number of channels."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from einops import rearrange
from torch import Tensor
from torch.nn.functional import interpolate, pad

from ipmf.data.picture import Picture
from ipmf.data.samples import Album, Samples, as_album
from ipmf.errors import InputError

FULL_SCALE = {np.dtype(np.uint8): 255, np.dtype(np.uint16): 65535}


@dataclass(frozen=True)
class ImageSpace:
    shape: tuple[int, ...]
    """(channels, height, width) of a state. The side with fewer channels repeats them."""
    channels: tuple[int, int]
    """Of the source and of the target."""
    range: tuple[float, float]
    """Black and white, for pixels that are neither 8-bit nor 16-bit."""
    crop: bool
    """Whether the model saw crops at the images' own scale, and not whole images resized."""
    scale: ClassVar[float] = 1.0

    def accept(self, samples: Samples, side: int) -> Album:
        return samples if isinstance(samples, Album) else as_album(samples, self.channels[side])

    def encode(self, picture: Picture, side: int, name: str) -> Tensor:
        """A state of `shape`; for a model of crops, of the picture's own size if that is larger."""
        own = self.channels[side]
        if picture.channels != own and {picture.channels, own} != {1, 3}:
            raise InputError(f"{name} has {picture.channels} channel(s), but the model takes {own}.")
        black, white = self._limits(picture)
        pixels = (picture.pixels.astype(np.float32) - black) * (2 / (white - black)) - 1
        if picture.pixels.dtype not in FULL_SCALE:
            check_finite(picture, name)
            if np.abs(pixels).max() > 2:
                raise InputError(
                    f"{name} has values from {picture.pixels.min():.4g} to {picture.pixels.max():.4g}, but "
                    f"the model takes {picture.pixels.dtype} pixels from {black:g} to {white:g}. Rescale it."
                )
        if picture.alpha is not None:  # Over white. What lies under a clear pixel is often rubbish.
            opacity = (picture.alpha / FULL_SCALE.get(picture.alpha.dtype, 1)).clip(0, 1).astype(np.float32)
            pixels = pixels * opacity + (1 - opacity)
        state = with_channels(with_channels(torch.from_numpy(pixels).permute(2, 0, 1), own), self.shape[0])
        if not self.crop:
            return resized(state, self.shape[1:])
        short = [max(0, needed - found) for needed, found in zip(self.shape[1:], picture.size, strict=True)]
        return pad(state, (0, short[1], 0, short[0]), mode="replicate")

    def decode(self, state: Tensor, like: Picture, side: int | None, clip: bool = True) -> Picture:
        """A picture of the size, depth and alpha of `like`.

        It has the channels of `like` too, unless the two sides differ: then those of `side`, or with
        `side=None` the state's. Without `clip`, pixels are floats that may leave their range.
        """
        height, width = like.size
        state = state.cpu()[:, :height, :width] if self.crop else resized(state.cpu(), like.size)
        wanted = (
            like.channels
            if self.channels[0] == self.channels[1]
            else self.shape[0]
            if side is None
            else self.channels[side]
        )
        black, white = self._limits(like)
        unit = rearrange(with_channels(state, wanted), "c h w -> h w c").numpy() / 2 + 0.5
        pixels = (unit.clip(0, 1) if clip else unit) * (white - black) + black
        dtype = like.pixels.dtype
        if dtype.kind != "f":
            if not clip:
                return Picture(pixels, like.alpha)
            pixels = pixels.round().astype(np.float64).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return Picture(pixels.astype(dtype), like.alpha)

    def conversions(self, picture: Picture, side: int) -> list[str]:
        """What `encode` does to this picture that its owner might not expect."""
        found = [picture.notice] if picture.notice else []
        if picture.alpha is not None:
            found.append("colour translated over white, and alpha kept")
        if picture.channels != self.channels[side]:
            found.append(f"{picture.channels} channel(s) shown to the model as {self.channels[side]}")
        if not self.crop and picture.size != self.shape[1:]:
            found.append(f"translated at {self.shape[2]} x {self.shape[1]} and resized back")
        return found

    def describe(self) -> str:
        channels = " to ".join(map(str, dict.fromkeys(self.channels)))
        return (
            f"{'crops' if self.crop else 'images'} of {self.shape[2]} x {self.shape[1]} px, "
            f"{channels} channel(s), full range (as floats, {self.range[0]:g} to {self.range[1]:g})"
        )

    def _limits(self, picture: Picture) -> tuple[float, float]:
        white = FULL_SCALE.get(picture.pixels.dtype)
        return self.range if white is None else (0, white)


def check_finite(picture: Picture, name: str) -> None:
    if not np.isfinite(picture.pixels).all():
        raise InputError(f"{name} holds NaN or infinite pixels. Fill them in, or remove the image.")


def with_channels(state: Tensor, count: int) -> Tensor:
    """More channels by repeating them in turn, or fewer by averaging those repeats."""
    if len(state) == count:
        return state
    if len(state) < count:
        return state[torch.arange(count) % len(state)]
    return torch.stack([state[index::count].mean(0) for index in range(count)])


def resized(state: Tensor, size: tuple[int, ...]) -> Tensor:
    if state.shape[1:] == size:
        return state
    return interpolate(state[None], size, mode="bilinear", antialias=True)[0]
