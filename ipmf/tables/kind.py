"""Tables as a kind of data, and their defaults."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, cast

import torch
from torch import Tensor

from ipmf import gaussians
from ipmf.data.arrays import fingerprint
from ipmf.data.layouts import as_table, as_tables
from ipmf.data.problem import Problem
from ipmf.data.samples import Samples, Table, listed
from ipmf.errors import InputError
from ipmf.evaluation.metrics import are_told_apart
from ipmf.nn import registry
from ipmf.nn.potential import FEWEST_SAMPLES, MOST_NUMBERS
from ipmf.settings import Settings, standardising
from ipmf.tables.files.text import texts
from ipmf.tables.postprocessing import Postprocessing
from ipmf.tables.scales import ColumnScales
from ipmf.tables.scores import TableScores
from ipmf.tables.space import VectorSpace
from ipmf.tables.statistics import check_one_hot_columns, fit_vector_space, is_wide
from ipmf.tables.validation import TableValidator
from ipmf.training.defaults import (
    ENCODED,
    GRADIENT,
    ROWS_PER_COLUMN,
    SHORT_VECTORS,
    VECTORS,
    Defaults,
    Recipe,
)
from ipmf.training.kind import DataOptions, Fitted, Kind
from ipmf.training.trainer import Hook, Trainer

# A mixture cannot follow the corners of one-hot rows, so the network learns it all, in a long first fit.
_MIXED = VECTORS.but(
    potential=False,
    first_share=0.7,
    first_steps=2000,
    learning_rate=0.04,
    iteration_rate=0.005,
    steps=32,
)
# Keeps the shares of the levels from drifting, where there are too few rows to calibrate.
_SMALL_MIXED_ANCHOR = 0.4
# Epsilon over a column's variance: the largest by default, and the ratio above which a warning is given.
_MOST_NOISE, _SWAMPING = 0.5, 2
_LEAST_NOISE = 0.02  # The least default epsilon, over the columns' mean variance.
_MOST_FOURIER, _MOST_OF_POINTS = 32, 3
_MOST_LISTED = 16


class TableDefaults(Defaults[VectorSpace]):
    recipes: ClassVar = {
        "rows of numbers": GRADIENT,
        "vectors": VECTORS,
        "few columns": SHORT_VECTORS,
        "mixed tables": _MIXED,
        "wide tables": ENCODED,
    }

    def recipe_for(self, encoder: str, on_grid: bool) -> Recipe:
        if encoder == "none" and self.space.choices:
            return _MIXED
        suits_gradient = encoder == "none" and self.is_narrow(MOST_NUMBERS)
        return GRADIENT if self.as_gradient and suits_gradient else super().recipe_for(encoder, on_grid)

    def unencoded_epsilon(self) -> float:
        space, variances = self.space, self._variances()
        narrowest = 1 if space.scales else min(1, float(variances.where(variances > 0, 1).min()))
        # Costs between unrelated pairs differ by an amount that grows as sqrt(size), so epsilon does too.
        # But more noise would blur one level into another, or swamp the detail of a grid.
        growth = (
            1
            if space.choices or space.on_grid or self.recipe is GRADIENT
            else math.sqrt(math.prod(space.shape))
        )
        return min(self.recipe.noise * growth, max(_LEAST_NOISE, _MOST_NOISE * narrowest)) * space.scale**2

    def settings(self) -> dict[str, Any]:
        found = super().settings() | ({"standardise": True} if self.space.scales else {})
        if self.space.choices and min(map(len, self.real)) < ROWS_PER_COLUMN * self.space.shape[0]:
            found["anchor"] = 0.0 if self.codec else _SMALL_MIXED_ANCHOR
        return found

    @cached_property
    def potential_suffices(self) -> bool:
        count = min(map(len, self.real))
        return not self.codec and count < FEWEST_SAMPLES and not are_told_apart(*self._gaussian_test(count))

    def _gaussian_test(self, count: int) -> tuple[Tensor, Tensor]:
        """Return `count` outputs of the map between Gaussians, and as many real samples."""
        x, y = (each[:count].flatten(1).double() for each in self.real)
        x, y = x - x.mean(0), y - y.mean(0)
        return x @ gaussians.gain(gaussians.shrunk_covariance(x), gaussians.shrunk_covariance(y)), y

    def check(self, settings: Settings, given: Mapping[str, Any]) -> list[str]:
        """Also warn if white noise is far wider than some column."""
        notices, variances = super().check(settings, given), self._variances() * self.space.scale**2
        lost = (variances > 0) & (settings.epsilon > _SWAMPING * variances)
        if self.codec or self.space.scales or not lost.any():
            return notices
        column, others = int(variances.where(lost, math.inf).argmin()), int(lost.sum()) - 1
        more = f" and {others:,} more" if others else ""
        swamped = (
            f"epsilon {settings.epsilon:g} swamps {self.space.names[column]} (variance "
            f"{variances[column]:.3g}){more}: outputs keep little of their input there, and may be too wide. "
            "Lower it, or leave it out to get a noise that suits each column"
        )
        return [*notices, swamped]

    def network_config(self, settings: Settings, rows: int | None) -> registry.NetworkConfig:
        """Add Fourier features for the numbers of a mixed table, and for many points in space."""
        config, numbers = super().network_config(settings, rows), len(self.space.offset)
        are_points = not settings.potential and (rows or FEWEST_SAMPLES) >= FEWEST_SAMPLES
        most = _MOST_FOURIER if self.space.choices else _MOST_OF_POINTS * are_points
        suits = config["name"] == "mlp" and not (self.codec or self.space.on_grid) and numbers <= most
        return config | {"sharp": numbers} if suits else config

    def _variances(self) -> Tensor:
        """Return the variance of each column of numbers, or of each channel, averaged over the sides."""
        found = torch.stack([(x - x[0]).flatten(1).var(0, correction=0) for x in self.real]).mean(0)
        count = len(self.space.offset)
        return found.view(count, -1).mean(1) if self.space.on_grid else found[:count]


@dataclass(frozen=True)
class Tables(Kind):
    """Rows of numbers, with any categories and missing cells. The fallback for unclaimed arrays."""

    scales: ColumnScales | None = None
    """The columns' scales, if several runs must share them."""
    copies_text: bool = False
    """Whether all text is copied, and none is taken for a category."""

    name, spaces = "vectors", (VectorSpace,)
    defaults, validator, scores = TableDefaults, TableValidator, TableScores

    def claim(self, sides: Sequence[Samples], options: DataOptions) -> Sequence[Samples]:
        return as_tables(sides, options.layout)

    def fit(self, sides: Sequence[Samples], options: DataOptions) -> Fitted:
        given, categories = [*map(as_table, sides)], options.like.schema.categories if options.like else None
        standardise = self.scales or standardising(options.given)
        space, tables, notices = fit_vector_space(
            given[0], given[1], standardise, options.aside, [] if self.copies_text else categories
        )
        encoder = options.encoder or ("pca" if is_wide(space) and not options.from_noise else "none")
        if not {"none": True, "pca": len(space.shape) == 1, "external": not space.choices}.get(encoder):
            raise InputError(f"The encoder {encoder} is not for {space.describe()}. Leave out encoder.")
        checksums = [fingerprint(table, _cells(table, space.choices.categories)) for table in given]
        carried = tuple(dict.fromkeys([*options.carried, *space.carried]))
        if isinstance(base := options.base, VectorSpace):
            fresh, space = space, replace(base, aside=space.aside).refitted(tables)
            check_one_hot_columns(base, fresh)
        notices = [*given[0].notices, *given[1].notices, *notices]
        return Fitted(replace(space, carried=carried), encoder, tables, checksums, notices)

    def describe(self, problem: Problem) -> list[str]:
        """Say what each column was taken for, with a line for each role."""
        space, roles = cast(VectorSpace, problem.space), defaultdict[str, list[object]](list)
        for column, name in enumerate(space.columns or range(len(space.offset))):
            first, second = (side.describe(column) for side in space.bounds) if space.bounds else ([], [])
            facts = [fact for fact in first if fact in second]
            facts += ["some missing"] * (column in space.choices.gaps)
            facts = ["constant"] if "constant" in facts else facts
            roles["Numbers" + f" ({', '.join(facts)})" * bool(facts)].append(name)
        for name, levels in space.choices.categories.items():
            roles["Booleans" if {*levels} <= {"True", "False", ""} else "Categories"].append(name)
        roles["Copied"] = [*dict.fromkeys([*space.aside, *as_table(problem.samples[1]).ids])]
        if not space.columns and [*roles] == ["Numbers", "Copied"]:
            return []
        return [f"  {role}: {listed(names, _MOST_LISTED)}" for role, names in roles.items() if names]

    def hooks(self, trainer: Trainer, problem: Problem) -> Sequence[Hook]:
        return [Postprocessing(trainer, problem)]


def _cells(table: Table, names: Iterable[str]) -> Iterator[str]:
    return (json.dumps([name, *texts(table.column(name))]) for name in names)
