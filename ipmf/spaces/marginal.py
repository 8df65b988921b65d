"""One side of the problem as training sees it: random batches of states, and some held out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ipmf.spaces.base import Encoder, Extent


@dataclass(frozen=True)
class Marginal:
    supply: Callable[[int], tuple[Encoder, np.ndarray]]
    """That many random samples, from torch's global generator: their encoder, and their indices."""
    held_out: Tensor
    count: int | None
    """Of the samples that it draws from; None for an endless supply."""
    held_out_rows: Sequence[int] = ()
    """Where the held-out samples stand in the data."""

    def draw(self, count: int, extent: Extent = "crop") -> Tensor:
        encode, indices = self.supply(count)
        return encode(indices, extent)

    def draw_up_to(self, most: int) -> Tensor:
        """No sample twice: all of them if there are at most `most`."""
        return self.draw(min(most, self.count or most))

    def each_up_to(self, most: int, extent: Extent = "whole") -> Iterator[Tensor]:
        """The same, one at a time."""
        encode, indices = self.supply(min(most, self.count or most))
        return (encode(index, extent)[0] for index in indices[:, None])


def split(encode: Encoder, count: int, held: int) -> Marginal:
    order = torch.randperm(count).numpy()
    kept = order[held:]

    def supply(size: int) -> tuple[Encoder, np.ndarray]:
        # Without replacement as far as the data goes, which keeps a batch close to the marginal.
        random = np.random.default_rng(int(torch.randint(2**62, ())))
        whole, rest = divmod(size, len(kept))
        rounds = [random.permutation(kept) for _ in range(whole)]
        return encode, np.concatenate([*rounds, random.choice(kept, rest, replace=False)])

    return Marginal(supply, encode(order[:held], "view"), len(kept), order[:held].tolist())


def gaussian(mean: Tensor, spread: float, held: int) -> Marginal:
    """White noise about a `mean` state."""

    def encode(indices: np.ndarray, extent: Extent = "crop") -> Tensor:
        return mean + spread * torch.randn(len(indices), *mean.shape)

    return Marginal(lambda count: (encode, np.arange(count)), encode(np.arange(held)), None)
