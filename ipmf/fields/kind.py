"""Signals and volumes as a kind of data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, cast

from ipmf.data.arrays import fingerprint
from ipmf.data.layouts import as_table, as_tables, grid_axes
from ipmf.data.samples import Samples
from ipmf.fields.scores import FieldScores, FieldValidator
from ipmf.fields.space import FieldSpace, fit_field_space
from ipmf.settings import standardising
from ipmf.tables.kind import TableDefaults
from ipmf.training.defaults import GRIDS
from ipmf.training.kind import DataOptions, Fitted, Kind


class FieldDefaults(TableDefaults):
    """Each channel is scaled as a table's column is."""

    recipes: ClassVar = {"fields": GRIDS}


class Fields(Kind):
    """Arrays whose layout names a grid, and that are not images."""

    name, spaces = "fields", (FieldSpace,)
    defaults, validator, scores = FieldDefaults, FieldValidator, FieldScores

    def claim(self, sides: Sequence[Samples], options: DataOptions) -> Sequence[Samples] | None:
        return as_tables(sides, options.layout) if options.layout and grid_axes(options.layout) else None

    def fit(self, sides: Sequence[Samples], options: DataOptions) -> Fitted:
        tables, base = [*map(as_table, sides)], cast(FieldSpace | None, options.base)
        space = fit_field_space(tables, str(options.layout), standardising(options.given), base)
        space = replace(space, aside=options.aside, carried=options.carried)
        notices = [*tables[0].notices, *tables[1].notices]
        return Fitted(space, options.encoder or "none", tables, [*map(fingerprint, tables)], notices)
