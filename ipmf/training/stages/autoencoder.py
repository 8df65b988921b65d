"""Trains an autoencoder on the pictures of both sides."""

import copy
from collections.abc import Sequence

import torch

from ipmf.encoders.autoencoder import Autoencoder
from ipmf.hardware import autocast, sent
from ipmf.solvers.base import Metrics
from ipmf.spaces.marginal import Marginal
from ipmf.training.optimiser import Optimiser, update_average
from ipmf.training.run import Run
from ipmf.training.stages.base import Stage

_BATCH, _MOMENTUM = 64, 0.9


class AutoencoderStage(Stage):
    name, share = "encoder", 0.5
    live: Autoencoder

    def __init__(self, run: Run, encoder: Autoencoder, sides: Sequence[Marginal]) -> None:
        self.encoder, self.sides = encoder, sides
        self.settings, self.distributed = run.schedule.settings, run.runtime.distributed
        self.live = copy.deepcopy(encoder).requires_grad_(True)
        self.optimisers = [Optimiser(self.live, _MOMENTUM, self.settings)]

    def step(self, number: int, rate: float) -> list[Metrics]:
        settings, device, (optimiser,) = self.settings, self.distributed.device, self.optimisers
        count = max(1, min(_BATCH, settings.batch_size) // len(self.sides))
        x = sent(torch.cat([side.draw(count) for side in self.sides]), device)
        with autocast(device, settings.precision):
            losses = self.live.loss(x)
        losses["loss"].backward()
        self.distributed.average_gradients(optimiser.weights)
        optimiser.move(rate * settings.learning_rate)
        update_average([*self.encoder.parameters()], optimiser.weights, number + 1, settings.average_length)
        return [{name: value.detach() for name, value in losses.items()}] * 2
