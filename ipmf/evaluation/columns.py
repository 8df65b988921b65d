"""Compares each column of a table's outputs with the destination's, by the Kolmogorov-Smirnov distance."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ipmf.spaces.vectors import VectorSpace

_FALSE_ALARMS = 0.01  # The chance of a warning about some column, for a true sample.
_NAMED = 3


def column_distances(outputs: Tensor, real: Tensor) -> np.ndarray:
    ends = [each.flatten(1).T.double().sort(1).values.contiguous() for each in (outputs, real)]
    below = [torch.searchsorted(each, torch.cat(ends, 1), right=True) / each.shape[1] for each in ends]
    return (below[0] - below[1]).abs().amax(1).numpy()


def compare_columns(
    space: VectorSpace, outputs: Tensor, real: Tensor, trained_on: Sequence[int] = ()
) -> dict[str, Any]:
    """Compare each coordinate of the states `outputs` with that of `real`.

    Outputs also inherit the chance in the rows that each side was `trained_on`.
    """
    distances, variance = (
        column_distances(outputs, real),
        sum(1 / n for n in (len(outputs), len(real), *trained_on)),
    )
    chance = math.sqrt(math.log(2 * len(distances) / _FALSE_ALARMS) / 2 * variance)
    return {"names": space.names, "distances": distances.tolist(), "chance": chance}


def describe_columns(found: dict[str, Any], direction: str) -> tuple[str, str | None]:
    """Return a line on the furthest columns, and a warning if sampling does not explain them."""
    distances, names, chance = np.array(found["distances"]), found["names"], found["chance"]
    furthest = [f"{names[column]} {distances[column]:.3f}" for column in np.argsort(-distances)[:_NAMED]]
    line = f"Furthest columns, {direction} (Kolmogorov-Smirnov): {', '.join(furthest)}"
    line += f"; sampling explains {chance:.3f}."
    count = int((distances > chance).sum())
    warning = (
        f"The {direction} outputs differ from real samples by more than sampling explains in {count:,} "
        f"column(s): {', '.join(furthest[:count])}. Are these rows like those that it was trained on?"
    )
    return line, warning if count else None
