"""Judges pictures against real ones in frozen features, after projected GANs (Sauer et al. 2021).

Each map of features has a small classifier, which sees what no moment shows, and a Fréchet distance, which
is right from the first step.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, softplus

from ipmf.gaussians import inverse_root, matrix_power
from ipmf.hardware import full_precision, laid_out

_WIDTH, _SLOPE = 64, 0.2
# The ridge, as a share of each feature's variance. With less, invisible changes would satisfy the distance.
_RIDGE = 0.4
_FORGETTING = 0.2  # The share of the outputs' running moments that each step replaces.
# The weight of the Fréchet distance relative to the heads, and of its means relative to its covariances.
_FRECHET_WEIGHT, _MEAN_WEIGHT = 2.5, 2.0


class Head(nn.Module):
    """Scores each place of one map of standardised features: high for real, and low for an output."""

    def __init__(self, shape: Sequence[int], level: int, aligned: bool) -> None:
        super().__init__()
        self.enter = nn.Conv2d(shape[0], _WIDTH, 1)
        self.position = nn.Parameter(torch.zeros(1, _WIDTH, *(shape[1:] if aligned else (1, 1))))
        self.hidden = nn.ModuleList(
            nn.Conv2d(_WIDTH, _WIDTH, 3, 2 if level + i < 3 else 1, 1) for i in (0, 1)
        )
        self.leave = nn.Conv2d(_WIDTH, 1, 1)

    def take_condition(self, size: int) -> None:
        self.given = nn.Parameter(torch.zeros(size, _WIDTH))

    def forward(self, features: Tensor, condition: Tensor | None) -> Tensor:
        """Score each position. A condition adds its own readout (Miyato and Koyama 2018)."""
        x = leaky_relu(self.enter(features) + 4 * self.position, _SLOPE)
        for layer in self.hidden:
            x = leaky_relu(layer(x), _SLOPE)
        if condition is None:
            return self.leave(x).float()
        return (self.leave(x) + (x * (condition @ self.given)[..., None, None]).sum(1, keepdim=True)).float()


class Moments(nn.Module):
    """The first two moments of one map of features: the real pictures', and the recent outputs'."""

    centre: Tensor
    spread: Tensor
    """The real features' mean and standard deviation, which standardise all others."""
    aim: Tensor
    """The real features' mean once they are standardised."""
    whiten: Tensor
    mean: Tensor
    square: Tensor
    pull: Tensor
    """The Fréchet distance's gradient at a centred feature f is `f @ pull`, and a term for the means."""

    def __init__(self, shape: Sequence[int], aligned: bool) -> None:
        super().__init__()
        size, self.pooled = shape[0], (0,) if aligned else (0, 1, 2)
        for name in ("centre", "spread"):
            self.register_buffer(name, torch.ones(size))
        for name in ("aim", "mean"):  # For aligned pictures, at each position.
            self.register_buffer(name, torch.zeros(*(shape[1:] if aligned else ()), size))
        for name in ("whiten", "square", "pull"):
            self.register_buffer(name, torch.zeros(size, size))

    def sums(self, rows: Tensor) -> list[Tensor]:
        """Return the mean of the features (n, h, w, size), and the mean of their outer products."""
        flat = rows.flatten(0, 2)
        return [rows.mean(self.pooled), flat.T @ flat / len(flat)]

    def fit(self, mean: Tensor, square: Tensor) -> None:
        """Set the real pictures' moments from the `sums` of their features before standardisation."""
        mean, square = mean.cpu().double(), square.cpu().double()
        centre = mean.reshape(-1, len(square)).mean(0)
        spread = (square.diag() - centre**2).clamp_min(0).sqrt()
        spread = spread + 0.1 * spread.mean() + 1e-3
        covariance = _covariance(mean, square) / spread.outer(spread)
        found = {
            "centre": centre,
            "spread": spread,
            "aim": (mean - centre) / spread,
            "whiten": matrix_power(covariance + _RIDGE * torch.eye(len(spread)), -0.5),
            "mean": (mean - centre) / spread,
            "square": (square - centre.outer(centre)) / spread.outer(spread),
        }
        for name, value in found.items():
            self.get_buffer(name).copy_(value.float())

    def standardised(self, features: Tensor) -> Tensor:
        shift, gain = (
            each.to(features.dtype)[:, None, None] for each in (-self.centre / self.spread, 1 / self.spread)
        )
        return laid_out(shift.addcmul(features, gain))

    def refresh(self) -> None:
        """Find the optimal map from the outputs' Gaussian to the real one, in whitened coordinates."""
        whiten, eye = self.whiten, torch.eye(len(self.whiten), device=self.whiten.device)
        covariance = whiten @ (_covariance(self.mean, self.square) + _RIDGE * eye) @ whiten
        self.pull.copy_(whiten @ (eye - inverse_root(covariance)) @ whiten)

    def loss(self, features: Tensor) -> Tensor:
        """Add outputs' standardised features to the running moments, and return a surrogate loss.

        The gradient of that loss is the Fréchet distance's.
        """
        with full_precision(features.device):
            rows = features.float().movedim(1, -1)
            with torch.no_grad():
                for running, found in zip((self.mean, self.square), self.sums(rows), strict=True):
                    running.lerp_(found, _FORGETTING)
                miss = (self.mean - self.aim)[None] @ self.whiten @ self.whiten
                slope = (rows - self.mean) @ self.pull + _MEAN_WEIGHT * miss
            return ((rows - rows.detach()) * slope).mean()


