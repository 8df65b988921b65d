"""Adapts a user's `start(x_0, x_1) -> (x_0, x_1)` to the trainer's states and directions."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ipmf.core.couplings import Pairs
from ipmf.core.reference import BrownianBridge
from ipmf.errors import InputError
from ipmf.spaces.base import Space
from ipmf.spaces.choices import Choices

_FORM = "A start is called as start(x_0, x_1) on a source and a target batch, and returns two such batches."


class CustomStart:
    """Wraps a user's start, which always sees (source, target) in user units or as pixels on [-1, 1]."""

    def __init__(self, function: Callable[..., Any], space: Space, origin: int) -> None:
        try:
            inspect.signature(function).bind(None, None)
        except TypeError as error:
            raise InputError(f"The start does not take two arguments. {_FORM}") from error
        self.function, self.space, self.order = function, space, slice(None, None, -1 if origin else 1)

    def __call__(self, x_0: Tensor, x_1: Tensor, reference: BrownianBridge) -> Pairs:
        pairs = self.function(*map(self._shown, (x_0, x_1)[self.order]))
        if not (isinstance(pairs, tuple | list) and len(pairs) == 2):
            raise InputError(f"The start returned a {type(pairs).__name__}. {_FORM}")
        first, second = (self._taken(end, x_0) for end in pairs[self.order])
        rows = torch.randperm(len(first))  # Only the first few pairs may be kept, and a start may sort them.
        return first[rows], second[rows]

    def _shown(self, states: Tensor) -> Tensor:
        return self.space.to_units(states.cpu().double()).float()

    def _taken(self, end: Any, like: Tensor) -> Tensor:
        values = end.detach().cpu().double().numpy() if isinstance(end, Tensor) else np.asarray(end, float)
        if values.shape != (shape := (len(like), *self.space.tensor_shape(1))):
            raise InputError(f"The start returned shape {values.shape} for batches of {shape}. {_FORM}")
        has_gaps = getattr(self.space, "choices", Choices()).gaps
        if (np.isinf(values) if has_gaps else ~np.isfinite(values)).any():
            raise InputError("The start returned NaN or infinite values.")
        return self.space.from_units(torch.from_numpy(values.copy())).to(like)
