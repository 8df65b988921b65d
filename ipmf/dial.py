"""The similarity dial: two changes to a model's weights, and how much of each every position takes.

Both changes are fine-tunes of the model, less the model. `loose` was trained on pairs that share little,
and `close` on copies. docs/tradeoff.md says what comes of mixing them.
"""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ipmf.errors import InputError

CHANGES = ("loose", "close")
CENTRE = 0.5
"""The position at which the weights are the model's own."""


@dataclass(frozen=True)
class Dial:
    tensors: dict[str, Tensor]
    """Each weight's change as 8-bit integers in `CHANGE.WEIGHT`, with its scale in `CHANGE.WEIGHT.unit`."""
    stops: list[list[list[float]]]
    """For each direction, rows of (similarity, amount of loose, amount of close) from 0 to 1."""

    def amounts(self, similarity: float, origin: int) -> list[float]:
        positions, *columns = zip(*self.stops[origin], strict=True)
        return [float(np.interp(similarity, positions, column)) for column in columns]

    def apply(self, weights: Mapping[str, Tensor], amounts: list[float]) -> None:
        """Add each change, scaled by its amount, to `weights` in place."""
        for change, amount in zip(CHANGES, amounts, strict=True):
            for name, weight in network_weights(weights).items():
                steps, unit = self.tensors[f"{change}.{name}"], self.tensors[f"{change}.{name}.unit"]
                weight += (amount * unit * steps).to(weight)

    def check(self, weights: Mapping[str, Tensor]) -> None:
        """Refuse a dial from a file unless its stops are valid and its tensors match `weights`."""
        wanted: dict[str, torch.Size] = {}
        for name, weight in network_weights(weights).items():
            for change in CHANGES:
                wanted |= {f"{change}.{name}": weight.shape, f"{change}.{name}.unit": torch.Size()}
        tables = [np.array(rows, float) for rows in self.stops]
        whole = len(tables) == 2 and all(
            table.shape[1:] == (3,) and np.isfinite(table).all() and (np.diff(table[:, 0]) > 0).all()
            for table in tables
        )
        if not whole or wanted != {name: tensor.shape for name, tensor in self.tensors.items()}:
            raise InputError("its similarity dial does not fit the network.")


def network_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Select the weights that are trained by gradient descent."""
    learnt = {name: each for name, each in weights.items() if ".network." in name or name.endswith(".gate")}
    return {name: each for name, each in learnt.items() if each.is_floating_point()}


def packed(change: str, tuned: Mapping[str, Tensor], base: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Quantise `tuned - base` to 8 bits, which suffice since a change is small beside the weights."""
    tensors: dict[str, Tensor] = {}
    for name, weight in network_weights(base).items():
        difference = tuned[name].cpu() - weight.cpu()
        unit = difference.abs().max().clamp_min(1e-20) / 127
        tensors |= {
            f"{change}.{name}": (difference / unit).round().to(torch.int8),
            f"{change}.{name}.unit": unit,
        }
    return tensors


def check_similarity(value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise InputError(f"similarity must be a number from 0 to 1, not {value!r}.")
