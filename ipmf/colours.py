"""The closed-form optimal transport map between two sides' colours, taken as Gaussians."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

_NEGLIGIBLE = 1e-7  # Of the largest variance. Grey pictures have no more than rounding along two axes.
_LEAST_VARIANCE = 1e-10


@dataclass(frozen=True)
class Colours:
    """The mean (c,) and covariance (c, c) of a side's pixels."""

    mean: Tensor
    covariance: Tensor

    @classmethod
    def of(cls, pictures: Iterable[Tensor]) -> "Colours":
        """Each picture (c, h, w) counts alike, whatever its size."""
        mean, square, count = torch.zeros(()).double(), torch.zeros(()).double(), 0
        for picture in pictures:
            pixels = picture.flatten(1).double()
            mean, square, count = (
                mean + pixels.mean(1),
                square + pixels @ pixels.T / pixels.shape[1],
                count + 1,
            )
        return cls(mean / count, square / count - torch.outer(mean, mean) / count**2)


@dataclass(frozen=True)
class ColourMap:
    origin: Colours
    destination: Colours

    @property
    def gain(self) -> Tensor:
        """The one symmetric, positive G with G A G = B, for the two covariances A and B."""
        root, inverse = (matrix_power(self.origin.covariance, power) for power in (0.5, -0.5))
        return inverse @ matrix_power(root @ self.destination.covariance @ root, 0.5, 0) @ inverse

    def reversed(self) -> "ColourMap":
        return ColourMap(self.destination, self.origin)

    def __call__(self, x: Tensor) -> Tensor:
        """Pictures (n, c, h, w), mapped and kept within [-1, 1]."""
        gain = self.gain
        shift = self.destination.mean - gain @ self.origin.mean
        return (mixed(gain.to(x), x) + shift.to(x)[:, None, None]).clamp(-1, 1)


def mixed(matrix: Tensor, x: Tensor) -> Tensor:
    """The channels of `x` (n, c, h, w), multiplied by one matrix or by a matrix for each picture."""
    with torch.autocast(x.device.type, enabled=False):  # bfloat16 has too few levels for a clear sky.
        return (matrix @ x.flatten(2)).unflatten(2, x.shape[2:])


def matrix_power(covariance: Tensor, power: float, negligible: float = _NEGLIGIBLE) -> Tensor:
    """Zero along the axes that have no variance."""
    values, axes = torch.linalg.eigh(covariance)
    kept = values > negligible * values.max().clamp_min(_LEAST_VARIANCE / _NEGLIGIBLE)
    return axes * torch.where(kept, values.abs() ** power, 0) @ axes.T
