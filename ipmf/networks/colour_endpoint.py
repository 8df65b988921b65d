"""Preconditioning for photographs: the network corrects the closed-form map of the colours."""

import torch
from torch import Tensor, nn

from ipmf import brownian
from ipmf.colours import SEGMENTS, ColourMap, bend, matrix_power, mixed
from ipmf.hardware import full_precision
from ipmf.networks.endpoint import Endpoint, Moments, Wiring

_RIDGE = 0.01  # Of the colours' mean variance, so that whitening does not blow up a faint axis.
_EDGE_WEIGHT = 0.2


class ColourEndpoint(Endpoint):
    """Predicts X_1 from X_t as if every pixel moved straight along the colour map, corrected by `network`.

    Its linear part is symmetric, so along each of its `axes` it is one of `gains`. Nothing in it depends on
    the position, so a picture may have any size.
    """

    axes: Tensor
    gains: Tensor
    whiten_0: Tensor
    whiten_1: Tensor
    colour: Tensor
    curves: Tensor
    contrast: Tensor

    def __init__(
        self, network: nn.Module, origin: Moments, destination: Moments, epsilon: float, wiring: Wiring
    ) -> None:
        super().__init__(network, origin, destination, epsilon, wiring)
        size = len(origin.mean)
        for name in ("axes", "whiten_0", "whiten_1", "colour"):
            self.register_buffer(name, torch.eye(size))
        self.register_buffer("gains", torch.ones(size))
        self.register_buffer("curves", torch.zeros(2, size, SEGMENTS + 1))
        self.register_buffer("contrast", torch.ones(()))
        self.mean_0, self.mean_1 = torch.zeros(size, 1, 1), torch.zeros(size, 1, 1)

    def follow(self, colour_map: ColourMap, destination: Tensor) -> None:
        """Take this map as the base. `destination` holds some real states of the side that it leads to."""
        gains, axes = torch.linalg.eigh(colour_map.gain)
        self.gains.copy_(gains.clamp_min(0))
        self.axes.copy_(axes)
        self.curves.copy_(colour_map.curves)
        self.colour.copy_(matrix_power(colour_map.destination.covariance, 0.5))
        for end, colours in enumerate((colour_map.origin, colour_map.destination)):
            ridge = (_RIDGE * colours.covariance.diag().mean() + 1e-6) * torch.eye(len(gains))
            self.get_buffer(f"mean_{end}").copy_(colours.mean[:, None, None])
            self.get_buffer(f"whiten_{end}").copy_(matrix_power(colours.covariance + ridge, -0.5))
        self.contrast.copy_(_edge_energy(destination).clamp_min(1e-6))

    def forward(self, x_t: Tensor, t: Tensor, *latent: Tensor) -> Tensor:
        time = brownian.per_sample(t, x_t)
        centred = x_t - self.mean_0.lerp(self.mean_1, time)
        ahead = self.gains / (1 + t[:, None] * (self.gains - 1))
        with full_precision(x_t.device):
            gain = self.axes * ahead[:, None] @ self.axes.T
        whitened = mixed(self.whiten_0.lerp(self.whiten_1, t[:, None, None]), centred)
        correction = mixed(self.colour, self._output(whitened, t, latent).to(x_t.dtype))
        guess = mixed(gain, centred) + self.mean_1
        return guess.addcmul(1 - time, bend(self.curves, guess)).addcmul(self._unit(time), correction)

    def squared_error(self, guess: Tensor, x_1: Tensor, t: Tensor) -> Tensor:
        """Edges count beside values, or faint texture would cost nothing. The minimiser is the same."""
        # Of the noise, which no network can take out, most is in the edges.
        noise, error = brownian.variance(t, self.epsilon), guess - x_1
        values, edges = (((1 - t) ** 2 * size + noise).rsqrt() for size in (self.variance_1, self.contrast))
        return (values * error).square().mean() + _EDGE_WEIGHT * _edge_energy(edges * error)

    def spread(self, t: Tensor) -> Tensor:
        return self._unit(t) * self.variance_1.sqrt()

    def _unit(self, t: Tensor) -> Tensor:
        """Of the correction, as a share of the destination's colours."""
        return ((1 - t) ** 2 + brownian.variance(t, self.epsilon) / self.variance_1).sqrt()


def _edge_energy(x: Tensor) -> Tensor:
    """The mean squared difference between neighbouring pixels."""
    return sum((x.diff(dim=axis).square().sum() for axis in (2, 3)), x.new_zeros(())) / (2 * x.numel())
