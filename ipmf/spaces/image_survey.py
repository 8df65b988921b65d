"""One pass over every training image: find the faulty ones, and choose the space for the rest."""

import hashlib
import statistics
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ipmf.data.images.picture import Picture
from ipmf.data.samples import ImageDataset
from ipmf.errors import InputError
from ipmf.spaces.images import FULL_SCALE, ImageSpace, check_finite
from ipmf.spaces.photos import WORKING_SIZE, PhotoSpace

_USUAL_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
_MOST_NAMED = 10
_MOST_THUMBNAILS, _GRID = 512, 16
_SMALLEST_PHOTO, _LARGEST_VIEW = 48, 256
_CENTRED = 0.1  # The share of the variance that position explains: over 0.2 for digits, under 0.02 for tiles.


@dataclass(frozen=True)
class Framing:
    """What the user and the device say of how pictures are to be cut or resized."""

    size: int | None
    crop: bool
    photos: bool | None
    working_size: int | None
    flip: bool | None
    largest: int
    """The longest side that is trained on, unless `size` is given."""
    fixed_shape: bool
    """Whether the network must always see one shape, so that photos go through it in tiles."""


@dataclass
class ImageStatistics:
    """What one side's images are like."""

    dataset: ImageDataset
    """The readable ones."""
    fingerprint: str = ""
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    channels: Counter[int] = field(default_factory=Counter)
    extremes: list[float] = field(default_factory=list)
    """Least and greatest values of pixels that have no full scale of their own."""
    notices: list[str] = field(default_factory=list)
    thumbnails: list[np.ndarray] = field(default_factory=list)
    """Of the first pictures: their brightness, on a coarse grid."""


def image_statistics(dataset: ImageDataset, skip_bad: bool | None) -> ImageStatistics:
    """`skip_bad` is None where skipping is not on offer."""
    stats, digest = ImageStatistics(dataset), hashlib.blake2b(digest_size=8)
    good, faults, conversions = [], [], Counter[str]()
    for index in range(len(dataset)):
        try:
            picture = dataset.load(index)
            if picture.pixels.dtype not in FULL_SCALE:
                check_finite(picture, dataset.describe(index))
                stats.extremes += [float(picture.pixels.min()), float(picture.pixels.max())]
        except InputError as error:
            faults.append(str(error))
            continue
        good.append(index)
        digest.update(picture.joined().tobytes())
        if len(stats.thumbnails) < _MOST_THUMBNAILS:
            stats.thumbnails.append(_thumbnail(picture))
        stats.sizes[picture.size] += 1
        stats.channels[picture.channels] += 1
        if picture.notice:
            conversions[picture.notice] += 1
        if picture.alpha is not None:
            conversions["alpha composited over white"] += 1
    if faults and not (skip_bad and good):
        more = [f"... and {len(faults) - _MOST_NAMED} more."] if len(faults) > _MOST_NAMED else []
        cure = (
            ["To train without such images, pass --skip-bad (skip_bad=True)."]
            if good and skip_bad is False
            else []
        )
        raise InputError("\n".join(faults[:_MOST_NAMED] + more + cure))
    if len(stats.channels) > 1:
        if set(stats.channels) != {1, 3}:
            raise InputError(
                f"{dataset.name} mixes images of {sorted(stats.channels)} channels. Only grey and RGB can "
                "share a side; convert the others."
            )
        conversions["grey read as RGB"] = stats.channels[1]
    stats.notices = [f"Skipped: {fault}" for fault in faults]
    stats.notices += [f"{dataset.name}: {what} in {count} image(s)" for what, count in conversions.items()]
    stats.dataset, stats.fingerprint = dataset.select(good), digest.hexdigest()
    return stats


def choose_space(
    source: ImageStatistics, target: ImageStatistics, framing: Framing
) -> tuple[ImageSpace, list[str]]:
    """The space, and what it does to the images."""
    size, largest, sizes, notices = framing.size, framing.largest, source.sizes + target.sizes, []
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
    ranges = [_range_of(stats.extremes) for stats in (source, target) if stats.extremes]
    value_range = _range_of(source.extremes + target.extremes)
    if len(set(ranges)) > 1 and set(ranges) <= set(_USUAL_RANGES):
        notices.append(
            f"The source's values fit {ranges[0]} and the target's {ranges[1]}: both read on {value_range}"
        )
    common = (max(channels), height, width), channels, value_range, crop
    if not photos:
        return ImageSpace(*common), notices
    shorter = sorted(map(min, sizes.elements()))
    view = max(height, width, min(_LARGEST_VIEW, working_size, shorter[len(shorter) // 10]))
    return PhotoSpace(*common, working_size, view, framing.flip is not False, framing.fixed_shape), notices


def _are_photos(source: ImageStatistics, target: ImageStatistics, framing: Framing) -> bool:
    """Unless the user says: those too large to train on whole, and those with no place for their subject."""
    if framing.photos is not None or framing.size or framing.crop:
        return bool(framing.photos)
    sizes = list((source.sizes + target.sizes).elements())
    if statistics.median_low(map(max, sizes)) > framing.largest:
        return True
    centred = max(_explained_by_position(np.stack(each.thumbnails)) for each in (source, target)) > _CENTRED
    return statistics.median_low(map(min, sizes)) >= _SMALLEST_PHOTO and not centred


def _thumbnail(picture: Picture) -> np.ndarray:
    rows, columns = (((np.arange(_GRID) + 0.5) * length / _GRID).astype(int) for length in picture.size)
    return picture.pixels[np.ix_(rows, columns)].astype(float).mean(2).ravel()


def _explained_by_position(thumbnails: np.ndarray) -> float:
    """Beyond what it would by chance, in so few pictures."""
    total, by_chance = thumbnails.var(), thumbnails.var(0).mean() / max(1, len(thumbnails) - 1)
    return (thumbnails.mean(0).var() - by_chance) / total if total else 0.0


def fit_into(
    space: ImageSpace, source: ImageStatistics, target: ImageStatistics, framing: Framing
) -> list[str]:
    """What a trained model's space does to the images."""
    other_size = framing.size and (framing.size, framing.size) != space.shape[1:]
    if other_size or framing.crop > space.crop:
        raise InputError(
            f"The init model is for {space.describe()}, and keeps to that. Leave out size and crop."
        )
    notices, sizes = [], source.sizes + target.sizes
    for stats, channels in zip((source, target), space.channels, strict=True):
        if (found := max(stats.channels)) != channels:
            raise InputError(
                f"{stats.dataset.name} has {found} channel(s), but the init model takes {channels}."
            )
    changed = sizes.total() - sizes[space.shape[1], space.shape[2]]
    if changed and not isinstance(space, PhotoSpace):
        how = "cropped at random" if space.crop else "resized"
        notices.append(f"{changed} image(s) {how} to the init model's {space.shape[2]} x {space.shape[1]}")
    return notices


def _range_of(extremes: list[float]) -> tuple[float, float]:
    """A usual range that the values fit and make real use of, or else their own."""
    low, high = min(extremes, default=0), max(extremes, default=1)
    for black, white in _USUAL_RANGES:
        slack = (white - black) / 100
        if black - slack <= low and high <= white + slack and (white == 1 or high > white / 8):
            return black, white
    return low, high if high > low else low + 1
