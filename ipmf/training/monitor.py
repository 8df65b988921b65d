"""Measures each iteration on held-out samples, with the same noise every time."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ipmf.critic.marginal import MarginalCritic
from ipmf.evaluation import metrics
from ipmf.evaluation.edges import edge_features
from ipmf.evaluation.memorisation import TrainingImages, input_dependence
from ipmf.evaluation.metrics import energy_distance
from ipmf.evaluation.previews import preview
from ipmf.model import DIRECTIONS, Model
from ipmf.spaces.problem import Problem
from ipmf.structure import structure

_GROWING_FOR = 3  # Iterations in a row.
_TRANSLATED_TWICE = 16
_SLIDE, _COPYING = 0.05, 0.5  # A rise in the untranslated share, and a level of it, that are warned of.
_PROBE_SLIDE = 0.3  # The same rise by the probe, which few photos measure roughly.
_MEMORISING, _IGNORING = 0.25, 0.05
_MOST_REMEMBERED = 512
_TIE = 0.3  # In the two directions' balances together, which few held-out images measure roughly.


class Validator:
    def __init__(self, model: Model, problem: Problem, count: int, critics: Sequence[MarginalCritic]) -> None:
        """On up to `count` held-out samples a side. With `critics`, their probes say what is untranslated."""
        self.model, self.held_out = model, [marginal.held_out[:count] for marginal in problem.marginals]
        self.colour_maps, self.critics = problem.colour_maps, critics
        self.training = {
            side: TrainingImages(marginal.each_up_to(_MOST_REMEMBERED, "view"), marginal.held_out)
            for side, marginal in enumerate(problem.marginals)
            if model.images and marginal.count
        }
        self.outputs: list[Tensor] = []
        """Each side's held-out samples, translated by the model as it was when last measured."""
        self.of_networks: list[Tensor] = []
        """The same by its networks. A potential never changes, so convergence is judged on these."""

    def measure(self) -> dict[str, dict[str, float | None]]:
        """For each direction, in the units of epsilon. docs/convergence.md defines the figures."""
        model, previous, scale = self.model, self.of_networks, self.model.space.scale
        self.of_networks = [
            model.networks_only.carry(x, origin, seed=0) for origin, x in enumerate(self.held_out)
        ]
        self.outputs = [
            model.carry(x, origin, seed=0) if origin in model.potentials else self.of_networks[origin]
            for origin, x in enumerate(self.held_out)
        ]
        record = {}
        for origin, direction in enumerate(DIRECTIONS):
            x, y, real = self.held_out[origin], self.outputs[origin], self.held_out[1 - origin]
            spread, enough = float(y.var(0, correction=0).mean()) or 1.0, min(len(y), len(real)) > 1
            record[direction] = {
                "marginal_error": scale * energy_distance(y, real) if enough else None,
                "transport_cost": scale**2 * metrics.transport_cost(x, y),
                "coupling_change": metrics.mse(self.of_networks[origin], previous[origin]) / spread
                if previous
                else None,
                **({"potential": model.components[origin]} if origin in model.potentials else {}),
                **(self._picture_figures(origin, y) if self.model.images else {}),
            }
        return record

    def baselines(self) -> dict[str, dict[str, Any]]:
        """The figures of the trivial answers for images."""
        mapped = [colour_map(x) for colour_map, x in zip(self.colour_maps, self.held_out, strict=True)]
        return {
            name: {way: self._comparison(origin, outputs[origin]) for origin, way in enumerate(DIRECTIONS)}
            for name, outputs in (("copying", self.held_out), ("the colour map", mapped))
        }

    def _picture_figures(self, origin: int, y: Tensor) -> dict[str, float | None]:
        x, training = self.held_out[origin], self.training.get(1 - origin)
        again = self.model.carry(x[:_TRANSLATED_TWICE], origin, seed=1)
        return self._comparison(origin, y) | {
            "diversity": metrics.mse(again, y[: len(again)]),
            "input_dependence": input_dependence(x, y) if (x != x[0]).any() else None,
            "memorised": training.repeated(x, y) if training else None,
        }

    def _comparison(self, origin: int, y: Tensor) -> dict[str, float | None]:
        """Of outputs `y` with their inputs and with real images."""
        x, real = self.held_out[origin], self.held_out[1 - origin]
        of_x, of_y, of_real = map(edge_features, (x, y, real))
        figures: dict[str, float | None] = {
            "mse": metrics.mse(x, y),
            "ssim": metrics.ssim(x, y),
            "structure": float(structure(x, y)),
            "edges_distance": metrics.cosine_distance(of_x, of_y),
            **dict.fromkeys(("edges_frechet", "edges_kernel", "untranslated", "balance")),
        }
        count, untranslated = min(len(x), len(real)), None
        if count > 1:
            figures["edges_frechet"] = metrics.frechet_distance(of_y, of_real)
            figures["edges_kernel"] = metrics.kernel_distance(of_y, of_real)
        if self.critics and self.critics[origin].evidence:
            untranslated = self.critics[origin].untranslated(x, y)
        elif (
            count > 1
            and not self.model.settings.get("critic")
            and (whole := energy_distance(of_x, of_real)) > 0
        ):
            untranslated = max(0.0, energy_distance(of_y, of_real) / whole)
        if untranslated is not None:
            moved = metrics.mse(x, y) / (metrics.mse(x[:count], real[:count]) or 1.0)
            length = untranslated if self.critics else untranslated**0.5  # The probe's is one already.
            figures |= {"untranslated": untranslated, "balance": length + moved**0.5}
        return figures

    def preview(self) -> bytes:
        return preview(self.model.space, self.held_out, self.outputs)

    def warnings(self) -> list[str]:
        """Of whatever has just become a trend."""
        found = []
        for origin, direction in enumerate(DIRECTIONS):
            records = [record[direction] for record in self.model.history]
            errors, real = [record["marginal_error"] for record in records], self.held_out[1 - origin]
            # With n samples a side, the estimate wanders by about the data's radius over n.
            radius = self.model.space.scale * float(real.var(0, correction=0).sum().sqrt())
            noise = 2 * radius / min(map(len, self.held_out))
            if (fault := fault_of(records[-1])) and fault not in map(fault_of, records[:-1]):
                found.append(f"The {direction} model's outputs {fault}")
            if is_copying(records) and not any(is_copying(records[:end]) for end in range(1, len(records))):
                found.append(
                    f"The {direction} model is sliding into copying its input: "
                    f"{records[-1]['untranslated']:.0%} of the distance to real samples is left. "
                    + (
                        "A larger critic helps."
                        if self.critics
                        else "The ot start, or a larger anchor or epsilon, helps."
                    )
                )
            elif None not in errors and is_growing(errors, noise) and not is_growing(errors[:-1], noise):
                found.append(
                    f"The {direction} marginal error keeps growing, so an earlier iteration may be the "
                    "better model. A larger epsilon, anchor or iteration_steps helps."
                )
        return found


