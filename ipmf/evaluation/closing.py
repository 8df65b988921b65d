"""The closing report on a table or on fields: outputs beside the trivial answers, and what looks wrong."""

from collections.abc import Iterator, Sequence

from ipmf.evaluation.baselines import baselines_as_text, beside_baselines
from ipmf.evaluation.clusters import crossing_share
from ipmf.evaluation.columns import compare_columns, describe_columns
from ipmf.evaluation.fields import beside_copying, fields_as_text
from ipmf.model import DIRECTIONS, Model
from ipmf.spaces.marginal import Marginal
from ipmf.spaces.vectors import VectorSpace

_MOST_ROWS, _MOST_VALUES = 4096, 2**22
_MUCH = 0.05  # The share of mass that may change cluster without a warning.


def closing_report(model: Model, marginals: Sequence[Marginal]) -> Iterator[tuple[str, bool]]:
    """Yield lines, and whether each is a warning. It scores held-out rows, as they are delivered."""
    space, scores = model.space, {}
    if space.on_grid and not space.pixels:
        yield from _of_fields(model, marginals)
    if not (isinstance(space, VectorSpace) and model.corrections):
        return
    rows = min(_MOST_ROWS, max(256, _MOST_VALUES // len(space.names)))
    for origin in (0,) if space.from_noise else (0, 1):
        own, other = marginals[origin], marginals[1 - origin]
        x, codes = own.held_out, own.held_out_conditions
        real = other.held_out if codes is None else other.draw_given(codes)
        y = space.encode(model.delivered(model.carry(x, origin, 0, codes).double(), 1 - origin), 1 - origin)
        counts = [each.count for each in marginals if each.count]
        line, warning = describe_columns(compare_columns(space, y, real, counts), DIRECTIONS[origin])
        yield line, False
        if warning:
            yield warning, True
        if min(len(x), len(real)) > 1:
            training = [each.draw_up_to(rows) for each in (own, other)]
            scores[DIRECTIONS[origin]] = beside_baselines(y, x, real, training, space.scale)
    if scores:
        yield (
            f"The outputs for held-out rows, beside the trivial answers:\n{baselines_as_text(scores)}",
            False,
        )
    if not model.conditions:
        yield from _crossing(model, marginals, rows)


def _of_fields(model: Model, marginals: Sequence[Marginal]) -> Iterator[tuple[str, bool]]:
    if min(len(each.held_out) for each in marginals) > 1:
        scores = {
            direction: beside_copying(
                model.carry(own.held_out, origin, 0, own.held_out_conditions),
                own.held_out,
                marginals[1 - origin].held_out,
                model.space.scale,
            )
            for origin, (direction, own) in enumerate(zip(DIRECTIONS, marginals, strict=True))
        }
        yield f"The outputs for held-out samples:\n{fields_as_text(scores)}", False


def _crossing(model: Model, marginals: Sequence[Marginal], rows: int) -> Iterator[tuple[str, bool]]:
    """Warn if mass changes cluster. A category is meant to change, so only the numbers count."""
    x, real = (each.draw_up_to(rows) for each in marginals)
    ends = model.encode(x, 0), model.encode(model.carry(x, 0, 0), 1), model.encode(real, 1)
    numbers = slice(None if model.codec else len(getattr(model.space, "offset", ())))
    if (share := crossing_share(*(each.cpu().flatten(1)[:, numbers] for each in ends))) > _MUCH:
        cure = "give weights (weights='unbalanced' estimates them), or their labels as the condition"
        yield (
            f"{share:.0%} of the source moves from one well-separated cluster to another, since their "
            f"shares differ between the sides. If they only grew or shrank, {cure}.",
            True,
        )
