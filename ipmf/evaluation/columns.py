"""Compares each column of a table's outputs with the destination's, by the Kolmogorov-Smirnov distance."""

import math
from typing import Any

import numpy as np
from scipy.stats import ks_2samp
from torch import Tensor

from ipmf.spaces.vectors import VectorSpace

_FALSE_ALARMS = 0.01  # The chance of a warning about some column, for a true sample.
_NAMED = 3


def compare_columns(space: VectorSpace, outputs: Tensor, real: Tensor, side: int) -> dict[str, Any]:
    """Compare each column of the states `outputs`, once kept within the bounds of `side`, with `real`."""
    values, outside = space.decode(outputs, side), np.zeros(len(space.names))
    if space.bounds and not (space.from_noise and side == 0):
        outputs, outside = (
            space.encode(space.bounds[side].kept(values), side),
            space.bounds[side].outside(values),
        )
    distances = ks_2samp(outputs.flatten(1).numpy(), real.flatten(1).numpy(), method="asymp").statistic
    chance = math.sqrt(math.log(2 * len(distances) / _FALSE_ALARMS) / 2 * (1 / len(outputs) + 1 / len(real)))
    return {
        "names": space.names,
        "distances": distances.tolist(),
        "chance": chance,
        "outside": outside.tolist(),
    }


def describe_columns(found: dict[str, Any], direction: str) -> tuple[str, str | None]:
    """Return a line on the furthest columns, and a warning if sampling does not explain them."""
    distances, names, chance = np.array(found["distances"]), found["names"], found["chance"]
    furthest = [f"{names[column]} {distances[column]:.3f}" for column in np.argsort(-distances)[:_NAMED]]
    line = f"Furthest columns, {direction} (Kolmogorov-Smirnov): {', '.join(furthest)}"
    line += f"; sampling explains {chance:.3f}."
    count = int((distances > chance).sum())
    warning = (
        f"The {direction} outputs differ from real samples by more than sampling explains in {count:,} "
        f"column(s): {', '.join(furthest[:count])}. A longer run helps, and so may another epsilon."
    )
    return line, warning if count else None