def is_growing(errors: Sequence[float], noise: float) -> bool:
    recent = list(errors[-_GROWING_FOR - 1 :])
    rising = len(recent) > _GROWING_FOR and recent == sorted(set(recent))
    return rising and recent[-1] > 1.5 * max(recent[0], 0) + noise


def is_copying(records: Sequence[dict[str, Any]]) -> bool:
    """Whether outputs have come nearer their inputs while looking less translated than they once did."""
    if len(records) < 2 or any(record.get("untranslated") is None for record in records):
        return False
    last, best = records[-1], min(records[:-1], key=lambda record: record["untranslated"])
    slid = last["untranslated"] > min(
        1.5 * best["untranslated"] + _SLIDE, max(_COPYING, best["untranslated"])
    )
    if "critic_weight" in last:
        slid = last["untranslated"] > best["untranslated"] + _PROBE_SLIDE
    return slid and last["mse"] < best["mse"]


def fault_of(record: dict[str, Any]) -> str | None:
    """What is wrong with one direction's pictures, however real they look."""
    if (record.get("memorised") or 0) > _MEMORISING:
        return (
            "repeat training images: many are nearer to one than to their own input. More images, a smaller "
            "epsilon, or for photographs the setting photos = true, helps."
        )
    if record.get("input_dependence") is not None and record["input_dependence"] < _IGNORING:
        return (
            "ignore their inputs: they fit other inputs about as well. A smaller epsilon or critic, or for "
            "photographs the setting photos = true, helps."
        )
    return None


def is_best(history: Sequence[dict[str, Any]]) -> bool:
    """Whether no earlier iteration is clearly better. A tie goes to the later, which is nearer the bridge."""
    records = [[record[direction] for direction in DIRECTIONS] for record in history]
    faults = [sum(fault_of(each) is not None for each in both) for both in records]
    if faults[-1] > min(faults):
        return False
    balances = [
        [each.get("balance") for each in both]
        for both, n in zip(records, faults, strict=True)
        if n == faults[-1]
    ]
    return any(None in both for both in balances) or sum(balances[-1]) <= min(map(sum, balances)) + _TIE


def has_converged(history: Sequence[dict[str, Any]], tolerance: float | None) -> bool:
    """Whether the last iteration changed both directions' couplings by less than `tolerance`."""
    changes = [
        record[direction]["coupling_change"] for record in history[1:][-1:] for direction in DIRECTIONS
    ]
    return tolerance is not None and bool(changes) and max(changes) < tolerance
