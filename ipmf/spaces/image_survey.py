"""One pass over every training image: find the faulty ones, and choose the space for the rest."""

import hashlib
import math
import statistics
from collections import Counter
from dataclasses import dataclass, field, replace

from ipmf.data.images.picture import Picture
from ipmf.data.samples import ImageDataset
from ipmf.errors import InputError
from ipmf.spaces.descriptions import describe
from ipmf.spaces.images import ImageSpace
from ipmf.spaces.photos import WORKING_SIZE, PhotoSpace
from ipmf.spaces.traits import Traits
from ipmf.spaces.unit_survey import UnitSurvey, reconciled
from ipmf.spaces.units import NOISE, Units

_MOST_NAMED = 10
_KEPT_BYTES = 2**27  # So many decoded pixels wait for their first use, which then need not decode them.
_MOST_MISSING = 0.5  # The largest share of missing pixels in a picture that is trained on.
SMALLEST_PHOTO, _LARGEST_SMALL, _LARGEST_VIEW = 48, 64, 256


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
    no_data: str | None = None
    """The value that marks missing pixels, in pictures that declare none."""
    layout: str | None = None
    """The meaning of an array's axes."""
    asks_for_fields: bool = False

    @property
    def asks_for_pictures(self) -> bool:
        given = self.size, self.photos, self.flip, self.no_data
        return self.crop or self.encoder == "colours" or any(each is not None for each in given)


@dataclass
class ImageStatistics:
    """What one side's images are like."""

    dataset: ImageDataset
    """The images that are fit to train on."""
    fingerprint: str = ""
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    channels: Counter[int] = field(default_factory=Counter)
    units: Units = field(init=False)
    blank: int = 0
    """The number of pictures left out for being mostly no-data."""
    notices: list[str] = field(default_factory=list)
    traits: Traits = field(default_factory=Traits)


def image_statistics(
    dataset: ImageDataset, skip_bad: bool | None, no_data: str | None = None
) -> ImageStatistics:
    """Read every image once and gather statistics. `skip_bad` is None if the caller cannot skip images."""
    load, kept, room = dataset.load, dict[int, Picture](), 0 if dataset.runs_user_code else _KEPT_BYTES
    dataset = replace(dataset, load=lambda index: kept.pop(index, None) or load(index).declaring(no_data))
    stats, digest, values = ImageStatistics(dataset), hashlib.blake2b(digest_size=8), UnitSurvey()
    good, faults, conversions = [], dict[int, str](), Counter[str]()
    for index in range(len(dataset)):
        try:
            picture = dataset.load(index)
            missing = picture.missing()
            if missing is not None and missing.mean() > _MOST_MISSING and skip_bad is not None:
                conversions["mostly no-data, so left out,"] += 1
                stats.blank += 1
                continue
            values.add(index, picture, dataset.describe(index))
        except InputError as error:
            faults[index] = str(error)
            continue
        good.append(index)
        if (room := room - picture.pixels.nbytes) >= 0:
            kept[index] = picture
        digest.update(picture.joined().tobytes())
        stats.traits.add(picture)
        stats.sizes[picture.size] += 1
        stats.channels[picture.channels] += 1
        found = {
            picture.notice: picture.notice,
            "alpha composited over white": picture.alpha is not None,
            "no-data replaced by the pixels around it": missing is not None,
            "ICC profile not applied": picture.metadata.profile,
        }
        conversions.update(str(what) for what, applies in found.items() if applies)
    if not (good or faults):
        raise InputError(f"Every image of {dataset.name} is mostly no-data. Cut them to where there is data.")
    of_units: list[str] = []
    if good:
        stats.units, of_units, misfits = values.conclude(dataset)
        good, faults = [index for index in good if index not in misfits], faults | misfits
    if faults and not (skip_bad and good):
        cure = ["To train without such images, pass --skip-bad (skip_bad=True)."] * (skip_bad is False)
        raise InputError("\n".join(_shortened([*faults.values()]) + cure * bool(good)))
    if len(stats.channels) > 1:
        if set(stats.channels) != {1, 3}:
            raise InputError(
                f"{dataset.name} mixes images of {sorted(stats.channels)} channels. Only grey and RGB can "
                "share a side; convert the others."
            )
        conversions["grey read as RGB"] = stats.channels[1]
    stats.notices = [f"Skipped: {fault}" for fault in faults.values()] + [
        *dataset.notices,
        *_shortened(of_units),
    ]
    stats.notices += [f"{dataset.name}: {what} in {count} image(s)" for what, count in conversions.items()]
    stats.dataset, stats.fingerprint = dataset.select(good), digest.hexdigest()
    return stats


