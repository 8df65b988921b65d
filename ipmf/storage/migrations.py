"""Converts the contents of earlier file formats to the current one."""

from typing import Any

import torch
from torch import Tensor

from ipmf.model import DIRECTIONS
from ipmf.settings import DEFAULTS, RETIRED

Tensors = dict[str, Tensor]


def weights(version: int, components: list[int], tensors: Tensors) -> Tensors:
    """Migrate weights. A format 1 potential replaced its network, so zero the gate and the calibration."""
    tensors = dict(tensors)
    for direction, count in zip(DIRECTIONS, components, strict=True):
        if version == 1 and count:
            tensors[f"{direction}.gate"] = torch.zeros(())
            tensors |= {
                name: 0 * each for name, each in tensors.items() if name.startswith(f"{direction}.tilt.")
            }
    return tensors


def settings(saved: dict[str, Any]) -> dict[str, Any]:
    """Give the settings that format 3 added their defaults, and drop retired ones that were not in use."""
    added = "encoder", "smooth", "dial", "weight_decay", "average_length"
    return {name: DEFAULTS[name] for name in added} | {
        name: value for name, value in saved.items() if value or name not in RETIRED
    }


def progress(version: int, components: list[int], saved: dict[str, Any]) -> dict[str, Any]:
    """Migrate progress. With a format 1 potential the phase restarts, since the network has a new job."""
    kept = {name: value for name, value in saved.items() if name != "judging_seconds"}
    return kept | ({"pool": 0, "step": 0} if version == 1 and any(components) else {})


def incomparable(version: int, before: dict[str, Any], after: dict[str, Any]) -> set[str]:
    """Name the settings not to compare: a format 1 `init` checksum predates its potentials' migration."""
    return {"init"} & before.keys() & after.keys() if version == 1 and before.get("potential") else set()
