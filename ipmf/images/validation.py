"""Measures each iteration of a run on images, and chooses the best."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from ipmf.data.problem import Problem
from ipmf.evaluation import metrics
from ipmf.evaluation.figures import text_table
from ipmf.evaluation.metrics import energy_distance
from ipmf.hardware import rows_per_call
from ipmf.images.features import edge_features
from ipmf.images.pixels import edge_strengths, structure
from ipmf.model import DIRECTIONS, Model
from ipmf.settings import Settings
from ipmf.training.latents import encoded
from ipmf.training.validation import FEWEST_COMPARED, FEWEST_MEASURED, Validator

_SIDE, _MOST_PATCHES = 32, 2048
_TRANSLATED_TWICE, _MOST_REMEMBERED = 16, 512
_MEMORISING, _IGNORING = 0.25, 0.05
# Sums of the two directions' balances this close are a tie, since few held-out images measure them roughly.
_TIE = 0.3


class ImageValidator(Validator):
    reported = "mse", "ssim", "structure", "untranslated", "coupling_change"

    def __init__(self, model: Model, problem: Problem, count: int, remembers: bool = True) -> None:
        """If it `remembers`, it loads some training images, to tell whether outputs repeat them."""
        super().__init__(model, problem, count)
        self.colour_maps = problem.baseline
        self.training = {
            side: TrainingImages(marginal.each_up_to(_MOST_REMEMBERED, "view"), marginal.held_out)
            for side, marginal in enumerate(problem.marginals)
            if marginal.count and remembers
        }

    @classmethod
    def count(cls, model: Model, problem: Problem, settings: Settings) -> int:
        if _is_slow(model):
            return settings.held_out or FEWEST_MEASURED // 2
        return super().count(model, problem, settings)

    def metrics(self, origin: int, y: Tensor, previous: Tensor | None) -> dict[str, float | None]:
        return super().metrics(origin, y, previous) | self._picture_metrics(origin, y)

    @classmethod
    def comparison(cls, model: Model, problem: Problem) -> str | None:
        if not problem.baseline:  # Noise is no picture to compare an output with.
            return None
        closing, rows = cls(model, problem, FEWEST_COMPARED * (1 if _is_slow(model) else 8), False), []
        for origin, x in enumerate(closing.held_out):
            y = model.transport_all(x, origin, 0, closing.conditions[origin])
            answers = {"bridge": y, "copying": x, "colour map": problem.baseline[origin](x)}
            for name, outputs in answers.items():
                found = closing._scores(origin, outputs)
                distance = found["edges_frechet" if found["untranslated"] is None else "untranslated"]
                rows.append([DIRECTIONS[origin], name, distance, found["structure"], found["mse"]])
        return text_table(["direction", "answer", "distance to real", "structure", "mse"], rows)

    def warnings(self) -> list[str]:
        found = []
        for direction in DIRECTIONS:
            *earlier, fault = (_fault_of(record[direction]) for record in self.model.history)
            found += [f"The {direction} model's outputs {fault}"] if fault and fault not in earlier else []
        return found + super().warnings()

    def is_best(self) -> bool:
        return _is_best(self.model.history)

    def _picture_metrics(self, origin: int, y: Tensor) -> dict[str, float | None]:
        x, training = self.held_out[origin], self.training.get(1 - origin)
        again = self.model.transport_all(x[:_TRANSLATED_TWICE], origin, 1, self.conditions[origin])
        scores = self._scores(origin, y)
        if self.model.space.from_noise:  # Outputs need not be like noise, nor keep anything of it.
            scores |= {"untranslated": None, "balance": None}
        return scores | {
            "diversity": metrics.mse(again, y[: len(again)]),
            "input_dependence": input_dependence(x, y) if self.colour_maps and (x != x[0]).any() else None,
            "memorised": training.repeated(x, y) if training else None,
        }

    def _scores(self, origin: int, y: Tensor) -> dict[str, float | None]:
        """Compare the outputs `y` with their inputs and with real images."""
        x, real = self.held_out[origin], self.real[origin]
        of_x, of_y, of_real = map(edge_features, (x, y, real))
        scores: dict[str, float | None] = {
            "mse": metrics.mse(x, y),
            "ssim": metrics.ssim(x, y),
            "structure": float(structure(x, y)),
            "edges_distance": metrics.cosine_distance(of_x, of_y),
            **dict.fromkeys(("edges_frechet", "edges_kernel", "untranslated", "balance")),
        }
        count = min(len(x), len(real))
        if count > 1:
            scores["edges_frechet"] = metrics.frechet_distance(of_y, of_real)
            scores["edges_kernel"] = metrics.kernel_distance(of_y, of_real)
        # Edge features tell shapes apart, but hardly one kind of photograph from another.
        encoder = self.model.codec.encoder if self.model.codec else None
        can_tell = not (encoder and (encoder.keeps_residual or self.model.external))
        if in_patches := bool(encoder and encoder.is_local):
            can_tell, (of_x, of_real) = True, self._real_patches[origin]
            of_y = of_x if y is x else self._patches(y)
        if count > 1 and can_tell and (whole := energy_distance(of_x, of_real)) > 0:
            untranslated = max(0.0, energy_distance(of_y, of_real) / whole)
            moved = metrics.mse(x, y) / (metrics.mse(x[:count], real[:count]) or 1.0)
            moved *= not in_patches  # Their decoder keeps similarity, and a near copy must not be the best.
            scores |= {"untranslated": untranslated, "balance": untranslated**0.5 + moved**0.5}
        return scores

    @cached_property
    def _real_patches(self) -> list[tuple[Tensor, Tensor]]:
        """Each direction's inputs and real pictures. The encoder is not yet fitted when a run begins."""
        own = [*map(self._patches, self.held_out)]
        real = [*map(self._patches, self.real)] if self.model.conditions else own[::-1]
        return [*zip(own, real, strict=True)]

    def _patches(self, pictures: Tensor) -> Tensor:
        """Return the latents of evenly chosen patches. Even a few pictures have many."""
        rows = encoded(self.model, pictures.split(rows_per_call(pictures.shape[1:])), 0, len(pictures))
        return rows[:: 1 + len(rows) // _MOST_PATCHES]


def _is_slow(model: Model) -> bool:
    """Whether a picture may take a second."""
    return model.has_slow_encoder and model.device.type == "cpu"


def _fault_of(record: dict[str, Any]) -> str | None:
    """Say whether one direction's pictures repeat training images or ignore their inputs, or return None."""
    if (record.get("memorised") or 0) > _MEMORISING:
        return (
            "repeat training images: many are nearer to one than to their own input. More images, a smaller "
            "epsilon, or for photographs the setting photos = true, helps."
        )
    if record.get("input_dependence") is not None and record["input_dependence"] < _IGNORING:
        return (
            "ignore their inputs: they fit other inputs about as well. A smaller epsilon, or for "
            "photographs the setting photos = true, helps."
        )
    return None


def _is_best(history: Sequence[dict[str, Any]]) -> bool:
    """Whether no earlier iteration is clearly better. A tie goes to the later, which is nearer the bridge."""
    records = [[record[direction] for direction in DIRECTIONS] for record in history]
    faults = [sum(_fault_of(each) is not None for each in both) for both in records]
    if faults[-1] > min(faults):
        return False
    rivals = [both for both, count in zip(records, faults, strict=True) if count == faults[-1]]
    balances = [[each.get("balance") for each in both] for both in rivals]
    return any(None in both for both in balances) or sum(balances[-1]) <= min(map(sum, balances)) + _TIE


def input_dependence(x: Tensor, y: Tensor) -> float:
    """How much better outputs fit their own inputs than others, in edges or in values: 0 if no better."""
    others = y.roll(1, 0)
    in_edges = float(structure(x, y) - structure(x, others))
    return max(in_edges, 1 - metrics.mse(x, y) / (metrics.mse(x, others) or 1.0))


class TrainingImages:
    """The coarse edges of some of a side's training images."""

    def __init__(self, training: Iterable[Tensor], held_out: Tensor) -> None:
        self.edges = torch.cat([_coarse_edges(image[None]) for image in training])
        self.usual = float(self._distances(_coarse_edges(held_out)).median())

    def repeated(self, x: Tensor, y: Tensor) -> float:
        """The share of outputs nearer a training image than their input, and twice as near as new images are.

        The first test alone is no fault: every good digit 2 is nearer some other 2 than the 3 it came from.
        """
        of_x, of_y = _coarse_edges(x), _coarse_edges(y)
        limit = (1 - (of_x * of_y).sum(1)).clamp_max(self.usual / 2)
        return float((self._distances(of_y) < limit - 1e-4).float().mean())

    def _distances(self, edges: Tensor) -> Tensor:
        return 1 - (edges @ self.edges.T).amax(1)


def _coarse_edges(images: Tensor) -> Tensor:
    return edge_strengths(adaptive_avg_pool2d(images, [min(_SIDE, n) for n in images.shape[2:]]))  # type: ignore[arg-type]
