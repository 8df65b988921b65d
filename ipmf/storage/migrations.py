"""Brings what an earlier format holds into today's."""

from typing import Any

import torch
from torch import Tensor

from ipmf.model import DIRECTIONS
from ipmf.settings import DEFAULTS, RETIRED

Tensors = dict[str, Tensor]


def weights(version: int, components: list[int], tensors: Tensors) -> Tensors:
    """In format 1 a potential served in place of its network. That is a closed gate, and no calibration."""
    tensors = dict(tensors)
    for direction, count in zip(DIRECTIONS, components, strict=True):
        if version == 1 and count:
            tensors[f"{direction}.gate"] = torch.zeros(())
            tensors |= {
                name: 0 * each for name, each in tensors.items() if name.startswith(f"{direction}.tilt.")
            }
    return tensors


def settings(saved: dict[str, Any]) -> dict[str, Any]:
    """Settings that format 3 added get their defaults. A retired one stays only where it was in use."""
    return {name: DEFAULTS[name] for name in ("encoder", "weight_decay", "average_length")} | {
        name: value for name, value in saved.items() if value or name not in RETIRED
    }


def progress(version: int, components: list[int], saved: dict[str, Any]) -> dict[str, Any]:
    """A phase that was under way beside such a potential begins again, since its network has a new job."""
    kept = {name: value for name, value in saved.items() if name != "judging_seconds"}
    return kept | ({"pool": 0, "step": 0} if version == 1 and any(components) else {})


def incomparable(version: int, before: dict[str, Any], after: dict[str, Any]) -> set[str]:
    """An init model's checksum was taken before its potentials were migrated."""
    return {"init"} & before.keys() & after.keys() if version == 1 and before.get("potential") else set()
