"""Scores signals and volumes by their spread and their roughness, beside copying."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ipmf.data.problem import Problem
from ipmf.data.samples import Samples
from ipmf.errors import InputError
from ipmf.evaluation.figures import text_table
from ipmf.evaluation.metrics import energy_distance
from ipmf.evaluation.scores import Scores
from ipmf.fields.space import FieldSpace
from ipmf.hardware import rows_per_call
from ipmf.model import DIRECTIONS, Model
from ipmf.sampling.options import SamplingOptions
from ipmf.training.validation import Validator

_METRICS = ("spread", "differences", "correlation", "marginal_error")


def score_with_copying(y: Tensor, x: Tensor, real: Tensor, scale: float) -> dict[str, dict[str, float]]:
    """Score the outputs `y` of the states `x` against `real` ones. docs/metrics.md defines the metrics."""

    def sizes(states: Tensor) -> tuple[float, float]:
        steps = [states.diff(dim=axis).square().mean() for axis in range(2, x.ndim) if x.shape[axis] > 1]
        return float(states.var(0).mean().sqrt()), float(sum(steps)) ** 0.5

    def metrics(found: Tensor) -> dict[str, float]:
        ratios = [own / (wanted or 1) for own, wanted in zip(sizes(found), sizes(real), strict=True)]
        correlation = torch.cosine_similarity((x - x.mean(0)).flatten(), (found - found.mean(0)).flatten(), 0)
        values = *ratios, float(correlation), scale * energy_distance(found, real)
        return dict(zip(_METRICS, values, strict=True))

    return {"bridge": metrics(y), "copying": metrics(x)}


class FieldScores(Scores):
    def evaluate(
        self, both_ways: Sequence[SamplingOptions], sides: Sequence[Samples], max_points: int | None
    ) -> dict[str, Any]:
        model, space = both_ways[0].model, cast(FieldSpace, self.space)
        random, states, scores = np.random.default_rng(both_ways[0].seed), [], {}
        for side, samples in enumerate(sides):
            if len(table := space.accept(samples, side)) < 2:
                raise InputError(f"{table.name} has {len(table)} samples. Evaluation needs at least 2.")
            rows = np.sort(random.permutation(len(table))[: max_points or 1000])
            states.append(space.encode(table.values[rows], side))
        for origin, sampling in enumerate(both_ways):
            x, side = states[origin], 1 - origin
            parts = torch.arange(len(x)).split(rows_per_call(space.shape))
            y = torch.cat([sampling.states_at([side], x[part], part.tolist())[0] for part in parts])
            y = space.encode(sampling.postprocessed(x, y.double(), side), side) if sampling.keep_bounds else y
            scores[DIRECTIONS[origin]] = score_with_copying(y, x, states[side], space.scale)
        return {"epsilon": model.epsilon, "fields": scores}

    @staticmethod
    def as_text(result: dict[str, Any]) -> str:
        return fields_as_text(result["fields"])


class FieldValidator(Validator):
    @classmethod
    def comparison(cls, model: Model, problem: Problem) -> str:
        scores = {}
        for origin, own in enumerate(problem.marginals):
            y = model.transport_all(own.held_out, origin, 0, own.held_out_conditions)
            real = problem.marginals[1 - origin].held_out
            scores[DIRECTIONS[origin]] = score_with_copying(y, own.held_out, real, model.space.scale)
        return fields_as_text(scores)


def fields_as_text(by_direction: Mapping[str, Mapping[str, Mapping[str, float]]]) -> str:
    rows = [
        [direction, name, *(metrics[each] for each in _METRICS)]
        for direction, found in by_direction.items()
        for name, metrics in found.items()
    ]
    header = ["direction", "answer", "spread / real", "differences / real", "correlation", "marginal error"]
    return text_table(header, rows)
