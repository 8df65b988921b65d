"""Principal components, for photographs whose subject has a fixed place."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from ipmf import gaussians
from ipmf.encoders.base import Encoder
from ipmf.spaces.marginal import Marginal

_GRID = 32  # Components are smooth: they interpolate a grid with at most this side.
_MOST_MAPPED, _PICTURES_PER_MAPPED = 512, 8
_MOST_PICTURES = 8192  # The most pictures drawn from a side for the fit.


class PrincipalComponents(Encoder):
    """The bridge moves the leading components, and the Gaussian optimal map the next few hundred.

    The rest of a picture is carried through. The components are orthonormal, so they keep distances.
    """

    name, summary = "pca", "{size} principal components"

    rows: Tensor
    columns: Tensor
    centre: Tensor
    axes: Tensor
    """The principal axes, (components, numbers on the grid). Those that the bridge moves come first."""
    gains: Tensor
    shifts: Tensor
    """Each direction's map changes the later components u by `u @ gain + shift`."""

    def __init__(self, shape: tuple[int, ...], size: int, scale: float) -> None:
        super().__init__(shape, size, scale)
        self.grid = _grid(shape)
        numbers = math.prod(self.grid)
        mapped = max(0, min(_MOST_MAPPED, numbers) - size)
        buffers = {
            "rows": (shape[1], self.grid[1]),
            "columns": (shape[2], self.grid[2]),
            "centre": (numbers,),
            "axes": (size + mapped, numbers),
            "gains": (2, mapped, mapped),
            "shifts": (2, mapped),
        }
        for name, sizes in buffers.items():
            self.register_buffer(name, torch.zeros(sizes))

    @staticmethod
    def most_coordinates(shape: tuple[int, ...]) -> int:
        return math.prod(_grid(shape))

    def fit(self, sides: Sequence[Marginal], inherited: bool = False, guided: bool = False) -> None:
        for basis in (self.rows, self.columns):
            basis.copy_(_smooth_basis(*basis.shape))
        ends = [torch.cat([*map(self._on_grid, side.batches(_MOST_PICTURES))]) for side in sides]
        if not inherited:
            self._fit_axes(ends)
        self._fit_maps(ends)

    def _fit_axes(self, ends: list[Tensor]) -> None:
        self.centre.copy_((ends[0].mean(0) + ends[1].mean(0)) / 2)
        pooled = torch.cat(ends) - self.centre
        # Rows of zeros let few pictures give as many orthonormal axes as are asked for.
        pooled = pad(pooled, (0, 0, 0, max(0, len(self.axes) - len(pooled))))
        self.axes.copy_(torch.svd_lowrank(pooled, len(self.axes))[2].T)

    def _fit_maps(self, ends: list[Tensor]) -> None:
        self.gains.zero_()
        self.shifts.zero_()
        count = min(self.shifts.shape[1], min(map(len, ends)) // _PICTURES_PER_MAPPED)
        later = [((end - self.centre) @ self.axes[self.size :][:count].T).double() for end in ends]
        means = [each.mean(0) for each in later]
        for origin in (0, 1) if count else ():
            own, other = (gaussians.shrunk_covariance(later[s] - means[s]) for s in (origin, 1 - origin))
            gain = gaussians.gain(own, other)
            self.gains[origin, :count, :count] = gain - torch.eye(count)
            self.shifts[origin, :count] = means[1 - origin] - means[origin] @ gain

    def encode(self, x: Tensor) -> Tensor:
        return (self._on_grid(x) - self.centre) @ self.axes[: self.size].T / self.scale

    def decode(self, z: Tensor, x: Tensor, origin: int, t: float = 1.0) -> Tensor:
        own = (self._on_grid(x) - self.centre) @ self.axes.T
        leading = z * self.scale - own[:, : self.size]
        later = t * (own[:, self.size :] @ self.gains[origin] + self.shifts[origin])
        change = (torch.cat([leading, later], 1) @ self.axes).unflatten(1, self.grid)
        return x + self.rows @ change @ self.columns.T

    def _on_grid(self, x: Tensor) -> Tensor:
        return (self.rows.T @ x @ self.columns).flatten(1)


def _grid(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[0], min(_GRID, shape[1]), min(_GRID, shape[2])


def _smooth_basis(length: int, count: int) -> Tensor:
    """Orthonormal columns (length, count) that span the cubic interpolations of `count` values."""
    return torch.linalg.qr(interpolate(torch.eye(count)[None, None], (length, count), mode="bicubic")[0, 0]).Q
