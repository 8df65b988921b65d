"""Points of the trade-off: each is one way to translate the same held-out inputs forward."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ipmf.data.problem import Problem
from ipmf.evaluation import metrics
from ipmf.evaluation.figures import strip, strip_length
from ipmf.evaluation.metrics import DISTANCES
from ipmf.evaluation.scores import Scores
from ipmf.gaussians import GaussianBridge
from ipmf.model import Model
from ipmf.nn.spectral import SpectralPotential
from ipmf.storage import atomic
from ipmf.training.latents import encoded

COPY, CLOSED_FORM, REAL, FADE, DIAL = "copying", "closed-form map", "real samples", "cross-fade", "dial"
_SLACK = 0.25  # How far a marginal error may exceed the least, as a share of the error of copying.
_STANDARD_ERRORS = 4  # The standard errors that the models' MSEs must span.
_MOST_FITTED, _MOST_VALUES, _MOST_SLOW = 4096, 2**24, 128


@dataclass(frozen=True)
class Point:
    series: str
    """The name of the initial coupling, dial or baseline that the point belongs to."""
    stage: str
    figures: dict[str, float]
    model: str | None = None
    """The path of the model file within the study's folder. Only a trained point has one."""
    picture: str = ""

    @property
    def position(self) -> tuple[float, float]:
        return self.figures["mse"], self.figures["frechet"]

    @property
    def iteration(self) -> int:
        """The iteration of a run's point, which names its model file. The first fit is 0."""
        return int(Path(self.model or "").stem)


class Scorer:
    def __init__(self, problem: Problem, scores: Scores, count: int, folder: Path) -> None:
        self.space, self.scores, self.features, self.folder = problem.space, scores, scores.features, folder
        self.x, self.real = problem.marginals[0].held_out[:count], problem.marginals[1].held_out
        self.of_x, self.of_real = self.features(self.x), self.features(self.real)
        self.shown, self.problem = strip_length(self.space, self.x), problem

    def measure(self, y: Tensor) -> dict[str, float]:
        of_y, errors = self.features(y), self.space.scale**2 * (y - self.x).flatten(1).square().mean(1)
        found = self.scores.similarity(self.x, y, self.of_x, of_y)
        found["mse_error"] = float(errors.std() / len(y) ** 0.5)
        found["marginal_error"] = self.space.scale * metrics.energy_distance(y, self.real)
        return found | {name: distance(of_y, self.of_real) for name, distance in DISTANCES.items()}

    def point(self, series: str, stage: str, y: Tensor, file: str | None = None) -> Point:
        """Score `y`, the translations of the held-out inputs, and save a picture of them."""
        picture = f"pictures/{series} {stage}".strip().replace(" ", "-") + ".png"
        atomic.write(self.folder / picture, strip(self.space, y, self.shown))
        return Point(series, stage, self.measure(y), file, picture)

    def translated(self, model: Model, similarity: float | None = None) -> Tensor:
        model, position = model.at(similarity, 0)
        return model.transport_all(self.x, 0, seed=0, position=position)

    @torch.no_grad()
    def in_closed_form(self, model: Model) -> Tensor:
        """Apply the optimal map between Gaussians to the model's latents, or else the data's own baseline."""
        if self.problem.baseline and not model.codec:
            return self.problem.baseline[0](self.x)
        most = min(_MOST_FITTED, max(16, _MOST_VALUES // math.prod(model.latent_space.shape)))
        most = min(most, _MOST_SLOW) if model.has_slow_encoder else most
        x, y = (
            encoded(model, each.batches(most, "view"), side, most)
            for side, each in enumerate(self.problem.marginals)
        )
        z = encoded(model, [self.x], 0, len(self.x))
        if model.latent_space.on_grid:
            end = SpectralPotential.fitted(x, y, 1e-6)(z, torch.zeros(1))
        else:
            optimal = GaussianBridge.between(
                [x.flatten(1), y.flatten(1)], [torch.ones(len(e), 1) for e in (x, y)], 0
            )
            end = optimal.sample(z.flatten(1), torch.ones(len(z), 1), 0 * z.flatten(1)).view_as(z)
        if not model.codec:
            return end
        encoder = model.codec.encoder
        if encoder.rows_per_sample(self.x) > 1:  # Only the decoder can show that patches have moved.
            return torch.cat(
                [
                    self._decoded(model, *each)
                    for each in zip(self.x, z.chunk(len(self.x)), end.chunk(len(self.x)), strict=True)
                ]
            )
        decoded = encoder.decode(end.to(model.device), self.x.to(model.device), 0)
        return decoded.clamp(-encoder.limit, encoder.limit).cpu()

    @staticmethod
    def _decoded(model: Model, x: Tensor, *latents: Tensor) -> Tensor:
        start, end = (each.to(model.device) for each in latents)
        return model.decoder(x[None], start, end, 0, torch.randn_like)(end, 1).cpu()


def baseline(points: Sequence[Point], series: str) -> Point:
    return next(point for point in points if point.series == series)


def iterates(points: Sequence[Point]) -> list[Point]:
    return [point for point in points if point.model and point.series != DIAL]


def runs_in(points: Sequence[Point]) -> dict[str, list[Point]]:
    """Return each run's scored iterations, in order, by the run's name."""
    return {run.series: [each for each in points if each.series == run.series] for run in iterates(points)}


def are_told_apart(points: Sequence[Point]) -> bool:
    """Whether the runs' models differ in MSE by more than chance, and any beats copying in realism."""
    trained, copied = [point.figures for point in iterates(points)], baseline(points, COPY).figures
    errors, chance = ([each[name] for each in trained] for name in ("mse", "mse_error"))
    translates = any(each[name] < copied[name] for each in trained for name in ("marginal_error", "frechet"))
    return translates and max(errors) - min(errors) > _STANDARD_ERRORS * max(chance)


def front(points: Sequence[Point]) -> list[Point]:
    """Return the Pareto front of the runs' models in MSE and Fréchet distance, the most similar first."""
    found: list[Point] = []
    for point in sorted(iterates(points), key=lambda point: point.position):
        if not found or point.position[1] < found[-1].position[1]:
            found.append(point)
    return found


def best_balanced(points: Sequence[Point]) -> Point:
    """Choose the model with the least sum of root MSE and root Fréchet distance, scaled by the baselines.

    Only models that translate compete. The marginal error decides which those are, since features may
    penalise a soft picture more than an untranslated one.
    """
    trained = iterates(points)
    least = min(point.figures["marginal_error"] for point in trained)
    most = least + _SLACK * abs(baseline(points, COPY).figures["marginal_error"])
    (_, copied), (unrelated, floor) = (baseline(points, series).position for series in (COPY, REAL))

    def balance(point: Point) -> float:
        mse, frechet = point.position
        return (max(0, frechet - floor) / max(copied - floor, 1e-12)) ** 0.5 + (mse / (unrelated or 1)) ** 0.5

    candidates = [point for point in trained if point.figures["marginal_error"] <= most]
    return min(front(candidates), key=balance)
