"""Points of the trade-off: each is one way to translate the same held-out inputs forward."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from ipmf.evaluation import metrics
from ipmf.evaluation.features import Features
from ipmf.evaluation.images import DISTANCES
from ipmf.evaluation.previews import strip, strip_length
from ipmf.evaluation.similarity import similarity
from ipmf.model import Model
from ipmf.spaces.problem import Problem
from ipmf.storage import atomic

COPY, COLOUR_MAP, UNRELATED, DIAL = "copy the input", "the colour map", "unrelated target", "dial"
REFERENCES = (COPY, COLOUR_MAP, UNRELATED)
_SLACK = 0.25  # How far a marginal error may exceed the least, as a share of the error of copying.


@dataclass(frozen=True)
class Point:
    series: str
    """The name of the start, dial or reference that the point belongs to."""
    stage: str
    figures: dict[str, float]
    model: str | None = None
    """The path of the model file within the study's folder. Only a trained point has one."""
    picture: str | None = None

    @property
    def position(self) -> tuple[float, float]:
        return self.figures["mse"], self.figures["frechet"]


class Scorer:
    def __init__(self, problem: Problem, features: Features, count: int, folder: Path) -> None:
        self.space, self.features, self.folder = problem.space, features, folder
        self.x, self.real = problem.marginals[0].held_out[:count], problem.marginals[1].held_out
        self.of_x, self.of_real = features(self.x), features(self.real)
        self.shown = strip_length(self.space, self.x)

    def figures(self, x: Tensor, y: Tensor) -> dict[str, float]:
        of_x, of_y = self.of_x if x is self.x else self.features(x), self.features(y)
        figures = similarity(self.space, x, y, of_x, of_y)
        figures["marginal_error"] = self.space.scale * metrics.energy_distance(y, self.real)
        return figures | {name: distance(of_y, self.of_real) for name, distance in DISTANCES.items()}

    def point(self, series: str, stage: str, y: Tensor, file: str | None = None) -> Point:
        """Score `y`, the translations of the held-out inputs, and save a picture of them."""
        picture = f"pictures/{series} {stage}".strip().replace(" ", "-") + ".png"
        atomic.write(self.folder / picture, strip(self.space, y, self.shown))
        return Point(series, stage, self.figures(self.x, y), file, picture)

    def trained(self, series: str, stage: str, model: Model, file: str) -> Point:
        return self.point(series, stage, model.carry(self.x, 0, seed=0), file)


def reference(points: Sequence[Point], series: str) -> Point:
    return next(point for point in points if point.series == series)


def front(points: Sequence[Point]) -> list[Point]:
    """Return the Pareto front of the trained points in MSE and Fréchet distance, the most similar last."""
    found: list[Point] = []
    for point in sorted((point for point in points if point.model), key=lambda point: point.position):
        if not found or point.position[1] < found[-1].position[1]:
            found.append(point)
    return found[::-1]


def off_scale(points: Sequence[Point]) -> list[Point]:
    """Return the starting couplings, such as the reference start's, far enough out to squash a plot."""
    mse, frechet = map(max, zip(*(point.position for point in points if point.picture), strict=True))
    return [point for point in points if point.position[0] > 1.3 * mse or point.position[1] > 3 * frechet]


def best_balanced(points: Sequence[Point]) -> Point:
    """Choose the model with the least sum of root MSE and root Fréchet distance, scaled by the references.

    Only models that translate compete. The marginal error decides which those are, since features may
    penalise a soft picture more than an untranslated one.
    """
    trained = [point for point in points if point.model and point.series != DIAL]
    least = min(point.figures["marginal_error"] for point in trained)
    most = least + _SLACK * abs(reference(points, COPY).figures["marginal_error"])
    (_, copied), (unrelated, floor) = (reference(points, series).position for series in (COPY, UNRELATED))

    def balance(point: Point) -> float:
        mse, frechet = point.position
        return (max(0, frechet - floor) / max(copied - floor, 1e-12)) ** 0.5 + (mse / (unrelated or 1)) ** 0.5

    return min(front([point for point in trained if point.figures["marginal_error"] <= most]), key=balance)
