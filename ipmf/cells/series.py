"""The public `Series` class: a bridge through several snapshots."""

import os
from pathlib import Path
from typing import Any

from ipmf.cells import series_file
from ipmf.cells.chain import Chain
from ipmf.cells.sampling import SeriesOptions
from ipmf.hardware import memory_advice, own_modes
from ipmf.translation.samples import LESS_MEMORY, read_for, stacked, warn_of


class Series:
    """A Schrödinger bridge through several snapshots. Get one from `ipmf.fit_series` or `ipmf.load`."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain

    def __repr__(self) -> str:
        return (
            f"<Series at times {', '.join(f'{time:g}' for time in self.times)}; epsilon {self.epsilon:.4g}>"
        )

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
        """Carry the rows of `x` from time `start` to time `end`, forwards or backwards in time.

        Neither need be a snapshot's time. `end` defaults to the last snapshot's. `start` defaults to each
        row's own time if `x` has the time column used in training, and otherwise to the first snapshot's.
        `steps` counts the steps in each gap. See `Bridge.sample` for the other arguments.
        """
        options = SeriesOptions.checked(
            self._chain,
            read_for(self._chain.gaps[0], x, "x"),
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
        """Write all gaps to one safetensors file, as `Bridge.save` does for one."""
        series_file.save(self._chain, Path(path).expanduser(), half)
