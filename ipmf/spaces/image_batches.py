"""Gathers pictures into batches of one shape and of bounded memory."""

import math
from collections.abc import Callable, Iterator

from torch import Tensor

from ipmf.data.images.picture import Picture
from ipmf.data.samples import ImageDataset
from ipmf.errors import InputError
from ipmf.spaces.base import OnFault

_PIXELS_PER_BATCH = 2**17


def grouped(
    dataset: ImageDataset,
    encode: Callable[[Picture, str], Tensor],
    batch_size: int | None,
    on_fault: OnFault,
    multiplier: int,
) -> Iterator[list[tuple[int, Picture, Tensor]]]:
    """Yield batches of (index, picture, state) in order. All states in a batch have one shape."""
    pending: list[tuple[int, Picture, Tensor]] = []
    pixels = 0
    for index in range(len(dataset)):
        try:
            picture = dataset.load(index)
            state = encode(picture, dataset.describe(index))
        except InputError as error:
            if on_fault is None:
                raise
            on_fault(error)
            continue
        full = len(pending) >= batch_size if batch_size else pixels >= multiplier * _PIXELS_PER_BATCH
        if pending and (full or state.shape != pending[0][2].shape):
            yield pending
            pending, pixels = [], 0
        pending.append((index, picture, state))
        # The originals count too: they stay in host memory, which does not grow with the device's.
        pixels += max(math.prod(state.shape[1:]), multiplier * math.prod(picture.size) // 64)
    if pending:
        yield pending
