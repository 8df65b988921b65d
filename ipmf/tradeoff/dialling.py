"""Gives a model its dial, from two fine-tunes of it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from ipmf.core.couplings import Pairs, best_order
from ipmf.dial import CENTRE, Dial, packed
from ipmf.evaluation.metrics import mse
from ipmf.model import Model
from ipmf.spaces.base import Space

_CLOSE_AMOUNTS = (0.05, 0.12, 0.25, 0.5, 1.0, 1.6, 2.5)  # Past 1 for a fine-tune that was too short to copy.
_MOST_IMAGES = 64  # The most images used to set the stops.
_CLOSE_ENOUGH = 0.25  # The MSE sought at similarity 1, as a multiple of the MSE at the centre.
_AWAY_AMOUNTS = (0.0, 0.04, 0.12)
"""Amounts of the `close` change to subtract at the loose end, where networks otherwise move too little."""
_LEAST_LOOSENING = 1.15  # The MSE sought at similarity 0, as a multiple of the MSE at the centre.


def loose_start(space: Space) -> Callable[[Tensor, Tensor], Pairs] | str:
    return by_quarters if space.pixels else "independent"


def samples_for_stops(space: Space, scored: int) -> int:
    return min(scored, _MOST_IMAGES) if space.pixels else scored


def by_quarters(x_0: Tensor, x_1: Tensor) -> Pairs:
    """Pair images by the mean colour of each quarter alone. This is the loose start for images."""
    return x_0[best_order(adaptive_avg_pool2d(x_0, 2), adaptive_avg_pool2d(x_1, 2))], x_1


def copies(x_0: Tensor, x_1: Tensor) -> Pairs:
    """Pair samples of both sides with themselves. This is the close start.

    Unlike the identity start, it also shows each network its own inputs.
    """
    both = torch.cat([x_0[::2], x_1[1::2]])
    return both, both


def with_dial(model: Model, loose: Model, close: Model, samples: Sequence[Tensor]) -> Model:
    """Give the model a dial, with stops set on `samples` so that the MSE falls about evenly in each half."""
    base = model.weights()
    dial = Dial(packed("loose", loose.weights(), base) | packed("close", close.weights(), base), [])
    stops = [_stops(model, dial, origin, x) for origin, x in enumerate(samples)]
    return replace(model, dial=replace(dial, stops=stops))


def _stops(model: Model, dial: Dial, origin: int, x: Tensor) -> list[list[float]]:
    def error(*amounts: float) -> float:
        return mse(x, model.changed(dial, list(amounts)).carry(x, origin, seed=0))

    centre = error(0, 0)
    loosened = np.maximum.accumulate([error(1, -amount) for amount in _AWAY_AMOUNTS])
    away = float(np.interp(_LEAST_LOOSENING * centre, loosened, _AWAY_AMOUNTS))
    falling = [(0.0, centre)]
    for amount in _CLOSE_AMOUNTS:
        if (found := error(0, amount)) < falling[-1][1]:
            falling.append((amount, found))
        if found < _CLOSE_ENOUGH * centre:
            break
    whole = centre - falling[-1][1]
    upper = [[CENTRE + (1 - CENTRE) * (centre - found) / whole, 0.0, amount] for amount, found in falling[1:]]
    return [[0.0, 1.0, -away], [CENTRE, 0.0, 0.0], *upper]
