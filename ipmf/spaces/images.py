"""How pictures become states: pixels on [-1, 1], at the model's size and number of channels."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, ClassVar

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from ipmf.data.images.picture import Picture
from ipmf.data.samples import ImageDataset, Samples, as_image_dataset
from ipmf.errors import InputError
from ipmf.networks import unet
from ipmf.networks.tiling import tiled
from ipmf.samplers.process import Predictor
from ipmf.spaces.base import Encoded, Encoder, Extent, OnFault
from ipmf.spaces.image_batches import grouped
from ipmf.spaces.pixels import contrast, padded, random_crop, resized, with_channels
from ipmf.spaces.state_cache import StateCache

FULL_SCALE = {np.dtype(np.uint8): 255, np.dtype(np.uint16): 65535}
_DEFAULTS = {
    "minutes": 10.0,
    "batch_size": 64,
    "learning_rate": 0.02,
    "iteration_rate": 0.005,
    "reuse": 4,
    "first_share": 0.7,
    "first_steps": 3000,
    "iteration_steps": 250,
    "anchor": 0.4,
    "edits": 4096,
    "match_size": 2048,
    "sampler": "bridge",
    "steps": 8,
    "simulation_steps": 8,
}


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
    kind: ClassVar[str] = "images"
    task: ClassVar[str] = "image-to-image"
    pixels: ClassVar[bool] = True
    bounded: ClassVar[bool] = True
    sdedit_calls: ClassVar[int] = 8

    def accept(self, samples: Samples, side: int) -> ImageDataset:
        return (
            samples if isinstance(samples, ImageDataset) else as_image_dataset(samples, self.channels[side])
        )

    def encode(self, picture: Picture, side: int, name: str) -> Tensor:
        """A state of `shape`; for a model of crops, of the size that it translates at if that is larger."""
        state = resized(self.at_full_size(picture, side, name), self.working_shape(picture.size))
        return padded(state, self.shape[1:])

    def at_full_size(self, picture: Picture, side: int, name: str) -> Tensor:
        """The pixels on [-1, 1], with the state's channels."""
        own = self.channels[side]
        if picture.channels != own and {picture.channels, own} != {1, 3}:
            raise InputError(f"{name} has {picture.channels} channel(s), but the model takes {own}.")
        black, white = self._limits(picture)
        pixels = torch.from_numpy(picture.pixels.astype(np.float32))
        pixels.sub_(black).mul_(2 / (white - black)).sub_(1)
        if picture.pixels.dtype not in FULL_SCALE:
            check_finite(picture, name)
            if max(pixels.max(), -pixels.min()) > 2:
                raise InputError(
                    f"{name} has values from {picture.pixels.min():.4g} to {picture.pixels.max():.4g}, but "
                    f"the model takes {picture.pixels.dtype} pixels from {black:g} to {white:g}. Rescale it."
                )
        if picture.alpha is not None:  # Over white. What lies under a clear pixel is often rubbish.
            opacity = (picture.alpha / FULL_SCALE.get(picture.alpha.dtype, 1)).clip(0, 1).astype(np.float32)
            pixels.mul_(torch.from_numpy(opacity)).add_(torch.from_numpy(1 - opacity))
        return with_channels(with_channels(pixels.permute(2, 0, 1), own), self.shape[0])

    def decode(
        self, state: Tensor, like: Picture, origin: int, side: int | None, clip: bool = True
    ) -> Picture:
        """A picture of the size, depth and alpha of `like`, the input that left from side `origin`.

        It has the channels of `like` too, unless the two sides differ: then those of `side`, or with
        `side=None` the state's. Without `clip`, pixels are floats that may leave their range.
        """
        height, width = self.working_shape(like.size)
        state = self.enlarged(state.cpu()[:, :height, :width], like, origin)
        wanted = (
            like.channels
            if self.channels[0] == self.channels[1]
            else self.shape[0]
            if side is None
            else self.channels[side]
        )
        black, white = self._limits(like)
        unit = rearrange(with_channels(state, wanted), "c h w -> h w c").div(2).add_(0.5)
        del state  # A photo's is large.
        pixels = (unit.clamp_(0, 1) if clip else unit).mul_(white - black).add_(black).numpy()
        dtype = like.pixels.dtype
        if dtype.kind != "f":
            if not clip:
                return Picture(pixels, like.alpha)
            pixels = pixels.round(out=pixels).astype(np.promote_types(dtype, np.float32), copy=False)
            pixels.clip(np.iinfo(dtype).min, np.iinfo(dtype).max, out=pixels)
        return Picture(pixels.astype(dtype), like.alpha)

    def working_shape(self, size: tuple[int, ...]) -> tuple[int, ...]:
        """The height and width at which a picture of this `size` is translated."""
        return size if self.crop else self.shape[1:]

    def enlarged(self, state: Tensor, like: Picture, origin: int) -> Tensor:
        """A state of the working shape, at the size of its input `like`."""
        return resized(state, like.size)

    def cropped(self, state: Tensor, extent: Extent) -> Tensor:
        """A part of the state, chosen by torch's global generator."""
        return state if extent == "whole" else random_crop(state, self.shape[1:])

    def encoder(self, samples: Samples, side: int, cached: bool = True) -> Encoder:
        dataset, cache = self.accept(samples, side), StateCache() if cached else None

        def whole(index: int) -> Tensor:
            state = cache.get(index) if cache else None
            if state is None:
                state = self.encode(dataset.load(index), side, dataset.describe(index))
                if cache:
                    cache.put(index, state)
            return state

        def encode(indices: np.ndarray, extent: Extent = "crop") -> Tensor:
            states = torch.empty(0, *self.shape)
            for index, rows in groupby(indices.argsort(kind="stable").tolist(), key=indices.item):
                state = whole(index)  # Decoded once however often it is drawn, and then let go.
                for row in rows:
                    part = self.cropped(state, extent)
                    states = states if len(states) else torch.empty(len(indices), *part.shape)
                    states[row] = part
            return states

        return encode

    def encode_batches(
        self, samples: Samples, side: int, batch_size: int | None, on_fault: OnFault = None
    ) -> Iterator[Encoded]:
        dataset = self.accept(samples, side)
        for group in grouped(
            dataset, lambda picture, name: self.encode(picture, side, name), batch_size, on_fault
        ):
            indices, pictures, states = zip(*group, strict=True)
            keys = [dataset.keys[index] for index in indices]
            notices = [notice for picture in pictures for notice in self.conversions(picture, side)]
            yield Encoded(dataset, side, indices, pictures, torch.stack(states), keys, notices=notices)

    def decode_batch(self, states: Tensor, batch: Encoded, t: float | None = None) -> Iterator[Picture]:
        for state, original in zip(states, batch.originals, strict=True):
            if t is None:
                yield self.decode(state, original, batch.side, 1 - batch.side)
            else:
                clip = not self.accept(batch.samples, batch.side).from_array
                picture = self.decode(state, original, batch.side, None, clip)
                yield _echo(original, picture) if t == batch.side else picture

    def to_units(self, states: Tensor) -> Tensor:
        return states

    def from_units(self, values: Tensor) -> Tensor:
        return values

    def defaults(self, real: Sequence[Tensor], device: torch.device) -> dict[str, Any]:
        return _DEFAULTS | {"epsilon": 0.44 * contrast(real) * math.sqrt(math.prod(self.shape))}

    def aids(self, real: Sequence[Tensor], epsilon: float) -> dict[str, Any]:
        return {}

    def suits_potential(self, real: Sequence[Tensor]) -> bool:
        return False

    def check_settings(self, settings: Mapping[str, Any]) -> None:
        if settings["calibrate"]:
            raise InputError("calibrate is for vectors. Leave it out.")

    @property
    def network(self) -> str:
        return "unet"

    @property
    def latent_size(self) -> int:
        return unet.LATENT_SIZE  # Pictures get their local variety from the noise in the state.

    def extended(self, predict: Predictor) -> Predictor:
        return tiled(predict, self.shape[1:])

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


def _echo(original: Picture, like: Picture) -> Picture:
    """The input itself, untouched by resizing or rounding, with the type and channels of `like`."""
    pixels = original.pixels[..., np.arange(like.channels) % original.channels]
    return Picture(pixels.astype(like.pixels.dtype), original.alpha)


def check_finite(picture: Picture, name: str) -> None:
    if not np.isfinite(picture.pixels).all():
        raise InputError(f"{name} holds NaN or infinite pixels. Fill them in, or remove the image.")
