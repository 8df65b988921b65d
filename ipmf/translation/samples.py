"""Results in the kind and shape that the samples came in."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ipmf.data.picture import Picture
from ipmf.data.samples import Samples
from ipmf.spaces.images import ImageSpace
from ipmf.spaces.vectors import VectorSpace
from ipmf.translation.images import carry_album
from ipmf.translation.journey import Journey
from ipmf.translation.vectors import carry_rows


def translate(journey: Journey, samples: Samples) -> Any:
    space, side = journey.model.space, 1 - journey.origin
    if not isinstance(space, ImageSpace):
        return trace(journey, samples, [side])[0]
    album = space.accept(samples, journey.origin)
    carried = carry_album(journey, space, album, [side])
    return album.restore(
        [space.decode(state, original, journey.origin, side) for _, original, (state,) in carried]
    )


def trace(journey: Journey, samples: Samples, times: Sequence[float]) -> Any:
    """The samples at each time: stacked if they are arrays or tensors, and otherwise in a list."""
    space = journey.model.space
    if isinstance(space, VectorSpace):
        table = space.accept(samples, journey.origin)
        frames = [table.restore(rows) for rows in carry_rows(journey, space, table.values, times)]
    else:
        assert isinstance(space, ImageSpace)
        album = space.accept(samples, journey.origin)
        pictures: list[list[Picture]] = [[] for _ in times]
        for _, original, states in carry_album(journey, space, album, times):
            for frame, t, state in zip(pictures, times, states, strict=True):
                picture = space.decode(state, original, journey.origin, None, clip=not album.from_array)
                frame.append(_echo(original, picture) if t == journey.origin else picture)
        frames = [album.restore(frame) for frame in pictures]
    if isinstance(frames[0], torch.Tensor):
        return torch.stack(frames)
    return np.stack(frames) if isinstance(frames[0], np.ndarray) else frames


def _echo(original: Picture, like: Picture) -> Picture:
    """The input itself, untouched by resizing or rounding, with the type and channels of `like`."""
    pixels = original.pixels[..., np.arange(like.channels) % original.channels]
    return Picture(pixels.astype(like.pixels.dtype), original.alpha)
