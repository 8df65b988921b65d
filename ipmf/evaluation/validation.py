"""Measures each iteration on held-out samples, with the same noise every time."""

from typing import Any

from torch import Tensor

from ipmf.evaluation import metrics
from ipmf.evaluation.diagnostics import is_best, new_warnings
from ipmf.evaluation.edges import edge_features
from ipmf.evaluation.memorisation import TrainingImages, input_dependence
from ipmf.evaluation.metrics import energy_distance
from ipmf.evaluation.previews import preview
from ipmf.model import DIRECTIONS, Model
from ipmf.spaces.problem import Problem
from ipmf.structure import structure

_TRANSLATED_TWICE, _MOST_REMEMBERED = 16, 512


class Validator:
    def __init__(self, model: Model, problem: Problem, count: int) -> None:
        """Prepare to measure on up to `count` held-out samples of each side."""
        self.model, self.held_out = model, [marginal.held_out[:count] for marginal in problem.marginals]
        self.marginals, self.colour_maps = problem.marginals, problem.colour_maps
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
        self.training = {
            side: TrainingImages(marginal.each_up_to(_MOST_REMEMBERED, "view"), marginal.held_out)
            for side, marginal in enumerate(problem.marginals)
            if model.space.pixels and marginal.count
        }
        self.outputs: list[Tensor] = []
        """Each side's held-out samples, translated by the model as it was when last measured."""

    def measure(self) -> dict[str, dict[str, float | None]]:
        """Return each direction's metrics, in the units of epsilon. docs/convergence.md defines them."""
        model, previous, scale = self.model, self.outputs, self.model.space.scale
        self.outputs = [
            model.carry(x, origin, 0, self.conditions[origin]) for origin, x in enumerate(self.held_out)
        ]
        record = {}
        for origin, direction in enumerate(DIRECTIONS):
            x, y, real = self.held_out[origin], self.outputs[origin], self.real[origin]
            spread, enough = float(y.var(0, correction=0).mean()) or 1.0, min(len(y), len(real)) > 1
            record[direction] = {
                "marginal_error": scale * energy_distance(y, real) if enough else None,
                "transport_cost": scale**2 * metrics.transport_cost(x, y),
                "coupling_change": metrics.mse(y, previous[origin]) / spread if previous else None,
                **({"potential": model.components[origin]} if origin in model.on_potentials else {}),
                **(self._picture_metrics(origin, y) if self.model.space.pixels else {}),
            }
        return record

    def baselines(self) -> dict[str, dict[str, Any]]:
        """Score the trivial answers for images: copying the input, and the colour map."""
        mapped = [colour_map(x) for colour_map, x in zip(self.colour_maps, self.held_out, strict=True)]
        return {
            name: {way: self._comparison(origin, outputs[origin]) for origin, way in enumerate(DIRECTIONS)}
            for name, outputs in (("copying", self.held_out), ("the colour map", mapped))
        }

    def _picture_metrics(self, origin: int, y: Tensor) -> dict[str, float | None]:
        x, training = self.held_out[origin], self.training.get(1 - origin)
        again = self.model.carry(x[:_TRANSLATED_TWICE], origin, 1, self.conditions[origin])
        figures = self._comparison(origin, y)
        if self.model.space.from_noise:  # Outputs need not be like noise, nor keep anything of it.
            figures |= {"untranslated": None, "balance": None}
        return figures | {
            "diversity": metrics.mse(again, y[: len(again)]),
            "input_dependence": input_dependence(x, y) if self.colour_maps and (x != x[0]).any() else None,
            "memorised": training.repeated(x, y) if training else None,
        }

    def _comparison(self, origin: int, y: Tensor) -> dict[str, float | None]:
        """Compare the outputs `y` with their inputs and with real images."""
        x, real = self.held_out[origin], self.real[origin]
        of_x, of_y, of_real = map(edge_features, (x, y, real))
        figures: dict[str, float | None] = {
            "mse": metrics.mse(x, y),
            "ssim": metrics.ssim(x, y),
            "structure": float(structure(x, y)),
            "edges_distance": metrics.cosine_distance(of_x, of_y),
            **dict.fromkeys(("edges_frechet", "edges_kernel", "untranslated", "balance")),
        }
        count = min(len(x), len(real))
        if count > 1:
            figures["edges_frechet"] = metrics.frechet_distance(of_y, of_real)
            figures["edges_kernel"] = metrics.kernel_distance(of_y, of_real)
        # Edge features tell shapes apart, but hardly one kind of photograph from another.
        are_photos = self.model.codec and (self.model.codec.encoder.carries or self.model.external)
        if count > 1 and not are_photos and (whole := energy_distance(of_x, of_real)) > 0:
            untranslated = max(0.0, energy_distance(of_y, of_real) / whole)
            moved = metrics.mse(x, y) / (metrics.mse(x[:count], real[:count]) or 1.0)
            figures |= {"untranslated": untranslated, "balance": untranslated**0.5 + moved**0.5}
        return figures

    def preview(self) -> bytes:
        return preview(self.model.space, self.held_out, self.outputs)

    def warnings(self) -> list[str]:
        # With n samples a side, the estimate wanders by about the data's radius over n.
        scale, count = self.model.space.scale, min(map(len, self.held_out))
        radii = [scale * float(real.var(0, correction=0).sum().sqrt()) for real in reversed(self.held_out)]
        return new_warnings(self.model.history, [2 * radius / count for radius in radii])

    def is_best(self) -> bool:
        """Whether a run should keep the last iteration as its best. Vectors simply keep their last."""
        return self.model.space.pixels and is_best(self.model.history)
