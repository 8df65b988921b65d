"""How one kind of data is scored, by `ipmf.evaluate` and in a study."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ipmf.data.samples import Samples
from ipmf.data.space import Space
from ipmf.errors import InputError
from ipmf.evaluation import metrics
from ipmf.evaluation.metrics import Features
from ipmf.model import Model
from ipmf.sampling.options import SamplingOptions

FeatureChoice = str | Callable[[Tensor], Tensor] | None
"""The user's argument `features`."""


class Scores:
    """Scores the outputs of models of one space. This base class compares the states themselves."""

    def __init__(self, model: Model, features: FeatureChoice) -> None:
        choice = self.default_features(model.settings) if features is None else features
        self.space, self.features = model.space, self.load_features(model.space, choice, model.device)

    @staticmethod
    def default_features(settings: Mapping[str, Any]) -> FeatureChoice:
        """Choose the features for a model with these settings, if the user names none."""
        return None

    @staticmethod
    def load_features(space: Space, choice: FeatureChoice, device: torch.device) -> Features:
        """Return the features in which distances between distributions are taken."""
        if choice is not None:
            raise InputError(f"features are for images, and the data is {space.describe()}. Leave them out.")
        return Features("raw", lambda states: space.scale * states.flatten(1))

    def similarity(self, x: Tensor, y: Tensor, of_x: Tensor, of_y: Tensor) -> dict[str, float]:
        """Measure how near outputs `y` are to inputs `x`. `of_x` and `of_y` are their features."""
        return {"mse": self.space.scale**2 * metrics.mse(x, y)}

    def evaluate(
        self, both_ways: Sequence[SamplingOptions], sides: Sequence[Samples], max_points: int | None
    ) -> dict[str, Any]:
        """Score both directions on the held-out `sides`, and return what `ipmf.evaluate` does."""
        raise InputError(f"There are no scores for {self.space.describe()}.")

    @staticmethod
    def as_text(result: dict[str, Any]) -> str:
        """Format a result of `evaluate` for the command line."""
        return str(result)
