"""ipmf evaluate"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo


def evaluate(
    model: Annotated[Path, Argument(help="A model file or a run folder, trained on vectors.")],
    source: Annotated[Path, Argument(help="Held-out source samples.")],
    target: Annotated[Path, Argument(help="Held-out target samples.")],
    steps: Annotated[int | None, Option(help="Network calls for each sample. Default: the model's.")] = None,
    seed: Annotated[int, Option()] = 0,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Compare a bridge with POT's entropic plan between two samples."""
    from ipmf.bridge import load
    from ipmf.evaluation import comparison

    result = comparison.evaluate(load(model), source, target, steps=steps, seed=seed)
    echo(json.dumps(result, indent=2) if as_json else comparison.as_text(result))
