"""The last step for a table: it turns the bridge's outputs into values that the destination could hold."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from ipmf.errors import InputError
from ipmf.spaces.fields import FieldSpace
from ipmf.spaces.vectors import VectorSpace


class Correction(nn.Module):
    """Gives each column of the outputs that arrive at one side its distribution there.

    A number follows a rising, piecewise linear map, which is flat at a spike and has slope 1 past its ends.
    """

    raw: Tensor
    wanted: Tensor
    """The knots (2^k, columns) of each map. The first is repeated, and all zero is the identity."""
    biases: Tensor
    """What is added to the coordinates of a row's choices, so that each is made as often as it should be."""

    def __init__(self, raw: Tensor, wanted: Tensor, biases: Tensor) -> None:
        super().__init__()
        for name, tensor in (("raw", raw), ("wanted", wanted), ("biases", biases)):
            self.register_buffer(name, tensor)

    def forward(self, x: Tensor) -> Tensor:
        """Map the numbers `x` (n, columns)."""
        if len(self.raw) == 1:
            return x
        columns = torch.arange(x.shape[1], device=x.device)
        if torch.compiler.is_compiling() or x.requires_grad:
            return self._mapped(x, columns)
        # Most values of a sparse table lie on their column's first spike, and need no search.
        raw, wanted = self.raw[1:3].to(x), self.wanted[1:3].to(x)
        is_spike = (x >= raw[0]) & (x < raw[1]) & (wanted[0] == wanted[1])
        y, rest = wanted[0].repeat(len(x), 1), (~is_spike).nonzero(as_tuple=True)
        y[rest] = self._mapped(x[rest], rest[1])
        return y

    def _mapped(self, x: Tensor, columns: Tensor) -> Tensor:
        widths, rises = (each.diff(dim=0, append=each[-1:]) for each in (self.raw, self.wanted))
        slopes = torch.where(widths > 0, rises / widths.where(widths > 0, 1), 1)
        raw, wanted, slopes = (each.T.flatten().to(x) for each in (self.raw, self.wanted, slopes))
        knot = len(self.raw) * columns.expand_as(x)
        for power in reversed(range(len(self.raw).bit_length() - 1)):  # A binary search, which ONNX lacks.
            knot = knot + 2**power * (x >= raw[knot + 2**power])
        return wanted[knot] + slopes[knot] * (x - raw[knot])


def delivered(space: VectorSpace, correction: Correction | None, states: Tensor, side: int) -> Tensor:
    """Turn the states that arrive at `side` into valid rows. Without a correction, only keep its bounds."""
    if isinstance(space, FieldSpace):
        return space.kept(space.to_units(states, side), side)
    count = len(space.offset)
    if correction is not None and space.choices:
        states = torch.cat([states[:, :count], states[:, count:] + correction.biases.to(states)], 1)
    rows = space.to_units(states, side)
    numbers, codes = rows.flatten(1).tensor_split([count], 1)
    numbers = space.bounds[side].kept(numbers if correction is None else correction(numbers))
    return torch.cat([numbers, codes], 1) if space.choices.categories else numbers.view_as(rows)


def tensors_of(corrections: Sequence[Correction]) -> dict[str, Tensor]:
    return dict(nn.ModuleList(corrections).state_dict(prefix="correction."))


def from_tensors(tensors: Mapping[str, Tensor], space: object) -> list[Correction]:
    """Undo `tensors_of`, refusing tensors that do not fit the `space`."""
    if not any(name.startswith("correction.") for name in tensors):
        return []
    names = "raw", "wanted", "biases"
    found = [Correction(*(tensors[f"correction.{side}.{name}"] for name in names)) for side in (0, 1)]
    for each in found:
        if not (
            isinstance(space, VectorSpace)
            and len(each.raw).bit_count() == 1
            and len(each.raw) != 2
            and each.raw.shape == each.wanted.shape == (len(each.raw), len(space.offset))
            and each.biases.shape == (sum(space.choices.sizes),)
        ):
            raise InputError("its correction does not fit its columns.")
    return found
