"""Chooses the encoder and the space for two sides' images: their size, and whether they are cropped."""

import math
import statistics
from collections import Counter
from dataclasses import dataclass, replace

from ipmf.encoders.external import External
from ipmf.errors import InputError
from ipmf.hardware import by_device
from ipmf.images.files.picture import MAX_PIXELS
from ipmf.images.patches.features import PIXELS
from ipmf.images.space import WORKING_SIZE, ImageSpace, PhotoSpace
from ipmf.images.statistics import ImageStatistics
from ipmf.images.units import NOISE, Units, reconciled
from ipmf.training.kind import DataOptions

SMALLEST_PHOTO, _LARGEST_SMALL, _LARGEST_VIEW = 48, 64, 256
_SMALLEST_REFINED = 16  # A smaller picture is hardly more than a patch.
REFINED = ("patches", "textures")
"""The encoders that train a refiner."""
FOR_SCENES = (*REFINED, "colours")
"""The encoders that take pictures of any size."""


@dataclass(frozen=True)
class Framing:
    """The user's settings and the device's limit for cropping and resizing pictures."""

    size: int | None
    crop: bool
    photos: bool | None
    working_size: int | None
    flip: bool | None
    largest: int
    """The longest side that is trained on, unless `size` is given."""
    encoder: str | None
    """The encoder's name, or None to choose one from the pictures."""
    refine: bool | None
    critic_features: str | None

    @classmethod
    def of(cls, options: DataOptions) -> "Framing":
        given, largest = options.given, 512 if options.encoder == External.name else 128
        return cls(
            given.get("size"),
            given.get("crop", False),
            given.get("photos"),
            given.get("working_size"),
            given.get("flip"),
            largest=by_device(options.device, cpu=64, mps=64, cuda=largest),
            encoder=options.encoder,
            refine=given.get("refine"),
            critic_features=given.get("critic_features"),
        )

    def at_own_scale(self) -> "Framing":
        """Shrink no picture, as maps need, unless the encoder takes only whole ones."""
        if self.encoder not in (None, "none", *FOR_SCENES):
            return self
        return replace(self, photos=True, working_size=self.working_size or math.isqrt(MAX_PIXELS))


def choose_encoder(source: ImageStatistics, target: ImageStatistics, framing: Framing) -> str:
    """Choose the encoder from the settings and the pictures. The choice does not depend on the device."""
    if framing.encoder:
        return framing.encoder
    side = framing.size or statistics.median_low(map(min, _sizes(source, target).elements()))
    is_small = side < SMALLEST_PHOTO and not framing.photos
    if is_small and source.traits.are_shapes and target.traits.are_shapes and not framing.refine:
        return "autoencoder"
    if not (side >= _SMALLEST_REFINED if framing.refine is None else framing.refine):
        return "pca" if _are_aligned(source, target) and not framing.photos else "colours"
    is_offline = framing.critic_features == PIXELS if framing.critic_features else is_small
    return "textures" if is_offline else "patches"


