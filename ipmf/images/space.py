"""How pictures become states: pixels on [-1, 1], at the model's size and number of channels."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, ClassVar, cast

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from ipmf.data.samples import Samples
from ipmf.data.space import Encoded, Extent, Loader, OnFault, Postprocess, Space
from ipmf.errors import InputError
from ipmf.images.dataset import ImageDataset, StateCache, as_pictures, grouped, noise_pictures
from ipmf.images.files.picture import Picture
from ipmf.images.files.profiles import differs_from_srgb, from_srgb, to_srgb
from ipmf.images.masks import blended, with_mask
from ipmf.images.patches.decoder import PatchDecoder
from ipmf.images.pixels import padded, random_crop, with_detail
from ipmf.images.refiner import PhotoRefiner
from ipmf.images.units import NOISE, Units
from ipmf.nn.grids import resized, with_channels
from ipmf.noise import generator

WORKING_SIZE = 512
_TILE = 1024  # The longest side that the network takes in one call.


@dataclass(frozen=True)
class ImageSpace(Space):
    shape: tuple[int, ...]
    """(channels, height, width) of a state. The side with fewer channels repeats them."""
    channels: tuple[int, int]
    """The numbers of channels of the source and of the target."""
    range: tuple[float, float]
    """The values of black and white for pixels that are neither 8-bit nor 16-bit, if `units` is empty."""
    crop: bool
    """Whether the model saw crops at the images' own scale, and not whole images resized."""
    units: tuple[Units, ...] = field(default=(), kw_only=True)
    """Each side's units. Empty in format 1, where results keep the input's type and scale."""
    axes: str = field(default="hwc", kw_only=True)
    """The order of the axes of images that are generated from noise."""
    flip: bool = field(default=False, kw_only=True)
    """Whether half of the training states are mirrored."""
    keeps_detail: bool = field(default=False, kw_only=True)
    """Whether a picture that was shrunk gets its own fine detail back."""
    aligned: bool = field(default=False, kw_only=True)
    """Whether the subject has a fixed place in the pictures, as faces have."""
    layout: str | None = field(default=None, kw_only=True)
    """The meaning of an array's axes, if the user gave it."""
    kind: ClassVar[str] = "images"
    scale, on_grid, bounded, hub_tag = 1.0, True, True, "image-to-image"

    def __post_init__(self) -> None:
        stored: Sequence[Any] = self.units  # A model file stores them as dicts.
        object.__setattr__(self, "units", tuple(Units(**u) if isinstance(u, dict) else u for u in stored))

    def units_of(self, side: int) -> Units:
        return self.units[side] if self.units else Units("uint8", *self.range)

    @property
    def from_noise(self) -> bool:
        return self.units_of(0) == NOISE

    def with_noise_source(self, target: Samples) -> "ImageSpace":
        dataset = self.accept(target, 1)
        axes = dataset.axes if dataset.from_array or self.shape[0] > 1 else "hw"
        return replace(self, units=(NOISE, self.units_of(1)), axes=axes)

    def noise(self, count: int, seed: int, labels: Mapping[str, Any]) -> ImageDataset:
        return noise_pictures(self.shape, self.axes, self.units_of(1).dtype, count, seed)

    def accept(self, samples: Samples, side: int) -> ImageDataset:
        return as_pictures(samples, self.layout, self.channels[side])

    def encode(self, picture: Picture, side: int, name: str) -> Tensor:
        """Encode a picture at its working shape, padded to at least the training `shape`."""
        state = resized(self.at_full_size(picture, side, name), self.working_shape(picture))
        return padded(state, self.shape[1:])

    def at_full_size(self, picture: Picture, side: int, name: str) -> Tensor:
        """Scale the pixels to [-1, 1] and give them the state's channels, without resizing."""
        own = self.channels[side]
        if picture.channels != own and {picture.channels, own} != {1, 3}:
            raise InputError(f"{name} has {picture.channels} channel(s), but the model takes {own}.")
        pixels = self.units_of(side).encode(picture, name)
        if profile := self._profile(picture):
            pixels = 2 * torch.from_numpy(to_srgb((pixels / 2 + 0.5).numpy(), profile)) - 1
        # Alpha goes over white, since what lies under a clear pixel is often rubbish.
        if (opacity := picture.opacity) is not None:
            pixels.mul_(torch.from_numpy(opacity)).add_(torch.from_numpy(1 - opacity))
        return with_channels(with_channels(pixels.permute(2, 0, 1), own), self.shape[0])

    def _profile(self, picture: Picture) -> bytes | None:
        """Return the picture's ICC profile, if it must be applied. Measurements have no colours."""
        are_colours = not any(each.measured and each != NOISE for each in self.units)
        profile = picture.metadata.profile
        return profile if are_colours and differs_from_srgb(profile, picture.channels) else None

    def decode(
        self, state: Tensor, like: Picture, origin: int, t: float, clip: bool = True, as_pil: bool = False
    ) -> Picture:
        """Decode the state that the picture `like`, from side `origin`, has reached at time `t`.

        The result has the size, alpha and metadata of `like`, and its channels unless the two sides differ.
        At the far end it has the destination's units. Without `clip`, pixels are floats that may leave their
        range on the way.
        """
        height, width = self.working_shape(like)
        state = self.enlarged(state.cpu()[:, :height, :width], like, origin)
        if like.opacity is not None:  # Take the white out again, or a cut-out would get a pale rim.
            opacity = torch.from_numpy(like.opacity[..., 0])
            state = torch.where(opacity > 0, (state - 1 + opacity) / opacity, state)
        if self.channels[0] == self.channels[1]:
            state = with_channels(state, like.channels)
        source, destination = self.units_of(origin), self.units_of(1 - origin)
        units, dtype = source.towards(destination, abs(t - origin), like.pixels.dtype)
        if as_pil and _is_narrowed(like, len(state), dtype):
            dtype = like.pixels.dtype
        state = rearrange(state, "c h w -> h w c")
        if (profile := self._profile(like)) and state.shape[2] == like.channels:
            given = (source.encode(like, "the input") / 2 + 0.5).numpy()
            beyond = given - from_srgb(
                to_srgb(given, profile), profile
            )  # What sRGB cannot show goes through.
            state = (
                2 * torch.from_numpy(from_srgb((state / 2 + 0.5).clamp(0, 1).numpy(), profile) + beyond) - 1
            )
        result = like.with_pixels(units.decode(state, dtype, clip, t == 1 - origin))
        if (
            units.calibration
            or source.calibration
            or (dtype, state.shape[2]) != (like.pixels.dtype, like.channels)
        ):
            result = replace(result, metadata=replace(result.metadata, calibration=units.calibration))
        like = like.declaring(source.no_data)
        if like.no_data is None:
            return result
        return result.marked(like.missing(), units.no_data_in(result.pixels.dtype, like.no_data))

    def result_channels(self, like: Picture, origin: int) -> int:
        return like.channels if self.channels[0] == self.channels[1] else self.channels[1 - origin]

    def working_shape(self, picture: Picture) -> tuple[int, ...]:
        """The height and width at which a picture is translated."""
        return picture.size if self.crop else self.shape[1:]

    def enlarged(self, state: Tensor, like: Picture, origin: int) -> Tensor:
        """Resize a state from the working shape to the size of its input `like`."""
        if not self.restores_detail(like):
            return resized(state, like.size)
        large = self.at_full_size(like, origin, "the input")
        detailed = with_detail(with_channels(state, len(large)), resized(large, state.shape[1:]), large)
        return with_channels(detailed, len(state))

    def restores_detail(self, picture: Picture) -> bool:
        return self.keeps_detail and math.prod(picture.size) > math.prod(self.working_shape(picture))

    def cropped(self, state: Tensor, extent: Extent) -> Tensor:
        """Cut the state to `extent`. Random crops and mirroring are drawn from `noise.generator`."""
        state = state if extent == "whole" else random_crop(state, self.shape[1:])
        mirrored = self.flip and extent == "crop" and torch.rand((), generator=generator()) < 0.5
        return state.flip(2) if mirrored else state

    def loader(self, samples: Samples, side: int, cached: bool = True) -> Loader:
        dataset = self.accept(samples, side)
        # A user's Dataset is not cached, since its transforms may be random.
        cache = StateCache() if cached and not dataset.runs_user_code else None

        def whole(index: int) -> Tensor:
            state = cache.get(index) if cache else None
            if state is None:
                state = self.encode(dataset.load(index), side, dataset.describe(index))
                if cache:
                    cache.put(index, state)
            return state

        def encode(indices: np.ndarray, extent: Extent = "crop") -> Tensor:
            parts = {}
            for index, rows in groupby(indices.argsort(kind="stable").tolist(), key=indices.item):
                state = whole(index)  # Each picture is decoded once per batch, and then released.
                for row in rows:
                    part = self.cropped(state, extent)
                    parts[row] = part if part is state else part.clone()
            # One copy for all, since every operation hands the GIL to another thread.
            ordered = [parts[row] for row in sorted(parts)]
            return torch.stack(ordered).contiguous() if parts else torch.empty(0, *self.shape)

        return encode

    def encode_batches(
        self,
        samples: Samples,
        side: int,
        batch_size: int | None,
        on_fault: OnFault = None,
        multiplier: int = 1,
    ) -> Iterator[Encoded]:
        dataset = self.accept(samples, side)
        for group in grouped(
            dataset, lambda picture, name: self.encode(picture, side, name), batch_size, on_fault, multiplier
        ):
            indices, pictures, states = zip(*group, strict=True)
            keys = [dataset.keys[index] for index in indices]
            yield Encoded(dataset, side, indices, pictures, torch.stack(states), keys)

    def decode_batch(
        self, states: Tensor, batch: Encoded, t: float | None = None, postprocess: Postprocess = None
    ) -> Iterator[Picture]:
        dataset, origin = self.accept(batch.samples, batch.side), batch.side
        for state, original in zip(states, batch.originals, strict=True):
            if t is None:
                arrived = with_channels(state, self.result_channels(original, origin))
                picture = self.decode(arrived, original, origin, 1 - origin, as_pil=dataset.as_pil)
            else:
                picture = self.decode(state, original, origin, t, not dataset.from_array, dataset.as_pil)
            yield _echo(original, picture) if t == origin else blended(original, picture)

    def masked(self, samples: Samples, side: int, mask: Any) -> ImageDataset:
        source, target = self.units_of(0), self.units_of(1)
        ranges = {(each.black, each.white) for each in (source, target)}
        if self.channels[0] != self.channels[1] or not source.is_typed_like(target) or len(ranges) > 1:
            raise InputError(
                f"A mask keeps pixels as they are, so both sides need the same channels and units. This "
                f"model is for {self.describe()}. Leave out mask."
            )
        return with_mask(self.accept(samples, side), mask)

    def encode_tensor(self, x: Tensor, side: int) -> Tensor:
        if x.ndim != 4 or x.shape[1] != self.channels[side]:
            raise InputError(
                f"x has shape {tuple(x.shape)}, but the model takes (n, {self.channels[side]}, h, w)."
            )
        states = self._scaled(x, side)
        if self.any_size:
            return states
        return padded(states if self.crop else resized(states, self.shape[1:]), self.shape[1:])

    def decode_tensor(self, states: Tensor, x: Tensor, origin: int) -> Tensor:
        if not self.crop and self.keeps_detail and math.prod(x.shape[2:]) > math.prod(self.shape[1:]):
            large = self._scaled(x, origin)
            pictures = zip(states, resized(large, self.shape[1:]), large, strict=True)
            states = torch.stack([with_detail(*each) for each in pictures])
        elif not self.any_size:
            states = states[..., : x.shape[2], : x.shape[3]] if self.crop else resized(states, x.shape[2:])
        states = with_channels(states, self.channels[1 - origin])
        return self.units_of(1 - origin).scaled(states, np.dtype(float))

    def _scaled(self, x: Tensor, side: int) -> Tensor:
        units = self.units_of(side)
        return with_channels((x - units.black) * (2 / (units.white - units.black)) - 1, self.shape[0])

    def tensor_shape(self, side: int) -> tuple[int, ...]:
        return self.channels[side], *self.shape[1:]

    @property
    def tile(self) -> tuple[int, ...]:
        return self.shape[1:]

    def refiner(self, **config: Any) -> nn.Module:
        return (PatchDecoder if "latents" in config else PhotoRefiner)(self.shape, **config)

    def to_images(self, states: Tensor) -> Tensor:
        return states

    def describe(self, with_range: bool = True) -> str:
        channels = " to ".join(map(str, dict.fromkeys(self.channels)))
        source, target = self.units_of(0), self.units_of(1)
        differ = source.white != target.white or not source.is_typed_like(target)
        if self.from_noise:
            values = f"{target.describe()}, from noise"
        elif source.measured or target.measured or differ:
            values = ", and ".join(dict.fromkeys(each.describe() for each in (source, target)))
        else:
            values = f"full range (as floats, {source.black:g} to {source.white:g})"
        kind = "randomly mirrored " * self.flip + ("crops" if self.crop else "images")
        return f"{kind} of {self.shape[2]} x {self.shape[1]} px, {channels} channel(s), {values}"

    def notices(self, batch: Encoded) -> list[str]:
        dataset, found = cast(ImageDataset, batch.samples), []
        for index, picture in zip(batch.indices, batch.originals, strict=True):
            found += self._conversions(picture, batch.side, dataset, index)
        return found

    def _conversions(self, picture: Picture, side: int, dataset: ImageDataset, index: int) -> list[str]:
        found = [picture.notice] if picture.notice else []
        found += self.units_of(side).notices(picture, dataset.describe(index))
        if picture.alpha is not None:
            found.append("colour translated over white, and alpha kept")
        if picture.channels != self.channels[side]:
            found.append(f"{picture.channels} channel(s) shown to the model as {self.channels[side]}")
        if not self.crop and picture.size != self.shape[1:]:
            how = "given its own detail back" if self.restores_detail(picture) else "resized back"
            found.append(f"translated at {self.shape[2]} x {self.shape[1]} and {how}")
        channels = self.result_channels(picture, side)
        units, dtype = self.units_of(side).towards(self.units_of(1 - side), 1, picture.pixels.dtype)
        if dataset.as_pil and _is_narrowed(picture, channels, dtype):
            found.append(f"{units.describe()} returned in 8 bits, which is all that PIL holds; pass an array")
        return found


