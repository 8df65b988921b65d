"""Standard normal noise as pictures, for a model that generates."""

import numpy as np
from einops import rearrange

from ipmf.data.images.picture import FULL_SCALE, Picture
from ipmf.data.samples import ImageDataset


def noise_pictures(
    shape: tuple[int, ...], axes: str, result: np.dtype, count: int, seed: int
) -> ImageDataset:
    """Make noise pictures. Their results, of dtype `result`, form an array with `axes` or numbered files."""
    channels, height, width = shape

    def load(index: int) -> Picture:
        return Picture(
            np.random.default_rng([seed, index]).standard_normal((height, width, channels), np.float32)
        )

    def restore(pictures: list[Picture]) -> np.ndarray:
        order = f"n h w {'c' if 'c' in axes else '1'} -> n {' '.join(axes)}"
        return rearrange([each.pixels for each in pictures], order)

    suffix = "png" if result in FULL_SCALE and channels in (1, 3) else "tif"
    names = [f"{index:06d}.{suffix}" for index in range(count)]
    return ImageDataset("the noise", names, load, restore, from_array=True)
