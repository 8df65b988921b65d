"""How far a bridge on vectors is from POT's entropic plan, beside what sampling noise alone gives."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from ipmf.data import inputs
from ipmf.data.samples import Table
from ipmf.errors import InputError
from ipmf.evaluation.columns import compare_columns, describe_columns
from ipmf.evaluation.metrics import energy_distance
from ipmf.evaluation.tables import text_table
from ipmf.exact.discrete import Plan, entropic_plan
from ipmf.model import DIRECTIONS
from ipmf.spaces.vectors import VectorSpace
from ipmf.translation.options import SamplingOptions
from ipmf.translation.samples import translate

_DRAWS = 64  # Draws for each input, to estimate its conditional mean.
_SHUFFLES = 8
_FEWEST_SAMPLES, _FEWEST_PARTNERS = 8, 5


def evaluate_vectors(
    both_ways: Sequence[SamplingOptions], source: Any, target: Any, max_points: int
) -> dict[str, Any]:
    """Score both directions against POT's plan, cutting each side into halves of at most `max_points`.

    The first halves give the plan, and the second show how much a figure moves by sampling alone. Figures
    are in the units of epsilon.
    """
    model, seed = both_ways[0].model, both_ways[0].seed
    space = model.space
    assert isinstance(space, VectorSpace)
    random, halves = np.random.default_rng(seed), []
    for side, (name, data) in enumerate((("source", source), ("target", target))):
        table = space.accept(inputs.read(data, name), side)
        if len(table) < _FEWEST_SAMPLES:
            raise InputError(
                f"{table.name} has {len(table)} samples. Evaluation needs at least {_FEWEST_SAMPLES}."
            )
        rows = random.permutation(len(table))[: 2 * min(max_points, len(table) // 2)]
        states = space.from_units(torch.from_numpy(table.values[rows].astype(float)), side)
        halves.append(np.split(space.scale * states.flatten(1).numpy(), 2))

    def states_of(x: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(x / space.scale).view(-1, *space.shape).float()

    def translate_flat(sampling: SamplingOptions, x: np.ndarray) -> np.ndarray:
        values = translate(sampling, Table("x", space.decode(states_of(x), sampling.origin)))
        return space.scale * space.encode(values, 1 - sampling.origin).flatten(1).double().numpy()

    solve = partial(entropic_plan, epsilon=model.epsilon, max_points=max_points)
    (x, other_x), (y, other_y) = halves
    plan, new_target, new_source = solve(x, y), solve(x, other_y), solve(other_x, y)
    # Each of the two replacements adds one side's share of the cost's variance.
    cost_floor = float(
        math.hypot(*(other.transport_cost - plan.transport_cost for other in (new_target, new_source)))
    )
    result: dict[str, Any] = {
        "epsilon": model.epsilon,
        "points": [len(x), len(y)],
        "partners": plan.partners,
        "columns": {},
    }
    views = ((plan, new_target), (plan.reversed(), new_source.reversed()))
    for direction, sampling, (first, second) in zip(DIRECTIONS, both_ways, views, strict=True):
        result[direction] = _compare(partial(translate_flat, sampling), first, second, cost_floor, random)
        start, real = (np.concatenate(halves[side]) for side in (sampling.origin, 1 - sampling.origin))
        outputs = states_of(translate_flat(sampling, start))
        result["columns"][direction] = compare_columns(space, outputs, states_of(real), 1 - sampling.origin)
    return result


def _compare(
    carry: Callable[[np.ndarray], np.ndarray],
    plan: Plan,
    other: Plan,
    cost_floor: float,
    random: np.random.Generator,
) -> dict[str, dict[str, float]]:
    """Score `carry` against `plan`. `other` is the plan from the same inputs to another real sample."""
    x, real = plan.source, np.concatenate([plan.target, other.target])
    draws = carry(np.tile(x, (_DRAWS, 1))).reshape(_DRAWS, *x.shape)
    spread = real.var(0).sum() or 1.0

    def mean_error(means: np.ndarray, own_noise: float = 0.0) -> float:
        return float(
            np.sqrt(max(0, np.square(means - plan.conditional_means).sum(1).mean() - own_noise) / spread)
        )

    def energy(a: np.ndarray, b: np.ndarray) -> float:
        return energy_distance(torch.from_numpy(a), torch.from_numpy(b))

    by_chance = [energy(*np.split(random.permutation(real), 2)) for _ in range(_SHUFFLES)]
    return {
        "transport_cost": {
            "bridge": float(np.square(draws - x).sum(2).mean() / 2),
            "plan": plan.transport_cost,
            "floor": cost_floor,
        },
        "conditional_mean_error": {
            "bridge": mean_error(draws.mean(0), draws.var(0, ddof=1).sum(1).mean() / _DRAWS),
            "floor": mean_error(other.conditional_means),
        },
        "marginal_error": {
            "bridge": energy(draws[0], plan.target),
            "floor": float(np.sqrt(np.mean(np.square(by_chance)))),
        },
    }


def vectors_as_text(result: dict[str, Any]) -> str:
    rows = [
        [direction, name.replace("_", " "), figure["bridge"], figure.get("plan", ""), figure["floor"]]
        for direction in DIRECTIONS
        for name, figure in result[direction].items()
    ]
    lines = [
        "Epsilon {:g}; POT's plan on {} x {} points.".format(result["epsilon"], *result["points"]),
        text_table(["direction", "figure", "bridge", "POT's plan", "sampling floor"], rows),
    ]
    for direction, found in result["columns"].items():
        line, warning = describe_columns(found, direction)
        lines += [line, *([f"Warning: {warning}"] if warning else [])]
        if share := max(found["outside"]):
            name = found["names"][found["outside"].index(share)]
            lines.append(f"Without keep_bounds, {share:.1%} of {name} fall outside its bounds.")
    if result["partners"] < _FEWEST_PARTNERS:
        lines.append(
            f"Warning: in the plan a point has only {result['partners']:.1f} partners. At this epsilon and "
            "dimension it is a poor stand-in for the true bridge, and overstates the cost."
        )
    return "\n".join(lines)
