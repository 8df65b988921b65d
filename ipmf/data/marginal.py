"""One side of the problem as training sees it: random batches of states, and some held out."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from ipmf.data.image_space import ImageSpace
from ipmf.data.samples import Album, Samples, Table
from ipmf.data.vector_space import VectorSpace

Space = VectorSpace | ImageSpace
Encoder = Callable[[np.ndarray], Tensor]
"""The states of the samples at the given indices."""

HELD_OUT_SHARE = 0.05
_CACHE_BYTES = 2**29  # Of decoded images, for each side. Those past it are decoded again when drawn.


@dataclass(frozen=True)
class Marginal:
    draw: Callable[[int], Tensor]
    """That many random states, from torch's global generator."""
    held_out: Tensor
    count: int | None
    """Of the samples that `draw` draws from; None for an endless supply."""

    def draw_up_to(self, most: int) -> Tensor:
        """No sample twice: all of them if there are at most `most`."""
        return self.draw(min(most, self.count or most))


def encoder(space: Space, samples: Samples, side: int) -> Encoder:
    if isinstance(space, ImageSpace):
        return _ImageEncoder(space, space.accept(samples, side), side)
    table: Table = space.accept(samples, side)
    return lambda indices: space.encode(table.values[indices])


def split(encode: Encoder, count: int, most_held_out: int) -> Marginal:
    order = torch.randperm(count).numpy()
    held = min(most_held_out, max(1, round(HELD_OUT_SHARE * count)))
    kept = order[held:]

    def draw(size: int) -> Tensor:
        # Without replacement as far as the data goes, which keeps a batch close to the marginal.
        random = np.random.default_rng(int(torch.randint(2**62, ())))
        whole, rest = divmod(size, len(kept))
        rounds = [random.permutation(kept) for _ in range(whole)]
        return encode(np.concatenate([*rounds, random.choice(kept, rest, replace=False)]))

    return Marginal(draw, encode(order[:held]), len(kept))


class _ImageEncoder:
    def __init__(self, space: ImageSpace, album: Album, side: int) -> None:
        self.space, self.album, self.side = space, album, side
        self.cache: dict[int, Tensor] = {}
        self.room = _CACHE_BYTES

    def __call__(self, indices: np.ndarray) -> Tensor:
        states = torch.empty(len(indices), *self.space.shape)
        for index, rows in groupby(indices.argsort(kind="stable").tolist(), key=indices.item):
            whole = self._state(index)  # Decoded once however often it is drawn, and then let go.
            for row in rows:
                states[row] = self._cropped(whole)
        return states

    def _state(self, index: int) -> Tensor:
        if index in self.cache:
            return self.cache[index]
        state = self.space.encode(self.album.load(index), self.side, self.album.describe(index)).contiguous()
        if state.nbytes <= self.room:
            self.cache[index] = state
            self.room -= state.nbytes
        return state

    def _cropped(self, state: Tensor) -> Tensor:
        if state.shape != self.space.shape:
            for axis in (1, 2):
                length = self.space.shape[axis]
                state = state.narrow(axis, int(torch.randint(state.shape[axis] - length + 1, ())), length)
        return state
