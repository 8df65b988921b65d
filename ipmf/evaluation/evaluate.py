"""The entry point of evaluation."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ipmf.errors import InputError, check_integer
from ipmf.evaluation.features import choose_features
from ipmf.evaluation.fields import evaluate_fields, fields_as_text
from ipmf.evaluation.images import evaluate_images, images_as_text
from ipmf.evaluation.vectors import evaluate_vectors, vectors_as_text
from ipmf.hardware import memory_advice, own_modes
from ipmf.model import DIRECTIONS
from ipmf.translation.options import SamplingOptions

if TYPE_CHECKING:
    import ipmf


@own_modes()
@memory_advice("Lower max_points.")
def evaluate(
    bridge: "ipmf.Bridge",
    source: Any,
    target: Any,
    *,
    steps: int | None = None,
    seed: int = 0,
    similarity: float | None = None,
    features: str | Callable[[Tensor], Tensor] | None = None,
    max_points: int | None = None,
    condition: Any = None,
) -> dict[str, Any]:
    """Score a bridge on held-out samples, in both directions.

    Vectors are compared with POT's plan (docs/convergence.md). Images are scored for similarity, quality
    and diversity (docs/tradeoff.md), and signals and volumes for spread and roughness (docs/fields.md).

    Args:
        bridge: What to score.
        source: Held-out source samples, in any form that `Bridge.sample` takes.
        target: Held-out target samples.
        steps: Network calls for each sample. By default, the model's own number.
        seed: Fixes the noise and the choice of samples.
        similarity: The position of the dial, if the model has one.
        features: For images: "edges" (built in, the default), "inception", the hub id or folder of a
            vision model, or a function from images (n, c, h, w) on [-1, 1] to features (n, d).
        max_points: The most samples of a side to use: by default 10,000 images, or 1,000 vectors in a plan.
        condition: For a model that has one, the label or number that all these samples share.
    """
    if not hasattr(bridge, "_model"):
        raise InputError(
            "evaluate scores a bridge between two ends. A series' run folder has those in gaps/."
        )
    if max_points is not None:
        check_integer("max_points", max_points, 4)
    model, options = (
        bridge._model,
        {"steps": steps, "seed": seed, "similarity": similarity, "condition": condition},
    )
    both_ways = [SamplingOptions.checked(model, way, **options).of(None) for way in DIRECTIONS]
    chosen = choose_features(features, model.space, model.device)
    if model.space.pixels:
        return evaluate_images(both_ways, source, target, chosen, max_points or 10_000)
    if model.space.on_grid:
        return evaluate_fields(both_ways, source, target, max_points or 1000)
    return evaluate_vectors(both_ways, source, target, max_points or 1000)


def as_text(result: dict[str, Any]) -> str:
    if "fields" in result:
        return fields_as_text(result["fields"])
    return images_as_text(result) if "features" in result else vectors_as_text(result)
