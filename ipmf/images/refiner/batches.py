"""What one direction's refiner learns from: decoded pictures, and real ones of their destination."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ipmf.data.marginal import Marginal
from ipmf.dial import cost_of, level_epsilons
from ipmf.gaussians import GaussianBridge
from ipmf.hardware import to_device
from ipmf.images.pixels import random_crop
from ipmf.images.refiner.exemplars import Exemplars
from ipmf.model import Model
from ipmf.noise import generator
from ipmf.starts import StoredPairs

_MOST_ROWS = 16384  # The most rows a side that the Gaussian bridge is fitted on.


@dataclass(frozen=True)
class Examples:
    """Pictures on the refiner's device."""

    x: Tensor
    base: Tensor
    """The decoder's translation of `x`, which the refiner corrects."""
    real: Tensor
    condition: Tensor | None
    """The features of the condition that `x`, `base` and `real` share."""
    start: Tensor | None = None
    end: Tensor | None = None
    real_latents: Tensor | None = None
    """With the encoder `patches`: the latents of `x`, where they move to, and those of `real`."""
    paired: "Examples | None" = None
    """Some of the user's own pairs."""

    def cropped(self, size: Sequence[int]) -> "Examples":
        x, base = cropped(torch.cat([self.x, self.base], 1), size).chunk(2, 1)
        return Examples(x, base, cropped(self.real, size), self.condition)


class RefinerBatches:
    """Draws one direction's examples.

    Bridges between Gaussians stand in for the trained one and for the dial's, so the refiner depends on no
    start and serves every position.
    """

    def __init__(
        self, model: Model, origin: int, exemplars: Exemplars, coordinates: Sequence[Marginal]
    ) -> None:
        assert model.codec is not None
        self.model, self.origin, self.exemplars, self.encoder = model, origin, exemplars, model.codec.encoder
        self.sides = exemplars.sides[origin], exemplars.sides[1 - origin]
        sides = coordinates[origin], coordinates[1 - origin]
        drawn = [side.draw_labelled(min(_MOST_ROWS, side.count or _MOST_ROWS)) for side in sides]
        ends, given = [z for z, _ in drawn], [self._regressors(*each) for each in drawn]
        own = GaussianBridge.between(ends, given, model.state_epsilon)
        cost = cost_of(ends[0], own.sample(ends[0], given[0], noise_like(ends[0])))
        looser = level_epsilons(model.state_epsilon, cost)
        self.bridges = [own, *(GaussianBridge.between(ends, given, epsilon) for epsilon in looser)]

    def draw(self, count: int) -> Examples:
        x, codes = self.sides[0].draw_labelled(count, "view")
        return self._examples(self._mirrored(x), codes, self._real(count, codes))

    def real(self, count: int) -> Tensor:
        """Draw only real pictures, with any conditions in the origin's shares."""
        origin = self.sides[0]
        codes = None if origin.conditions is None else origin.conditions[origin.supply(count)[1]]
        return to_device(self._real(count, codes), self.model.device)

    def _real(self, count: int, codes: Tensor | None) -> Tensor:
        if codes is None:
            return self._mirrored(self.exemplars.draw(1 - self.origin, count))
        return self._mirrored(self.sides[1].draw_given(codes, "view"))

    def held_out(self, rows: slice) -> Examples:
        origin, destination = self.sides
        codes = origin.held_out_conditions
        return self._examples(
            origin.held_out[rows], None if codes is None else codes[rows], destination.held_out[rows]
        )

    @torch.no_grad()
    def paired(self, pairs: StoredPairs, count: int) -> Examples:
        """Draw the user's pairs, decoding each input at the latents of its partner, which is `real`."""
        x, y = (to_device(end, self.model.device) for end in pairs.draw(count))
        base = self.encoder.decode(self.encoder.encode(y), x, self.origin).clamp(-1, 1)
        together = cropped(torch.cat([x, base, y], 1), self.model.space.shape[1:])
        x, base, y = together.chunk(3, 1)
        return Examples(x, base, y, None)

    @torch.no_grad()
    def _examples(self, x: Tensor, codes: Tensor | None, real: Tensor) -> Examples:
        device, conditions = self.model.device, self.model.conditions
        x, real = to_device(x, device), to_device(real, device)
        z = self.encoder.encode(x)
        bridge = self.bridges[int(torch.randint(len(self.bridges), (), generator=generator()))]
        end = bridge.sample(z, to_device(self._regressors(z, codes), device), noise_like(z))
        base = self.encoder.decode(end, x, self.origin).clamp(-1, 1)
        condition = (
            to_device(conditions.features(codes), device) if conditions and codes is not None else None
        )
        return Examples(x, base, real, condition)

    def _regressors(self, z: Tensor, codes: Tensor | None) -> Tensor:
        ones, conditions = torch.ones(len(z), 1), self.model.conditions
        return torch.cat([ones, conditions.features(codes)], 1) if conditions and codes is not None else ones

    def _mirrored(self, x: Tensor) -> Tensor:
        mirrors = self.model.settings.get("flip")
        return torch.stack([each.flip(2) if mirrors and _heads() else each for each in x])


def noise_like(x: Tensor) -> Tensor:
    """Draw Gaussian noise like `x` from this thread's generator."""
    return to_device(torch.randn(x.shape, generator=generator()), x.device)


def cropped(pictures: Tensor, size: Sequence[int]) -> Tensor:
    """Crop each picture at its own random place."""
    return torch.stack([random_crop(picture, size) for picture in pictures])


def _heads() -> bool:
    return bool(torch.rand((), generator=generator()) < 0.5)
