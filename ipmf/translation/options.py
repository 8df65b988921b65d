"""One request to a model: which way, how, and at which times to look."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ipmf import brownian
from ipmf.errors import InputError, check_choice, check_integer
from ipmf.model import Model, origin_of
from ipmf.noise import derive_seed, keyed_noise
from ipmf.samplers import SAMPLERS


@dataclass(frozen=True)
class SamplingOptions:
    model: Model
    origin: int
    steps: int | None
    sampler: str | None
    seed: int
    batch_size: int | None

    @classmethod
    def checked(
        cls,
        model: Model,
        direction: str,
        steps: int | None,
        sampler: str | None,
        seed: int | None,
        batch_size: int | None,
        similarity: float | None,
    ) -> "SamplingOptions":
        for name, value, least in (("steps", steps, 1), ("seed", seed, 0), ("batch_size", batch_size, 1)):
            if value is not None:
                check_integer(name, value, least)
        if sampler is not None:
            check_choice("sampler", sampler, SAMPLERS)
        model.solver.check_sampling(model.steps, steps, sampler)
        seed = secrets.randbits(63) if seed is None else seed
        origin = origin_of(direction)
        return cls(model.at(similarity, origin), origin, steps, sampler, seed, batch_size)

    def states_at(
        self, times: Sequence[float], x: Tensor, keys: Iterable[object], rows_per_key: int = 1
    ) -> list[Tensor]:
        """Where states `x` are at each time, 0 being the source.

        Given its two ends, a Schrödinger bridge is a Brownian bridge. So only the far end is simulated,
        and the times between are drawn exactly, whatever the sampler's grid.
        """
        noise = keyed_noise(derive_seed(self.seed, self.origin), keys, rows_per_key)
        end = self.model.simulate(x, self.origin, noise, self.steps, self.sampler).cpu()
        elapsed = [abs(t - self.origin) for t in times]
        path, t = {0.0: x, 1.0: end}, 0.0
        for u in sorted(set(elapsed) - set(path)):
            path[u] = brownian.step(path[t], end, t, u, self.model.state_epsilon, noise(x))
            t = u
        return [path[u] for u in elapsed]


def checked_times(times: Sequence[float]) -> list[float]:
    try:
        values = np.asarray(times.cpu() if isinstance(times, Tensor) else times, float)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 1 or len(values) == 0 or not ((values >= 0) & (values <= 1)).all():
        raise InputError(f"times must be a list of numbers from 0 to 1, not {times!r}.")
    return values.tolist()
