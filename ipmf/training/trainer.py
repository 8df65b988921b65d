"""The one training loop, with a run's state, its clock and its reasons to stop."""

import copy
import signal
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from types import FrameType
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ipmf.hardware import module_to_device, rows_per_call
from ipmf.model import DIRECTIONS, Model
from ipmf.nn.layers import conditioned
from ipmf.noise import borrowed_generators, reseed
from ipmf.settings import Settings
from ipmf.solvers.base import Metrics, Turns
from ipmf.storage import run_folder, tensor_file
from ipmf.storage.run_folder import RunFolder
from ipmf.training.display import Display, clock
from ipmf.training.distributed import Distributed
from ipmf.training.schedule import Progress, schedule_for

_TIMED_ROWS = 256


@dataclass(frozen=True)
class Runtime:
    """A run's processes, console and folder."""

    distributed: Distributed
    display: Display
    folder: RunFolder | None


@contextmanager
def open_runtime(
    distributed: Distributed,
    display: Display,
    out: Path | None,
    fingerprints: dict[str, str],
    defaults: dict[str, Any],
) -> Iterator[Runtime]:
    """Open a run's console and, on rank 0, lock its folder."""
    claim = run_folder.claim(out, fingerprints, defaults) if out and distributed.is_main else nullcontext()
    with claim as folder, display, torch.enable_grad():
        yield Runtime(distributed, display, folder)


class Stage(ABC):
    """Something that the trainer optimises: an encoder, a refiner, or one Markovian projection.

    It takes its steps in blocks. Each block is seeded by its number, so a run resumes exactly between blocks.
    """

    prefix: ClassVar[str]
    """The prefix of its tensors in a run's saved state."""
    single_steps: ClassVar[bool]
    """Whether each block is one step, so that a stop never cuts one short."""

    @abstractmethod
    def open(self, saved: Mapping[str, Tensor]) -> None:
        """Get ready for the first step, or restore the `saved` result of `state_dict` if it has begun."""

    @abstractmethod
    def is_done(self) -> bool: ...

    @abstractmethod
    def block(self) -> Iterator[list[Metrics]]:
        """Take the next block's gradient steps, and yield each direction's losses after each."""

    @abstractmethod
    def close_block(self) -> None:
        """Raise a `TrainingError` if the block has diverged."""

    @abstractmethod
    def state_dict(self) -> dict[str, Tensor]: ...

    def update(self, directions: nn.ModuleList) -> None:
        """Give `directions` any averaged weights that the model does not hold yet."""
        return


class Hook:
    """Watches a `Trainer` from inside the package. Users write an `ipmf.Callback`, which has fewer events."""

    def on_step(self) -> None: ...

    def on_phase_end(self) -> None: ...

    def on_iteration_end(self) -> None: ...

    def on_resumable(self) -> None:
        """Called at each point from which a saved run would resume exactly."""

    def on_dial(self) -> None:
        """Called once the dial's epsilon levels are trained."""

    def on_trained(self) -> None:
        """Called after the last iteration, before the state is last saved."""

    def on_finish(self) -> None:
        """Called before `on_end` if the run finished."""

    def on_stop(self) -> None:
        """Called before `on_end` if the run was stopped early."""

    def on_end(self) -> None: ...

    def state_dict(self) -> dict[str, Tensor]:
        """Return tensors to save with the run. A resumed run has them in `Trainer.saved`."""
        return {}


