"""One side of the problem as training sees it: random batches of states, and some held out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from ipmf.data.image_space import ImageSpace
from ipmf.data.samples import Album, Samples, Table
from ipmf.data.state_cache import StateCache
from ipmf.data.vector_space import VectorSpace

Space = VectorSpace | ImageSpace
Encoder = Callable[[np.ndarray], Tensor]
"""The states of the samples at the given indices."""


@dataclass(frozen=True)
class Marginal:
    draw: Callable[[int], Tensor]
    """That many random states, from torch's global generator."""
    held_out: Tensor
    count: int | None
    """Of the samples that `draw` draws from; None for an endless supply."""
    held_out_rows: Sequence[int] = ()
    """Where the held-out samples stand in the data."""

    def draw_up_to(self, most: int) -> Tensor:
        """No sample twice: all of them if there are at most `most`."""
        return self.draw(min(most, self.count or most))


def encoder(space: Space, samples: Samples, side: int, cached: bool = True) -> Encoder:
    if isinstance(space, ImageSpace):
        return _ImageEncoder(space, space.accept(samples, side), side, cached)
    table: Table = space.accept(samples, side)
    return lambda indices: space.encode(table.values[indices])


def split(encode: Encoder, count: int, held: int) -> Marginal:
    order = torch.randperm(count).numpy()
    kept = order[held:]

    def draw(size: int) -> Tensor:
        # Without replacement as far as the data goes, which keeps a batch close to the marginal.
        random = np.random.default_rng(int(torch.randint(2**62, ())))
        whole, rest = divmod(size, len(kept))
        rounds = [random.permutation(kept) for _ in range(whole)]
        return encode(np.concatenate([*rounds, random.choice(kept, rest, replace=False)]))

    return Marginal(draw, encode(order[:held]), len(kept), order[:held].tolist())


class _ImageEncoder:
    def __init__(self, space: ImageSpace, album: Album, side: int, cached: bool) -> None:
        self.space, self.album, self.side = space, album, side
        self.cache = StateCache() if cached else None

    def __call__(self, indices: np.ndarray) -> Tensor:
        states = torch.empty(len(indices), *self.space.shape)
        for index, rows in groupby(indices.argsort(kind="stable").tolist(), key=indices.item):
            whole = self._state(index)  # Decoded once however often it is drawn, and then let go.
            for row in rows:
                states[row] = self._cropped(whole)
        return states

    def _state(self, index: int) -> Tensor:
        state = self.cache.get(index) if self.cache else None
        if state is None:
            state = self.space.encode(self.album.load(index), self.side, self.album.describe(index))
            if self.cache:
                self.cache.put(index, state)
        return state

    def _cropped(self, state: Tensor) -> Tensor:
        if state.shape != self.space.shape:
            for axis in (1, 2):
                length = self.space.shape[axis]
                state = state.narrow(axis, int(torch.randint(state.shape[axis] - length + 1, ())), length)
        return state
