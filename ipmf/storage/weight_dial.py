"""The dial of formats 1 and 2, which adds a blend of two fine-tunes' changes to a model's weights."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ipmf.errors import InputError
from ipmf.model import Model, network_weights

_CHANGES = ("loose", "close")


@dataclass(frozen=True)
class WeightDial:
    tensors: dict[str, Tensor]
    """Each weight's change as 8-bit integers in `CHANGE.WEIGHT`, with its scale in `CHANGE.WEIGHT.unit`."""
    stops: list[list[list[float]]]
    """For each direction, rows of (similarity, amount of loose, amount of close) from 0 to 1."""

    def __call__(self, model: Model, similarity: float, origin: int) -> Model:
        blend = replace(model, directions=copy.deepcopy(model.directions), own_dial=None)
        positions, *columns = zip(*self.stops[origin], strict=True)
        for change, column in zip(_CHANGES, columns, strict=True):
            amount = float(np.interp(similarity, positions, column))
            for name, weight in network_weights(blend.weights()).items():
                steps, unit = self.tensors[f"{change}.{name}"], self.tensors[f"{change}.{name}.unit"]
                weight += (amount * unit * steps).to(weight)
        return blend

    def check(self, weights: Mapping[str, Tensor]) -> None:
        """Refuse a dial from a file unless its stops are valid and its tensors match `weights`."""
        wanted: dict[str, torch.Size] = {}
        for name, weight in network_weights(weights).items():
            for change in _CHANGES:
                wanted |= {f"{change}.{name}": weight.shape, f"{change}.{name}.unit": torch.Size()}
        tables = [np.array(rows, float) for rows in self.stops]
        whole = len(tables) == 2 and all(
            table.shape[1:] == (3,) and np.isfinite(table).all() and (np.diff(table[:, 0]) > 0).all()
            for table in tables
        )
        if not whole or wanted != {name: tensor.shape for name, tensor in self.tensors.items()}:
            raise InputError("its similarity dial does not fit the network.")