def _is_narrowed(like: Picture, channels: int, dtype: np.dtype) -> bool:
    """Whether PIL could hold the input, but not the result."""
    return like.pixels.dtype == np.uint8 != dtype and (channels > 1 or like.alpha is not None)


def _echo(original: Picture, like: Picture) -> Picture:
    """Return the input's own pixels, neither resized nor rounded, with the type and channels of `like`."""
    pixels = original.pixels[..., np.arange(like.channels) % original.channels]
    return replace(like, pixels=pixels.astype(like.pixels.dtype))


@dataclass(frozen=True)
class PhotoSpace(ImageSpace):
    """Photographs, textures and scans: trained on crops, and translated whole at their own scale."""

    working_size: int
    """The limit on the shorter side. A larger picture is translated at this size and gets its detail back."""
    view: int
    """The side of the squares that are scored and shown."""
    in_tiles: bool
    """Whether pictures are translated in tiles of the training shape, as a bridge in pixels needs."""
    keeps_detail: bool = field(default=True, kw_only=True)
    shrinks_maps: bool = field(default=True, kw_only=True)
    """Whether `working_size` applies to maps too, as it does if training had some, and in format 3."""

    kind: ClassVar[str] = "photos"

    def working_shape(self, picture: Picture) -> tuple[int, ...]:
        if picture.metadata.georeference and not self.shrinks_maps:  # Its pixels have a size on the ground.
            return picture.size
        return tuple(round(length * min(1, self.working_size / min(picture.size))) for length in picture.size)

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

    def describe(self, with_range: bool = True) -> str:
        how = f"at their own scale up to a shorter side of {self.working_size} px"
        return f"photos {how}, learnt from {super().describe()}"

    def _conversions(self, picture: Picture, side: int, dataset: ImageDataset, index: int) -> list[str]:
        shrunk = f"translated with a shorter side of {self.working_size} px, and given its own detail back"
        found = super()._conversions(picture, side, dataset, index)
        return [*found, shrunk] if self.working_shape(picture) != picture.size else found
