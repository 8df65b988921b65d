"""The reference processes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ipmf.core.time_change import INTERVALS, TimeChange
from ipmf.errors import InputError, check_positive

Time = Tensor | float
"""One time for a whole batch, or a tensor (n,) with a time for each sample."""
Epsilon = float | Sequence[float] | Tensor

_FASTEST = 6  # Past this rate the ends are all but independent, and the samplers' last steps too coarse.


class Reference(ABC):
    """A linear process on [0, 1]: X_t = gain(t) (X_0 + sqrt(epsilon) W_clock(t)), for a Brownian motion W.

    A subclass defines `gain` and `clock`, and all else follows from them.

    Args:
        epsilon: The scale of the noise's variance. It is a number, or an array that broadcasts against one
            sample, with a value for each coordinate.
    """

    def __init__(self, epsilon: Epsilon) -> None:
        self.epsilon: float | Tensor
        if np.ndim(epsilon):
            self.epsilon = torch.as_tensor(epsilon, dtype=torch.float64).detach().cpu()
            if not ((self.epsilon > 0) & self.epsilon.isfinite()).all():
                raise InputError(f"Each epsilon must be a finite number above zero, unlike in {epsilon!r}.")
        else:
            value: Any = epsilon.item() if isinstance(epsilon, Tensor) else epsilon
            check_positive("epsilon", value)
            self.epsilon = float(value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.epsilon!r})"

    @abstractmethod
    def gain(self, t: Tensor) -> Tensor:
        """Return the mean of X_t over X_0, for each of the times `t`. It is positive, and 1 at time 0."""

    @abstractmethod
    def clock(self, t: Tensor) -> Tensor:
        """Return the Brownian motion's own time, for each of the times `t`. It rises from 0."""

    def reversed(self) -> "Reference":
        """Return the same process on the backward direction's clock, which is 0 at the target."""
        return _Reversed(self)

    @cached_property
    def time_change(self) -> TimeChange | None:
        """What turns `brownian` into this process, or None if the two are the same."""
        derived = ("sample", "step", "drift", "variance", "increment")
        for name in (name for name in derived if getattr(type(self), name) is not getattr(Reference, name)):
            raise InputError(
                f"{type(self).__name__} overrides {name}, which a model cannot follow. Define a reference by "
                "its gain and clock alone."
            )
        if self.is_brownian:
            return None
        t = torch.linspace(0, 1, INTERVALS + 1, dtype=torch.float64, device="cpu")
        gain, clock = self.gain(t), self.clock(t)
        first, last = gain * (1 - clock / clock[-1]), gain * clock / clock[-1] / gain[-1]
        stretch, gains = (
            float(gain[-1] * clock[-1]),
            [float(each.gain(t)[-1]) for each in (self, self.reversed())],
        )
        times = (last / (first + last)).where(abs(gain[0] - 1) < 1e-9, math.nan)
        return TimeChange(repr(self), times.tolist(), (first + last).tolist(), gains, stretch)

    @property
    def brownian(self) -> "BrownianBridge":
        """The Brownian motion whose Schrödinger bridge has the same coupling. Only their paths differ."""
        return BrownianBridge(self.epsilon * (self.time_change.stretch if self.time_change else 1))

    @property
    def mean_epsilon(self) -> float:
        """Epsilon, averaged over the coordinates."""
        return float(self.epsilon.mean()) if isinstance(self.epsilon, Tensor) else self.epsilon

    def epsilon_like(self, x: Tensor) -> float | Tensor:
        """Return epsilon: a float, or a tensor with the device and dtype of `x`."""
        return self.epsilon.to(x.dtype).to(x.device) if isinstance(self.epsilon, Tensor) else self.epsilon

    def variance(self, t: Tensor) -> Tensor:
        """Return the variance of X_t given both ends. `t` must broadcast against a batch, as (n, 1, ...)."""
        return self.epsilon_like(t) * t * (1 - t) if self.is_brownian else self._between(0.0, t, t)[2]

    def sample(self, x_0: Tensor, x_1: Tensor, t: Time, noise: Tensor | None = None) -> Tensor:
        """Draw X_t given X_0 and X_1. This is the reciprocal projection.

        Args:
            x_0: The states at time 0, (n, ...).
            x_1: The states at time 1, (n, ...).
            t: One time, or one for each sample, (n,).
            noise: Standard normal noise, (n, ...). By default torch's generator draws it.

        Returns:
            The states at time `t`, (n, ...).
        """
        return self._pinned(x_0, x_1, 0.0, per_sample(t, x_0), noise)

    def step(self, x_t: Tensor, x_1: Tensor, t: Time, u: Time, noise: Tensor | None = None) -> Tensor:
        """Draw X_u given X_t and X_1.

        Args:
            x_t: The states at time `t`, (n, ...).
            x_1: The states at time 1, (n, ...).
            t: One time below 1, or one for each sample, (n,).
            u: The time to step to, from `t` to 1, in either form.
            noise: As in `sample`.

        Returns:
            The states at time `u`, (n, ...).
        """
        return self._pinned(x_t, x_1, per_sample(t, x_t), per_sample(u, x_t), noise)

    def increment(self, duration: float, noise: Tensor) -> Tensor:
        """Scale standard normal `noise` (n, ...) to the increment of `brownian` over `duration`."""
        stretch = 1 if self.is_brownian else cast(TimeChange, self.time_change).stretch
        return (self.epsilon_like(noise) * (stretch * duration)) ** 0.5 * noise

    def drift(self, x_t: Tensor, x_1: Tensor, t: Time) -> Tensor:
        """Return the drift from `x_t` towards `x_1`, all (n, ...). `t` is below 1: a number, or (n,)."""
        time: Any = per_sample(t, x_t)
        if self.is_brownian:
            return (x_1 - x_t) / (1 - time)
        return cast(TimeChange, self.time_change).drift(x_t, time, lambda y, s: (x_1 - y) / (1 - s + 1e-12))

    @cached_property
    def is_brownian(self) -> bool:
        """Whether it is plain Brownian motion, which needs no time change."""
        t = torch.linspace(0, 1, INTERVALS + 1, dtype=torch.float64, device="cpu")
        return bool((self.gain(t) == 1).all() and self.clock(t).equal(t))

    def _pinned(self, x_t: Tensor, x_1: Tensor, t: Time, u: Time, noise: Tensor | None) -> Tensor:
        noise = torch.randn_like(x_t) if noise is None else noise
        if self.is_brownian:
            share = (u - t) / (1 - t)
            share = share.to(x_t.dtype) if isinstance(share, Tensor) else share
            return (
                x_t.lerp(x_1, share) + (self.epsilon_like(x_t) * (1 - t) * share * (1 - share)) ** 0.5 * noise
            )
        first, last, variance = self._between(t, u, x_t)
        return first * x_t + last * x_1 + variance.sqrt() * noise

    def _between(self, t: Time, u: Time, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the weights of X_t and X_1 in the mean of X_u, and its variance given both."""
        times = (torch.as_tensor(each, dtype=torch.float64, device="cpu") for each in (t, u, 1.0))
        (gain_t, then), (gain_u, now), (gain_1, end) = ((self.gain(each), self.clock(each)) for each in times)
        left = ((end - now) / (end - then)).nan_to_num(0).clamp(0, 1)
        found = (
            gain_u / gain_t * left,
            gain_u / gain_1 * (1 - left),
            gain_u**2 * (now - then).clamp_min(0) * left,
        )
        first, last, variance = (each.to(like.dtype).to(like.device) for each in found)
        return first, last, self.epsilon_like(like) * variance


class BrownianBridge(Reference):
    """The process dX = sqrt(epsilon) dW on [0, 1], pinned at both ends.

    Args:
        epsilon: The variance that the free process gains from time 0 to time 1. It is a number, or an array
            that broadcasts against one sample, with a variance for each coordinate.
        schedule: How that variance is spread over time: a function of `t` that gives its rate, or the rates
            in equal intervals. Only their ratios matter. By default the rate is constant.

    Example:
        >>> x_t = BrownianBridge(0.5).sample(x_0, x_1, t=torch.rand(len(x_0)))
        >>> mostly_late = BrownianBridge(0.5, schedule=lambda t: 0.1 + t)
    """

    def __init__(
        self, epsilon: Epsilon, schedule: Callable[[Tensor], Any] | Sequence[float] | None = None
    ) -> None:
        super().__init__(epsilon)
        self._elapsed = None if schedule is None else _elapsed(schedule)
        if schedule is None and type(self) is BrownianBridge:  # Known without a look at any tensor.
            self.is_brownian, self.time_change = True, None

    def __repr__(self) -> str:
        return super().__repr__()[:-1] + (", schedule=...)" if self._elapsed else ")")

    def gain(self, t: Tensor) -> Tensor:
        """Return 1 for each of the times `t`."""
        return torch.ones_like(t)

    def clock(self, t: Tensor) -> Tensor:
        """Return the share of the variance that has been gained by each of the times `t`."""
        if not self._elapsed:
            return t
        return torch.as_tensor(np.interp(t.cpu(), np.linspace(0, 1, len(self._elapsed)), self._elapsed)).to(t)

    def reversed(self) -> Reference:
        """Return the same process with its schedule reversed."""
        return self if self.is_brownian else super().reversed()


class OrnsteinUhlenbeck(Reference):
    """The process dX = -rate X dt + sqrt(epsilon) dW on [0, 1], whose paths are pulled towards zero.

    Its coupling is that of Brownian motion with the variance `epsilon sinh(rate) / rate`.

    Args:
        epsilon: The rate at which noise adds variance: a number, or one for each coordinate.
        rate: The strength of the pull, up to 6.
    """

    def __init__(self, epsilon: Epsilon, rate: float = 1.0) -> None:
        super().__init__(epsilon)
        if rate != 0:
            check_positive("rate", rate)
        if rate > _FASTEST:
            raise InputError(f"rate must be at most {_FASTEST}, not {rate!r}. The ends would be unrelated.")
        self.rate = float(rate)

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, rate={self.rate!r})"

    def gain(self, t: Tensor) -> Tensor:
        """Return exp(-rate t)."""
        return (-self.rate * t).exp()

    def clock(self, t: Tensor) -> Tensor:
        """Return (exp(2 rate t) - 1) / (2 rate)."""
        return (2 * self.rate * t).expm1() / (2 * self.rate) if self.rate else t

    def reversed(self) -> Reference:
        """Return this process, which is reversible."""
        return self


class _Reversed(Reference):
    def __init__(self, forward: Reference) -> None:
        super().__init__(forward.epsilon)
        self.forward = forward

    def __repr__(self) -> str:
        return f"{self.forward!r}.reversed()"

    def gain(self, t: Tensor) -> Tensor:
        return self.forward.gain(1 - t) / self.forward.gain(torch.ones_like(t))

    def clock(self, t: Tensor) -> Tensor:
        end = torch.ones_like(t)
        return self.forward.gain(end) ** 2 * (self.forward.clock(end) - self.forward.clock(1 - t))

    def reversed(self) -> Reference:
        return self.forward


def _elapsed(schedule: Any) -> list[float]:
    """Integrate a schedule's rates, to the share of the whole at the ends of equal intervals."""
    middles = (torch.arange(4 * INTERVALS, dtype=torch.float64) + 0.5) / (4 * INTERVALS)
    try:
        rates = np.array([*map(float, map(schedule, middles) if callable(schedule) else schedule)])
    except (TypeError, ValueError) as error:
        raise InputError(f"schedule must be a function of t, or a list of rates ({error}).") from error
    if not (np.isfinite(rates).all() and (rates >= 0).all() and rates.any()):
        raise InputError("A schedule's rates must be finite, none below zero, and not all zero.")
    return (np.append(0, sums := rates.cumsum()) / sums[-1]).tolist()


def check_reference(reference: object) -> None:
    if not isinstance(reference, Reference):
        raise InputError(
            f"reference is a {type(reference).__name__}. Give ipmf.core.BrownianBridge(epsilon), or another "
            "ipmf.core.Reference."
        )


def per_sample(t: Time, like: Tensor) -> Time:
    """Reshape times (n,) so that they broadcast against the batch `like`."""
    return as_column(t, like) if isinstance(t, Tensor) else t


def as_column(t: Tensor, like: Tensor) -> Tensor:
    return t.reshape(-1, *[1] * (like.ndim - 1))
