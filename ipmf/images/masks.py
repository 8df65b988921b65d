"""Masks, which say where a picture may change. Elsewhere its output is the input exactly."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from ipmf.errors import InputError
from ipmf.images.dataset import ImageDataset
from ipmf.images.files.formats import find_images, read_picture
from ipmf.images.files.picture import FULL_SCALE, Picture, from_pil

_RAMP = 1 / 64  # The width over which a change fades in, as a share of the picture's shorter side.


def with_mask(samples: ImageDataset, mask: Any) -> ImageDataset:
    """Give each picture its mask: one for all, one for each, or those of a folder with matching names."""
    mask_of = _in_folder(Path(mask).expanduser(), samples) if _is_folder(mask) else _in_order(mask, samples)

    def load(index: int) -> Picture:
        picture, allowed = samples.load(index), mask_of(index)
        if allowed.shape != picture.size:
            raise InputError(
                f"The mask has the height and width {allowed.shape}, and {samples.describe(index)} has "
                f"{picture.size}. Give them one size."
            )
        return replace(picture, allowed=allowed)

    return replace(samples, load=load, as_table=None)


def _is_folder(mask: Any) -> bool:
    return isinstance(mask, str | os.PathLike) and Path(mask).expanduser().is_dir()


def _in_folder(folder: Path, samples: ImageDataset) -> Callable[[int], np.ndarray]:
    files = {path.relative_to(folder).with_suffix("").as_posix(): path for path in find_images(folder)}
    stems = [str(PurePosixPath(str(key)).with_suffix("")) for key in samples.keys]
    for index in (index for index, stem in enumerate(stems) if stem not in files):
        raise InputError(f"{folder} has no mask named like {samples.describe(index)}. Add one.")
    return lambda index: _booleans(files[stems[index]])


def _in_order(mask: Any, samples: ImageDataset) -> Callable[[int], np.ndarray]:
    if isinstance(mask, str | os.PathLike | Image.Image) or not hasattr(mask, "__len__") or _axes(mask) < 3:
        shared = _booleans(mask)
        return lambda index: shared
    if len(mask) != len(samples):
        raise InputError(
            f"There are {len(mask)} masks for {len(samples)} pictures. Give (h, w) or (n, h, w)."
        )
    return lambda index: _booleans(mask[index])


def _axes(mask: Any) -> int:
    if isinstance(mask, str | os.PathLike | Image.Image):
        return 2
    return 1 + _axes(mask[0]) if isinstance(mask, list | tuple) and mask else np.ndim(mask)


def _booleans(mask: Any) -> np.ndarray:
    """Read one mask. In a picture, what is light and opaque may change."""
    if isinstance(mask, str | os.PathLike | Image.Image):
        picture = from_pil(mask) if isinstance(mask, Image.Image) else read_picture(Path(mask).expanduser())
        light = picture.pixels.max(2) * (1 if picture.opacity is None else picture.opacity[..., 0])
        white = FULL_SCALE.get(picture.pixels.dtype, 1) if light.max() > 1 else 1  # Some are of 0 and 1.
        return light > white / 2
    values = np.asarray(mask.cpu() if hasattr(mask, "cpu") else mask)
    if not np.isin(values, (0, 1, 255)).all():
        raise InputError("A mask must hold booleans: true where the picture may change. Threshold it.")
    return values != 0


def blended(original: Picture, result: Picture) -> Picture:
    """Keep the `original` wherever its mask forbids a change, and fade into the `result` inside the rest."""
    if original.allowed is None or original.allowed.all():
        return result
    from scipy.ndimage import distance_transform_edt

    x, y = original.pixels, result.pixels
    share = (distance_transform_edt(original.allowed) / max(1, _RAMP * min(original.size))).clip(max=1)
    pixels, rim = np.where(original.allowed[..., None], y, x.astype(y.dtype)), (share > 0) & (share < 1)
    mixed = x[rim] + share[rim, None] * (y[rim].astype(float) - x[rim])
    pixels[rim] = mixed if y.dtype.kind == "f" else mixed.round()
    return replace(result, pixels=pixels)