def choose_space(
    source: ImageStatistics, target: ImageStatistics, framing: Framing
) -> tuple[ImageSpace, list[str]]:
    """Choose the space that suits `framing.encoder`. Return it with notices of how it changes the images."""
    size, largest, sizes, notices = framing.size, framing.largest, _sizes(source, target), []
    photos = _are_photos(source, target, framing)
    aligned = not photos and framing.encoder in ("pca", *REFINED) and _are_aligned(source, target)
    largest = _LARGEST_VIEW if aligned and framing.encoder in REFINED else largest
    crop, working_size = framing.crop or photos, framing.working_size or max(WORKING_SIZE, size or 0)
    if photos:
        if size and size > working_size:
            raise InputError(f"Crops of {size} px do not fit a working_size of {working_size}. Raise that.")
        largest = min(largest, working_size)
    if size is None and not crop and len(sizes) == 2 and len(source.sizes) == len(target.sizes) == 1:
        (h_0, w_0), (h_1, w_1) = sizes
        raise InputError(
            f"The shapes differ: images of {source.dataset.name} are {w_0} x {h_0}, and those of "
            f"{target.dataset.name} are {w_1} x {h_1}. "
            "If that is meant, pass --size PX (size=) to resize both."
        )
    if size is None and not photos and len(sizes) == 1 and max(map(max, sizes)) <= largest:
        ((height, width),) = sizes
    elif size is None and (
        aligned or framing.encoder == "pca"
    ):  # Such pictures share an aspect, which is kept.
        typical = sizes.most_common(1)[0][0]
        factor = min(1, largest / math.sqrt(math.prod(typical)))
        height, width = (max(1, round(side * factor)) for side in typical)
    else:
        height = width = size or min(largest, statistics.median_low(map(min, sizes.elements())))
    if not photos and (changed := sizes.total() - sizes[height, width]):
        how = "cropped at random" if crop else "resized"
        notices.append(f"{changed} image(s) {how} to {width} x {height}; see --size and --crop")

    channels = max(source.channels), max(target.channels)
    if channels[0] != channels[1]:
        notices.append(
            f"The source has {channels[0]} channel(s) and the target {channels[1]}: the fewer are repeated "
            "for training, and an output has its destination's"
        )
    units = reconciled([source.units, target.units])
    common = (max(channels), height, width), channels, (units[0].black, units[0].white), crop
    keeps_residual = framing.encoder in ("pca", *FOR_SCENES)
    flip = framing.flip
    if flip is None:
        flip = (photos or keeps_residual) and source.traits.can_be_mirrored and target.traits.can_be_mirrored
    if not photos:
        return ImageSpace(
            *common, units=units, flip=flip, keeps_detail=keeps_residual, aligned=aligned
        ), notices
    shorter = sorted(map(min, sizes.elements()))
    view = max(height, width, min(_LARGEST_VIEW, working_size, shorter[len(shorter) // 10]))
    in_tiles = framing.encoder == "none"
    return PhotoSpace(
        *common,
        working_size,
        view,
        in_tiles,
        units=units,
        flip=flip,
        shrinks_maps=source.has_maps or target.has_maps,
    ), notices


def _sizes(source: ImageStatistics, target: ImageStatistics) -> Counter[tuple[int, int]]:
    return target.sizes if source is target else source.sizes + target.sizes


def _are_aligned(source: ImageStatistics, target: ImageStatistics) -> bool:
    return source.traits.are_aligned or target.traits.are_aligned


def _are_photos(source: ImageStatistics, target: ImageStatistics, framing: Framing) -> bool:
    """Whether to treat the images as photos: by default, unless they are small or aligned."""
    if framing.encoder not in (*FOR_SCENES, "none"):
        if framing.photos or framing.crop:
            raise InputError(
                f"The encoder {framing.encoder} takes whole pictures. Leave out photos and crop."
            )
        return False
    if framing.crop and framing.encoder in FOR_SCENES:
        return True
    if framing.photos is not None or framing.size or framing.crop:
        return bool(framing.photos)
    sizes = list((source.sizes + target.sizes).elements())
    in_pixels = framing.encoder == "none"
    if framing.encoder in REFINED and _are_aligned(source, target):
        return False
    if statistics.median_low(map(max, sizes)) > (framing.largest if in_pixels else _LARGEST_SMALL):
        return True
    is_aligned = in_pixels and _are_aligned(source, target)
    return statistics.median_low(map(min, sizes)) >= SMALLEST_PHOTO and not is_aligned


def fit_into(
    space: ImageSpace, source: ImageStatistics, target: ImageStatistics, framing: Framing
) -> tuple[ImageSpace, list[str]]:
    """Adapt a trained model's space to this data's units. Return it with notices of how it changes images."""
    other_size = framing.size and (framing.size, framing.size) != space.shape[1:]
    if other_size or framing.crop > space.crop:
        raise InputError(
            f"The init model is for {space.describe()}, and keeps to that. Leave out size and crop."
        )
    notices, sizes = [], _sizes(source, target)
    for stats, channels in zip((source, target), space.channels, strict=True):
        if (own := max(stats.channels)) != channels:
            raise InputError(
                f"{stats.dataset.name} has {own} channel(s), but the init model takes {channels}."
            )
    changed = sizes.total() - sizes[space.shape[1], space.shape[2]]
    if changed and not isinstance(space, PhotoSpace):
        how = "cropped at random" if space.crop else "resized"
        notices.append(f"{changed} image(s) {how} to the init model's {space.shape[2]} x {space.shape[1]}")
    found = reconciled([source.units, target.units])
    if space.units:
        units = [
            old if old == NOISE else old.continued(new) for old, new in zip(space.units, found, strict=True)
        ]
    else:  # Format 1 has one range for both sides.
        has_no_data = any(each.no_data for each in found)
        units = [Units(new.type, *space.range, no_data=new.no_data) for new in found if has_no_data]
    return replace(space, units=tuple(units)), notices
