"""Signals and volumes as a kind of data."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, cast

import torch
from torch import Tensor

from ipmf.data.arrays import fingerprint
from ipmf.data.layouts import as_table, as_tables, grid_axes
from ipmf.data.problem import Problem
from ipmf.data.samples import Samples
from ipmf.fields.scores import FieldScores, FieldValidator
from ipmf.fields.space import FieldSpace, fit_field_space
from ipmf.fields.support import Constants
from ipmf.nn.spectral import SpectralPotential
from ipmf.settings import standardising
from ipmf.tables.kind import TableDefaults
from ipmf.training.defaults import GRIDS
from ipmf.training.kind import DataOptions, Fitted, Kind
from ipmf.training.trainer import Hook, Trainer

_NO_NOISE, _PLACES = 1e-6, 1024


class FieldDefaults(TableDefaults):
    """Each channel is scaled as a table's column is."""

    recipes: ClassVar = {"fields": GRIDS}

    def _gaussian_test(self, count: int) -> tuple[Tensor, Tensor]:
        """Whole fields are all far apart, so this compares pairs of neighbouring values."""
        x, y = (each[:count] for each in self.real)
        outputs = SpectralPotential.fitted(x, y, _NO_NOISE)(x, torch.zeros(1))
        places = torch.randperm(x.numel() - 1, generator=torch.Generator().manual_seed(0))[:_PLACES, None]
        first, second = (each.flatten()[places + torch.arange(2)] for each in (outputs, y))
        return first, second


class FindingConstants(Hook):
    """Gives a model each side's constant places as its postprocessors, if there are any."""

    def __init__(self, trainer: Trainer, problem: Problem) -> None:
        space, self.model = cast(FieldSpace, problem.space), trainer.model
        sides = (1, 1) if space.from_noise else (0, 1)
        self.found = [Constants.of(space.accept(problem.samples[side], side)) for side in sides]

    def on_iteration_end(self) -> None:
        if not self.model.postprocessors and any(each.is_constant.any() for each in self.found):
            self.model.postprocessors = [*self.found]

    def on_dial(self) -> None:
        self.model.postprocessors = [
            copy.deepcopy(each) for each in self.found * (1 + len(self.model.dial_levels))
        ]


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

    def hooks(self, trainer: Trainer, problem: Problem) -> Sequence[Hook]:
        return [FindingConstants(trainer, problem)]
