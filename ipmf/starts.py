"""Initial couplings (the setting `start`), which supply pairs before a network can simulate them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ipmf.core import Reference, couplings
from ipmf.core.couplings import Pairs
from ipmf.data.problem import Paired
from ipmf.data.space import Extent, Space
from ipmf.errors import InputError
from ipmf.noise import draw_seed, generator, own_generator

Start = Callable[[Tensor, Tensor, Reference], Pairs]
"""Makes pairs from unrelated batches `x_0` and `x_1`."""

STARTS: dict[str, Start] = {
    "independent": couplings.independent,
    "reference": couplings.reference_ends,
    "identity": couplings.identity,
    "ot": couplings.minibatch_ot,
}
FROM_DATA = ("colour", "potential", "sdedit", "pairs")
"""Initial couplings that a run builds from its data: a colour map, potentials, or stored pairs."""
START_NAMES = (*STARTS, *FROM_DATA)
CLASSICAL_STARTS = ("independent", "reference", "identity")

_FORM = "A start is called as start(x_0, x_1) on a source and a target batch, and returns two such batches."


@dataclass(frozen=True)
class StoredPairs:
    """An initial coupling that draws from a fixed set of pairs, such as the user's own."""

    pairs: Paired
    origin: int
    extent: Extent = "crop"

    def __call__(self, x_0: Tensor, x_1: Tensor, reference: Reference) -> Pairs:
        first, second = self.draw(len(x_0))
        return first.to(x_0.device), second.to(x_0.device)

    def draw(self, count: int) -> Pairs:
        rows, seed = torch.randint(self.pairs.size, (count,), generator=generator()).numpy(), draw_seed()
        ends: list[Tensor] = []
        for side in (self.origin, 1 - self.origin):
            # Both ends get the same crop, and the same transforms.
            with (
                own_generator(seed),
                torch.random.fork_rng([], enabled=self.pairs.runs_user_code and not ends),
            ):
                ends.append(self.pairs.ends[side](rows, self.extent))
        return ends[0], ends[1]


class CustomStart:
    """A user's initial coupling, which sees (source, target) in user units or as pixels on [-1, 1]."""

    def __init__(self, function: Callable[..., Any], space: Space, origin: int) -> None:
        try:
            inspect.signature(function).bind(None, None)
        except TypeError as error:
            raise InputError(f"The start does not take two arguments. {_FORM}") from error
        self.function, self.space, self.order = function, space, slice(None, None, -1 if origin else 1)

    def __call__(self, x_0: Tensor, x_1: Tensor, reference: Reference) -> Pairs:
        pairs = self.function(*map(self._to_user, (x_0, x_1)[self.order]))
        if not (isinstance(pairs, tuple | list) and len(pairs) == 2):
            raise InputError(f"The start returned a {type(pairs).__name__}. {_FORM}")
        first, second = (self._from_user(end, x_0) for end in pairs[self.order])
        rows = torch.randperm(len(first))  # Only the first few pairs may be kept, and a start may sort them.
        return first[rows], second[rows]

    def _to_user(self, states: Tensor) -> Tensor:
        return self.space.to_units(states.cpu().double()).float()

    def _from_user(self, end: Any, like: Tensor) -> Tensor:
        values = end.detach().cpu().double().numpy() if isinstance(end, Tensor) else np.asarray(end, float)
        if values.shape != (shape := (len(like), *self.space.tensor_shape(1))):
            raise InputError(f"The start returned shape {values.shape} for batches of {shape}. {_FORM}")
        if (np.isinf(values) if self.space.allows_missing else ~np.isfinite(values)).any():
            raise InputError("The start returned NaN or infinite values.")
        return self.space.from_units(torch.from_numpy(values.copy())).to(like)
