"""Runs `core.alternate` for a run: at the schedule's pace, with its callbacks, and resumably."""

import time
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import nn

from ipmf.core.loop import Coupling, alternate
from ipmf.errors import TrainingError
from ipmf.evaluation.diagnostics import has_converged
from ipmf.model import DIRECTIONS
from ipmf.solvers.base import Metrics
from ipmf.starts import CLASSICAL_STARTS
from ipmf.storage import tensor_file
from ipmf.training.calibration import calibrate
from ipmf.training.learner import Learner
from ipmf.training.pace import Pace
from ipmf.training.pairs import PairSource
from ipmf.training.runtime.seeding import reseed


class Trainer:
    def __init__(self, pace: Pace, critics: nn.ModuleList, pairs: PairSource) -> None:
        self.pace, self.critics, self.pairs, self.run = pace, critics, pairs, pace.run
        self.model, self.schedule, self.progress = self.run.model, self.run.schedule, self.run.progress
        self.settings, self.runtime = self.schedule.settings, self.run.runtime

    def train(self, lastly: Callable[[], bool] = lambda: True) -> None:
        """Train from wherever the run has got to, until it is over or is stopped.

        `lastly` is any work that follows the iterations. It returns False if it was stopped.
        """
        pairs, bidirectional = self.pairs, self.settings.schedule == "ipmf"
        alternate(pairs.draw, pairs.simulate, self._project, self._phases(), pairs.start, bidirectional)
        if not (self._is_over() and lastly()):
            # The saved state stays between two pools, from where resuming is exact.
            self.pace.notify("_on_stop", "on_end")
            return
        if has_converged(self.model.history, self.settings.tolerance):
            self.runtime.display.say("Converged: the coupling changed by less than the tolerance.")
        if self.schedule.is_over():  # A run that converged early may go on under a lower tolerance.
            self.progress.finished_length = self.schedule.length
        self.pace.notify("_on_trained", "_on_resumable", "_on_finish", "on_end")

    def _phases(self) -> Iterator[tuple[int, tuple[int, ...]]]:
        while True:
            self.pace.tick()
            if self.pace.stopping or self._is_over():
                return
            yield self.progress.iteration, self.schedule.origins

    def _is_over(self) -> bool:
        is_between_iterations = not (self.progress.turn or self.progress.pool)
        converged = has_converged(self.model.history, self.settings.tolerance)
        return is_between_iterations and (converged or self.schedule.is_over())

    def _project(self, origins: Sequence[int], coupling: Coupling) -> None:
        """Take the Markovian projection: train copies of these directions, and commit their average."""
        learner = Learner(self.model, self.critics, self.schedule, self.runtime.distributed)
        if self.progress.pool:
            learner.restore(tensor_file.below("learner", self.run.saved))
        else:
            self.schedule.open_phase()
        self.run.learner, self.run.phase = learner, (self.progress.iteration, tuple(origins))
        while not self._is_phase_over():
            self._learn_a_pool(learner, origins, coupling)
            if not self.pace.stopping:
                self.pace.notify("_on_resumable")
        learner.commit()
        self.run.learner = None
        if not self.pace.stopping:
            self._close_phase()

    def _learn_a_pool(self, learner: Learner, origins: Sequence[int], coupling: Coupling) -> None:
        progress, steps_left = self.progress, self.schedule.steps_left()
        reseed(
            self.settings.seed,
            progress.iteration,
            progress.turn,
            progress.pool,
            self.runtime.distributed.rank,
        )
        pools = [
            self.pairs.batches(coupling, origin, not progress.iteration, steps_left) for origin in origins
        ]
        for batches in zip(*pools, strict=True):
            learner.step(batches)
            progress.step += 1
            progress.total_steps += 1
            self.pace.notify("on_step")
            self.pace.tick()
            if self._is_phase_over():
                break
        for origin, means in zip(origins, learner.close_pool(), strict=True):
            self._check_health(learner, origin, means)
        self.schedule.close_pool()

    def _is_phase_over(self) -> bool:
        return self.pace.stopping or self.schedule.phase_share() >= 1

    def _check_health(self, learner: Learner, origin: int, means: Metrics) -> None:
        progress, folder = self.progress, self.runtime.folder
        weights = torch.stack([weight.sum() for weight in learner.average.parameters()]).sum()
        broken = [name for name, value in (means | {"weights": weights}).items() if not value.isfinite()]
        if broken:
            rate = "iteration_rate" if progress.iteration else "learning_rate"
            kept = f" What {folder.path} holds is from before that." if folder else ""
            raise TrainingError(
                f"Training diverged: the {DIRECTIONS[origin]} {broken[0].replace('_', ' ')} stopped being "
                f"finite in iteration {progress.iteration}.{kept} Try a lower {rate}, or precision='float32'."
            )
        before, progress.figures[origin] = progress.figures[origin], {k: float(v) for k, v in means.items()}
        fault = self.model.solver.diagnose(progress.figures[origin])
        if fault and not self.model.solver.diagnose(before):
            self.runtime.display.warn(f"In iteration {progress.iteration}, the {DIRECTIONS[origin]} {fault}")

    def _close_phase(self) -> None:
        schedule, progress, distributed = self.schedule, self.progress, self.runtime.distributed
        began = time.monotonic()
        shows_start = progress.iteration == 0 and self.settings.start in CLASSICAL_STARTS
        for origin in schedule.origins if self.settings.calibrate and not shows_start else ():
            reseed(self.settings.seed, progress.iteration, origin, "calibration")
            calibrate(self.model, origin, self.pairs.marginals, schedule.run_share(), self.settings.precision)
        distributed.broadcast(list(self.model.weights().values()))  # Buffers may differ between the ranks.
        self.pace.notify("on_phase_end")
        if schedule.closes_iteration:
            self.pace.notify("on_iteration_end")
            self.pace.tick()
            (progress.overhead_seconds,) = distributed.all_max(time.monotonic() - began)
        schedule.close_phase()
        self.pace.notify("_on_resumable")
