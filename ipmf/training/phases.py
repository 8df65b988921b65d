"""IPMF as the trainer runs it: `core.alternate`, with a stage for each Markovian projection."""

import copy
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn

from ipmf.core.loop import Coupling, alternate
from ipmf.cuda_graphs import Graphs
from ipmf.errors import TrainingError
from ipmf.hardware import autocast
from ipmf.model import DIRECTIONS, Model
from ipmf.nn.registry import is_ours
from ipmf.noise import reseed
from ipmf.solvers import SOLVERS
from ipmf.solvers.base import Metrics
from ipmf.solvers.batch import Batch
from ipmf.starts import CLASSICAL_STARTS
from ipmf.storage import tensor_file
from ipmf.training import optimiser
from ipmf.training.calibration import calibrate
from ipmf.training.distributed import Distributed
from ipmf.training.optimiser import Optimiser, update_average
from ipmf.training.pairs import PairSource
from ipmf.training.schedule import Schedule
from ipmf.training.trainer import Stage, Trainer


class Learner:
    """Trains copies of the directions whose turn it is, and keeps their exponential moving average."""

    def __init__(
        self, model: Model, critics: nn.ModuleList, schedule: Schedule, distributed: Distributed
    ) -> None:
        settings, origins = schedule.settings, schedule.origins
        self.model, self.schedule, self.distributed = model, schedule, distributed
        self.metrics: list[list[Metrics]] = []
        """Each direction's metrics, for each step on this replay buffer."""
        trained = nn.ModuleList(model.directions[origin] for origin in origins)
        self.average = model.solver.moving_average(trained)
        self.live = copy.deepcopy(trained).train()
        for live in self.live if settings.compile else ():
            live.compile()
        self.critics = nn.ModuleList(critics[origin] for origin in origins)
        self.optimisers = {
            name: Optimiser(self.critics if player.trains_critic else self.live, player.momentum, settings)
            for name, player in model.solver.players.items()
        }
        self.averaged = [[*each.parameters()] for each in (self.average, self.live)]
        runs_user_code = not is_ours(self.live) or type(model.solver) not in SOLVERS.values()
        self.graphs = Graphs(model.device, not (runs_user_code or settings.compile))

    def step(self, batches: Sequence[Batch]) -> None:
        """Take a gradient step, with a batch for each direction."""
        schedule, settings, solver = self.schedule, self.schedule.settings, self.model.solver
        means = [
            self.graphs.run(self._take_gradients, index, schedule.is_warming(), *vars(batch).values())
            for index, batch in enumerate(batches)
        ]
        moving = {name: each for name, each in self.optimisers.items() if name in means[0]}
        self.distributed.average_gradients([weight for each in moving.values() for weight in each.weights])
        for name, each in moving.items():
            each.move(solver.players[name].rate * schedule.learning_rate())
        average, current = self.averaged
        update_average(average, current, schedule.progress.step + 1, settings.average_length)
        self.metrics.append(means)

    def _take_gradients(
        self, index: int, warming: bool, x_0: Tensor, x_1: Tensor, condition: Tensor | None
    ) -> Metrics:
        """Backpropagate the losses of the direction `self.live[index]`, and return their values."""
        settings, live, critic = self.schedule.settings, self.live[index], self.critics[index]
        means: Metrics = {}
        for part in Batch(x_0, x_1, self.model.features(condition)).chunk(settings.accumulate):
            with autocast(x_0.device, settings.precision):
                found = self.model.solver.losses(live, critic, part, settings.steps, warming)  # type: ignore[arg-type]
            for name, value in found.items():
                weighted = len(part) / len(x_0) * value
                if name in self.optimisers:
                    weighted.backward(inputs=self.optimisers[name].weights)
                means[name] = means.get(name, 0) + weighted.detach()
        return means

    def close_buffer(self) -> list[Metrics]:
        """Return each direction's mean metrics over the replay buffer and the ranks."""
        # A user's network may gather statistics as it trains, which no gradient moves.
        for averaged, live in zip(self.average.buffers(), self.live.buffers(), strict=True):
            averaged.copy_(live)
        means = [
            {name: torch.stack([step[name] for step in steps if name in step]).mean() for name in steps[-1]}
            for steps in zip(*self.metrics, strict=True)
        ]
        self.distributed.all_mean([value for each in means for value in each.values()])
        self.metrics = []
        return means

    def commit(self, directions: nn.ModuleList) -> None:
        """Give `directions` the averaged weights."""
        for origin, average in zip(self.schedule.origins, self.average, strict=True):
            directions[origin].load_state_dict(average.state_dict())

    def state_dict(self) -> dict[str, Tensor]:
        tensors = self.live.state_dict(prefix="live.") | self.average.state_dict(prefix="average.")
        return tensors | optimiser.state_of([*self.optimisers.values()])

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        self.live.load_state_dict(tensor_file.below("live", tensors))
        self.average.load_state_dict(tensor_file.below("average", tensors))
        optimiser.restore([*self.optimisers.values()], tensors)


