"""Carries rows along several bridges that follow one another in time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from ipmf.cells.chain import Chain
from ipmf.data.annotations import annotation, as_accepted, as_numbers
from ipmf.data.samples import Samples, Table
from ipmf.errors import InputError
from ipmf.model import DIRECTIONS
from ipmf.noise import derive_seed
from ipmf.spaces.vectors import VectorSpace
from ipmf.translation.options import SamplingOptions
from ipmf.translation.samples import Tell

_ROWS, _ROWS_PER_KEY = 4096, 64


@dataclass(frozen=True)
class SeriesOptions:
    """One request to a series."""

    chain: Chain
    sampling: SamplingOptions
    """Of the first gap. Each leg takes its own model, direction and seed."""
    samples: Samples
    accepted: Table
    starts: np.ndarray
    """Each row's time."""
    end: float

    @classmethod
    def checked(
        cls, chain: Chain, samples: Samples, start: float | None, end: float | None, **options: Any
    ) -> "SeriesOptions":
        accepted = chain.gaps[0].space.accept(samples, 0)
        samples = as_accepted(samples, accepted)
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
        if sampling.keep_bounds and end not in chain.times:
            raise InputError("Bounds are known only at the times of the snapshots. Leave out keep_bounds.")
        return cls(chain, sampling, samples, accepted, starts, end)

    def results(self, tell: Tell) -> list[list[np.ndarray]]:
        """For each draw, the parts for `accepted.assemble`."""
        tell(self.sampling.notices)
        found = [self.accepted.values.astype(float) for _ in range(self.sampling.draws or 1)]
        for start in np.unique(self.starts):
            rows = np.flatnonzero(self.starts == start)
            for index, since, until in self._legs(float(start)):
                for draw, values in enumerate(found):
                    values[rows] = self._leg(values[rows], rows, index, since, until, draw)
        if self.sampling.keep_bounds:
            place = self.chain.times.index(self.end)
            kept, notices = self.chain.gaps[max(0, place - 1)].space.within_bounds(found, min(1, place))
            tell(notices)
            found = kept
        return [[values] for values in found]

    def _legs(self, start: float) -> Iterator[tuple[int, float, float]]:
        """Each gap on the way, and the times on its own clock at which the way enters and leaves it."""
        gaps = [*enumerate(pairwise(self.chain.times))]
        for index, (early, late) in gaps if start < self.end else gaps[::-1]:
            since, until = (min(1, max(0, (time - early) / (late - early))) for time in (start, self.end))
            if not math.isclose(since, until, abs_tol=1e-9):
                yield index, since, until

    def _leg(
        self, values: np.ndarray, rows: np.ndarray, index: int, since: float, until: float, draw: int
    ) -> np.ndarray:
        model, origin, ends = self.chain.gaps[index], int(until < since), []
        space, elapsed = model.space, abs(since - origin)
        assert isinstance(space, VectorSpace)
        if elapsed and model.endpoint(origin).draws:
            raise InputError("An adversarial series can be entered only at a snapshot's time. Start at one.")
        seed = derive_seed(self.sampling.seed, index, DIRECTIONS[origin], draw)
        leg = replace(self.sampling, model=model, origin=origin, seed=seed, draws=None, since=elapsed)
        for first in range(0, len(rows), _ROWS):
            part = slice(first, first + _ROWS)
            keys: Sequence[int] = rows[part][::_ROWS_PER_KEY].tolist()
            ends += next(
                leg.at_rows(rows[part].tolist()).paths(
                    [until], space.encode(values[part]), keys, _ROWS_PER_KEY
                )
            )
        return space.decode(torch.cat(ends))
