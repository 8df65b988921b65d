"""The training loop."""

import time
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ipmf import model_file, tensor_file
from ipmf.errors import TrainingError
from ipmf.evaluation.previews import preview
from ipmf.model import DIRECTIONS, Model
from ipmf.training.calibration import calibrate
from ipmf.training.display import Display
from ipmf.training.learner import Learner
from ipmf.training.monitor import Monitor, has_converged
from ipmf.training.pairs import PairSource
from ipmf.training.run_folder import RunFolder
from ipmf.training.schedule import Schedule
from ipmf.training.seeding import reseed

SAVE_SECONDS = 20


@dataclass
class Loop:
    model: Model
    schedule: Schedule
    pairs: PairSource
    monitor: Monitor
    display: Display
    folder: RunFolder | None
    epoch: float
    """The `time.monotonic` at which the run would have begun, had it never been stopped."""
    saved_at: float = field(default_factory=time.monotonic)

    def run(self, state: dict[str, Tensor], interrupts: list[int]) -> None:
        """Train until the schedule ends or an interrupt comes. `state` is from a run being resumed."""
        progress = self.schedule.progress
        self.monitor.outputs = list(tensor_file.below("outputs", state).values())
        while not self._is_over():
            dtype = getattr(torch, self.schedule.settings.precision)
            learner = Learner(self.model.directions[progress.origin], self.model.solver, dtype)
            if progress.pool:
                learner.restore(tensor_file.below("learner", state))
            else:
                self._tick()
                self.schedule.open_phase()
            while self.schedule.phase_share() < 1:
                self._train_on_pool(learner, interrupts)
                if interrupts:
                    return self._stop()
                if time.monotonic() - self.saved_at > SAVE_SECONDS:
                    self._save_state(learner)
            self._close_phase()
        if self.schedule.is_over():  # A run that converged early may go on under a lower tolerance.
            progress.finished_length = self.schedule.length
        return self._save_state()

    def _is_over(self) -> bool:
        progress = self.schedule.progress
        if progress.origin or progress.pool:
            return False
        self._tick()
        if has_converged(self.model.history, self.schedule.settings.tolerance):
            self.display.say("Converged: the coupling changed by less than the tolerance.")
            return True
        return self.schedule.is_over()

    def _train_on_pool(self, learner: Learner, interrupts: list[int]) -> None:
        schedule, progress = self.schedule, self.schedule.progress
        reseed(schedule.settings.seed, progress.phase, progress.pool)
        losses = []
        for x_0, x_1 in self.pairs.batches(progress.origin, progress.iteration > 0, schedule.steps_left()):
            losses.append(learner.step(x_0, x_1, schedule.learning_rate(), progress.step + 1))
            progress.step += 1
            self._tick()
            self.display.advance(progress.iteration, progress.origin, schedule.run_share(), progress.seconds)
            if interrupts or schedule.phase_share() >= 1:
                break
        loss = torch.stack(losses).mean()
        sums = torch.stack([loss, *(weight.sum() for weight in learner.average.parameters())])
        if not sums.isfinite().all():
            rate = "iteration_rate" if progress.iteration else "learning_rate"
            kept = f" What {self.folder.path} holds is from before that." if self.folder else ""
            raise TrainingError(
                f"The {DIRECTIONS[progress.origin]} loss or weights stopped being finite in iteration "
                f"{progress.iteration}.{kept} Try a lower {rate}, or precision='float32'."
            )
        progress.losses[progress.origin] = float(loss)
        schedule.close_pool()

    def _close_phase(self) -> None:
        progress, began = self.schedule.progress, time.monotonic()
        if self.schedule.settings.calibrate:
            reseed(self.schedule.settings.seed, progress.phase, "calibration")
            calibrate(self.model, progress.origin, self.pairs.marginals)
        closes_iteration = progress.origin == 1
        if closes_iteration:
            self._record_iteration()
        progress.phase, progress.pool, progress.step = progress.phase + 1, 0, 0
        if closes_iteration:
            progress.overhead_seconds = time.monotonic() - began
        self._save_state()

    def _record_iteration(self) -> None:
        progress, figures = self.schedule.progress, self.monitor.measure()
        for direction, loss in zip(DIRECTIONS, progress.losses, strict=True):
            figures[direction]["loss"] = loss
        self.model.history.append(
            {"iteration": progress.iteration, "seconds": round(progress.seconds, 2), **figures}
        )
        self.display.report(self.model.history[-1])
        for direction in self.monitor.growing_errors():
            self.display.warn(
                f"The {direction} marginal error keeps growing, so an earlier iteration may be the better "
                "model. A larger epsilon, anchor or iteration_steps helps."
            )
        if self.folder:
            self.folder.write_iteration(
                self.model, preview(self.model.space, self.monitor.held_out, self.monitor.outputs)
            )

    def _save_state(self, learner: Learner | None = None) -> None:
        self._tick()
        if self.folder:
            state = {f"outputs.{origin}": outputs for origin, outputs in enumerate(self.monitor.outputs)}
            state |= {
                f"learner.{name}": value for name, value in (learner.state() if learner else {}).items()
            }
            self.folder.write_state(self.model, self.schedule.progress, state)
        self.saved_at = time.monotonic()

    def _stop(self) -> None:
        """The state stays as last saved, between two pools, from where resuming is exact."""
        if self.folder:
            self.folder.write_model(self.model)
            self.display.say(
                f"Stopped. Saved {self.folder.path / model_file.NAME_IN_RUN}; the same command resumes."
            )

    def _tick(self) -> None:
        self.schedule.progress.seconds = time.monotonic() - self.epoch
