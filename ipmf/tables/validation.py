"""The closing report on a table: its outputs beside the baselines, and any mass that changes cluster."""

import math
from typing import cast

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from ipmf.data.problem import Problem
from ipmf.model import DIRECTIONS, Model
from ipmf.tables.scores import baselines_as_text, score_with_baselines
from ipmf.tables.space import VectorSpace
from ipmf.training.display import Display
from ipmf.training.validation import Validator

_MOST_ROWS, _MOST_VALUES = 4096, 2**22
_MOST_CLUSTERED, _NEIGHBOURS, _SMALLEST = 2048, 30, 0.02
_MUCH = 0.05  # The share of mass that may change cluster without a warning.


class TableValidator(Validator):
    @classmethod
    def report(cls, model: Model, problem: Problem, display: Display) -> None:
        super().report(model, problem, display)
        if not model.conditions and (share := _crossing(model, problem)) > _MUCH:
            display.warn(
                f"{share:.0%} of the source moves from one well-separated cluster to another, since their "
                "shares differ between the sides. If they only grew or shrank, give weights "
                "(weights='unbalanced' estimates them), or their labels as the condition."
            )

    @classmethod
    def comparison(cls, model: Model, problem: Problem) -> str:
        space, scores = model.space, {}
        for origin in (0,) if space.from_noise else (0, 1):
            own, other, side = problem.marginals[origin], problem.marginals[1 - origin], 1 - origin
            x, codes = own.held_out, own.held_out_conditions
            real = other.held_out if codes is None else other.draw_given(codes)
            states = model.transport_all(x, origin, 0, codes)
            y = cast(VectorSpace, space).encode(model.postprocess(states.double(), side, codes), side)
            training = [each.draw_up_to(_most_rows(model)) for each in (own, other)]
            scores[DIRECTIONS[origin]] = score_with_baselines(y, x, real, training, space.scale)
        return baselines_as_text(scores)


def _most_rows(model: Model) -> int:
    return min(_MOST_ROWS, max(256, _MOST_VALUES // math.prod(model.space.shape)))


def _crossing(model: Model, problem: Problem) -> float:
    """Measure the mass that changes cluster. A category is meant to change, so only the numbers count."""
    minutes = model.settings.get("minutes") or 1
    rows = min(_most_rows(model), round(_MOST_CLUSTERED * min(1, max(0.25, minutes))))
    x, real = (each.draw_up_to(rows) for each in problem.marginals)
    ends = model.encode(x, 0), model.encode(model.transport_all(x, 0, 0), 1), model.encode(real, 1)
    numbers = slice(None if model.codec else len(cast(VectorSpace, model.space).offset))
    return crossing_share(*(each.cpu().flatten(1)[:, numbers] for each in ends))


def crossing_share(x: Tensor, y: Tensor, real: Tensor) -> float:
    """Return the share of inputs `x` whose outputs `y` land in another cluster's partner in `real`.

    Clusters are paired off across the sides, so one that moves whole, or branches, counts for nothing.
    """
    x, y, real = (each[:_MOST_CLUSTERED].flatten(1) for each in (x, y, real))
    origins, destinations = _clusters(x, x), _clusters(real, y)
    moved = np.zeros((origins.max() + 1, destinations.max() + 1))
    np.add.at(moved, (origins, destinations), 1 / len(x))
    rows, columns = linear_sum_assignment(moved, maximize=True)
    return float(moved[np.ix_(rows, columns)].sum() - moved[rows, columns].sum())


def _clusters(points: Tensor, asked: Tensor) -> np.ndarray:
    """Label each of `asked` with its nearest cluster: a large component of the mutual-neighbour graph."""
    points = points.unique(dim=0)
    count, nearest = len(points), min(_NEIGHBOURS, len(points))
    neighbours = torch.cdist(points, points).topk(nearest, largest=False).indices.flatten().numpy()
    edges = np.arange(count).repeat(nearest), neighbours
    graph = csr_array((np.ones(len(neighbours)), edges), (count, count))
    parts = connected_components(graph.multiply(graph.T), directed=False)[1]
    large = np.bincount(parts)[parts] >= min(_SMALLEST * count, np.bincount(parts).max())
    labels = np.unique(parts[large], return_inverse=True)[1]
    return labels[torch.cdist(asked, points[large]).argmin(1).numpy()]
