"""Scores a bridge between tables against POT's entropic plan, against baselines, and column by column."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ipmf import gaussians
from ipmf.data.arrays import ROWS_PER_KEY
from ipmf.data.samples import Samples
from ipmf.errors import InputError
from ipmf.evaluation.figures import text_table
from ipmf.evaluation.metrics import energy_distance, transport_cost
from ipmf.evaluation.scores import Scores
from ipmf.exact.discrete import Plan, entropic_plan
from ipmf.model import DIRECTIONS
from ipmf.sampling.options import SamplingOptions
from ipmf.tables.space import VectorSpace

_FALSE_ALARMS = 0.01  # The chance of a warning about some column, for a true sample.
_NAMED = 3

_MOST_MAPPED, _ROWS_PER_MAPPED = 64, 4
_METRICS = ("marginal_error", "worst_column", "transport_cost")

_DRAWS = 64  # Draws for each input, to estimate its conditional mean.
_SHUFFLES = 8
_FEWEST_SAMPLES, _FEWEST_PARTNERS = 8, 5


def column_distances(outputs: Tensor, real: Tensor) -> np.ndarray:
    ends = [each.flatten(1).T.double().sort(1).values.contiguous() for each in (outputs, real)]
    below = [torch.searchsorted(each, torch.cat(ends, 1), right=True) / each.shape[1] for each in ends]
    return (below[0] - below[1]).abs().amax(1).numpy()


def compare_columns(space: VectorSpace, outputs: Tensor, real: Tensor) -> dict[str, Any]:
    """Compare each column of the states `outputs` with that of `real`, by the Kolmogorov-Smirnov distance."""
    distances, variance = column_distances(outputs, real), 1 / len(outputs) + 1 / len(real)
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


Metrics = dict[str, dict[str, float]]


def score_with_baselines(
    y: Tensor, x: Tensor, real: Tensor, fitted_to: Sequence[Tensor], scale: float
) -> Metrics:
    """Score the outputs `y` of the states `x`, and the baselines, against `real` states.

    The baselines are `fitted_to` other states of the origin and of the destination.
    """
    x, y, real, origin, destination = (each.flatten(1).double() for each in (x, y, real, *fitted_to))
    outputs_of = {
        "bridge": y,
        "copying": x,
        "mean shift": x + destination.mean(0) - origin.mean(0),
        "quantile map": by_quantiles(x, origin, destination),
        "Gaussian map": _by_gaussians(x, origin, destination),
    }
    return {
        name: {
            "marginal_error": scale * energy_distance(found, real),
            "worst_column": float(column_distances(found, real).max()),
            "transport_cost": scale**2 * transport_cost(x, found),
        }
        for name, found in outputs_of.items()
    }


def baselines_as_text(by_direction: Mapping[str, Metrics]) -> str:
    rows = [
        [direction, name, *(metrics[each] for each in _METRICS)]
        for direction, found in by_direction.items()
        for name, metrics in found.items()
    ]
    return text_table(["direction", "answer", *(each.replace("_", " ") for each in _METRICS)], rows)


def by_quantiles(x: Tensor, origin: Tensor, destination: Tensor) -> Tensor:
    """Give each value the destination's of the same rank in its column. Ties are broken at random."""
    rising, wanted = (each.T.sort(1).values.contiguous() for each in (origin, destination))
    first, last = (torch.searchsorted(rising, x.T.contiguous(), right=right) for right in (False, True))
    among_ties = torch.rand(first.shape, generator=torch.Generator().manual_seed(0))
    places = (first + among_ties * (last - first)) / len(origin) * len(destination)
    return wanted.gather(1, places.long().clamp_max(len(destination) - 1)).T


