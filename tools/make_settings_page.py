"""Writes the tables of docs/settings.md from the settings' declarations and the recipes."""

import dataclasses
import json
import re
from pathlib import Path

from ipmf.kinds import KINDS
from ipmf.settings import Settings
from ipmf.solvers import SOLVERS
from ipmf.training.defaults import VARIANTS

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
RECIPES = {name: recipe for kind in reversed(KINDS) for name, recipe in kind.defaults.recipes.items()}
IN_RECIPES = list(dict.fromkeys(name for recipe in RECIPES.values() for name in recipe.settings))
IN_FULL = "vectors", "pixels"
FIELDS = {field.name: field for field in dataclasses.fields(Settings)}


def table(header, rows):
    return "\n".join(
        [
            "| " + " | ".join(header) + " |",
            "|---" * len(header) + "|",
            *("| " + " | ".join(row) + " |" for row in rows),
        ]
    )


def shown(value):
    return "" if value is None else f"`{value}`" if isinstance(value, str) else json.dumps(value)


def listed(values):
    return ", ".join(f"`{name}` {shown(value) or 'unset'}" for name, value in values.items())


def declarations():
    def row(field):
        default = "[recipe](#recipes)" if field.name in (*IN_RECIPES, "network") else shown(field.default)
        default = "by data" if field.name in ("epsilon", "encoder") else default
        name, more = f"`{field.name}`", field.metadata["more"]
        return [f"[{name}]({more})" if more else name, default, field.metadata["description"]]

    return "\n\n".join(
        f"### {group.__doc__}\n\n"
        + table(["setting", "default", "meaning"], map(row, dataclasses.fields(group)))
        for group in reversed(Settings.__bases__)
    )


def recipes():
    """Each recipe is given by how it differs from the nearer of the two that are given in full."""
    values = {
        kind: {"network": recipe.network}
        | {name: recipe.settings.get(name, FIELDS[name].default) for name in IN_RECIPES}
        for kind, recipe in RECIPES.items()
    }
    rows = []
    for kind, own in values.items():
        changes = {
            base: {name: value for name, value in own.items() if value != values.get(base, {}).get(name)}
            for base in ([""] if kind in IN_FULL else IN_FULL)
        }
        base = min(changes, key=lambda each: len(changes[each]))
        rows.append([kind, base, listed(changes[base])])
    return table(["data", "as for", "but with"], rows)


def variants():
    rows = [
        [f"the {name} solver{where}", listed(values)]
        for name, solver in SOLVERS.items()
        for where, values in (("", solver.vector_defaults), (", on a grid", solver.grid_defaults))
        if values
    ]
    return table(
        ["with", "the defaults are"], rows + [[cause, listed(values)] for cause, values in VARIANTS.items()]
    )


def page():
    """Each table goes between the comments `<!-- NAME -->` and `<!-- end -->`."""
    tables = {each.__name__: each() for each in (declarations, recipes, variants)}
    return re.sub(
        r"(?s)<!-- (\w+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{tables[found[1]]}\n\n<!-- end -->",
        PAGE.read_text("utf-8"),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
