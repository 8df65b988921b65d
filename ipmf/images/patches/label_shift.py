"""A colour map between sides that show the same things in different shares, such as tissue and glass.

Matching the histograms would tint the glass, to make up for tissue that one side lacks. Here each side's
colours are a mixture of Gaussians, whose weights may shift. The map is a normalising flow, fitted so that
each side's mapped colours are likely under the other side's mixture.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ipmf.images.colours import flat_curves
from ipmf.noise import generator

_COMPONENTS, _EM_ROUNDS = 16, 30
_SEGMENTS, _ROUGHNESS = 8, 0.1  # Of a tone curve, and the penalty on changes of its log slope.
_RANGE = torch.tensor([0.01, 0.99])
_BATCH, _RATE = 512, 0.02
_BLUR = 0.015  # Noise on all colours. It starts ten times as large, so that distant clusters attract.


class _Mixture(nn.Module):
    """A mixture of Gaussians, fitted to `colours` (n, c) by EM. Only its weights can be trained further."""

    def __init__(self, colours: Tensor) -> None:
        super().__init__()
        shares = (-torch.cdist(colours, _drawn(colours, _COMPONENTS)) / _BLUR).softmax(1)
        for _ in range(_EM_ROUNDS):
            masses = shares.sum(0) + 1e-6
            self.weights, self.means = masses / len(colours), shares.T @ colours / masses[:, None]
            centred = colours - self.means[:, None]
            covariances = (centred.mT * (shares / masses).T[:, None]) @ centred
            self.variances, self.axes = torch.linalg.eigh(covariances)
            shares = (self._log_densities(colours, _BLUR / 4) + self.weights.log()).softmax(1)
        self.logits = nn.Parameter(self.weights.log())

    def forward(self, colours: Tensor, blur: float) -> Tensor:
        """Return the mean negative log likelihood, plus the KL divergence of the weights' shift."""
        shifted = self.logits.log_softmax(0)
        likelihood = (self._log_densities(colours, blur) + shifted).logsumexp(1).mean()
        return self.weights @ (self.weights.log() - shifted) - likelihood

    def _log_densities(self, colours: Tensor, blur: float) -> Tensor:
        variances = self.variances[:, None].clamp_min(0) + blur**2
        along_axes = (colours - self.means[:, None]) @ self.axes
        return -(along_axes.square() / variances + variances.log()).sum(2).T / 2


class _Flow(nn.Module):
    """A matrix, and then a rising curve for each channel. Both ways also return their log determinants."""

    def __init__(self, origin: Tensor, destination: Tensor) -> None:
        """Start from the map between the channels' ranges, which hardly depend on the shares."""
        super().__init__()
        (low, high), (new_low, new_high) = (
            each.quantile(_RANGE, 0)[..., None] for each in (origin, destination)
        )
        slopes, channels = (new_high - new_low + _BLUR) / (high - low + _BLUR), origin.shape[1]
        self.log_gain = nn.Parameter(torch.zeros(channels, channels))
        self.log_slopes = nn.Parameter(slopes.log().repeat(1, _SEGMENTS))
        self.tops = nn.Parameter(new_high + slopes * (1 - high))
        self.knots = torch.linspace(-1, 1, _SEGMENTS + 1).repeat(channels, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        y, log_slopes = _interpolated(x @ self.log_gain.matrix_exp().T, self.knots, self._heights())
        return y, log_slopes + self.log_gain.trace()

    def inverse(self, y: Tensor) -> tuple[Tensor, Tensor]:
        x, log_slopes = _interpolated(y, self._heights(), self.knots)
        return x @ (-self.log_gain).matrix_exp().T, log_slopes - self.log_gain.trace()

    @torch.no_grad()
    def parts(self) -> list[Tensor]:
        values = flat_curves(len(self.knots))[0]
        bends = _interpolated(values.T, self.knots, self._heights())[0].T - values
        return [self.log_gain.matrix_exp(), torch.zeros(len(values)), torch.stack([values, bends])]

    def _heights(self) -> Tensor:
        drops = self.log_slopes.exp() * self.knots.diff()
        return self.tops - pad(drops.cumsum(1), (1, 0)).flip(1)


@torch.enable_grad()
def shifted_colour_map(origin: Tensor, destination: Tensor, steps: int) -> list[Tensor]:
    """Fit the gain, shift and curves that take the colours `origin` (n, c) to `destination` (m, c)."""
    flow, mixtures = _Flow(origin, destination), nn.ModuleList(map(_Mixture, (destination, origin)))
    optimiser = torch.optim.Adam([*flow.parameters(), *mixtures.parameters()])
    for step in range(steps):
        left = 1 - step / steps
        optimiser.param_groups[0]["lr"], blur = _RATE * left, _BLUR * 10 ** max(0, 2 * left - 1)
        loss = _ROUGHNESS * flow.log_slopes.diff().square().sum()
        for way, side, mixture in zip(
            (flow.forward, flow.inverse), (origin, destination), mixtures, strict=True
        ):
            noise = torch.randn(_BATCH, side.shape[1], generator=generator())
            mapped, log_determinants = way(_drawn(side, _BATCH) + blur * noise)
            loss = loss + mixture(mapped, blur) - log_determinants.mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return flow.parts()


def _interpolated(x: Tensor, knots: Tensor, heights: Tensor) -> tuple[Tensor, Tensor]:
    """Apply each channel's piecewise linear curve to `x` (n, c). Also return each row's summed log slopes."""
    segments = (torch.searchsorted(knots, x.T.contiguous()) - 1).clamp(0, _SEGMENTS - 1)
    slopes = (heights.diff() / knots.diff()).gather(1, segments)
    return (heights.gather(1, segments) + slopes * (x.T - knots.gather(1, segments))).T, slopes.log().sum(0)


def _drawn(rows: Tensor, count: int) -> Tensor:
    return rows[torch.randint(len(rows), (count,), generator=generator())]
