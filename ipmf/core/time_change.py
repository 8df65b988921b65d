"""The time change that turns a Brownian bridge into any other linear reference's bridge.

With the ends fixed, X_t = k(t) Y_s(t), where Y is a Brownian bridge between the same ends. So solvers,
samplers and potentials need only know Brownian motion.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from ipmf.errors import InputError

INTERVALS = 256
_Time = TypeVar("_Time", float, Tensor)


@dataclass(frozen=True)
class TimeChange:
    """A table of s(t) and k(t) at evenly spaced times, which a model file can hold."""

    name: str
    times: list[float]
    """s(t), which rises from 0 to 1."""
    scales: list[float]
    """k(t), which is 1 at both ends."""
    gains: list[float]
    """The factor by which the free process multiplies its start, forward and then backward."""
    stretch: float
    """The Brownian bridge's epsilon over the reference's."""

    def __post_init__(self) -> None:
        numbers = torch.tensor([*self.scales, *self.gains, self.stretch], dtype=torch.float64)
        is_clock = self.times == sorted(self.times) and (self.times[0], self.times[-1]) == (0, 1)
        if not (
            is_clock and len(self.times) == len(self.scales) and (numbers.isfinite() & (numbers > 0)).all()
        ):
            raise InputError(
                f"{self.name} is no usable reference. Its gain must be positive, and begin at 1. Its clock "
                "must rise from 0. Both must be finite."
            )

    def reversed(self) -> "TimeChange":
        times = [1 - s for s in reversed(self.times)]
        return TimeChange(self.name, times, self.scales[::-1], self.gains[::-1], self.stretch)

    def brownian_time(self, t: _Time) -> _Time:
        return _interpolated(t, self._grid, self.times)

    def own_time(self, s: _Time) -> _Time:
        """Undo `brownian_time`."""
        return _interpolated(s, self.times, self._grid)

    def scale(self, t: _Time) -> _Time:
        return _interpolated(t, self._grid, self.scales)

    def rates(self, t: _Time) -> tuple[_Time, _Time]:
        """Return the derivatives of s and of log k."""
        step = 1 / (len(self.times) - 1)
        middles = [each + step / 2 for each in self._grid[:-1]]
        times, logs = torch.tensor(self.times, dtype=torch.float64), torch.tensor(self.scales).double().log()
        first, second = (_interpolated(t, middles, (each.diff() / step).tolist()) for each in (times, logs))
        return first, second

    def drift(self, x_t: Tensor, t: _Time, of_brownian: Callable[[Tensor, Any], Tensor]) -> Tensor:
        """Return the drift of X, given that of Y as `of_brownian(y, s)`."""
        scale, (speed, growth) = self.scale(t), self.rates(t)
        return growth * x_t + scale * speed * of_brownian(x_t / scale, self.brownian_time(t))

    def on_brownian(self, network: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """Turn a function of (X_t, t), with `t` of shape (n,), into one of (Y_s, s)."""
        return lambda y, s, *more: network(self.own_states(y, s), self.own_time(s), *more)

    def own_states(self, y: Tensor, s: Tensor) -> Tensor:
        return y * self.scale(self.own_time(s)).reshape(-1, *[1] * (y.ndim - 1))

    @property
    def _grid(self) -> list[float]:
        return [index / (len(self.times) - 1) for index in range(len(self.times))]


def _interpolated(at: _Time, knots: list[float], values: list[float]) -> _Time:
    """Interpolate linearly between rising `knots`."""
    if not isinstance(at, Tensor):
        return float(np.interp(at, knots, values))
    x, y = at.new_tensor(knots), at.new_tensor(values)
    if torch.compiler.is_compiling():  # ONNX has no search.
        left = (at[..., None] > x[1:-1]).sum(-1)
    else:
        left = torch.bucketize(at.contiguous(), x[1:-1])
    return y[left].lerp(y[left + 1], ((at - x[left]) / (x[left + 1] - x[left]).clamp_min(1e-30)).clamp(0, 1))
