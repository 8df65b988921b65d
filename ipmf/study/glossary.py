"""What a study's report calls each metric, and how it explains the metrics and the series."""

from collections.abc import Sequence
from typing import NamedTuple

from ipmf.study.scoring import CLOSED_FORM, COPY, DIAL, FADE, REAL, Point


class Metric(NamedTuple):
    label: str
    better: str
    """Which way is better."""
    meaning: str


_LOWER, _HIGHER, _REAL = "lower is more similar", "higher is more similar", "lower is more real"
_METRICS = {
    "mse": ("MSE", _LOWER, "The mean squared difference between an input and its output."),
    "ssim": ("SSIM", _HIGHER, "The structural similarity of an input and its output. A copy has 1."),
    "structure": ("structure", _HIGHER, "The correlation of the input's and the output's edge strengths."),
    "distance": ("{} distance", _LOWER, "The cosine distance between the input's and the output's features."),
    "frechet": ("{} Fréchet", _REAL, "The distance between outputs and real samples in features, as in FID."),
    "kernel": ("{} kernel", _REAL, "The distance between outputs and real samples in features, as in KID."),
    "marginal_error": ("marginal error", _REAL, "The energy distance between outputs and real samples."),
}

_SERIES = {
    "ot": "Starts from real samples of both sides, matched in batches by optimal transport.",
    "independent": "Starts from unrelated samples of both sides, as Iterative Markovian Fitting does.",
    "reference": "Starts from a sample and the same plus noise, as Iterative Proportional Fitting does.",
    "identity": "Starts from a sample paired with itself.",
    "sdedit": "Starts from a source sample and the same noised, then denoised towards the target.",
    "colour": "Starts from a picture and the same in the other side's colours.",
    "pairs": "Starts from your own pairs.",
    DIAL: "The saved model at each value of --similarity. At 0.5 it is the model as trained.",
    FADE: "A baseline: the input, blended with this share of the saved model's output.",
    COPY: "A baseline: the input, unchanged.",
    CLOSED_FORM: "A baseline: a map fitted to the two sides' means and covariances, with no trained bridge.",
    REAL: "A baseline: unrelated samples of the target. No model can expect to look more real.",
}


def metrics_of(points: Sequence[Point], features: str) -> dict[str, Metric]:
    """Return the metrics that every point has, by their names in `Point.figures`."""
    return {
        name: Metric(label.format(features), better, meaning)
        for name, (label, better, meaning) in _METRICS.items()
        if all(name in point.figures for point in points)
    }


def meaning_of(series: str) -> str:
    start, _, epsilon = series.partition("-epsilon-")
    return _SERIES.get(start, f"Starts from the coupling {start}.") + (epsilon and f" Epsilon is {epsilon}.")
