"""A model's description in a few lines, for a terminal or a notebook."""

from html import escape
from itertools import pairwise
from typing import Any

from ipmf.encoders import codec
from ipmf.storage import model_file


def as_text(description: dict[str, Any]) -> str:
    if model_file.is_series(description):
        intervals = zip(pairwise(description["times"]), model_file.gaps_of(description), strict=True)
        return "\n\n".join(f"From time {t:g} to {u:g}:\n{as_text(bridge)}" for (t, u), bridge in intervals)
    return "\n".join(f"{name:<12}{value}" for name, value in _lines(description).items())


def as_html(description: dict[str, Any]) -> str:
    row = '<tr><th style="text-align:left">{}</th><td style="text-align:left">{}</td></tr>'
    lines = _lines(description | {"format_version": None})
    rows = [row.format(name, escape(str(value))) for name, value in lines.items() if name != "format"]
    return f"<table><caption>Schrödinger bridge</caption>{''.join(rows)}</table>"


def _lines(description: dict[str, Any]) -> dict[str, Any]:
    network, components = description["network"] or {"name": "the user's own"}, description["potentials"]
    potentials = "{} components forward, {} backward, under the networks"
    kept, space = description.get("kept_iteration"), model_file.space_of(description)
    untrained = " and ".join(model_file.untrained_of(description))
    warning = f"stopped before its first fit ended, with {untrained} untrained or half trained"
    return {
        **({"warning": warning} if untrained else {}),
        "data": space.describe(),
        **({"condition": given.describe()} if (given := model_file.conditions_of(description)) else {}),
        **({"encoder": codec.describe(description["codec"])} if description.get("codec") else {}),
        "epsilon": space.describe_noise(description["epsilon"]) or f"{description['epsilon']:g}",
        **({"reference": description["reference"]["name"]} if description.get("reference") else {}),
        "solver": description["solver"],
        "start": description["settings"].get("start", "unknown: its networks were trained elsewhere"),
        "iterations": description["iterations"],
        **({} if kept is None else {"weights": f"those of iteration {kept}, the best"}),
        "network": f"{network['name']}, {description['weights']:,} weights in both directions together",
        "sampling": f"{description['sampler']}, {description['steps']} network calls",
        "potentials": potentials.format(*components) if any(components) else "none",
        "dial": _dial(description),
        "format": f"version {description['format_version']}, written by ipmf {description['written_by']}",
    }


def _dial(description: dict[str, Any]) -> str:
    if levels := description.get("rungs"):
        epsilons = [level["epsilon"] for level in levels]
        return "--similarity 0.25 and 0 have epsilon {:g} and {:g}".format(*epsilons)
    space = model_file.space_of(description)
    return (
        "yes: see --similarity"
        if description.get("dial") or (space.bounded and not space.from_noise)
        else "none"
    )
