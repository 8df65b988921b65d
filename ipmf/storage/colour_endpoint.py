"""Runs the photo models of format 2, whose network corrects a closed-form map of the colours."""

from typing import Any

import torch
from torch import Tensor, nn

from ipmf.colours import SEGMENTS, bend, mixed
from ipmf.core.reference import as_column
from ipmf.hardware import full_precision
from ipmf.nn.endpoint import Endpoint, Moments


class ColourEndpoint(Endpoint):
    """Predicts X_1 from X_t as if every pixel moved straight along the colour map, corrected by `network`.

    The map's linear part is symmetric, with eigenvectors `axes` and eigenvalues `gains`. Nothing depends on
    the position, so a picture may have any size.
    """

    axes: Tensor
    gains: Tensor
    whiten_0: Tensor
    whiten_1: Tensor
    colour: Tensor
    curves: Tensor
    contrast: Tensor

    def __init__(self, network: nn.Module, origin: Moments, *rest: Any) -> None:
        super().__init__(network, origin, *rest)
        size = len(origin.mean)
        for name in ("axes", "whiten_0", "whiten_1", "colour"):
            self.register_buffer(name, torch.eye(size))
        self.register_buffer("gains", torch.ones(size))
        self.register_buffer("curves", torch.zeros(2, size, SEGMENTS + 1))
        self.register_buffer("contrast", torch.ones(()))
        self.mean_0, self.mean_1 = torch.zeros(size, 1, 1), torch.zeros(size, 1, 1)

    def forward(self, x_t: Tensor, t: Tensor, *latent: Tensor, condition: Tensor | None = None) -> Tensor:
        time = as_column(t, x_t)
        centred = x_t - self.mean_0.lerp(self.mean_1, time)
        ahead = self.gains / (1 + t[:, None] * (self.gains - 1))
        with full_precision(x_t.device):
            gain = self.axes * ahead[:, None] @ self.axes.T
        whitened = mixed(self.whiten_0.lerp(self.whiten_1, t[:, None, None]), centred)
        correction = mixed(self.colour, self._output(whitened, t, latent, condition).to(x_t.dtype))
        guess = mixed(gain, centred) + self.mean_1
        return guess.addcmul(1 - time, bend(self.curves, guess)).addcmul(self._unit(time), correction)

    def _unit(self, t: Tensor) -> Tensor:
        """The scale of the correction, as a share of the spread of the destination's colours."""
        return ((1 - t) ** 2 + self.reference.variance(t) / self.variance_1).sqrt()
