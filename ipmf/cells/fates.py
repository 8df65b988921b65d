"""Where each cell is likely to end, and the transitions between groups, from many draws."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch

from ipmf.cells.series import Chain, Series, SeriesOptions
from ipmf.data.annotations import annotation, as_numbers, as_text, for_each_side
from ipmf.data.samples import Table
from ipmf.errors import InputError, check_integer
from ipmf.evaluation import figures
from ipmf.exact.discrete import entropic_plan
from ipmf.hardware import memory_advice, own_modes
from ipmf.io.inputs import read_for
from ipmf.noise import derive_seed
from ipmf.sampling.samples import warn_of
from ipmf.tables.space import VectorSpace

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from ipmf.bridge import Bridge

_NEIGHBOURS, _MOST_VOTERS, _PLAN_POINTS, _BLOCK = 5, 20_000, 2000, 2048
_MOST_VALUES = 2**24  # The most values held at once, over all draws of a batch.
_MOST_GROUPS, _MOST_WRITTEN = 256, 400


@dataclass(frozen=True)
class Fates:
    """The result of `ipmf.fates`. Each table has a column for each later group, and rows that sum to 1.

    Args:
        probabilities: (cells, later groups). A row for each cell, under its name if it has one.
        transitions: (starting groups, later groups). The mean of each starting group's probabilities.
        plan: `transitions` under POT's entropic plan. None unless the cells cross exactly one interval,
            whose model has no condition, weights or encoder.
    """

    probabilities: "DataFrame"
    transitions: "DataFrame"
    plan: "DataFrame | None"

    def plot(self) -> "Figure":
        """Draw a heat map of `transitions`.

        Returns:
            A Matplotlib figure.
        """
        table = self.transitions
        figure, ((panel,),) = figures.panels(1, 1, inches=min(12, 4 + 0.4 * max(table.shape)))
        image = panel.imshow(table, vmin=0, vmax=1, cmap="Blues")
        figure.colorbar(image, label="share of the row", shrink=0.7)
        panel.set_xticks(range(table.shape[1]), table.columns, rotation=45, ha="right", parse_math=False)
        panel.set_yticks(range(len(table)), table.index, parse_math=False)
        panel.set(xlabel="to", ylabel="from")
        for (row, column), share in np.ndenumerate(table) if table.size <= _MOST_WRITTEN else ():
            colour = "w" if share > 0.5 else "k"
            panel.text(column, row, f"{share:.2f}", ha="center", va="center", color=colour)
        return figure


@own_modes()
@memory_advice("Pass fewer cells at a time.")
def fates(
    model: "Bridge | Series",
    cells: Any,
    later: Any,
    by: Any,
    *,
    start: float | None = None,
    end: float | None = None,
    draws: int = 64,
    seed: int = 0,
    condition: Any = None,
) -> Fates:
    """Translate each of `cells` many times. Each draw's five nearest rows of `later` vote on its fate.

    Args:
        model: A bridge or a series, of vectors. A bridge's times are 0 and 1.
        cells: The starting cells (n, d), in any form that `sample` takes.
        later: Real rows (m, d) at time `end`. Given a series' time column, rows of other times are ignored.
        by: The groups: a column's name, or a pair of arrays (n,) and (m,), of which the first may be None.
        start: As in `Series.sample`.
        end: As in `Series.sample`. If it is earlier than `start`, the tables give origins instead of fates.
        draws: The number of translations of each cell.
        seed: Fixes the noise.
        condition: As in `Bridge.sample`.

    Returns:
        Each cell's fate probabilities (n, later groups), and the transitions between groups.
    """
    import pandas as pd

    check_integer("draws", draws, 1)
    chain = chain_of(model)
    space, (own, theirs) = chain.gaps[0].space, for_each_side(by, "groups")
    if not isinstance(space, VectorSpace) or space.from_noise or theirs is None:
        raise InputError("Fates need a model between tables, and the groups of the later cells.")
    samples, others = read_for(space, cells, "cells"), read_for(space, later, "later")
    grouping = {name for name in (own, theirs) if isinstance(name, str)} - {*(space.columns or ())}
    leaving, arrived = samples.without(grouping), others.without(grouping)
    first = SeriesOptions.checked(chain, leaving, start, end, seed=seed, condition=condition)
    random = np.random.default_rng(seed)
    rows = np.arange(len(others))
    if chain.column in others.column_names:
        rows = rows[as_numbers(annotation(others, chain.column, "time"), "times") == first.end]
    if not len(rows) or not len(samples):
        raise InputError(f"Fates need cells in {samples.name}, and in {others.name} at time {first.end:g}.")
    rows = random.permutation(rows)[:_MOST_VOTERS]
    names, groups = np.unique(as_text(annotation(others, theirs, "group"))[rows], return_inverse=True)
    if len(names) > _MOST_GROUPS:
        raise InputError(f"{others.name} has {len(names):,} groups, past the limit of {_MOST_GROUPS}.")
    voters = space.accept(arrived, 1)
    real, members = space.encode(voters.values[rows]).flatten(1), np.eye(len(names))[groups]
    votes, notices = np.zeros((len(samples), len(names))), [*first.accepted.notices, *voters.notices]
    arrival = min(int(np.searchsorted(chain.times[1:], first.end)), len(chain.gaps) - 1)
    arrival_space = cast(VectorSpace, chain.gaps[arrival].space)
    notices += arrival_space.scale_warnings(voters, int(first.end > chain.times[0]))
    together = max(1, _MOST_VALUES // (first.accepted.values.size or 1))
    neighbours = min(_NEIGHBOURS, len(real))
    for done in range(0, draws, together):
        sampling = replace(first.sampling, seed=derive_seed(seed, done), draws=min(together, draws - done))
        for ends in replace(first, sampling=sampling).results(notices.extend):
            distances = (torch.cdist(part, real) for part in space.encode(ends).flatten(1).split(_BLOCK))
            nearest = torch.cat([each.topk(neighbours, largest=False).indices for each in distances])
            votes += members[nearest.numpy()].mean(1) / draws
    warn_of(notices)
    origins = np.full(len(samples), "all") if own is None else as_text(annotation(samples, own, "group"))

    def by_group(shares: np.ndarray, chosen: Any = slice(None)) -> "DataFrame":
        return pd.DataFrame(shares, columns=names).groupby(origins[chosen]).mean()

    plan, chosen = None, random.permutation(len(samples))[:_PLAN_POINTS]
    if epsilon := _plan_epsilon(first):
        x = space.encode(first.accepted.values[chosen], 0).flatten(1)
        matrix = entropic_plan(space.scale * x, space.scale * real[:_PLAN_POINTS], epsilon).matrix
        plan = by_group(len(x) * matrix @ members[:_PLAN_POINTS], chosen)
    return Fates(pd.DataFrame(votes, _names(first.accepted), names), by_group(votes), plan)


def chain_of(model: "Bridge | Series") -> Chain:
    """Return the model's chain, treating a bridge as a series from time 0 to time 1."""
    return model._chain if isinstance(model, Series) else Chain([0.0, 1.0], [model._model], None)


def _plan_epsilon(options: SeriesOptions) -> float | None:
    """Return epsilon if `options` span exactly one interval, with no condition, weights or encoder."""
    chain, ends = options.chain, sorted({*options.starts.tolist(), options.end})
    for index, model in enumerate(chain.gaps):
        if ends == chain.times[index : index + 2] and not (model.conditions or model.weighted or model.codec):
            return model.epsilon if options.end not in options.starts else None
    return None


def _names(table: Table) -> Any:
    """Return the rows' names: a frame's index, an AnnData's obs_names, or a file's first column of ids."""
    if hasattr(table.annotations, "index"):
        return table.annotations.index
    return next(iter(table.layout.labels.values()), None)
