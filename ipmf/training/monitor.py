"""Measures each iteration on held-out samples, with the same noise every time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ipmf.evaluation.metrics import energy_distance, transport_cost
from ipmf.model import DIRECTIONS, Model
from ipmf.noise import keyed_noise

_GROWING_FOR = 3  # Iterations in a row.


class Monitor:
    def __init__(self, model: Model, held_out: Sequence[Tensor], batch_size: int) -> None:
        self.model, self.held_out, self.batch_size = model, held_out, batch_size
        self.outputs: list[Tensor] = []
        """Each side's held-out samples, translated by the model as it was when last measured."""

    def translate(self) -> list[Tensor]:
        def run(origin: int, index: int, x: Tensor) -> Tensor:
            return self.model.simulate(x, origin, keyed_noise(0, [(origin, index)], len(x))).cpu()

        return [
            torch.cat([run(origin, index, x) for index, x in enumerate(inputs.split(self.batch_size))])
            for origin, inputs in enumerate(self.held_out)
        ]

    def measure(self) -> dict[str, dict[str, float | None]]:
        """For each direction, in the units of epsilon. docs/convergence.md defines the figures."""
        previous, self.outputs, scale = self.outputs, self.translate(), self.model.space.scale
        record = {}
        for origin, direction in enumerate(DIRECTIONS):
            x, y, real = self.held_out[origin], self.outputs[origin], self.held_out[1 - origin]
            spread = float(y.var(0, correction=0).mean()) or 1.0
            record[direction] = {
                "marginal_error": scale * energy_distance(y, real) if min(len(y), len(real)) > 1 else None,
                "transport_cost": scale**2 * transport_cost(x, y),
                "coupling_change": float((y - previous[origin]).square().mean()) / spread
                if previous
                else None,
            }
        return record

    def growing_errors(self) -> list[str]:
        """The directions whose marginal error has just become a trend, beyond the noise of its estimate."""
        growing = []
        for origin, direction in enumerate(DIRECTIONS):
            errors = [record[direction]["marginal_error"] for record in self.model.history]
            real = self.held_out[1 - origin]
            # With n samples a side, the estimate wanders by about the data's radius over n.
            radius = self.model.space.scale * float(real.var(0, correction=0).sum().sqrt())
            noise = 2 * radius / min(map(len, self.held_out))
            if None not in errors and is_growing(errors, noise) and not is_growing(errors[:-1], noise):
                growing.append(direction)
        return growing


def is_growing(errors: Sequence[float], noise: float) -> bool:
    recent = list(errors[-_GROWING_FOR - 1 :])
    rising = len(recent) > _GROWING_FOR and recent == sorted(set(recent))
    return rising and recent[-1] > 1.5 * max(recent[0], 0) + noise


def has_converged(history: Sequence[dict[str, Any]], tolerance: float | None) -> bool:
    """Whether the last iteration changed both directions' couplings by less than `tolerance`."""
    changes = [
        record[direction]["coupling_change"] for record in history[1:][-1:] for direction in DIRECTIONS
    ]
    return tolerance is not None and bool(changes) and max(changes) < tolerance
