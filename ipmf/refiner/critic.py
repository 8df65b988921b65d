"""Judges pictures against real ones in frozen features, after projected GANs (Sauer et al. 2021).

Each map of features has a small classifier, which sees what no moment shows, and a Fréchet distance, which
is right from the first step.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, softplus

from ipmf.gaussians import matrix_power
from ipmf.hardware import full_precision, laid_out

_WIDTH, _SLOPE = 64, 0.2
_RIDGE = 0.4  # Of each feature's variance. With less, outputs satisfy it by changes that no one sees.
_FORGETTING = 0.1  # Of the outputs' running moments, at each step.
_FRECHET_WEIGHT, _MEAN_WEIGHT = 2.5, 2.0  # Beside the heads; and of its means, beside its covariances.
_LEAST_REACH = 0.25  # From the base's mean to the aim, in whitened features.
_LEAST_OVERSHOOT, _MOST_OVERSHOOT = 0.25, 3.0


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
        """A condition adds its own readout (Miyato and Koyama 2018)."""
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
    """The mean that outputs are drawn to."""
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
        """The mean of features (n, h, w, size), and of their outer products."""
        flat = rows.flatten(0, 2)
        return [rows.mean(self.pooled), flat.T @ flat / len(flat)]

    def fit(self, mean: Tensor, square: Tensor) -> None:
        """From the `sums` of the real features as they come."""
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
        return laid_out((features - self.centre[:, None, None]) / self.spread[:, None, None])

    def refresh(self) -> None:
        """Find the optimal map from the outputs' Gaussian to the real one, where that is white."""
        whiten, eye = self.whiten.cpu(), torch.eye(len(self.whiten))
        covariance = whiten @ (_covariance(self.mean, self.square).cpu() + _RIDGE * eye) @ whiten
        self.pull.copy_(whiten @ (eye - matrix_power(covariance, -0.5)) @ whiten)

    def loss(self, features: Tensor) -> Tensor:
        """Takes in the standardised features of some outputs. Its gradient is the Fréchet distance's."""
        with full_precision(features.device):
            rows = features.float().movedim(1, -1)
            with torch.no_grad():
                for running, found in zip((self.mean, self.square), self.sums(rows), strict=True):
                    running.lerp_(found, _FORGETTING)
                miss = (self.mean - self.aim)[None] @ self.whiten @ self.whiten
                slope = (rows - self.mean) @ self.pull + _MEAN_WEIGHT * miss
            return ((rows - rows.detach()) * slope).mean()


class Critic(nn.Module):
    """For one direction. A run's state holds it, and a model file does not."""

    def __init__(self, shapes: Sequence[Sequence[int]], aligned: bool) -> None:
        """`shapes` are those of a picture's maps of features."""
        super().__init__()
        self.heads = nn.ModuleList(Head(shape, level, aligned) for level, shape in enumerate(shapes))
        self.moments = nn.ModuleList(Moments(shape, aligned) for shape in shapes)
        self.heads.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def levels(self) -> list[Moments]:
        return list(self.moments)  # type: ignore[arg-type]

    @torch.no_grad()
    def fit(
        self, real: Iterable[Sequence[Tensor]], base: Iterable[Sequence[Tensor]], boldness: float
    ) -> None:
        """From the features of equal batches: of real pictures, and of those that are to be refined.

        A short run falls short of the real mean, and the more so the fainter the gap. So it aims past that
        mean, by a multiple of the gap that is `boldness` times the usual.
        """
        gaps, squared = [], 0.0
        for level, of_real, (mean, _) in zip(self.levels, self._sums(real), self._sums(base), strict=True):
            level.fit(*of_real)
            gaps.append(level.aim - (mean - level.centre) / level.spread)
            squared += float((gaps[-1] @ level.whiten).square().mean())
        overshoot = min(_MOST_OVERSHOOT, max(_LEAST_OVERSHOOT, _LEAST_REACH / (squared + 1e-12) ** 0.5 - 1))
        for level, gap in zip(self.levels, gaps, strict=True):
            level.aim += boldness * overshoot * gap

    def _sums(self, batches: Iterable[Sequence[Tensor]]) -> list[list[Tensor]]:
        """Each level's, averaged over the batches."""
        found = [
            [level.sums(each.movedim(1, -1)) for level, each in zip(self.levels, maps, strict=True)]
            for maps in batches
        ]
        return [
            [torch.stack(parts).mean(0) for parts in zip(*level, strict=True)]
            for level in zip(*found, strict=True)
        ]

    @property
    def running(self) -> list[Tensor]:
        """What it gathers from the outputs that it sees."""
        return [each for level in self.levels for each in (level.mean, level.square)]

    def refresh(self) -> None:
        for level in self.levels:
            level.refresh()

    def pooled(self, maps: Sequence[Tensor]) -> Tensor:
        """A row for each picture: the mean and the spread of each whitened feature."""
        levels = zip(self.levels, self.standardised(maps), strict=True)
        whitened = [each.flatten(2).mT @ level.whiten for level, each in levels]
        return torch.cat([part for each in whitened for part in torch.std_mean(each, 1, correction=0)], 1)

    def standardised(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [level.standardised(each) for level, each in zip(self.levels, maps, strict=True)]

    def scores(self, maps: Sequence[Tensor], condition: Tensor | None) -> list[Tensor]:
        return [head(each, condition) for head, each in zip(self.heads, maps, strict=True)]

    def frechet_loss(self, maps: Sequence[Tensor]) -> Tensor:
        pixels, *others = (level.loss(each) for level, each in zip(self.levels, maps, strict=True))
        return _FRECHET_WEIGHT * sum(others, pixels / 2)


def logistic_loss(scores: Sequence[Tensor], sign: int) -> Tensor:
    """Of taking the scored pictures for real ones, or with `sign` -1 for outputs."""
    return torch.stack([softplus(-sign * each).mean() for each in scores]).mean()


def _covariance(mean: Tensor, square: Tensor) -> Tensor:
    """About each position's own mean, if `mean` has positions."""
    means = mean.reshape(-1, len(square))
    return square - means.T @ means / len(means)
