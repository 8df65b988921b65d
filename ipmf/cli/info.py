"""ipmf info"""

import json
from typing import Annotated

from typer import Option, echo

from ipmf.cli import options


def info(
    model: options.Model,
    as_json: Annotated[bool, Option("--json", help="Print the whole description as JSON.")] = False,
) -> None:
    """Describe a trained bridge."""
    from ipmf.storage import hub, model_file, summary

    path = hub.locate(model)
    description, _ = model_file.read(path)
    with model_file.blaming(path):
        echo(json.dumps(description, indent=2) if as_json else summary.as_text(description))
