"""A series: a bridge for each interval between neighbouring snapshots, its file, and sampling from it."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import numpy as np

from ipmf.data.annotations import annotation, as_accepted, as_numbers
from ipmf.data.arrays import ROWS_PER_KEY
from ipmf.data.samples import Samples, Table
from ipmf.errors import InputError
from ipmf.hardware import batch_multiplier, memory_advice, own_modes, rows_per_call
from ipmf.io.inputs import read_for
from ipmf.model import DIRECTIONS, Model
from ipmf.noise import derive_seed, keyed_noise, side_by_side
from ipmf.sampling.options import SamplingOptions
from ipmf.sampling.samples import LESS_MEMORY, Notify, stacked, warn_of
from ipmf.solvers import Solver
from ipmf.storage import model_file, tensor_file
from ipmf.tables.files.text import with_cells
from ipmf.tables.space import VectorSpace

_BLOCKS = 64  # The most blocks of ROWS_PER_KEY rows in a batch.


@dataclass(frozen=True)
class Chain:
    """A model for each interval between neighbouring snapshots. `Series` is its public form."""

    times: list[float]
    gaps: list[Model]
    column: str | None
    """The column that gives each row's time, if training read the times from a table."""


def save_chain(chain: Chain, path: Path, half: bool = False) -> None:
    description = {
        "times": chain.times,
        "column": chain.column,
        "gaps": [*map(model_file.describe_for_others, chain.gaps)],
    }
    tensors = {
        f"{index}.{name}": tensor
        for index, model in enumerate(chain.gaps)
        for name, tensor in model_file.tensors_of(model, half).items()
    }
    model_file.write(path, description, tensors)


def load_models(
    path: Path, device: str, network: model_file.OwnNetwork = None, solver: Solver | None = None
) -> Any:
    """Load a `Chain`, or a `Model` if the file holds one bridge."""
    description, tensors = model_file.read(path)
    with model_file.blaming(path):
        if not model_file.is_series(description):
            return model_file.restore(description, tensors, device, network, solver)
        times, intervals = [*map(float, description["times"])], model_file.gaps_of(description)
        if not intervals or len(times) != len(intervals) + 1 or times != sorted(set(times)):
            raise InputError("its times do not fit its intervals.")
        models = [
            model_file.restore(each, tensor_file.below(str(index), tensors), device, network, solver)
            for index, each in enumerate(intervals)
        ]
        return Chain(times, models, description["column"])


