"""A start that draws from a fixed set of pairs, such as the user's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ipmf.core.couplings import Pairs
from ipmf.core.reference import BrownianBridge
from ipmf.noise import draw_seed, generator, own_generator


@dataclass(frozen=True)
class StoredPairs:
    ends: Sequence[Callable[[np.ndarray], Tensor]]
    """Loaders of the source end and the target end. One index gives the two ends of a pair."""
    count: int
    origin: int
    runs_user_code: bool = False
    """Whether loading runs user code that draws from the global generator, as a Dataset's transforms do."""

    def as_views(self) -> "StoredPairs":
        """Return these pairs with each picture loaded as its view: the part that is scored and shown."""
        return replace(self, ends=[partial(end, extent="view") for end in self.ends])  # type: ignore[call-arg]

    def __call__(self, x_0: Tensor, x_1: Tensor, reference: BrownianBridge) -> Pairs:
        first, second = self.draw(len(x_0))
        return first.to(x_0.device), second.to(x_0.device)

    def draw(self, count: int) -> Pairs:
        rows, seed = torch.randint(self.count, (count,), generator=generator()).numpy(), draw_seed()
        ends: list[Tensor] = []
        for side in (self.origin, 1 - self.origin):
            # Both ends get the same crop, and the same transforms.
            with own_generator(seed), torch.random.fork_rng([], enabled=self.runs_user_code and not ends):
                ends.append(self.ends[side](rows))
        return ends[0], ends[1]
