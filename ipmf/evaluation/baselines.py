"""The trivial answers for a table, and the figures that compare a bridge with them."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ipmf import gaussians
from ipmf.evaluation.columns import column_distances
from ipmf.evaluation.metrics import energy_distance, transport_cost
from ipmf.evaluation.tables import text_table

_MOST_MAPPED, _ROWS_PER_MAPPED = 64, 4
_FIGURES = ("marginal_error", "worst_column", "transport_cost")

Figures = dict[str, dict[str, float]]


def beside_baselines(
    y: Tensor, x: Tensor, real: Tensor, fitted_to: Sequence[Tensor], scale: float
) -> Figures:
    """Score the outputs `y` of the states `x`, and the trivial answers, against `real` states.

    Those answers are `fitted_to` other states of the origin and of the destination.
    """
    x, y, real, origin, destination = (each.flatten(1).double() for each in (x, y, real, *fitted_to))
    answers = {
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
        for name, found in answers.items()
    }


def baselines_as_text(by_direction: Mapping[str, Figures]) -> str:
    rows = [
        [direction, name, *(figures[each] for each in _FIGURES)]
        for direction, found in by_direction.items()
        for name, figures in found.items()
    ]
    return text_table(["direction", "answer", *(each.replace("_", " ") for each in _FIGURES)], rows)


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
