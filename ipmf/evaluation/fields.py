"""Scores signals and volumes by their spread and their roughness, beside copying."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ipmf.errors import InputError
from ipmf.evaluation.metrics import energy_distance
from ipmf.evaluation.tables import text_table
from ipmf.hardware import rows_per_call
from ipmf.model import DIRECTIONS
from ipmf.spaces.fields import FieldSpace
from ipmf.translation.options import SamplingOptions
from ipmf.translation.samples import read_for

_FIGURES = ("spread", "differences", "correlation", "marginal_error")


def beside_copying(y: Tensor, x: Tensor, real: Tensor, scale: float) -> dict[str, dict[str, float]]:
    """Score the outputs `y` of the states `x` against `real` ones. docs/fields.md defines the figures."""

    def sizes(states: Tensor) -> tuple[float, float]:
        steps = [states.diff(dim=axis).square().mean() for axis in range(2, x.ndim) if x.shape[axis] > 1]
        return float(states.var(0).mean().sqrt()), float(sum(steps)) ** 0.5

    def figures(found: Tensor) -> dict[str, float]:
        spread, differences = (
            own / (wanted or 1) for own, wanted in zip(sizes(found), sizes(real), strict=True)
        )
        correlation = torch.cosine_similarity((x - x.mean(0)).flatten(), (found - found.mean(0)).flatten(), 0)
        values = spread, differences, float(correlation), scale * energy_distance(found, real)
        return dict(zip(_FIGURES, values, strict=True))

    return {"bridge": figures(y), "copying": figures(x)}


def evaluate_fields(
    both_ways: Sequence[SamplingOptions], source: Any, target: Any, most: int
) -> dict[str, Any]:
    model, states = both_ways[0].model, []
    space, random = cast(FieldSpace, model.space), np.random.default_rng(both_ways[0].seed)
    for side, (name, data) in enumerate((("source", source), ("target", target))):
        if len(table := space.accept(read_for(model, data, name), side)) < 2:
            raise InputError(f"{table.name} has {len(table)} samples. Evaluation needs at least 2.")
        states.append(space.encode(table.values[np.sort(random.permutation(len(table))[:most])], side))
    scores = {}
    for origin, sampling in enumerate(both_ways):
        x, side = states[origin], 1 - origin
        parts = torch.arange(len(x)).split(rows_per_call(space.shape))
        y = torch.cat([sampling.states_at([side], x[rows], rows.tolist())[0] for rows in parts])
        y = space.encode(model.delivered(y.double(), side), side) if sampling.keep_bounds else y
        scores[DIRECTIONS[origin]] = beside_copying(y, x, states[side], space.scale)
    return {"epsilon": model.epsilon, "fields": scores}


def fields_as_text(by_direction: Mapping[str, Mapping[str, Mapping[str, float]]]) -> str:
    rows = [
        [direction, name, *(figures[each] for each in _FIGURES)]
        for direction, found in by_direction.items()
        for name, figures in found.items()
    ]
    return text_table(
        ["direction", "answer", "spread / real", "differences / real", "correlation", "marginal error"], rows
    )
