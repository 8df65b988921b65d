"""The stages that come before the bridge: their base class, and the encoder's."""

import copy
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor, nn

from ipmf.cuda_graphs import Graphs
from ipmf.data.marginal import Marginal
from ipmf.data.problem import Problem
from ipmf.encoders.autoencoder import Autoencoder
from ipmf.errors import TrainingError
from ipmf.hardware import autocast, by_device
from ipmf.model import Model
from ipmf.noise import derive_seed, reseed
from ipmf.settings import Settings
from ipmf.solvers.base import Metrics
from ipmf.storage import tensor_file
from ipmf.training import optimiser
from ipmf.training.display import Display
from ipmf.training.distributed import Distributed
from ipmf.training.optimiser import Optimiser, update_average
from ipmf.training.schedule import rate_share
from ipmf.training.streams import Stream, loaders
from ipmf.training.trainer import Stage, Trainer

_MOMENTUM = 0.9
_CHECK_EVERY = 25  # Steps between two checks for divergence, each of which waits for the device.
_LOADED_BATCHES = 8


class Pretraining(Stage, ExitStack):
    """Trains copies of some of the model's weights before IPMF. The model holds their moving average.

    A subclass loads in `__init__` whatever may fail, before the run folder is touched. `run` does the rest.
    """

    name: ClassVar[str]
    share: float
    """The stage's share of the time that is left when it begins."""
    prefix, single_steps = "stage", True
    live: nn.Module
    """Everything that the stage changes as it trains, apart from the model and the `optimisers`."""
    optimisers: list[Optimiser]

    def __init__(self, settings: Settings, distributed: Distributed, warm_start: bool) -> None:
        """`warm_start` says that the model's weights begin as an init model's."""
        super().__init__()
        self.settings, self.distributed, self.warm_start = settings, distributed, warm_start

    @abstractmethod
    def build(self, model: Model, problem: Problem, latents: Problem) -> None:
        """Make `live` and `optimisers`. `latents` is the problem as the bridge sees it."""

    def begin(self) -> None:
        """Called before the first step, and so not on resuming."""
        return

    @abstractmethod
    def step(self, number: int, rate: float) -> list[Metrics]:
        """Take gradient step `number`, at `rate` times the peak rate. Return each direction's losses."""

    def finish(self, display: Display) -> None:
        """Called after the last step."""
        return

    def run(self, trainer: Trainer, problem: Problem, latents: Problem, is_last: bool = False) -> None:
        """Train this stage until it is done or the run is stopped. If it `is_last`, it takes all the time."""
        self.trainer, self.allowed = trainer, 1 if is_last else self.share
        with self:
            self.build(trainer.model, problem, latents)
            with trainer.stoppable():
                trainer.train(self)
                self._check_health()
                if trainer.stopping:
                    trainer.notify("on_stop", "on_end")
                    return
            self._reseed("finish")
            self.finish(trainer.runtime.display)
        _close_stage(trainer)

    def open(self, saved: Mapping[str, Tensor]) -> None:
        trainer = self.trainer
        if trainer.progress.stage_step:
            self.live.load_state_dict(tensor_file.below("live", saved))
            optimiser.restore(self.optimisers, saved)
            return
        self._reseed("begin")
        self.begin()
        self.distributed.broadcast([*self.live.state_dict().values(), *trainer.model.weights().values()])
        trainer.tick()
        trainer.progress.stage_began = trainer.progress.seconds

    def is_done(self) -> bool:
        return self.trainer.schedule.stage_share(self.allowed) >= 1

    def block(self) -> Iterator[list[Metrics]]:
        progress, done = self.trainer.progress, self.trainer.schedule.stage_share(self.allowed)
        self._reseed(progress.stage_step)
        losses = self.step(progress.stage_step, rate_share(progress.stage_step, done))
        progress.stage_step += 1
        yield losses

    def close_block(self) -> None:
        if self.trainer.progress.stage_step % _CHECK_EVERY == 0:
            self._check_health()

    def state_dict(self) -> dict[str, Tensor]:
        self._check_health()  # Or a diverged state could replace the last sound one.
        return self.live.state_dict(prefix="live.") | optimiser.state_of(self.optimisers)

    @torch.no_grad()
    def _check_health(self) -> None:
        if not torch.stack([weight.sum() for weight in self.live.parameters()]).sum().isfinite():
            raise TrainingError(
                f"Training diverged: the {self.name}'s weights stopped being finite. Try a lower "
                "learning_rate, or precision='float32'."
            )

    def _reseed(self, part: object) -> None:
        reseed(self.settings.seed, self.name, self.distributed.rank, part)


