"""Carries out `procedure.ipmf`: feeds it batches, and takes its turns at the run's pace."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ipmf.batch import Batch
from ipmf.couplings import CLASSICAL_STARTS
from ipmf.errors import TrainingError
from ipmf.evaluation.diagnostics import has_converged
from ipmf.model import DIRECTIONS
from ipmf.roles import Coupling
from ipmf.solvers.base import Metrics
from ipmf.storage import tensor_file
from ipmf.training.calibration import calibrate
from ipmf.training.learner import Learner
from ipmf.training.pace import Pace
from ipmf.training.pairs import PairSource
from ipmf.training.runtime.seeding import reseed


@dataclass
class Trainer:
    pace: Pace
    critics: nn.ModuleList
    pairs: PairSource

    def __post_init__(self) -> None:
        self.run = run = self.pace.run
        self.model, self.schedule, self.progress = run.model, run.schedule, run.progress
        self.settings, self.distributed, self.display = (
            run.schedule.settings,
            run.runtime.distributed,
            run.runtime.display,
        )

    # What the procedure asks for: see `roles.Trainer`.

    @property
    def bidirectional(self) -> bool:
        return self.settings.schedule == "ipmf"

    def start(self, origin: int, count: int) -> Batch:
        return self.pairs.start(origin, count)

    def draw(self, side: int, count: int) -> tuple[Tensor, Tensor | None]:
        return self.pairs.draw(side, count)

    def simulate(self, x: Tensor, side: int, condition: Tensor | None) -> Tensor:
        return self.pairs.simulate(x, side, condition)

    def iterations(self) -> Iterator[int]:
        while not self._is_over():
            if self.pace.stopping:
                return self._stop()
            yield self.progress.iteration
        if self.schedule.is_over():  # A run that converged early may go on under a lower tolerance.
            self.progress.finished_length = self.schedule.length
        self.pace.notify("_on_resumable")
        self.pace.notify("_on_finish")
        return self.pace.notify("on_end")

    def turns(self) -> Iterator[Learner]:
        iteration = self.progress.iteration
        while self.progress.iteration == iteration:
            learner = Learner(self.model, self.critics, self.schedule, self.distributed)
            if self.progress.pool:
                learner.restore(tensor_file.below("learner", self.run.saved))
            else:
                self.pace.tick()
                if self.pace.stopping:
                    return
                self.schedule.open_phase()
            self.run.learner, self.run.phase = learner, (iteration, self.schedule.origins)
            yield learner
            learner.commit()
            self.run.learner = None
            if self.pace.stopping:
                return
            self._close_phase()

    def batches(self, coupling: Coupling) -> Iterator[Sequence[Batch]]:
        schedule, progress, learner = self.schedule, self.progress, self.run.learner
        assert learner is not None
        while schedule.phase_share() < 1:
            reseed(
                self.settings.seed, progress.iteration, progress.turn, progress.pool, self.distributed.rank
            )
            first_fit, steps_left = progress.iteration == 0, schedule.steps_left()
            pools = [
                self.pairs.batches(coupling, origin, first_fit, steps_left) for origin in schedule.origins
            ]
            for batches in zip(*pools, strict=True):
                yield batches
                progress.step += 1
                progress.total_steps += 1
                self.pace.notify("on_step")
                self.pace.tick()
                if self.pace.stopping or schedule.phase_share() >= 1:
                    break
            del pools  # Or two would be held while the next is made.
            for origin, means in zip(schedule.origins, learner.close_pool(), strict=True):
                self._check_health(learner, origin, means)
            schedule.close_pool()
            if self.pace.stopping:
                return
            self.pace.notify("_on_resumable")

    # Between its steps.

    def _is_over(self) -> bool:
        if self.progress.turn or self.progress.pool:
            return False
        self.pace.tick()
        if has_converged(self.model.history, self.settings.tolerance):
            self.display.say("Converged: the coupling changed by less than the tolerance.")
            return True
        return self.schedule.is_over()

    def _check_health(self, learner: Learner, origin: int, means: Metrics) -> None:
        progress, folder = self.progress, self.run.runtime.folder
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
            self.display.warn(f"In iteration {progress.iteration}, the {DIRECTIONS[origin]} {fault}")

    def _close_phase(self) -> None:
        schedule, progress, began = self.schedule, self.progress, time.monotonic()
        shows_start = progress.iteration == 0 and self.settings.start in CLASSICAL_STARTS
        for origin in schedule.origins if self.settings.calibrate and not shows_start else ():
            reseed(self.settings.seed, progress.iteration, origin, "calibration")
            calibrate(self.model, origin, self.pairs.marginals, schedule.run_share())
        self.distributed.broadcast(list(self.model.weights().values()))  # What no gradient moves may differ.
        self.pace.notify("on_phase_end")
        if schedule.closes_iteration:
            self.pace.notify("on_iteration_end")
            self.pace.tick()
            (progress.overhead_seconds,) = self.distributed.all_max(time.monotonic() - began)
        schedule.close_phase()
        self.pace.notify("_on_resumable")

    def _stop(self) -> None:
        """The saved state stays as it is, between two pools, from where resuming is exact."""
        self.pace.notify("_on_stop")
        self.pace.notify("on_end")