def _shortened(lines: list[str]) -> list[str]:
    return lines[:_MOST_NAMED] + [f"... and {len(lines) - _MOST_NAMED} more."] * (len(lines) > _MOST_NAMED)


def choose_encoder(source: ImageStatistics, target: ImageStatistics, framing: Framing) -> str:
    """Choose the encoder from the settings and the pictures. The choice does not depend on the device."""
    if framing.encoder:
        return framing.encoder
    if framing.photos:
        return "colours"
    is_small = (
        framing.size or statistics.median_low(map(min, _sizes(source, target).elements()))
    ) < SMALLEST_PHOTO
    if is_small and source.traits.are_shapes and target.traits.are_shapes:
        return "autoencoder"
    return "pca" if source.traits.are_aligned or target.traits.are_aligned else "colours"


def choose_space(
    source: ImageStatistics, target: ImageStatistics, framing: Framing
) -> tuple[ImageSpace, list[str]]:
    """Choose the space that suits `framing.encoder`. Return it with notices of how it changes the images."""
    size, largest, sizes, notices = framing.size, framing.largest, _sizes(source, target), []
    photos = _are_photos(source, target, framing)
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
    elif size is None and framing.encoder == "pca":  # Such pictures share an aspect, which is kept.
        typical = sizes.most_common(1)[0][0]
        height, width = (
            max(1, round(side * min(1, largest / math.sqrt(math.prod(typical))))) for side in typical
        )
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
    carries = framing.encoder in ("pca", "colours")
    flip = framing.flip
    if flip is None:
        flip = (photos or carries) and source.traits.can_be_mirrored and target.traits.can_be_mirrored
    if not photos:
        return ImageSpace(*common, units=units, flip=flip, keeps_detail=carries), notices
    shorter = sorted(map(min, sizes.elements()))
    view = max(height, width, min(_LARGEST_VIEW, working_size, shorter[len(shorter) // 10]))
    return PhotoSpace(*common, working_size, view, framing.encoder == "none", units=units, flip=flip), notices


def _sizes(source: ImageStatistics, target: ImageStatistics) -> Counter[tuple[int, int]]:
    return target.sizes if source is target else source.sizes + target.sizes


def _are_photos(source: ImageStatistics, target: ImageStatistics, framing: Framing) -> bool:
    """Whether to treat the images as photos: by default, if they are large, or mid-sized and not aligned."""
    if framing.encoder not in ("colours", "none"):
        if framing.photos or framing.crop:
            raise InputError(
                f"The encoder {framing.encoder} takes whole pictures. Leave out photos and crop."
            )
        return False
    if framing.crop and framing.encoder == "colours":
        return True
    if framing.photos is not None or framing.size or framing.crop:
        return bool(framing.photos)
    sizes = list((source.sizes + target.sizes).elements())
    in_pixels = framing.encoder == "none"
    if statistics.median_low(map(max, sizes)) > (framing.largest if in_pixels else _LARGEST_SMALL):
        return True
    is_aligned = in_pixels and (source.traits.are_aligned or target.traits.are_aligned)
    return statistics.median_low(map(min, sizes)) >= SMALLEST_PHOTO and not is_aligned


def fit_into(
    space: ImageSpace, source: ImageStatistics, target: ImageStatistics, framing: Framing
) -> tuple[ImageSpace, list[str]]:
    """Adapt a trained model's space to this data's units. Return it with notices of how it changes images."""
    other_size = framing.size and (framing.size, framing.size) != space.shape[1:]
    if other_size or framing.crop > space.crop:
        raise InputError(
            f"The init model is for {describe(space)}, and keeps to that. Leave out size and crop."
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
        units = [
            Units(new.type, *space.range, no_data=new.no_data)
            for new in found
            if any(u.no_data for u in found)
        ]
    return replace(space, units=tuple(units)), notices
