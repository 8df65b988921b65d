"""ipmf info"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo


def info(
    model: Annotated[Path, Argument(help="A model file or a run folder.")],
    as_json: Annotated[bool, Option("--json", help="Print the whole description as JSON.")] = False,
) -> None:
    """Describe a trained bridge."""
    from ipmf import model_file

    description, _ = model_file.read(model)
    if as_json:
        echo(json.dumps(description, indent=2))
        return
    network = description["network"] or {"name": "the user's own"}
    lines = {
        "data": model_file.space_of(description).describe(),
        "epsilon": f"{description['epsilon']:g}",
        "solver": description["solver"],
        "start": description["settings"]["start"],
        "iterations": description["iterations"],
        "network": f"{network['name']}, {description['weights']:,} weights in both directions together",
        "sampling": f"{description['sampler']}, {description['steps']} network calls",
        "dial": "yes: see --similarity" if description.get("dial") else "none",
        "format": f"version {description['format_version']}, written by ipmf {description['written_by']}",
    }
    for name, value in lines.items():
        echo(f"{name:<12}{value}")
