"""ipmf evaluate"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from ipmf.cli import options, writing


def evaluate(
    model: options.Model,
    source: Annotated[Path, Argument(help="Held-out source samples.")],
    target: Annotated[Path, Argument(help="Held-out target samples.")],
    steps: Annotated[int | None, Option(help="Network calls for each sample. Default: the model's.")] = None,
    seed: Annotated[int, Option()] = 0,
    similarity: options.Similarity = None,
    features: options.Features = None,
    max_points: Annotated[int | None, Option(help="The most samples of a side to use.")] = None,
    condition: writing.OneCondition = None,
    device: options.Device = None,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Score a bridge: images for similarity, quality and diversity, and vectors against POT's plan."""
    from ipmf.api import load
    from ipmf.evaluation.evaluate import as_text, evaluate

    bridge = load(model, device=device or "auto")
    result = evaluate(
        bridge,
        source,
        target,
        steps=steps,
        seed=seed,
        similarity=similarity,
        features=features,
        max_points=max_points,
        condition=condition,
    )
    echo(json.dumps(result, indent=2) if as_json else as_text(result))
