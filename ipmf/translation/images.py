"""Pictures in, pictures out."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ipmf.data.images.picture import Picture
from ipmf.data.samples import ImageDataset
from ipmf.errors import InputError
from ipmf.spaces.images import ImageSpace
from ipmf.translation.options import SamplingOptions

_PIXELS_PER_BATCH = 2**17


class Carried(NamedTuple):
    index: int  # type: ignore[assignment]
    original: Picture
    states: list[Tensor]
    """One for each time."""


def carry_images(
    sampling: SamplingOptions,
    space: ImageSpace,
    dataset: ImageDataset,
    times: Sequence[float],
    on_fault: Callable[[InputError], None] | None = None,
) -> Iterator[Carried]:
    """Each image in turn. One that cannot be read is raised, or else handed to `on_fault`."""
    pending: list[Carried] = []
    pixels = 0

    def flush() -> Iterator[Carried]:
        keys = [dataset.keys[item.index] for item in pending]
        frames = sampling.states_at(times, torch.stack([item.states[0] for item in pending]), keys)
        for row, item in enumerate(pending):
            yield item._replace(states=[frame[row] for frame in frames])
        pending.clear()

    for index in range(len(dataset)):
        try:
            picture = dataset.load(index)
            state = space.encode(picture, sampling.origin, dataset.describe(index))
        except InputError as error:
            if on_fault is None:
                raise
            on_fault(error)
            continue
        full = len(pending) >= sampling.batch_size if sampling.batch_size else pixels >= _PIXELS_PER_BATCH
        if pending and (full or state.shape != pending[0].states[0].shape):
            yield from flush()
            pixels = 0
        pending.append(Carried(index, picture, [state]))
        pixels += max(math.prod(state.shape[1:]), math.prod(picture.size) // 64)  # Originals wait too.
    if pending:
        yield from flush()
