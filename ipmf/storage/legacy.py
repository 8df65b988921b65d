"""All that only files of formats 1 and 2 need: their migrations, their photo models and their dial."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ipmf.core.reference import as_column
from ipmf.errors import InputError
from ipmf.hardware import full_precision
from ipmf.model import DIRECTIONS, Model, network_weights
from ipmf.nn.endpoint import Endpoint, Moments
from ipmf.nn.grids import SEGMENTS, bend, mixed
from ipmf.settings import DEFAULTS, RETIRED

_CHANGES = ("loose", "close")

Tensors = dict[str, Tensor]


def weights(version: int, components: list[int], tensors: Tensors) -> Tensors:
    """Migrate weights. A format 1 potential replaced its network, so zero the gate and the calibration."""
    tensors = dict(tensors)
    for direction, count in zip(DIRECTIONS, components, strict=True):
        if version == 1 and count:
            tensors[f"{direction}.gate"] = torch.zeros(())
            drift = f"{direction}.tilt."  # The stored name of the linear drift.
            tensors |= {name: 0 * each for name, each in tensors.items() if name.startswith(drift)}
    return tensors


def settings(saved: dict[str, Any]) -> dict[str, Any]:
    """Give the settings that format 3 added their defaults, and drop retired ones that were not in use."""
    added = "encoder", "smooth", "dial", "weight_decay", "average_length"
    kept = {name: value for name, value in saved.items() if value or name not in RETIRED}
    return {name: DEFAULTS[name] for name in added} | kept


def progress(version: int, components: list[int], saved: dict[str, Any]) -> dict[str, Any]:
    """Migrate progress. With a format 1 potential the phase restarts, since the network has a new job."""
    kept = {name: value for name, value in saved.items() if name != "judging_seconds"}
    return kept | ({"pool": 0, "step": 0} if version == 1 and any(components) else {})


def incomparable(version: int, before: dict[str, Any], after: dict[str, Any]) -> set[str]:
    """Name the settings not to compare: a format 1 `init` checksum predates its potentials' migration."""
    return {"init"} & before.keys() & after.keys() if version == 1 and before.get("potential") else set()


def run_description(description: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    """Migrate a run's description. `names` are the fingerprints of its columns' names and its labels."""
    defaults = {name: each for name, each in description["defaults"].items() if name not in RETIRED}
    if description["format_version"] >= 3:
        return description
    defaults |= {"smooth": False, "dial": False}
    return description | {"fingerprints": description["fingerprints"] | names, "defaults": defaults}


class ColourEndpoint(Endpoint):
    """A photo model of format 2, in which `network` corrects a straight move along the colour map.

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


@dataclass(frozen=True)
class WeightDial:
    """The dial of formats 1 and 2, which adds a blend of two fine-tunes' changes to a model's weights."""

    tensors: dict[str, Tensor]
    """Each weight's change as 8-bit integers in `CHANGE.WEIGHT`, with its scale in `CHANGE.WEIGHT.unit`."""
    stops: list[list[list[float]]]
    """For each direction, rows of (similarity, amount of loose, amount of close) from 0 to 1."""

    def __call__(self, model: Model, similarity: float, origin: int) -> Model:
        blend = replace(model, directions=copy.deepcopy(model.directions), legacy_dial=None)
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
