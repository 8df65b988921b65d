"""Keeps the corrections of a table's model in step with its networks."""

from functools import cached_property

from ipmf.correction import Correction
from ipmf.spaces.problem import Problem
from ipmf.training.callbacks.base import Callback, TrainingState
from ipmf.training.corrections import Destination
from ipmf.training.run import Run
from ipmf.training.runtime.seeding import reseed

_ROWS, _FINAL_ROWS = 2048, 32768  # The outputs that a correction is fitted to.


class Correcting(Callback):
    def __init__(self, run: Run, problem: Problem) -> None:
        self.run, self.problem, self.settings = run, problem, run.schedule.settings

    @cached_property
    def destinations(self) -> list[Destination]:
        reseed(self.settings.seed, "destinations")
        return [
            Destination(self.problem, side) for side in ((1,) if self.problem.space.from_noise else (0, 1))
        ]

    def on_iteration_end(self, state: TrainingState) -> None:
        self._refit(_ROWS)

    def _on_trained(self, state: TrainingState) -> None:
        self._refit(_FINAL_ROWS)

    def _refit(self, count: int) -> None:
        model, settings = self.run.model, self.settings
        aided = not settings.plain and settings.schedule != "imf"

        def fitted() -> list[Correction]:
            destinations = self.destinations
            reseed(settings.seed, "correction")
            found = [each.correction(model, count, aided) for each in destinations]
            return [found[0], found[-1]]  # Noise is never corrected, so the target's only holds its place.

        model.corrections = self.run.runtime.distributed.on_rank_zero(fitted)