class Critic(nn.Module):
    """The critic of one direction. It is saved in a run's state, but not in a model file."""

    def __init__(self, shapes: Sequence[Sequence[int]], aligned: bool) -> None:
        """Build a head and moments for each of `shapes`, the shapes of a picture's feature maps."""
        super().__init__()
        self.heads = nn.ModuleList(Head(shape, level, aligned) for level, shape in enumerate(shapes))
        self.moments = nn.ModuleList(Moments(shape, aligned) for shape in shapes)
        self.heads.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def levels(self) -> list[Moments]:
        return list(self.moments)  # type: ignore[arg-type]

    @torch.no_grad()
    def fit(self, real: Iterable[Sequence[Tensor]]) -> None:
        """Fit the moments to the features of `real` pictures, in equal batches."""
        found = [
            [level.sums(each.float().movedim(1, -1)) for level, each in zip(self.levels, maps, strict=True)]
            for maps in real
        ]
        for level, sums in zip(self.levels, zip(*found, strict=True), strict=True):
            level.fit(*(torch.stack(parts).mean(0) for parts in zip(*sums, strict=True)))

    @property
    def running(self) -> list[Tensor]:
        """The running moments of the outputs, at every level."""
        return [each for level in self.levels for each in (level.mean, level.square)]

    def refresh(self) -> None:
        for level in self.levels:
            level.refresh()

    def pooled(self, maps: Sequence[Tensor]) -> Tensor:
        """Pool feature maps into a row for each picture: the spread and mean of each whitened feature."""
        levels = zip(self.levels, self.standardised(maps), strict=True)
        whitened = [each.float().flatten(2).mT @ level.whiten for level, each in levels]
        return torch.cat([part for each in whitened for part in torch.std_mean(each, 1, correction=0)], 1)

    def standardised(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [level.standardised(each) for level, each in zip(self.levels, maps, strict=True)]

    def scores(self, maps: Sequence[Tensor], condition: Tensor | None) -> list[Tensor]:
        return [head(each, condition) for head, each in zip(self.heads, maps, strict=True)]

    def frechet_loss(self, maps: Sequence[Tensor]) -> Tensor:
        pixels, *others = (level.loss(each) for level, each in zip(self.levels, maps, strict=True))
        return _FRECHET_WEIGHT * sum(others, pixels / 2)


def logistic_loss(scores: Sequence[Tensor], sign: int) -> Tensor:
    """Return the logistic loss of labelling the scored pictures as real (`sign` 1) or as outputs (-1)."""
    return torch.stack([softplus(-sign * each).mean() for each in scores]).mean()


def _covariance(mean: Tensor, square: Tensor) -> Tensor:
    """About each position's own mean, if `mean` has positions."""
    means = mean.reshape(-1, len(square))
    return square - means.T @ means / len(means)
