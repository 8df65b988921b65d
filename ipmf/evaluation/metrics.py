"""Metrics on batches of samples (n, ...)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ipmf.errors import InputError

_BLOCK = 2048  # Rows of a distance matrix held at once.
_ENOUGH_SAMPLES = 2048
_BATCH = 32


def transport_cost(x: Tensor, y: Tensor) -> float:
    """The mean of |x - y|^2 / 2 over pairs."""
    return float((x.double() - y.double()).square().sum()) / (2 * len(x))


def energy_distance(x: Tensor, y: Tensor) -> float:
    """Estimate E|x - y| - E|x - x'| / 2 - E|y - y'| / 2 without bias, so it may be below 0 for one law."""
    x, y = x.double().flatten(1), y.double().flatten(1)
    x, y = x - y.mean(0), y - y.mean(0)
    within = sum(_total_distance(z, z) / (len(z) * (len(z) - 1)) for z in (x, y))
    return _total_distance(x, y) / (len(x) * len(y)) - within / 2


def are_told_apart(x: Tensor, y: Tensor) -> bool:
    """Whether a row's nearest neighbour is of its own set more often than chance allows (Schilling 1986)."""
    count = min(len(x), len(y))
    rows = torch.cat([x[:count], y[:count]]).flatten(1).double()
    nearest = torch.cdist(rows, rows).fill_diagonal_(torch.inf).argmin(1)
    alike = ((nearest < count) == (torch.arange(2 * count) < count)).double().mean()
    return bool(alike > 0.5 + count**-0.5)  # That is a little over two standard errors.


def _total_distance(x: Tensor, y: Tensor) -> float:
    return sum(float(torch.cdist(block, y).sum()) for block in x.split(_BLOCK))


def mse(x: Tensor, y: Tensor) -> float:
    return 2 * transport_cost(x, y) / x[0].numel()


def ssim(x: Tensor, y: Tensor) -> float:
    """The mean SSIM of images (n, c, h, w) on [-1, 1], with Wang et al. 2004's window, cut to fit."""
    x, y = ((z.double().flatten(0, 1) + 1) / 2 for z in (x, y))
    rows, columns = map(_window, x.shape[1:])
    mean_x, mean_y, xx, yy, xy = (rows @ z @ columns.T for z in (x, y, x * x, y * y, x * y))
    squares, product = mean_x**2 + mean_y**2, mean_x * mean_y
    luminance = (2 * product + 0.01**2) / (squares + 0.01**2)
    return float((luminance * (2 * (xy - product) + 0.03**2) / (xx + yy - squares + 0.03**2)).mean())


def _window(length: int) -> Tensor:
    """Return a matrix with a row of Gaussian weights for each position at which the whole window fits."""
    radius = min(5, (length - 1) // 2)
    offsets = torch.arange(length).double() - torch.arange(radius, length - radius)[:, None]
    weights = (-0.5 * (offsets / 1.5) ** 2).exp() * (offsets.abs() <= radius)
    return weights / weights.sum(1, keepdim=True)


def cosine_distance(a: Tensor, b: Tensor) -> float:
    """The mean cosine distance between paired features (n, d). Two zero vectors are at distance 0."""
    return float((normalize(a.double()) - normalize(b.double())).square().sum(1).mean() / 2)


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """The squared Wasserstein distance between Gaussians fitted to features (n, d) and (m, d)."""
    a, b = a.double(), b.double()
    root_a, root_b = (torch.linalg.qr((z - z.mean(0)) / (len(z) - 1) ** 0.5, mode="r").R for z in (a, b))
    # The trace of the square root of the covariances' product.
    cross = torch.linalg.svdvals(root_a @ root_b.T).sum()
    total = (a.mean(0) - b.mean(0)).square().sum() + root_a.square().sum() + root_b.square().sum()
    return max(0.0, float(total - 2 * cross))


def kernel_distance(a: Tensor, b: Tensor) -> float:
    """The squared MMD under KID's cubic kernel (Binkowski et al. 2018), without bias."""
    a, b = a.double(), b.double()

    def total(x: Tensor, y: Tensor) -> float:
        return sum(float((block @ y.T / x.shape[1] + 1).pow(3).sum()) for block in x.split(_BLOCK))

    def within(z: Tensor) -> float:
        return (total(z, z) - float((z.square().mean(1) + 1).pow(3).sum())) / (len(z) * (len(z) - 1))

    return within(a) + within(b) - 2 * total(a, b) / (len(a) * len(b))


def small_sample_warnings(count: int) -> list[str]:
    warning = (
        f"With only {count:,} samples, the Fréchet distance is biased upwards and both distances are noisy. "
        "Read them against the floor, and compare only metrics taken on as many samples."
    )
    return [warning] if count < _ENOUGH_SAMPLES else []


@dataclass(frozen=True)
class Features:
    name: str
    """The prefix of the name of every metric taken in these features."""
    embed: Callable[[Tensor], Tensor]

    @torch.no_grad()
    def __call__(self, states: Tensor) -> Tensor:
        """Map states (n, ...) to features (n, d), returned on the CPU."""
        parts = []
        for batch in states.split(_BATCH):
            part = self.embed(batch)
            is_matrix = isinstance(part, Tensor) and part.ndim == 2 and len(part) == len(batch)
            if not (is_matrix and part.isfinite().all()):
                raise InputError(
                    f"The features {self.name} must map n images to a finite tensor of shape (n, d)."
                )
            parts.append(part.float().cpu())
        return torch.cat(parts)


DISTANCES = {"frechet": frechet_distance, "kernel": kernel_distance}
