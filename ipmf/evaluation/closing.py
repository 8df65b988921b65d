"""The closing report of a run on a table: which columns are off, and whether mass changed cluster."""

from collections.abc import Iterator, Sequence

import numpy as np

from ipmf.evaluation.clusters import crossing_share
from ipmf.evaluation.columns import compare_columns, describe_columns
from ipmf.model import DIRECTIONS, Model
from ipmf.spaces.marginal import Marginal
from ipmf.spaces.problem import SIDES
from ipmf.spaces.vectors import VectorSpace

_MOST_ROWS, _MOST_VALUES = 4096, 2**20
_MUCH = 0.05  # The share of mass that may change cluster without a warning.


def closing_report(model: Model, marginals: Sequence[Marginal]) -> Iterator[tuple[str, bool]]:
    """Yield lines, and whether each is a warning. It uses training rows, as a small table holds few out."""
    space = model.space
    if not isinstance(space, VectorSpace) or model.settings.get(
        "components"
    ):  # SDEdit's prior may have components.
        return
    rows = min(_MOST_ROWS, max(64, _MOST_VALUES // len(space.names)))
    for origin in (0,) if space.from_noise else (0, 1):
        side, counts = 1 - origin, [min(rows, each.count or rows) for each in marginals]
        x, condition = marginals[origin].draw_labelled(
            counts[origin] if not model.conditions else min(counts)
        )
        real = (
            marginals[side].draw(counts[side]) if condition is None else marginals[side].draw_given(condition)
        )
        outputs = model.carry(x, origin, 0, condition)
        found = compare_columns(space, outputs, real, side)
        line, warning = describe_columns(found, DIRECTIONS[origin])
        yield line, False
        if warning:
            yield warning, True
        if space.bounds and (kept := space.bounds[side].report(space.names, np.array(found["outside"]))):
            yield f"In the {SIDES[side]}, {kept}. keep_bounds (--keep-bounds) keeps outputs so.", False
        if origin == 0 and condition is None and (share := crossing_share(x, outputs, real)) > _MUCH:
            cure = "give weights (weights='unbalanced' estimates them), or their labels as the condition"
            yield (
                f"{share:.0%} of the source moves from one well-separated cluster to another, since their "
                f"shares differ between the sides. If they only grew or shrank, {cure}.",
                True,
            )
