"""Measures each iteration on held-out samples, with the same noise every time."""

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor

from ipmf.data.problem import HoldOut, Problem
from ipmf.evaluation.figures import preview
from ipmf.evaluation.metrics import energy_distance, mse, transport_cost
from ipmf.model import DIRECTIONS, Model
from ipmf.settings import Settings
from ipmf.training.display import Display

_MEASURED_VALUES_PER_MINUTE = 2**17  # Bounds the time that a short run spends on validation.
FEWEST_MEASURED, _MOST_MEASURED_VALUES = 8, 2**23
FEWEST_COMPARED = 16  # On fewer samples, chance would decide between a model and its baselines.
_GROWING_FOR = 3  # The iterations in a row that an error must rise for, to count as growing.


class Validator:
    """Measures what suits any data. A kind of data may add metrics and a closing report."""

    reported: ClassVar[tuple[str, ...]] = ("marginal_error", "transport_cost", "coupling_change")
    """The metrics that the log shows."""

    def __init__(self, model: Model, problem: Problem, count: int) -> None:
        """Prepare to measure on up to `count` held-out samples of each side."""
        self.model, self.marginals = model, problem.marginals
        self.held_out = [marginal.held_out[:count] for marginal in self.marginals]
        self.conditions = [
            None if each.held_out_conditions is None else each.held_out_conditions[:count]
            for each in self.marginals
        ]
        self.real = [
            self.held_out[1 - origin]
            if given is None
            else self.marginals[1 - origin].draw_given(given, "view")
            for origin, given in enumerate(self.conditions)
        ]
        """For each direction, the real samples that its outputs should resemble."""
        self.outputs: list[Tensor] = []
        """Each side's held-out samples, translated by the model as it was when last measured."""

    @classmethod
    def count(cls, model: Model, problem: Problem, settings: Settings) -> int:
        """Return how many held-out samples a run can afford to measure each iteration on."""
        most = settings.held_out or HoldOut().of(None, model.space)
        size = problem.marginals[0].held_out[0].numel()
        if settings.minutes:
            return min(most, max(FEWEST_MEASURED, int(_MEASURED_VALUES_PER_MINUTE * settings.minutes / size)))
        return settings.held_out or min(most, max(FEWEST_MEASURED, _MOST_MEASURED_VALUES // size))

    def measure(self) -> dict[str, dict[str, float | None]]:
        """Translate the held-out samples, and return each direction's `metrics`."""
        previous = self.outputs
        self.outputs = [
            self.model.transport_all(x, origin, 0, self.conditions[origin])
            for origin, x in enumerate(self.held_out)
        ]
        return {
            direction: self.metrics(origin, self.outputs[origin], previous[origin] if previous else None)
            for origin, direction in enumerate(DIRECTIONS)
        }

    def metrics(self, origin: int, y: Tensor, previous: Tensor | None) -> dict[str, float | None]:
        """Score one direction's outputs, in the units of epsilon. docs/metrics.md defines the metrics."""
        model, scale, x, real = self.model, self.model.space.scale, self.held_out[origin], self.real[origin]
        spread, enough = float(y.var(0, correction=0).mean()) or 1.0, min(len(y), len(real)) > 1
        return {
            "marginal_error": scale * energy_distance(y, real) if enough else None,
            "transport_cost": scale**2 * transport_cost(x, y),
            "coupling_change": None if previous is None else mse(y, previous) / spread,
            **({"potential": model.components[origin]} if origin in model.on_potentials else {}),
        }

    def summary(self, record: dict[str, Any]) -> str:
        return ", ".join(
            f"{name.replace('_', ' ')} "
            + " / ".join(f"{record[direction][name]:.3g}" for direction in DIRECTIONS)
            for name in self.reported
            if all(record[direction].get(name) is not None for direction in DIRECTIONS)
        )

    def preview(self) -> bytes:
        return preview(self.model.space, self.held_out, self.outputs)

    def warnings(self) -> list[str]:
        """Warn of what has gone wrong since the last iteration."""
        found, count = [], min(map(len, self.held_out))
        for direction, real in zip(DIRECTIONS, reversed(self.held_out), strict=True):
            errors = [record[direction]["marginal_error"] for record in self.model.history]
            # With n samples a side, the estimate wanders by about the data's radius over n.
            noise = 2 * self.model.space.scale * float(real.var(0, correction=0).sum().sqrt()) / count
            if None not in errors and _is_growing(errors, noise) and not _is_growing(errors[:-1], noise):
                found.append(
                    f"The {direction} marginal error keeps growing, so an earlier iteration may be the "
                    "better model. A larger epsilon, anchor or iteration_steps helps."
                )
        return found

    def is_best(self) -> bool:
        """Whether to record the last iteration as the best. A run with no best one returns its last."""
        return False

    @classmethod
    def report(cls, model: Model, problem: Problem, display: Display) -> None:
        """Show the finished model's scores beside the baselines, if enough samples are held out."""
        if (count := min(len(each.held_out) for each in problem.marginals)) < FEWEST_COMPARED:
            display.say(f"Too few samples were held out to score the model ({count}). Use ipmf evaluate.")
        elif not display.console.quiet and (table := cls.comparison(model, problem)):
            display.say(f"The outputs for held-out samples, beside the baselines:\n{table}")

    @classmethod
    def comparison(cls, model: Model, problem: Problem) -> str | None:
        """Return the table for `report`, if this kind of data has one."""
        return None


def _is_growing(errors: Sequence[float], noise: float) -> bool:
    recent = list(errors[-_GROWING_FOR - 1 :])
    rising = len(recent) > _GROWING_FOR and recent == sorted(set(recent))
    return rising and recent[-1] > 1.5 * max(recent[0], 0) + noise
