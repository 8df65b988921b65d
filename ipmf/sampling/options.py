"""The options of one sampling request, and the paths that they produce."""

import math
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ipmf.core.simulation import SAMPLERS
from ipmf.data.annotations import as_numbers, as_text
from ipmf.data.samples import Samples
from ipmf.data.sparse import as_matrix, is_sparse
from ipmf.dial import AS_TRAINED, Position
from ipmf.errors import InputError, check_choice, check_integer
from ipmf.hardware import batch_multiplier, rows_per_call, total_memory
from ipmf.model import DIRECTIONS, Model, origin_of
from ipmf.noise import Noise, derive_seed, keyed_noise, side_by_side

_BYTES_PER_NAME = 1024  # The memory that each planned output file takes, or the list of a draw's results.
_BEYOND = 1.1  # A covariate whose code exceeds this in size is outside the training range.


@dataclass(frozen=True)
class SamplingOptions:
    model: Model
    origin: int
    steps: int | None
    sampler: str | None
    seed: int
    batch_size: int | None
    draws: int | None = None
    deterministic: bool = False
    keep_bounds: bool = False
    """Whether results at the far end are postprocessed."""
    condition: Any = None
    """The condition as the user gave it."""
    position: Position = AS_TRAINED
    """The dial's position."""
    stops_short: bool = False
    """Whether results lie between their inputs and valid outputs. In format 3 they are raw by default."""
    codes: Tensor | None = None
    """The condition's code for each sample, or one for all. `of` sets it."""
    since: float = 0.0
    """The time that has already elapsed on the inputs' paths."""

    @classmethod
    def checked(
        cls,
        model: Model,
        direction: str,
        *,
        steps: int | None = None,
        sampler: str | None = None,
        seed: int | None = None,
        batch_size: int | None = None,
        similarity: float | None = None,
        draws: int | None = None,
        deterministic: bool = False,
        keep_bounds: bool | None = None,
        condition: Any = None,
    ) -> "SamplingOptions":
        counts = {"steps": steps, "seed": seed, "batch_size": batch_size, "draws": draws}
        for name, value in counts.items():
            if value is not None:
                check_integer(name, value, 0 if name == "seed" else 1)
        _check_room(draws or 1, _BYTES_PER_NAME, "draws")
        if sampler is not None:
            check_choice("sampler", sampler, SAMPLERS)
        model.solver.check_sampling(model.steps, steps, sampler)
        if condition is not None and not model.conditions:
            raise InputError("This model was trained with no condition. Leave it out.")
        seed = secrets.randbits(63) if seed is None else int(seed)
        origin = origin_of(direction)
        if deterministic and (sampler or (draws or 1) > 1):
            raise InputError("deterministic gives one result, with no noise. Leave out draws and sampler.")
        if deterministic and model.endpoint(origin).wiring.draws_itself:
            raise InputError("These generators draw their own noise, so none can be left out. Give a seed.")
        if deterministic and steps and steps % 2 and not model.endpoint(origin).draws:
            raise InputError(f"A deterministic step calls both networks, so steps must be even, not {steps}.")
        has_own_maps = len(model.postprocessors) > 2
        model, position = model.at(similarity, origin)
        stops_short = has_own_maps and position.weight < 1
        if model.space.from_noise and origin == 1:
            keep_bounds = False
        elif keep_bounds is not None or position.weight == 1 or stops_short:
            keep_bounds = model.space.postprocesses(keep_bounds, bool(model.postprocessors))
        options = cls(model, origin, steps, sampler, seed, batch_size, draws, deterministic)
        return replace(
            options,
            keep_bounds=bool(keep_bounds),
            condition=condition,
            position=position,
            stops_short=stops_short,
        )

    def of(self, samples: Samples | None) -> "SamplingOptions":
        """Return these options with the condition codes of `samples`, or for None with one code for all."""
        if not (conditions := self.model.conditions):
            return self
        return replace(self, codes=conditions.codes(conditions.values_for(samples, self.condition)))

    def for_results(self) -> "SamplingOptions":
        """Make raw deterministic results hold all that the way back needs."""
        if self.keep_bounds or not self.deterministic or self.position.weight < 1:
            return self
        return replace(self, model=replace(self.model, space=self.model.space.invertible))

    def labelling(self, samples: Samples) -> Samples:
        """Make the results of `samples` name the condition that is given, if it overrules their own."""
        conditions = self.model.conditions
        column = conditions.column if conditions and self.condition is not None else None
        if not (conditions and column and column in samples.column_names):
            return samples
        values = np.broadcast_to(conditions.values_for(samples, self.condition), len(samples))
        values = as_text(values) if conditions.labels else as_numbers(values, "condition")
        return self.model.space.with_column(samples, column, values)

    def at_rows(self, rows: Sequence[int]) -> "SamplingOptions":
        """Narrow the codes to one batch of the samples that `of` was given."""
        if self.codes is None or len(self.codes) == 1:
            return self
        return replace(self, codes=self.codes[list(rows)])

    @property
    def notices(self) -> list[str]:
        used = DIRECTIONS if self.deterministic else [DIRECTIONS[self.origin]]
        is_covariate = self.model.conditions and not self.model.conditions.labels
        beyond = is_covariate and self.codes is not None and (self.codes.abs() > _BEYOND).any()
        return ["a condition lies outside the range that was trained on"] * bool(beyond) + [
            f"the {direction} direction is untrained or half trained: its run was stopped before the first "
            "fit ended. Run the same training command again to resume it"
            for direction in used
            if direction in self.model.untrained
        ]

    def states_at(self, times: Sequence[float], x: Tensor, keys: Sequence[object]) -> list[Tensor]:
        """Return the first draw of `paths`."""
        return next(self.paths(times, x, keys))

    @torch.no_grad()
    def paths(
        self, times: Sequence[float], x: Tensor, keys: Sequence[object], rows_per_key: int = 1
    ) -> Iterator[list[Tensor]]:
        """Yield, for each draw, the states that `x` reaches at each time. Time 0 is the source."""
        draws = range(self.draws or 1)
        rows = self.batch_size or rows_per_call(x.shape[1:]) * batch_multiplier(self.model.device)
        together, z = max(1, rows // len(x)), self.model.encode(x, self.origin)
        for first in draws[::together]:
            # The first draw is what a request for no draws gives.
            labels = [f"{self.origin}.{k}" if k else self.origin for k in draws[first:][:together]]
            seeds = [derive_seed(self.seed, label) for label in labels]
            noise = side_by_side([keyed_noise(seed, keys, rows_per_key) for seed in seeds])
            added = [keyed_noise(~seed, keys, rows_per_key) for seed in seeds if self.position.noise]
            own = replace(self, position=self.position._replace(draw=side_by_side(added))) if added else self
            path = own.path(times, torch.cat([x] * len(seeds)), noise, torch.cat([z] * len(seeds)))
            yield from map(list, zip(*(states.split(len(x)) for states in path), strict=True))

    def transport(
        self,
        x: Tensor,
        noise: Noise,
        elapsed: Sequence[float] = (1.0,),
        in_tiles: bool = True,
        latents: Tensor | None = None,
    ) -> list[Tensor]:
        """Call `Model.transport` with these options."""
        return self.model.transport(
            x,
            self.origin,
            noise,
            elapsed,
            steps=self.steps,
            sampler=self.sampler,
            deterministic=self.deterministic,
            condition=self.codes,
            since=self.since,
            position=self.position,
            in_tiles=in_tiles,
            latents=latents,
        )

    @torch.no_grad()
    def path(
        self, times: Sequence[float], x: Tensor, noise: Noise, latents: Tensor | None = None
    ) -> list[Tensor]:
        """Draw a path from each state of `x`, and return it on the CPU at each time. Time 0 is the source."""
        elapsed = [abs(t - self.origin) for t in times]
        return [states.cpu() for states in self.transport(x, noise, elapsed, latents=latents)]

    def postprocessed(self, x: Tensor, states: Tensor, side: int) -> Tensor:
        """Turn the `states` that `x` reaches at `side` into valid samples, in the user's units."""
        if not self.stops_short:
            return self.model.postprocess(states, side, self.codes)
        weight = self.position.weight
        whole_way = self.model.postprocess(x.to(states).lerp(states, 1 / weight), side, self.codes)
        return self.model.space.part_way(x.to(states), whole_way, side, weight)

    def check_room(self, samples: Samples, held: bool = True) -> None:
        """Refuse more results than memory could hold at once, or if they are not `held`, their names."""
        values = as_matrix(getattr(samples, "values", None))
        each = values.data.nbytes // max(1, len(samples)) if is_sparse(values) and self.keep_bounds else None
        each = (each or self._result_bytes) if held else _BYTES_PER_NAME
        _check_room((self.draws or 1) * len(samples), each, "draws")

    @property
    def _result_bytes(self) -> int:
        """The least that one result takes: pixels in 8 bits, and numbers in 32."""
        space = self.model.space
        return math.prod(space.tensor_shape(1 - self.origin)) * (1 if space.bounded else 4)

    def noise(self, count: int, held: bool = True) -> Samples:
        """Draw the inputs of a model that generates. `held` says that all results stay in memory."""
        check_integer("count", count, 1)
        if not self.model.space.from_noise:
            raise InputError(
                "This model translates, and was not trained from noise. To generate, train one with "
                "ipmf.fit(None, target), or `ipmf train TARGET --from-noise`."
            )
        _check_room(count, self._result_bytes if held else _BYTES_PER_NAME, "count")
        conditions, labels = self.model.conditions, {}
        if conditions and conditions.column and self.condition is not None:
            given = self.condition
            labels[conditions.column] = given if np.ndim(given) else [given] * count
        return self.model.space.noise(count, self.seed, labels)


def _check_room(count: int, bytes_each: int, setting: str) -> None:
    needed, memory = count * bytes_each, total_memory(torch.device("cpu"))
    if needed > memory:
        raise InputError(
            f"{count:,} results need over {needed / 1e9:,.0f} GB, and this machine has "
            f"{memory / 1e9:,.0f} GB. Lower {setting}."
        )


def checked_times(times: Sequence[float]) -> list[float]:
    try:
        values = np.asarray(times.cpu() if isinstance(times, Tensor) else times, float)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 1 or len(values) == 0 or not ((values >= 0) & (values <= 1)).all():
        raise InputError(f"times must be a list of numbers from 0 to 1, not {times!r}.")
    return values.tolist()
