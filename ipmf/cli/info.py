"""ipmf info"""

import json
from typing import Annotated, Any

from typer import Option, echo

from ipmf.cli import options


def info(
    model: options.Model,
    as_json: Annotated[bool, Option("--json", help="Print the whole description as JSON.")] = False,
) -> None:
    """Describe a trained bridge."""
    from ipmf.storage import hub, model_file

    path = hub.locate(model)
    description, _ = model_file.read(path)
    with model_file.blaming(path):
        echo(json.dumps(description, indent=2) if as_json else _summary(description))


def _summary(description: dict[str, Any]) -> str:
    from ipmf.storage import model_file

    network, components = description["network"] or {"name": "the user's own"}, description["potentials"]
    potentials = "{} components forward, {} backward; each is drawn exactly, in place of its network"
    kept = description.get("kept_iteration")
    lines = {
        "data": model_file.space_of(description).describe(),
        "epsilon": f"{description['epsilon']:g}",
        "solver": description["solver"],
        "start": description["settings"]["start"],
        "iterations": description["iterations"],
        **({} if kept is None else {"weights": f"those of iteration {kept}, the best"}),
        "network": f"{network['name']}, {description['weights']:,} weights in both directions together",
        "sampling": f"{description['sampler']}, {description['steps']} network calls",
        "potentials": potentials.format(*components) if any(components) else "none",
        "dial": "yes: see --similarity" if description.get("dial") else "none",
        "format": f"version {description['format_version']}, written by ipmf {description['written_by']}",
    }
    return "\n".join(f"{name:<12}{value}" for name, value in lines.items())
