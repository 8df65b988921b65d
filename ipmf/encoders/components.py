"""Principal components, for wide tables, and for pictures and other grids whose subject has a fixed place."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ipmf import gaussians
from ipmf.data.marginal import Marginal
from ipmf.encoders.base import Encoder

_GRID = 1024  # Components are smooth: they interpolate a grid with at most so many points.
_BASES = ("rows", "columns", "layers")  # The buffers that hold that interpolation along each axis.
_MOST_MAPPED, _SAMPLES_PER_MAPPED = 512, 8
_LEAST_KEPT = 0.5  # An axis holds for other samples if they have this share of the variance along it.
_REPEAT, _MOST_COMPARED = 0.3, 4096  # Rows repeat within this share of their length; so many are compared.
_MOST_SAMPLES, _MOST_VALUES = 8192, 2**24  # The most that is drawn from a side for the fit.


class PrincipalComponents(Encoder):
    """The bridge moves the leading components, and the Gaussian optimal map the next few hundred.

    The residual passes through unchanged. The components are orthonormal, so they keep distances.
    """

    name, summary = "pca", "{size} principal components"

    centre: Tensor
    axes: Tensor
    """The principal axes, (components, numbers on the grid). Those that the bridge moves come first."""
    gains: Tensor
    shifts: Tensor
    """Each direction's map changes the later components u by `u @ gain + shift`."""
    scatters: Tensor
    """For a table, each direction's `scatter`."""

    def __init__(self, shape: tuple[int, ...], size: int, scale: float) -> None:
        super().__init__(shape, size, scale)
        self.grid = _grid(shape)
        numbers = math.prod(self.grid)
        mapped = max(0, min(_MOST_MAPPED, numbers) - size)
        self.is_smooth = len(shape) > 1
        bases = zip(_BASES, zip(shape[1:], self.grid[1:], strict=True), strict=False)
        buffers = {
            **dict(bases),
            "centre": (numbers,),
            "axes": (size + mapped, numbers),
            "gains": (2, mapped, mapped),
            "shifts": (2, mapped),
            **({} if self.is_smooth else {"scatters": (2, numbers)}),
        }
        for name, sizes in buffers.items():
            self.register_buffer(name, torch.zeros(sizes))

    @staticmethod
    def most_latents(shape: tuple[int, ...]) -> int:
        return math.prod(_grid(shape))

    def fit(self, sides: Sequence[Marginal], inherited: bool = False, guided: bool = False) -> None:
        for basis in self._bases:
            basis.copy_(_smooth_basis(*basis.shape))
        most = min(_MOST_SAMPLES, _MOST_VALUES // len(self.centre))
        ends = [torch.cat([*map(self._on_grid, side.batches(most))]) for side in sides]
        if not inherited:
            self._fit_axes(ends)
        self._fit_maps(ends)
        if not self.is_smooth:
            self._fit_scatters(ends)

    def _fit_axes(self, ends: list[Tensor]) -> None:
        self.centre.copy_((ends[0].mean(0) + ends[1].mean(0)) / 2)
        within = torch.cat([end - end.mean(0) for end in ends])
        within = _without_repeats(within) if len(within) <= _MOST_COMPARED else within
        if len(within) >= len(self.centre):
            self.axes.copy_(
                torch.svd_lowrank(torch.cat(ends).sub_(self.centre), len(self.axes), niter=1)[2].T
            )
            return
        # So few samples span only a part of the space, and axes within it would tell who they are.
        shift = ends[1].mean(0) - ends[0].mean(0)
        found = [shift[None] + 1e-12, _general_axes(within), torch.randn(self.axes.shape)]
        self.axes.copy_(torch.linalg.qr(torch.cat(found)[: len(self.axes)].T).Q.T)

    def _fit_maps(self, ends: list[Tensor]) -> None:
        self.gains.zero_()
        self.shifts.zero_()
        count = min(self.shifts.shape[1], min(map(len, ends)) // _SAMPLES_PER_MAPPED)
        later = [((end - self.centre) @ self.axes[self.size :][:count].T).double() for end in ends]
        means = [each.mean(0) for each in later]
        for origin in (0, 1) if count else ():
            own, other = (gaussians.shrunk_covariance(later[s] - means[s]) for s in (origin, 1 - origin))
            gain = gaussians.gain(own, other)
            self.gains[origin, :count, :count] = gain - torch.eye(count)
            self.shifts[origin, :count] = means[1 - origin] - means[origin] @ gain

    def _fit_scatters(self, ends: list[Tensor]) -> None:
        """Fit noise that supplies the variance a column lacks because of ties, such as a gene's zeros."""
        leading = self.axes[: self.size]
        variances = [(end - end @ leading.T @ leading).var(0, correction=0) for end in ends]
        for origin, end in enumerate(ends):
            tied = (end == end.median(0).values).float().mean(0) - 1 / len(end)
            lacking = (variances[1 - origin] - variances[origin]).clamp_min(0)
            self.scatters[origin] = (tied.clamp_min(0) * lacking).sqrt()

    @property
    def _bases(self) -> list[Tensor]:
        return [getattr(self, name) for name in _BASES[: len(self.shape) - 1]]

    def scatter(self, origin: int) -> Tensor | None:
        return None if self.is_smooth else self.scatters[origin]

    def encode(self, x: Tensor) -> Tensor:
        return (self._on_grid(x) - self.centre) @ self.axes[: self.size].T / self.scale

    def decode(self, z: Tensor, x: Tensor, origin: int, t: float = 1.0) -> Tensor:
        own = (self._on_grid(x) - self.centre) @ self.axes.T
        leading = z * self.scale - own[:, : self.size]
        later = t * (own[:, self.size :] @ self.gains[origin] + self.shifts[origin])
        change = (torch.cat([leading, later], 1) @ self.axes).unflatten(1, self.grid)
        return x + _along_axes(change, [basis.T for basis in self._bases])

    def _on_grid(self, x: Tensor) -> Tensor:
        return _along_axes(x, self._bases).flatten(1)


def _without_repeats(rows: Tensor) -> Tensor:
    """Drop each centred row that nearly repeats an earlier one, as a second measurement of a subject does."""
    near = torch.cdist(rows, rows) <= _REPEAT * rows.norm(dim=1).median()
    return rows[~near.tril(-1).any(1)]


def _general_axes(rows: Tensor) -> Tensor:
    """Return as many of the centred rows' leading principal axes as hold for rows that they have not seen."""
    held, fitted = rows[torch.randperm(len(rows))].tensor_split([len(rows) // 4 + 1])
    if not len(fitted):
        return rows[:0]
    _, values, axes = torch.linalg.svd(fitted, full_matrices=False)
    kept = (held @ axes.T).square().mean(0) > _LEAST_KEPT * values**2 / len(fitted)
    return torch.linalg.svd(rows, full_matrices=False).Vh[: int((kept & (values > 1e-4 * values[0])).sum())]


def _along_axes(x: Tensor, matrices: list[Tensor]) -> Tensor:
    """Multiply each axis of the grid of `x` (n, c, *grid) by its matrix."""
    for matrix in matrices:
        x = x.movedim(2, -1) @ matrix
    return x


def _grid(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[0], *(min(round(_GRID ** (1 / (len(shape) - 1))), side) for side in shape[1:])


def _smooth_basis(length: int, count: int) -> Tensor:
    """Orthonormal columns (length, count) that span the cubic interpolations of `count` values."""
    return torch.linalg.qr(interpolate(torch.eye(count)[None, None], (length, count), mode="bicubic")[0, 0]).Q