class Trainer:
    """Trains one model's stages, and holds all that resuming needs besides the model."""

    def __init__(
        self,
        model: Model,
        settings: Settings,
        runtime: Runtime,
        stages: Sequence[str] = (),
        turns: Turns | None = None,
    ) -> None:
        """Begin a new run. `stages` names those that come before the bridge."""
        self.model, self.settings, self.runtime = model, settings, runtime
        self.schedule = schedule_for(settings, Progress([*stages]), turns or model.solver.turns)
        self.critics = _critics(model)
        self.hooks: list[Hook] = []
        self.saved: dict[str, Tensor] = {}
        """The tensors that a resumed run's folder held."""
        self.best: dict[str, Tensor] = {}
        """The weights of `progress.best_iteration`."""
        self.stage: Stage | None = None
        self.losses: list[Metrics] = []
        """Each direction's losses, during `on_step`."""
        self.phase: tuple[int, tuple[int, ...]] = 0, (0, 1)
        """The iteration and the origins of the latest phase."""
        self.resumed = self.stop_requested = False
        self.stopping = False
        """Whether every rank knows of a signal, or of a callback's request to stop."""
        self.interrupts: list[int] = []
        self.clock_start = time.monotonic()
        """The `time.monotonic` at which an unbroken run would have begun."""

    def train(self, stage: Stage) -> None:
        """Take the stage's steps from wherever the run has got to, until it is done or the run is stopped."""
        stage.open(tensor_file.below(stage.prefix, self.saved))
        self.stage = stage
        while not (self.stopping or stage.is_done()):
            for losses in stage.block():
                self.progress.total_steps += 1
                self.losses = losses
                self.notify("on_step")
                self.losses = []
                self.tick()
                if self.stopping or stage.is_done():
                    break
            stage.close_block()
            if stage.single_steps or not self.stopping:
                self.notify("on_resumable")
        stage.update(self.model.directions)
        self.stage = None

    @property
    def progress(self) -> Progress:
        return self.schedule.progress

    @property
    def is_finished(self) -> bool:
        """Whether it has already run for as long as it is asked to, and has any dial that is asked for."""
        length, lacks_dial = self.progress.finished_length, self.settings.dial and not self.model.dial_levels
        return length is not None and self.schedule.length <= length and not lacks_dial

    def notify(self, *events: str) -> None:
        for event in events:
            for hook in self.hooks:
                getattr(hook, event)()

    # Saving and resuming.

    def state_dict(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Return the progress and the tensors that a run folder stores beside the model."""
        tensors = self.critics.state_dict(prefix="critics.") | tensor_file.under("best", self.best)
        if self.stage:
            tensors |= tensor_file.under(self.stage.prefix, self.stage.state_dict())
        for hook in self.hooks:
            tensors |= hook.state_dict()
        return asdict(self.progress), tensors

    def load_state_dict(self, progress: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        """Undo `state_dict`. A stage or a hook takes its own tensors from `saved` when it opens."""
        self.schedule = schedule_for(self.settings, Progress(**progress), self.schedule.turns)
        self.resumed, self.saved, self.best = True, tensors, tensor_file.below("best", tensors)
        if tensors:
            self.critics.load_state_dict(tensor_file.below("critics", tensors))
        if not self.progress.stages:
            self.phase = max(0, len(self.model.history) - 1), self.schedule.turns[-1]

    def resume(self) -> None:
        """Load any run that the folder holds, and give every rank the same state."""
        model, distributed, folder = self.model, self.runtime.distributed, self.runtime.folder
        state = distributed.on_rank_zero(lambda: folder.read_state(model.settings) if folder else None)
        if state:
            self.load_state_dict(*run_folder.restore(model, *state))
        self.share_weights()

    def open_folder(self) -> None:
        """Mark the run as under way, and save enough that it can resume if it is killed at any point."""
        progress, folder = self.progress, self.runtime.folder
        progress.finished_length = None
        if self.resumed:
            place = f"the {progress.stages[0]}" if progress.stages else f"iteration {progress.iteration}"
            self.runtime.display.say(f"Resuming in {place}, after {clock(progress.seconds)} of training.")
        elif folder:
            folder.state_writer(self.model, *self.state_dict())()
        if folder:
            folder.write_settings(self.model)

    def start_clock(self, began: float) -> None:
        """Count from `began`, a `time.monotonic`, or go on from where a resumed run's clock stood."""
        self.clock_start = time.monotonic() - self.progress.seconds if self.progress.seconds else began

    def affordable(self, rows: int, share: float) -> int:
        """Return how many of so many rows the bridge can simulate within that share of a timed run."""
        if self.settings.minutes is None:
            return rows
        return int(min(rows, 60 * self.settings.minutes * share / self.seconds_per_row))

    @cached_property
    @torch.no_grad()
    def seconds_per_row(self) -> float:
        x = torch.zeros(min(_TIMED_ROWS, rows_per_call(shape := self.model.latent_space.shape)), *shape)
        began = time.monotonic()
        self.model.simulate(
            x, 0, torch.zeros_like, sampler=self.model.sampler, condition=torch.zeros(1)
        ).cpu()
        return max(1e-9, *self.runtime.distributed.all_max((time.monotonic() - began) / len(x)))

    # Agreement between the ranks.

    def share_weights(self) -> None:
        """Give every rank the weights of rank 0."""
        self.runtime.distributed.broadcast(list(self.model.weights().values()))

    def reseed(self, *parts: object) -> None:
        """Seed the global generators for this run and this rank."""
        reseed(self.settings.seed, *parts, self.runtime.distributed.rank)

    def tick(self) -> None:
        """Share the clock and any reason to stop among the ranks, so that all take the same decisions."""
        self.progress.seconds, number, requested = self.runtime.distributed.all_max(
            time.monotonic() - self.clock_start, max(self.interrupts, default=0), self.stop_requested
        )
        self.stopping = bool(number or requested)
        if number and not self.interrupts:
            self.interrupts.append(int(number))

    @contextmanager
    def stoppable(self) -> Iterator[None]:
        """Defer signals: the next `tick` notices one, and it ends the program when the block is left."""
        with deferred_interrupts() as self.interrupts:
            yield

    # The model as it is now.

    def best_model(self) -> Model:
        """Return the best iteration's model, with a record of any direction that is not trained yet."""
        progress = self.progress
        waiting = () if progress.iteration or self.model.history else self.schedule.turns[progress.turn :]
        untrained = [
            DIRECTIONS[origin]
            for turn in waiting
            for origin in turn
            if progress.stages or origin not in self.model.on_potentials or self.settings.start != "potential"
        ]
        return replace(self.model.with_weights(self.best, progress.best_iteration), untrained=untrained)

    def snapshot(self) -> Model:
        """Return a copy of the model with the latest averaged weights, which training leaves alone."""
        directions = copy.deepcopy(self.model.directions).requires_grad_(False)
        if self.stage:
            self.stage.update(directions)
        codec = copy.deepcopy(self.model.codec) if self.progress.stages else self.model.codec
        return replace(self.model, directions=directions, codec=codec, history=list(self.model.history))


@borrowed_generators()
def _critics(model: Model) -> nn.ModuleList:
    """Build the solver's critic for each direction. A run keeps them, and a model file leaves them out."""
    reseed(model.settings["seed"], "critics")
    space = model.latent_space
    critics = nn.ModuleList(
        conditioned(model.solver.critic(space.shape, space.on_grid), model.condition_size) for _ in range(2)
    )
    return module_to_device(critics, model.device)


@contextmanager
def deferred_interrupts() -> Iterator[list[int]]:
    """Defer signals, and yield a list that receives them. A second Ctrl-C stops the program at once.

    A second SIGTERM does not: torchrun passes on one that its workers may already have had.
    """
    received: list[int] = []

    def note(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if received:
        raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])