def train_encoder(trainer: Trainer, problem: Problem, warm_start: bool, is_last: bool) -> None:
    """Fit the encoder in closed form, and then by gradient steps if it is an autoencoder."""
    assert trainer.model.codec is not None
    encoder, settings = trainer.model.codec.encoder, trainer.settings
    if not trainer.progress.stage_step:
        reseed(settings.seed, "encoder")
        guided = bool(problem.conditions) or settings.start == "pairs"
        # The CPU holds the samples, and supports float64.
        (fitted := copy.deepcopy(encoder).cpu()).fit(_real_sides(problem), warm_start, guided)
        encoder.load_state_dict(fitted.state_dict())
    if isinstance(encoder, Autoencoder):
        stage = AutoencoderStage(settings, trainer.runtime.distributed, warm_start)
        stage.run(trainer, problem, problem, is_last)
    else:
        _close_stage(trainer)


class AutoencoderStage(Pretraining):
    """Trains an autoencoder on the samples of both sides."""

    name, share = "encoder", 0.5
    live: Autoencoder

    def build(self, model: Model, problem: Problem, latents: Problem) -> None:
        assert model.codec is not None and isinstance(model.codec.encoder, Autoencoder)
        self.encoder, sides, device = model.codec.encoder, _real_sides(problem), model.device
        self.live = copy.deepcopy(self.encoder).requires_grad_(True)
        self.optimisers, self.graphs = [Optimiser(self.live, _MOMENTUM, self.settings)], Graphs(device)
        batch_size = min(by_device(device, cpu=64, mps=64, cuda=256), self.settings.batch_size)
        self.count = max(1, batch_size // len(sides))
        # A GPU trains on pictures several times faster than the host can load them.
        self.reuse = by_device(device, cpu=1, mps=1, cuda=_LOADED_BATCHES)
        self.buffer: Tensor | None = None
        seed, taken = derive_seed(self.settings.seed, self.distributed.rank), self.trainer.progress.taken
        threads = None if problem.runs_user_code else self.enter_context(loaders(device))
        self.streams = [
            Stream(f"encoder.{index}", partial(_drawn, side), self.count, seed, taken, device, threads)
            for index, side in enumerate(sides)
        ]

    def step(self, number: int, rate: float) -> list[Metrics]:
        settings, (own,) = self.settings, self.optimisers
        losses = self.graphs.run(self._take_gradients, self._batch(number))
        self.distributed.average_gradients(own.weights)
        own.move(rate * settings.learning_rate)
        update_average([*self.encoder.parameters()], own.weights, number + 1, settings.average_length)
        return [losses] * 2

    def _batch(self, number: int) -> Tensor:
        """Draw from a buffer on the device, which holds `reuse` batches and lasts for `reuse` epochs."""
        (filled, place), rows = divmod(number, self.reuse**2), self.reuse * self.count
        if place == 0 or self.buffer is None:
            # A resumed run loads its current buffer again.
            self.trainer.progress.taken |= {stream.name: filled * rows for stream in self.streams}
            self.buffer = torch.cat([stream.take(rows)[0] for stream in self.streams])
            for stream in self.streams:
                stream.expect(_LOADED_BATCHES * self.count)
        order = torch.randperm(len(self.buffer), device=self.buffer.device)
        return self.buffer[order[: len(order) // self.reuse]]

    def _take_gradients(self, x: Tensor) -> Metrics:
        with autocast(x.device, self.settings.precision):
            losses = self.live.loss(x)
        losses["loss"].backward()
        return {name: value.detach() for name, value in losses.items()}


def _drawn(side: Marginal, count: int) -> list[Tensor]:
    return [side.draw(count)]


def _real_sides(problem: Problem) -> list[Marginal]:
    return [*problem.marginals[problem.space.from_noise :]]


def _close_stage(trainer: Trainer) -> None:
    trainer.share_weights()
    trainer.tick()
    trainer.progress.stages.pop(0)
    trainer.progress.stage_step, trainer.progress.stage_began = 0, trainer.progress.seconds
    trainer.notify("on_resumable")