def fit_bridge(trainer: Trainer, pairs: PairSource, finish: Callable[[], bool] = lambda: True) -> None:
    """Run IPMF from wherever the run has got to, until it is over or is stopped.

    `finish` is any work that follows the iterations. It returns False if it was stopped.
    """
    schedule, progress, settings = trainer.schedule, trainer.progress, trainer.settings

    def has_converged() -> bool:
        last = trainer.model.history[1:][-1:]
        changes = [record[direction]["coupling_change"] for record in last for direction in DIRECTIONS]
        return settings.tolerance is not None and bool(changes) and max(changes) < settings.tolerance

    def is_over() -> bool:
        return not (progress.turn or progress.pool) and (has_converged() or schedule.is_over())

    def phases() -> Iterator[tuple[int, tuple[int, ...]]]:
        trainer.tick()
        while not (trainer.stopping or is_over()):
            trainer.phase = progress.iteration, schedule.origins
            yield trainer.phase
            trainer.tick()

    def project(origins: Sequence[int], coupling: Coupling) -> None:
        trainer.train(phase := Phase(trainer, pairs, coupling))
        if not trainer.stopping:
            phase.close()

    alternate(pairs.draw, pairs.simulate, project, phases(), pairs.start, settings.schedule == "ipmf")
    if not (is_over() and finish()):
        trainer.notify("on_stop", "on_end")
        return
    if has_converged():
        trainer.runtime.display.say("Converged: the coupling changed by less than the tolerance.")
    if schedule.is_over():  # A run that converged early may go on under a lower tolerance.
        progress.finished_length = schedule.length
    trainer.notify("on_trained", "on_resumable", "on_finish", "on_end")


class Phase(Stage):
    """One Markovian projection, of the directions whose turn it is. Each block uses up one replay buffer."""

    prefix, single_steps = "learner", False

    def __init__(self, trainer: Trainer, pairs: PairSource, coupling: Coupling) -> None:
        self.trainer, self.pairs, self.coupling = trainer, pairs, coupling
        self.schedule, self.progress = trainer.schedule, trainer.progress
        self.origins = trainer.schedule.origins
        self.learner = Learner(trainer.model, trainer.critics, trainer.schedule, trainer.runtime.distributed)

    def open(self, saved: Mapping[str, Tensor]) -> None:
        if self.progress.pool:
            self.learner.load_state_dict(saved)
        else:
            self.schedule.open_phase()

    def is_done(self) -> bool:
        return self.schedule.phase_share() >= 1

    def block(self) -> Iterator[list[Metrics]]:
        progress, steps_left = self.progress, self.schedule.steps_left()
        self.trainer.reseed(progress.iteration, progress.turn, progress.pool)
        buffers = [
            self.pairs.batches(self.coupling, origin, not progress.iteration, steps_left)
            for origin in self.origins
        ]
        for batches in zip(*buffers, strict=True):
            self.learner.step(batches)
            progress.step += 1
            yield self.learner.metrics[-1]

    def close_block(self) -> None:
        for origin, means in zip(self.origins, self.learner.close_buffer(), strict=True):
            self._check_health(origin, means)
        self.schedule.close_buffer()

    def state_dict(self) -> dict[str, Tensor]:
        return self.learner.state_dict()

    def update(self, directions: nn.ModuleList) -> None:
        self.learner.commit(directions)

    def close(self) -> None:
        """Calibrate the fitted directions, tell the hooks, and move on to the next phase."""
        trainer, schedule, progress = self.trainer, self.schedule, self.progress
        settings, began = trainer.settings, time.monotonic()
        shows_start = progress.iteration == 0 and settings.start in CLASSICAL_STARTS
        for origin in self.origins if settings.calibrate and not shows_start else ():
            reseed(settings.seed, progress.iteration, origin, "calibration")
            calibrate(trainer, origin, self.pairs.marginals)
        trainer.share_weights()  # Buffers may differ between the ranks.
        trainer.notify("on_phase_end")
        if schedule.closes_iteration:
            trainer.notify("on_iteration_end")
            trainer.tick()
            (progress.overhead_seconds,) = trainer.runtime.distributed.all_max(time.monotonic() - began)
        schedule.close_phase()
        trainer.notify("on_resumable")

    def _check_health(self, origin: int, means: Metrics) -> None:
        progress, runtime, solver = self.progress, self.trainer.runtime, self.trainer.model.solver
        weights = torch.stack([weight.sum() for weight in self.learner.average.parameters()]).sum()
        broken = [name for name, value in (means | {"weights": weights}).items() if not value.isfinite()]
        if broken:
            rate = "iteration_rate" if progress.iteration else "learning_rate"
            kept = f" What {runtime.folder.path} holds is from before that." if runtime.folder else ""
            raise TrainingError(
                f"Training diverged: the {DIRECTIONS[origin]} {broken[0].replace('_', ' ')} stopped being "
                f"finite in iteration {progress.iteration}.{kept} Try a lower {rate}, or precision='float32'."
            )
        before, progress.figures[origin] = progress.figures[origin], {k: float(v) for k, v in means.items()}
        fault = solver.diagnose(progress.figures[origin])
        if fault and not solver.diagnose(before):
            runtime.display.warn(f"In iteration {progress.iteration}, the {DIRECTIONS[origin]} {fault}")