def _by_gaussians(x: Tensor, origin: Tensor, destination: Tensor) -> Tensor:
    """Apply the optimal map between Gaussians on the leading principal components, and shift the rest."""
    own, other = origin - origin.mean(0), destination - destination.mean(0)
    count = min(_MOST_MAPPED, x.shape[1], max(1, min(len(own), len(other)) // _ROWS_PER_MAPPED))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        axes = torch.svd_lowrank(torch.cat([own, other]), count)[2]
    gain = gaussians.gain(gaussians.shrunk_covariance(own @ axes), gaussians.shrunk_covariance(other @ axes))
    centred = x - origin.mean(0)
    return destination.mean(0) + centred + centred @ axes @ (gain - torch.eye(count)) @ axes.T


def evaluate_vectors(
    both_ways: Sequence[SamplingOptions], sides: Sequence[Samples], max_points: int | None
) -> dict[str, Any]:
    """Score both directions against POT's plan, cutting each side into halves of at most `max_points`.

    The first halves give the plan, and the second show how much a metric moves by sampling alone. Metrics
    are in the units of epsilon, and the plan is between the states or latents that the bridge moves. The
    baselines are fitted to the second halves, and scored on the first.
    """
    model, seed, max_points = both_ways[0].model, both_ways[0].seed, max_points or 1000
    space = cast(VectorSpace, model.space)
    random, given = np.random.default_rng(seed), []
    for side, samples in enumerate(sides):
        table = space.accept(samples, side)
        if len(table) < _FEWEST_SAMPLES:
            raise InputError(
                f"{table.name} has {len(table)} samples. Evaluation needs at least {_FEWEST_SAMPLES}."
            )
        rows = random.permutation(len(table))[: 2 * min(max_points, len(table) // 2)]
        given.append(np.asarray(table.values[rows], float))

    def latents(rows: np.ndarray, side: int) -> np.ndarray:
        states = space.from_units(torch.from_numpy(rows), side)
        moved = model.encode(states.float(), side).cpu().double() if model.codec else states
        return model.latent_space.scale * moved.flatten(1).numpy()

    solve = partial(entropic_plan, epsilon=model.epsilon, max_points=max_points)
    (x, other_x), (y, other_y) = (np.split(latents(rows, side), 2) for side, rows in enumerate(given))
    plan, new_target, new_source = solve(x, y), solve(x, other_y), solve(other_x, y)
    # Each of the two replacements adds one side's share of the cost's variance.
    cost_floor = math.hypot(*(each.transport_cost - plan.transport_cost for each in (new_target, new_source)))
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
        draws = np.stack([latents(rows, side) for rows in _drawn(sampling, half, _DRAWS)])
        result[direction] = _compare(draws, first, second, cost_floor, random)
        inputs, real = (space.encode(given[each], each) for each in (origin, side))
        outputs = space.encode(next(_drawn(sampling, given[origin], 1)), side)
        result["columns"][direction] = compare_columns(space, outputs, real)
        scored, fitted_to = zip(inputs.chunk(2), real.chunk(2), strict=True)
        result["baselines"][direction] = score_with_baselines(
            outputs.chunk(2)[0], *scored, fitted_to, space.scale
        )
    return result


def _drawn(sampling: SamplingOptions, rows: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """Yield `count` translations of accepted `rows`, postprocessed as in `Bridge.sample`."""
    model, side = sampling.model, 1 - sampling.origin
    space, together = cast(VectorSpace, model.space), replace(sampling, draws=count)
    x, keys = space.encode(rows, sampling.origin), range(0, len(rows), ROWS_PER_KEY)
    for (states,) in together.paths([side], x, keys, ROWS_PER_KEY):
        if space.from_noise and space.choices and side == 0:
            yield states.double().numpy()
        elif sampling.keep_bounds:
            yield sampling.postprocessed(x, states.double(), side).numpy()
        else:
            yield space.decode(states, side)


def _compare(
    draws: np.ndarray, plan: Plan, other: Plan, cost_floor: float, random: np.random.Generator
) -> dict[str, dict[str, float]]:
    """Score `draws` for the inputs of `plan`. `other` is the plan from those to another real sample."""
    x, real = plan.source, np.concatenate([plan.target, other.target])
    spread = real.var(0).sum() or 1.0

    def mean_error(means: np.ndarray, own_noise: float = 0.0) -> float:
        error = np.square(means - plan.conditional_means).sum(1).mean()
        return float(np.sqrt(max(0, error - own_noise) / spread))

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
        [direction, name.replace("_", " "), metric["bridge"], metric.get("plan", ""), metric["floor"]]
        for direction in DIRECTIONS
        for name, metric in result[direction].items()
    ]
    lines = [
        "Epsilon {:g}; POT's plan on {} x {} points.".format(result["epsilon"], *result["points"]),
        text_table(["direction", "metric", "bridge", "POT's plan", "sampling floor"], rows),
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


class TableScores(Scores):
    evaluate = staticmethod(evaluate_vectors)
    as_text = staticmethod(vectors_as_text)
