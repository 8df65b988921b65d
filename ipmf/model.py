"""Both directions' networks and all that is needed to run them, on states. See `Bridge` for data."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import Tensor, nn

from ipmf import networks
from ipmf.data.image_space import ImageSpace
from ipmf.data.marginal import Space
from ipmf.errors import check_choice
from ipmf.networks.endpoint import Moments
from ipmf.networks.tiling import tiled
from ipmf.networks.tilt import Tilt
from ipmf.noise import Noise
from ipmf.samplers import SAMPLERS
from ipmf.samplers.process import Process
from ipmf.solvers import Solver

DIRECTIONS = ("forward", "backward")
"""A direction's index is also that of the side it leaves from, its `origin`: 0 source, 1 target."""


def origin_of(direction: str) -> int:
    check_choice("direction", direction, DIRECTIONS)
    return DIRECTIONS.index(direction)


@dataclass
class Model:
    space: Space
    epsilon: float
    """In the user's units."""
    solver: Solver
    blueprint: networks.Blueprint | None
    """None for a network of the user's own."""
    steps: int
    sampler: str
    settings: dict[str, Any]
    history: list[dict[str, Any]] = field(default_factory=list)
    """Held-out measurements after the first fit and after each iteration."""
    directions: nn.ModuleList = field(default_factory=nn.ModuleList)

    def build(self, moments: Sequence[Moments], network: nn.Module | None) -> None:
        """Make untrained directions, from the blueprint or else from copies of `network`."""
        for origin in (0, 1):
            inner = (
                networks.build(self.blueprint, self.space.shape) if self.blueprint else copy.deepcopy(network)
            )
            assert inner is not None
            self.directions.append(
                self.solver.build(inner, moments[origin], moments[1 - origin], self.state_epsilon)
            )
        if self.settings.get("calibrate"):  # Kept inside a direction, it is saved and moved with it.
            for module in self.directions:
                module.add_module("tilt", Tilt(math.prod(self.space.shape)))
        self.directions.eval()

    @property
    def state_epsilon(self) -> float:
        return self.epsilon / self.space.scale**2

    @property
    def device(self) -> torch.device:
        return next(self.directions.parameters()).device

    @property
    def weight_count(self) -> int:
        return sum(parameter.numel() for parameter in self.directions.parameters())

    def weights(self) -> dict[str, Tensor]:
        return {
            f"{direction}.{name}": tensor
            for direction, module in zip(DIRECTIONS, self.directions, strict=True)
            for name, tensor in module.state_dict().items()
        }

    def process(self, origin: int) -> Process:
        if isinstance(self.space, ImageSpace):
            return Process(
                tiled(self.directions[origin], self.space.shape[1:]), self.state_epsilon, bounded=True
            )
        if self.settings.get("calibrate"):
            return Process(
                lambda x, t: self.directions[origin](x, t) + self.tilt(origin)(x, t), self.state_epsilon
            )
        return Process(self.directions[origin], self.state_epsilon)

    def tilt(self, origin: int) -> Tilt:
        return cast(Tilt, self.directions[origin].tilt)

    @torch.no_grad()
    def simulate(
        self, x: Tensor, origin: int, noise: Noise, steps: int | None = None, sampler: str | None = None
    ) -> Tensor:
        """Carry states from side `origin` to the other."""
        method = SAMPLERS[sampler or self.sampler]
        return self.solver.simulate(
            self.process(origin), x.to(self.device), steps or self.steps, method, noise
        )
