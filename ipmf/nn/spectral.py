"""The potential for signals, volumes and latents: the bridge between Gaussian fields with the sides' spectra.

In the basis of the cosine transform and the channels' principal axes, each coordinate is a Gaussian bridge
of its own. The differences between neighbours are diagonal in that basis, so they come out right too.
"""

import math

import torch
from torch import Tensor

from ipmf.nn.potential import Potential
from ipmf.noise import Noise


class SpectralPotential(Potential):
    """A potential of one component, whose `means` and `gains` are in that basis."""

    axes: Tensor
    """The channels' principal axes, as columns."""

    def __init__(self, shape: tuple[int, ...], epsilon: float) -> None:
        super().__init__(1, math.prod(shape), epsilon)
        self.shape = shape
        self.register_buffer("gains", torch.ones_like(self.means))
        self.register_buffer("axes", torch.eye(shape[0]))

    @classmethod
    def fitted(cls, x: Tensor, y: Tensor, epsilon: float) -> "SpectralPotential":
        """Fit the bridge from the samples `x` to `y`, both (n, channels, *grid)."""
        potential = cls(tuple(x.shape[1:]), epsilon)
        varying = [(each - each.mean(0)).movedim(1, 0).flatten(1).double() for each in (x, y)]
        potential.axes.copy_(torch.linalg.eigh(sum(each @ each.T / each.shape[1] for each in varying))[1])
        (a, mean_0), (b, mean_1) = (torch.var_mean(potential._to_spectrum(each), 0) for each in (x, y))
        potential.gains[0] = 2 * b / ((epsilon**2 + 4 * a * b).sqrt() + epsilon)
        potential.means[0] = mean_1 - potential.gains[0] * mean_0
        return potential

    def _mean(self, x: Tensor, t: Tensor) -> Tensor:
        return self._from_spectrum(self._ends(x, t))

    def _draw(self, x: Tensor, t: float, noise: Noise) -> Tensor:
        return self._from_spectrum(self._ends(x, t).addcmul(self._spreads(t), noise(x)))

    def _ends(self, x: Tensor, t: Tensor | float) -> Tensor:
        return ((1 - t) * self.means + self.gains * self._to_spectrum(x)) / (t * self.gains + (1 - t))

    def _to_spectrum(self, x: Tensor) -> Tensor:
        x = x.reshape(-1, *self.shape).movedim(1, -1) @ self.axes
        for _ in self.shape[1:]:
            x = _cosine_transform(x.movedim(1, -1))
        return x.flatten(1)

    def _from_spectrum(self, coefficients: Tensor) -> Tensor:
        x = coefficients.reshape(-1, *self.shape).movedim(1, -1) @ self.axes.T
        for _ in self.shape[1:]:
            x = _inverse_transform(x.movedim(1, -1))
        return x.flatten(1)


def _cosine_transform(x: Tensor) -> Tensor:
    """The orthonormal DCT-II of the last axis."""
    (real, imaginary), (cosines, sines) = _half_spectrum(x), _phases(x)
    return real * cosines + imaginary * sines


def _inverse_transform(x: Tensor) -> Tensor:
    cosines, sines = _phases(x)
    return _half_spectrum(x * cosines)[0] + _half_spectrum(x * sines)[1]


def _half_spectrum(x: Tensor) -> tuple[Tensor, ...]:
    length = x.shape[-1]
    return torch.view_as_real(torch.fft.rfft(x, 2 * length))[..., :length, :].unbind(-1)


def _phases(x: Tensor) -> tuple[Tensor, Tensor]:
    length = x.shape[-1]
    order = torch.arange(length, dtype=x.dtype, device=x.device)
    angles, norms = order * (math.pi / 2 / length), ((1 + order.clamp(max=1)) / length).sqrt()
    return norms * angles.cos(), norms * angles.sin()
