"""Two uses of the linear discriminant between the sides: the refiner's real pictures, and its strength.

Sides overlap: many winter photos have no snow. A refiner that imitates all of them learns little. With few
pictures it also learns chance differences between the two samples, which held-out pictures do not repeat.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ipmf.data.marginal import Marginal
from ipmf.data.space import Loader
from ipmf.hardware import to_device
from ipmf.images.refiner.features import PATCH, FrozenFeatures

_DOUBT = 2.0  # The number of standard errors taken off the held-out gap.

_SHRUNK, _LARGEST = 0.75, 96  # To save time, a picture is ranked at this share of its size, or at most this.
_BATCH = 6  # Always so many, or rounding would depend on what is cached, and a resumed run would differ.


def discriminant(first: Tensor, second: Tensor) -> Tensor:
    """Return the ridge linear discriminant of two sets of rows, which points towards the second."""
    covariance = torch.cat([first, second]).double().T.cov()
    ridge = (covariance.diag() + 1e-6).diag()
    return torch.linalg.solve(covariance + ridge, (second.mean(0) - first.mean(0)).double()).float()


def strength(base: Tensor, move: Tensor, real: Tensor, held_base: Tensor, held_real: Tensor) -> float:
    """Return the largest share of the change, up to 1, that surely takes outputs no further from real ones.

    Each argument has a row of features for each picture. `base` holds decoded training pictures, `move` what
    refining adds to some of them, and `real` real ones; `held_base` and `held_real` are held out. Distances
    are measured along the linear discriminant between `base` and `real`.
    """
    direction = discriminant(base, real)
    gap, moved = (held_real.mean(0) - held_base.mean(0)) @ direction, move.mean(0) @ direction
    # Use the spread of both sides together, since fitting the discriminant narrows that of each alone.
    scores = torch.cat([base, real, held_base, held_real]) @ direction
    error = scores.std() * (1 / len(held_base) + 1 / len(held_real)) ** 0.5
    # A move of twice the gap ends as far past the real pictures as it began before them.
    return float((2 * (gap - _DOUBT * error) / moved).clamp(0, 1)) if moved > 0 else 0.0


class Exemplars:
    """Keeps the best of a few `rivals` for each draw, by the linear discriminant between the sides."""

    def __init__(
        self,
        sides: Sequence[Marginal],
        features: FrozenFeatures,
        device: torch.device,
        rivals: int,
        count: int,
        cached: bool,
    ) -> None:
        """Fit the discriminant on `count` pictures a side. With `cached`, no picture is ranked twice."""
        self.sides, self.features, self.device, self.rivals = sides, features, device, rivals
        self.known: list[dict[int, Tensor]] | None = [{}, {}] if cached else None
        lengths = (min(_LARGEST, _SHRUNK * length) for length in sides[0].held_out.shape[2:])
        self.size = [PATCH * math.ceil(length / PATCH) for length in lengths]
        if rivals > 1:
            supplied = (side.supply(min(count, side.count or count)) for side in sides)
            self.direction = discriminant(*(self._pooled(side, *each) for side, each in enumerate(supplied)))

    def draw(self, side: int, count: int) -> Tensor:
        """Draw views of `count` pictures of `side`."""
        load, indices = self.sides[side].supply(self.rivals * count)
        if self.rivals == 1:
            return load(indices, "view")
        if not self.known:  # Another load might give other pictures.
            views = load(indices, "view")
            load, indices = lambda rows, extent="view": views[rows], np.arange(len(views))
        scores = (2 * side - 1) * self._pooled(side, load, indices) @ self.direction
        return load(indices[count * scores.view(-1, count).argmax(0).numpy() + np.arange(count)], "view")

    @torch.no_grad()
    def _pooled(self, side: int, load: Loader, indices: np.ndarray) -> Tensor:
        """Return each picture's mean features."""
        known = self.known[side] if self.known else {}
        unknown = np.array([index for index in dict.fromkeys(indices.tolist()) if index not in known])
        for first in range(0, len(unknown), _BATCH):
            rows = unknown[first : first + _BATCH]
            small = torch.zeros(_BATCH, self.sides[side].held_out.shape[1], *self.size)
            for place, row in enumerate(rows[:, None]):
                small[place] = interpolate(load(row, "whole"), self.size, mode="area")[0]
            means = [each.float().mean((2, 3)) for each in self.features(to_device(small, self.device))]
            known.update(zip(rows.tolist(), torch.cat(means, 1).cpu(), strict=False))
        return torch.stack([known[index] for index in indices.tolist()])
