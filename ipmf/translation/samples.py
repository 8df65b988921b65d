"""Results in the kind and shape that the samples came in."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ipmf.data.images.picture import Picture
from ipmf.data.samples import Samples
from ipmf.spaces.images import ImageSpace
from ipmf.spaces.vectors import VectorSpace
from ipmf.translation.images import carry_images
from ipmf.translation.options import SamplingOptions
from ipmf.translation.vectors import carry_rows


def translate(sampling: SamplingOptions, samples: Samples) -> Any:
    space, side = sampling.model.space, 1 - sampling.origin
    if not isinstance(space, ImageSpace):
        return trace(sampling, samples, [side])[0]
    dataset = space.accept(samples, sampling.origin)
    carried = carry_images(sampling, space, dataset, [side])
    return dataset.restore(
        [space.decode(state, original, sampling.origin, side) for _, original, (state,) in carried]
    )


def trace(sampling: SamplingOptions, samples: Samples, times: Sequence[float]) -> Any:
    """The samples at each time: stacked if they are arrays or tensors, and otherwise in a list."""
    space = sampling.model.space
    if isinstance(space, VectorSpace):
        table = space.accept(samples, sampling.origin)
        frames = [table.restore(rows) for rows in carry_rows(sampling, space, table.values, times)]
    else:
        assert isinstance(space, ImageSpace)
        dataset = space.accept(samples, sampling.origin)
        pictures: list[list[Picture]] = [[] for _ in times]
        for _, original, states in carry_images(sampling, space, dataset, times):
            for frame, t, state in zip(pictures, times, states, strict=True):
                picture = space.decode(state, original, sampling.origin, None, clip=not dataset.from_array)
                frame.append(_echo(original, picture) if t == sampling.origin else picture)
        frames = [dataset.restore(frame) for frame in pictures]
    if isinstance(frames[0], torch.Tensor):
        return torch.stack(frames)
    return np.stack(frames) if isinstance(frames[0], np.ndarray) else frames


def _echo(original: Picture, like: Picture) -> Picture:
    """The input itself, untouched by resizing or rounding, with the type and channels of `like`."""
    pixels = original.pixels[..., np.arange(like.channels) % original.channels]
    return Picture(pixels.astype(like.pixels.dtype), original.alpha)
