"""Carries rows along several bridges that follow one another in time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, cast

import numpy as np

from ipmf.cells.chain import Chain
from ipmf.data.annotations import annotation, as_accepted, as_numbers
from ipmf.data.samples import Samples, Table
from ipmf.data.tables.words import with_cells
from ipmf.errors import InputError
from ipmf.hardware import batch_multiplier, rows_per_call
from ipmf.model import DIRECTIONS
from ipmf.noise import derive_seed, keyed_noise, side_by_side
from ipmf.spaces.descriptions import doubts
from ipmf.spaces.vectors import ROWS_PER_KEY, VectorSpace
from ipmf.translation.options import SamplingOptions
from ipmf.translation.samples import Tell

_BLOCKS = 64  # The most blocks of ROWS_PER_KEY rows in a batch.


@dataclass(frozen=True)
class SeriesOptions:
    """A checked request to carry rows along a series."""

    chain: Chain
    sampling: SamplingOptions
    """The sampling options for the first gap. Each leg substitutes its own model, direction and seed."""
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
        replace(sampling, keep_bounds=False).check_room(accepted)  # Between the gaps, rows are dense.
        if chain.column in samples.column_names and isinstance(samples, Table):
            ends = np.full(len(samples), int(end) if end % 1 == 0 else end)
            samples = with_cells(samples, chain.column, ends)  # The results carry the end time.
        if (labelled := sampling.labelling(samples)) is not given:
            accepted = cast(Table, chain.gaps[0].space.accept(labelled, 0))
        return cls(chain, sampling, samples, accepted, starts, end)

    def parts(self, tell: Tell) -> list[list[Any]]:
        """Return, for each draw, the parts that `accepted.assemble` takes."""
        is_valid = self.sampling.keep_bounds and self.end in self.chain.times
        return [[self.accepted.as_stored(rows) if is_valid else rows] for rows in self.results(tell)]

    def results(self, tell: Tell) -> np.ndarray:
        """Carry the rows to `end`, and return them as (draws, rows, ...)."""
        tell(self.sampling.notices)
        found = np.stack([np.asarray(self.accepted.values, float)] * (self.sampling.draws or 1))
        for start in np.unique(self.starts):
            leaving = self.starts == start
            for number, (index, since, until) in enumerate(self._legs(float(start))):
                space = cast(VectorSpace, self.chain.gaps[index].space)
                if number == 0:
                    tell(doubts(space, replace(self.accepted, values=found[0, leaving]), round(since)))
                self._carry(found, leaving, index, since, until)
        return found

    def _legs(self, start: float) -> Iterator[tuple[int, float, float]]:
        """Yield the index of each gap crossed, with the entry and exit times on that gap's [0, 1] clock."""
        gaps = [*enumerate(pairwise(self.chain.times))]
        for index, (early, late) in gaps if start < self.end else gaps[::-1]:
            since, until = (min(1, max(0, (time - early) / (late - early))) for time in (start, self.end))
            if not math.isclose(since, until, abs_tol=1e-9):
                yield index, since, until

    def _carry(self, values: np.ndarray, leaving: np.ndarray, index: int, since: float, until: float) -> None:
        """Move the `leaving` rows of `values` (draws, rows, ...) along one gap, in place.

        A block of rows shares a noise stream and is simulated whole, so no row depends on another's time.
        """
        model, origin = self.chain.gaps[index], int(until < since)
        space, elapsed = cast(VectorSpace, model.space), abs(since - origin)
        if elapsed and model.endpoint(origin).draws:
            raise InputError("An adversarial series can be entered only at a snapshot's time. Start at one.")
        # What an encoder leaves out changes evenly in time, and only what is left of that is due.
        model = replace(model, due=1 - elapsed / abs(until - origin))
        is_last = until in (0, 1) and self.chain.times[index + round(until)] == self.end
        is_valid = self.sampling.keep_bounds and until in (0, 1) and (is_last or model.corrections)
        leg = replace(self.sampling, model=model, origin=origin, since=elapsed)
        seeds = [
            derive_seed(derive_seed(leg.seed, index, DIRECTIONS[origin], k), origin)
            for k in range(len(values))
        ]
        blocks = np.unique(np.flatnonzero(leaving) // ROWS_PER_KEY) * ROWS_PER_KEY
        for keys in np.split(blocks, range(_BLOCKS, len(blocks), _BLOCKS)):
            rows = (keys[:, None] + np.arange(ROWS_PER_KEY)).ravel()
            rows = rows[rows < len(leaving)]
            together = max(1, rows_per_call(space.shape) * batch_multiplier(model.device) // len(rows))
            for first in range(0, len(values), together):
                draws = slice(first, first + together)
                noise = side_by_side(
                    [keyed_noise(seed, keys.tolist(), ROWS_PER_KEY) for seed in seeds[draws]]
                )
                x = values[draws, rows]
                (ends,) = leg.at_rows(rows.tolist()).path(
                    [until], space.encode(x.reshape(-1, *x.shape[2:]), since), noise
                )
                if not ends.isfinite().all():
                    raise InputError(
                        f"{self.accepted.name} is too far from the training data: results overflow."
                    )
                y = model.delivered(ends.double(), round(until)).numpy() if is_valid else space.decode(ends)
                values[draws, rows[leaving[rows]]] = y.reshape(x.shape)[:, leaving[rows]]
