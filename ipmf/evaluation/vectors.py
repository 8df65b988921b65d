"""How far a bridge on vectors is from POT's entropic plan, beside what sampling noise alone gives."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch

from ipmf.errors import InputError
from ipmf.evaluation.baselines import baselines_as_text, beside_baselines
from ipmf.evaluation.columns import compare_columns, describe_columns
from ipmf.evaluation.metrics import energy_distance
from ipmf.evaluation.tables import text_table
from ipmf.exact.discrete import Plan, entropic_plan
from ipmf.model import DIRECTIONS
from ipmf.spaces.vectors import ROWS_PER_KEY, VectorSpace
from ipmf.translation.options import SamplingOptions
from ipmf.translation.samples import read_for

_DRAWS = 64  # Draws for each input, to estimate its conditional mean.
_SHUFFLES = 8
_FEWEST_SAMPLES, _FEWEST_PARTNERS = 8, 5


def evaluate_vectors(
    both_ways: Sequence[SamplingOptions], source: Any, target: Any, max_points: int
) -> dict[str, Any]:
    """Score both directions against POT's plan, cutting each side into halves of at most `max_points`.

    The first halves give the plan, and the second show how much a figure moves by sampling alone. Figures
    are in the units of epsilon, and the plan is between the coordinates that the bridge moves. The trivial
    answers are fitted to the second halves, and scored on the first.
    """
    model, seed = both_ways[0].model, both_ways[0].seed
    space = model.space
    assert isinstance(space, VectorSpace)
    random, given = np.random.default_rng(seed), []
    for side, (name, data) in enumerate((("source", source), ("target", target))):
        table = space.accept(read_for(model, data, name), side)
        if len(table) < _FEWEST_SAMPLES:
            raise InputError(
                f"{table.name} has {len(table)} samples. Evaluation needs at least {_FEWEST_SAMPLES}."
            )
        rows = random.permutation(len(table))[: 2 * min(max_points, len(table) // 2)]
        given.append(np.asarray(table.values[rows], float))

    def coordinates(rows: np.ndarray, side: int) -> np.ndarray:
        states = space.from_units(torch.from_numpy(rows), side)
        moved = model.encode(states.float(), side).cpu().double() if model.codec else states
        return model.bridge_space.scale * moved.flatten(1).numpy()

    solve = partial(entropic_plan, epsilon=model.epsilon, max_points=max_points)
    (x, other_x), (y, other_y) = (np.split(coordinates(rows, side), 2) for side, rows in enumerate(given))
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
        "baselines": {},
    }
    views = ((plan, new_target), (plan.reversed(), new_source.reversed()))
    for direction, sampling, (first, second) in zip(DIRECTIONS, both_ways, views, strict=True):
        origin, side = sampling.origin, 1 - sampling.origin
        half = np.split(given[origin], 2)[0]
        draws = np.stack([coordinates(rows, side) for rows in _drawn(sampling, half, _DRAWS)])
        result[direction] = _compare(draws, first, second, cost_floor, random)
        start, real = (space.encode(given[each], each) for each in (origin, side))
        outputs = space.encode(next(_drawn(sampling, given[origin], 1)), side)
        result["columns"][direction] = compare_columns(space, outputs, real)
        scored, fitted_to = zip(start.chunk(2), real.chunk(2), strict=True)
        result["baselines"][direction] = beside_baselines(
            outputs.chunk(2)[0], *scored, fitted_to, space.scale
        )
    return result


def _drawn(sampling: SamplingOptions, rows: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """Yield `count` translations of accepted `rows`, as they are delivered."""
    model, side = sampling.model, 1 - sampling.origin
    space, together = cast(VectorSpace, model.space), replace(sampling, draws=count)
    keys = range(0, len(rows), ROWS_PER_KEY)
    for (states,) in together.paths([side], space.encode(rows, sampling.origin), keys, ROWS_PER_KEY):
        if space.from_noise and space.choices and side == 0:
            yield states.double().numpy()
        else:
            yield (
                model.delivered(states.double(), side).numpy()
                if sampling.keep_bounds
                else space.decode(states, side)
            )


def _compare(
    draws: np.ndarray,
    plan: Plan,
    other: Plan,
    cost_floor: float,
    random: np.random.Generator,
) -> dict[str, dict[str, float]]:
    """Score `draws` for the inputs of `plan`. `other` is the plan from those to another real sample."""
    x, real = plan.source, np.concatenate([plan.target, other.target])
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
        "",
        baselines_as_text(result["baselines"]),
    ]
    for direction, found in result["columns"].items():
        line, warning = describe_columns(found, direction)
        lines += [line, *([f"Warning: {warning}"] if warning else [])]
    if result["partners"] < _FEWEST_PARTNERS:
        lines.append(
            f"Warning: in the plan a point has only {result['partners']:.1f} partners. At this epsilon and "
            "dimension it is a poor stand-in for the true bridge, and overstates the cost."
        )
    return "\n".join(lines)