@dataclass(frozen=True)
class SeriesOptions:
    """A checked request to transport rows along a series."""

    chain: Chain
    sampling: SamplingOptions
    """The options for the first interval. Each leg substitutes its own model, direction and seed."""
    samples: Samples
    accepted: Table
    starts: np.ndarray
    """The time at which each row starts."""
    end: float

    @classmethod
    def checked(
        cls, chain: Chain, samples: Samples, start: float | None, end: float | None, **options: Any
    ) -> "SeriesOptions":
        accepted = chain.gaps[0].space.accept(samples, 0)
        samples = given = as_accepted(samples, accepted)
        sampling = SamplingOptions.checked(chain.gaps[0], "forward", **options).of(samples)
        assert isinstance(accepted, Table)
        first, last = chain.times[0], chain.times[-1]
        try:
            start, end = None if start is None else float(start), float(last if end is None else end)
        except (TypeError, ValueError) as error:
            raise InputError(f"start and end must be numbers ({error}).") from error
        starts = np.full(len(accepted), first if start is None else start)
        if chain.column in samples.column_names:
            own = as_numbers(annotation(samples, chain.column, "time"), "times")
            starts = own if start is None else starts
            if start is not None and len(np.unique(own)) > 1:
                raise InputError(
                    f"{samples.name} has rows of several times in {chain.column!r}. Give only those of time "
                    f"{start:g}; or leave out the start, and each row leaves from its own."
                )
        for time in chain.times:  # A row of a frame brings its float32 time as a float64.
            starts[starts == float(np.float32(time))] = time
        for time in (time for time in (*np.unique(starts), end) if not first <= time <= last):
            raise InputError(
                f"The series runs from time {first:g} to {last:g}, so it does not reach {time:g}."
            )
        if options.get("keep_bounds") and end not in chain.times:
            raise InputError("Bounds are known only at the times of the snapshots. Leave out keep_bounds.")
        replace(sampling, keep_bounds=False).check_room(accepted)  # Between intervals, rows are dense.
        if chain.column in samples.column_names and isinstance(samples, Table):
            ends = np.full(len(samples), int(end) if end % 1 == 0 else end)
            samples = with_cells(samples, chain.column, ends)  # The results carry the end time.
        if (labelled := sampling.labelling(samples)) is not given:
            accepted = cast(Table, chain.gaps[0].space.accept(labelled, 0))
        return cls(chain, sampling, samples, accepted, starts, end)

    def parts(self, tell: Notify) -> list[list[Any]]:
        """Return, for each draw, the parts that `accepted.assemble` takes."""
        postprocessed = self.sampling.keep_bounds and self.end in self.chain.times
        return [[self.accepted.as_stored(rows) if postprocessed else rows] for rows in self.results(tell)]

    def results(self, tell: Notify) -> np.ndarray:
        """Transport the rows to `end`, and return them as (draws, rows, ...)."""
        tell(self.sampling.notices)
        found = np.stack([np.asarray(self.accepted.values, float)] * (self.sampling.draws or 1))
        for start in np.unique(self.starts):
            leaving = self.starts == start
            for number, (index, since, until) in enumerate(self._legs(float(start))):
                space = cast(VectorSpace, self.chain.gaps[index].space)
                if number == 0:
                    tell(space.scale_warnings(replace(self.accepted, values=found[0, leaving]), round(since)))
                self._move(found, leaving, index, since, until)
        return found

    def _legs(self, start: float) -> Iterator[tuple[int, float, float]]:
        """Yield the index of each interval crossed, with the entry and exit times on its [0, 1] clock."""
        intervals = [*enumerate(pairwise(self.chain.times))]
        for index, (early, late) in intervals if start < self.end else intervals[::-1]:
            since, until = (min(1, max(0, (time - early) / (late - early))) for time in (start, self.end))
            if not math.isclose(since, until, abs_tol=1e-9):
                yield index, since, until

    def _move(self, values: np.ndarray, leaving: np.ndarray, index: int, since: float, until: float) -> None:
        """Transport the `leaving` rows of `values` (draws, rows, ...) along one interval, in place.

        A block of rows shares a noise stream and is simulated whole, so no row depends on another's time.
        """
        model, origin = self.chain.gaps[index], int(until < since)
        space, elapsed = cast(VectorSpace, model.space), abs(since - origin)
        if elapsed and model.endpoint(origin).draws:
            raise InputError("An adversarial series can be entered only at a snapshot's time. Start at one.")
        is_last = until in (0, 1) and self.chain.times[index + round(until)] == self.end
        postprocessed = self.sampling.keep_bounds and until in (0, 1) and (is_last or model.postprocessors)
        leg = replace(self.sampling, model=model, origin=origin, since=elapsed)
        direction = DIRECTIONS[origin]
        seeds = [derive_seed(derive_seed(leg.seed, index, direction, k), origin) for k in range(len(values))]
        blocks = np.unique(np.flatnonzero(leaving) // ROWS_PER_KEY) * ROWS_PER_KEY
        for keys in np.split(blocks, range(_BLOCKS, len(blocks), _BLOCKS)):
            rows = (keys[:, None] + np.arange(ROWS_PER_KEY)).ravel()
            rows = rows[rows < len(leaving)]
            together = max(1, rows_per_call(space.shape) * batch_multiplier(model.device) // len(rows))
            for first in range(0, len(values), together):
                draws = slice(first, first + together)
                noises = [keyed_noise(seed, keys.tolist(), ROWS_PER_KEY) for seed in seeds[draws]]
                x = values[draws, rows]
                states = space.encode(x.reshape(-1, *x.shape[2:]), since)
                (ends,) = (own := leg.at_rows(rows.tolist())).path([until], states, side_by_side(noises))
                if not ends.isfinite().all():
                    name = self.accepted.name
                    raise InputError(f"{name} is too far from the training data: results overflow.")
                if postprocessed:
                    y = model.postprocess(ends.double(), round(until), own.codes).numpy()
                else:
                    y = space.decode(ends)
                y = space.rows_with_gaps(y, x.reshape(-1, *x.shape[2:]))
                values[draws, rows[leaving[rows]]] = y.reshape(x.shape)[:, leaving[rows]]


class Series:
    """A Schrödinger bridge through several snapshots. Get one from `ipmf.fit_series` or `ipmf.load`."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain

    def __repr__(self) -> str:
        times = ", ".join(f"{time:g}" for time in self.times)
        return f"<Series at times {times}; epsilon {self.epsilon:.4g}>"

    @property
    def times(self) -> list[float]:
        """The times of the snapshots, in order."""
        return list(self._chain.times)

    @property
    def epsilon(self) -> float:
        """The variance that the reference process gains in one unit of time."""
        return self._chain.gaps[0].epsilon / (self.times[1] - self.times[0])

    @own_modes()
    @memory_advice(LESS_MEMORY)
    def sample(
        self,
        x: Any,
        start: float | None = None,
        end: float | None = None,
        seed: int | None = None,
        *,
        steps: int | None = None,
        sampler: str | None = None,
        draws: int | None = None,
        deterministic: bool = False,
        keep_bounds: bool | None = None,
        condition: Any = None,
    ) -> Any:
        """Transport the rows of `x` from time `start` to time `end`, forwards or backwards.

        Args:
            x: Rows (n, d), in any form that `Bridge.sample` takes.
            start: Any time within the series. By default each row's own, if `x` has the time column used in
                training, and otherwise the first snapshot's.
            end: Any time within the series. By default the last snapshot's.
            seed: Fixes the noise.
            steps: Network calls in each interval. By default, the model's own number.
            sampler: As in `Bridge.sample`.
            draws: The number of results for each row, with independent noise.
            deterministic: Follow the probability-flow ODE, as in `Bridge.sample`.
            keep_bounds: Postprocess the columns, as in `Bridge.sample`. It applies only at snapshots' times.
            condition: As in `Bridge.sample`.

        Returns:
            The rows (n, d) at `end`, in the form of `x`. With `draws`, an array or tensor (draws, n, d), or
            a list for other forms.
        """
        options = SeriesOptions.checked(
            self._chain,
            read_for(self._chain.gaps[0].space, x, "x"),
            start,
            end,
            seed=seed,
            steps=steps,
            sampler=sampler,
            draws=draws,
            deterministic=deterministic,
            keep_bounds=keep_bounds,
            condition=condition,
        )
        notices = [*options.samples.notices]
        results = [*map(options.accepted.assemble, options.parts(notices.extend))]
        warn_of(notices)
        return stacked(results) if draws else results[0]

    def save(self, path: str | os.PathLike[str], *, half: bool = False) -> None:
        """Write the bridges of all intervals to one safetensors file, which `ipmf.load` opens.

        Args:
            path: The file to write.
            half: Round the networks' weights to 16 bits, which about halves the file.
        """
        save_chain(self._chain, Path(path).expanduser(), half)
