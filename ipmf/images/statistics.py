"""One pass over every training image: it finds the faulty ones, and gathers the statistics of the rest."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d

from ipmf.errors import InputError
from ipmf.images.dataset import ImageDataset
from ipmf.images.files.picture import Picture
from ipmf.images.units import Units, UnitStatistics

_MOST_THUMBNAILS, _GRID = 512, 16
_MOST_PATCHES, _PATCH = 128, 96
# A plain background covers over _GROUND of a picture, and varies by at most _LEVEL of its range.
_GROUND, _LEVEL = 1 / 3, 0.02
_ALIGNED = 0.05  # The least share of the variance that position explains in aligned pictures.
# Mirroring is ruled out if this share of pictures can be told from their mirror images. The share is
# 0.5 to 0.8 for landscapes, tiles and faces, and 0.9 to 1 for text.
_HANDED = 0.88

_MOST_NAMED = 10
_KEPT_BYTES = 2**27  # Decoded pixels kept until their first use, which saves decoding them again.
_MOST_MISSING = 0.5  # The largest share of missing pixels in a picture that is trained on.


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
        return len(pictures) > 1 and bool(along.mean(0).var() - 2 * by_chance > _ALIGNED * pictures.var())

    @property
    def can_be_mirrored(self) -> bool:
        """True unless a ridge classifier tells nearly every unseen picture from its mirror image."""
        pictures = zip(self.thumbnails, self.patches, strict=False)
        deltas = torch.stack([_look(*both) - _look(*(x[:, ::-1] for x in both)) for both in pictures])
        deltas = deltas / deltas.square().mean(0).sqrt().clamp_min(1e-6)
        kernel = deltas @ deltas.T / deltas.shape[1]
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


@dataclass
class ImageStatistics:
    """What one side's images are like."""

    dataset: ImageDataset
    """The images that are fit to train on."""
    fingerprint: str = ""
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    channels: Counter[int] = field(default_factory=Counter)
    units: Units = field(init=False)
    has_maps: bool = False
    """Whether some picture is georeferenced."""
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
    stats, digest, values = ImageStatistics(dataset), hashlib.blake2b(digest_size=8), UnitStatistics()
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
        stats.has_maps |= bool(picture.metadata.georeference)
        stats.sizes[picture.size] += 1
        stats.channels[picture.channels] += 1
        found = {
            picture.notice: picture.notice,
            "alpha composited over white": picture.alpha is not None,
            "no-data replaced by the pixels around it": missing is not None,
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
    skipped = [f"Skipped: {fault}" for fault in faults.values()]
    stats.notices = [*skipped, *dataset.notices, *_shortened(of_units)]
    stats.notices += [f"{dataset.name}: {what} in {count} image(s)" for what, count in conversions.items()]
    stats.dataset, stats.fingerprint = dataset.select(good), digest.hexdigest()
    return stats


def _shortened(lines: list[str]) -> list[str]:
    return lines[:_MOST_NAMED] + [f"... and {len(lines) - _MOST_NAMED} more."] * (len(lines) > _MOST_NAMED)
