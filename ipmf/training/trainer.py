"""The training loop."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import torch
from torch import Tensor

from ipmf.errors import TrainingError
from ipmf.model import DIRECTIONS, Model
from ipmf.solvers.base import Metrics
from ipmf.storage import model_file, tensor_file
from ipmf.storage.run_folder import RunFolder
from ipmf.training import potentials
from ipmf.training.calibration import calibrate
from ipmf.training.critics import Critics
from ipmf.training.display import Display
from ipmf.training.distributed import Distributed
from ipmf.training.learner import Learner
from ipmf.training.monitor import Validator, has_converged, is_best
from ipmf.training.pairs import PairSource
from ipmf.training.schedule import Schedule
from ipmf.training.seeding import reseed

SAVE_SECONDS = 20


@dataclass
class Loop:
    model: Model
    critics: Critics
    schedule: Schedule
    pairs: PairSource
    monitor: Validator
    display: Display
    folder: RunFolder | None
    distributed: Distributed
    clock_start: float
    """The `time.monotonic` at which the run would have begun, had it never been stopped."""
    interrupts: list[int]
    stopping: float = 0
    """The number of a signal that the whole team knows of."""
    best: dict[str, Tensor] = field(default_factory=dict)
    """For images, the weights of the best iteration so far."""
    saved_at: float = field(default_factory=time.monotonic)

    def run(self, state: dict[str, Tensor]) -> None:
        """Train until the schedule ends or an interrupt comes. `state` is from a run being resumed."""
        schedule, progress = self.schedule, self.schedule.progress
        if state:
            self.monitor.of_networks = list(tensor_file.below("outputs", state).values())
            self.best = tensor_file.below("best", state)
        while not self._is_over():
            learner = Learner(self.model, self.critics, schedule.origins, schedule.settings, self.distributed)
            if progress.pool:
                learner.restore(tensor_file.below("learner", state))
            else:
                self._tick()
                schedule.open_phase()
            while schedule.phase_share() < 1:
                self._train_on_pool(learner)
                if self.stopping:
                    return self._stop(learner)
                if time.monotonic() - self.saved_at > SAVE_SECONDS:
                    self._save_state(learner)
            self._close_phase(learner)
        if schedule.is_over():  # A run that converged early may go on under a lower tolerance.
            progress.finished_length = schedule.length
        return self._save_state()

    def _is_over(self) -> bool:
        progress = self.schedule.progress
        if progress.turn or progress.pool:
            return False
        self._tick()
        if has_converged(self.model.history, self.schedule.settings.tolerance):
            self.display.say("Converged: the coupling changed by less than the tolerance.")
            return True
        return self.schedule.is_over()

    def _train_on_pool(self, learner: Learner) -> None:
        schedule, progress, origins = self.schedule, self.schedule.progress, self.schedule.origins
        reseed(
            schedule.settings.seed, progress.iteration, progress.turn, progress.pool, self.distributed.rank
        )
        pools = [
            self.pairs.batches(origin, progress.iteration > 0, schedule.steps_left()) for origin in origins
        ]
        figures = []
        for batches in zip(*pools, strict=True):
            figures.append(
                learner.step(batches, schedule.learning_rate(), progress.step + 1, schedule.is_warming())
            )
            progress.step += 1
            self._tick()
            self.display.advance(progress.iteration, origins, schedule.run_share(), progress.seconds)
            if self.stopping or schedule.phase_share() >= 1:
                break
        learner.close_pool()
        for origin, found in zip(origins, zip(*figures, strict=True), strict=True):
            self._check_health(learner, origin, found)
        schedule.close_pool()

    def _check_health(self, learner: Learner, origin: int, figures: Sequence[Metrics]) -> None:
        progress = self.schedule.progress
        means = {name: torch.stack([f[name] for f in figures if name in f]).mean() for name in figures[-1]}
        self.distributed.all_mean(list(means.values()))
        weights = torch.stack([weight.sum() for weight in learner.average.parameters()]).sum()
        broken = [name for name, value in (means | {"weights": weights}).items() if not value.isfinite()]
        if broken:
            rate = "iteration_rate" if progress.iteration else "learning_rate"
            kept = f" What {self.folder.path} holds is from before that." if self.folder else ""
            raise TrainingError(
                f"Training diverged: the {DIRECTIONS[origin]} {broken[0].replace('_', ' ')} stopped being "
                f"finite in iteration {progress.iteration}.{kept} Try a lower {rate}, or precision='float32'."
            )
        before, progress.figures[origin] = progress.figures[origin], {k: float(v) for k, v in means.items()}
        fault = self.model.solver.diagnose(progress.figures[origin])
        if fault and not self.model.solver.diagnose(before):
            self.display.warn(f"In iteration {progress.iteration}, the {DIRECTIONS[origin]} {fault}")

    def _close_phase(self, learner: Learner) -> None:
        schedule, progress, began = self.schedule, self.schedule.progress, time.monotonic()
        learner.commit()
        for origin in schedule.origins if schedule.settings.calibrate else ():
            reseed(schedule.settings.seed, progress.iteration, origin, "calibration")
            calibrate(self.model.networks_only, origin, self.pairs.marginals)
        self.distributed.broadcast(list(self.model.weights().values()))  # What no gradient moves may differ.
        if schedule.closes_iteration:
            began += self._judge_potentials()  # Few iterations pay for it.
            self._record_iteration()
            self._tick()
            (progress.overhead_seconds,) = self.distributed.all_max(time.monotonic() - began)
        schedule.close_phase()
        self._save_state()

    def _judge_potentials(self) -> float:
        """If that is due. Returns the seconds that it took."""
        schedule, progress = self.schedule, self.schedule.progress
        may_end = schedule.is_nearly_over() or schedule.settings.tolerance is not None
        if not (self.model.potentials and (may_end or potentials.is_due(progress.iteration))):
            return 0.0
        began = time.monotonic()
        reseed(schedule.settings.seed, progress.iteration, "rivalry")
        potentials.judge(self.model, self.pairs.marginals, self.distributed, self.display)
        (seconds,) = self.distributed.all_max(time.monotonic() - began)
        progress.judging_seconds = seconds * len(self.model.potentials) / 2
        return seconds

    def _record_iteration(self) -> None:
        progress, measured = self.schedule.progress, self.distributed.on_rank_zero(self.monitor.measure)
        record = {
            way: measured[way] | figures for way, figures in zip(DIRECTIONS, progress.figures, strict=True)
        }
        self.model.history.append(
            {"iteration": progress.iteration, "seconds": round(progress.seconds, 2), **record}
        )
        self.display.report(self.model.history[-1])
        for warning in self.monitor.warnings():
            self.display.warn(warning)
        improved = self.model.images and is_best(self.model.history)
        if improved:
            self.best = {name: weight.cpu().clone() for name, weight in self.model.weights().items()}
            progress.best_iteration = progress.iteration
        if self.folder:
            self.folder.write_iteration(self.model, self.monitor.preview(), improved)
            self.folder.write_model(self.model.with_weights(self.best, progress.best_iteration))

    def _save_state(self, learner: Learner | None = None) -> None:
        if self.folder:
            state = {f"outputs.{origin}": outputs for origin, outputs in enumerate(self.monitor.of_networks)}
            state |= self.critics.state() | {f"best.{name}": value for name, value in self.best.items()}
            state |= {
                f"learner.{name}": value for name, value in (learner.state() if learner else {}).items()
            }
            self.folder.write_state(self.model, asdict(self.schedule.progress), state)
        self.saved_at = time.monotonic()

    def _stop(self, learner: Learner) -> None:
        """The state stays as last saved, between two pools, from where resuming is exact."""
        learner.commit()
        if self.folder:
            self.folder.write_model(self.model.with_weights(self.best, self.schedule.progress.best_iteration))
            self.display.say(
                f"Stopped. Saved {self.folder.path / model_file.NAME_IN_RUN}; the same command resumes."
            )

    def _tick(self) -> None:
        """All members take the same decisions, since they share this clock and any interrupt."""
        seconds, self.stopping = self.distributed.all_max(
            time.monotonic() - self.clock_start, max(self.interrupts, default=0)
        )
        self.schedule.progress.seconds = seconds
        if self.stopping and not self.interrupts:
            self.interrupts.append(int(self.stopping))
