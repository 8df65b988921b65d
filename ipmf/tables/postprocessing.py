"""Fits a table's postprocessing: the quantile maps from the bridge's outputs to the destination's columns."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from ipmf.data.problem import Problem
from ipmf.dial import LEVELS
from ipmf.model import Model
from ipmf.noise import draw_seed, reseed
from ipmf.tables.categories import CHOSEN
from ipmf.tables.marginals import Histograms, MarginalMaps
from ipmf.tables.space import VectorSpace
from ipmf.tables.statistics import is_wide
from ipmf.tables.support import Support
from ipmf.training.trainer import Hook, Trainer

_MOST_REAL, _MOST_VALUES, _FEWEST_ROWS = 65536, 2**24, 1024
_BINS, _WIDE_BINS = 255, 15  # Two knots for each bin, and two more, make a power of two.
_DRAWS = 16  # With so many outputs for each real row, the noise of a correction is that of the real rows.
_CHANCE = 1.36  # Samples of one law are this far apart, in Kolmogorov's statistic, one time in twenty.
_NEVER = 1e6  # A bias large enough to force a level on or off.
_FAR = 1e6  # A heavy tail is extrapolated to this multiple of the last knot.
_SWEEPS = 8

_FEWEST_OUTPUTS, _ROWS, _FINAL_ROWS = 256, 2048, 32768  # The outputs that a correction is fitted to.
_SHARE, _FINAL_SHARE = 0.005, 0.025  # The most of a timed run that simulating them may take, each way.
_CLOSING = 2.5  # The last correction and the closing report simulate about so many times its rows.


class Destination:
    """The real columns of one side, which the outputs that arrive there are corrected towards."""

    def __init__(self, problem: Problem, side: int) -> None:
        space = problem.space
        assert isinstance(space, VectorSpace)
        self.space, self.side, self.marginals = space, side, problem.marginals
        self.room = max(_FEWEST_ROWS, _MOST_VALUES // math.prod(space.shape))
        table, real = space.accept(problem.samples[side], side), problem.marginals[side]
        count = min(_MOST_REAL, self.room)
        indices = real.supply(count)[1] if real.count else np.arange(min(count, len(table)))
        indices, masses = np.unique(indices, return_counts=True)
        rows, self.count = table.values[indices], len(indices)
        numbers = rows.reshape(len(rows), -1)[:, : len(space.offset)]
        self.histograms = Histograms.of(numbers, masses, _WIDE_BINS if is_wide(space) else _BINS)
        groups = [
            codes == level
            for codes, size in zip(rows.T[len(space.offset) :], space.choices.sizes[:-1], strict=False)
            for level in range(size)
        ]
        if problem.conditions and real.conditions is not None:
            groups += [
                real.conditions[indices].numpy() == code for code in range(len(problem.conditions.labels))
            ]
        self.support = Support.of(numbers, groups)
        whole, one_hot = [], torch.empty(len(rows), 0)
        if space.choices:
            whole = np.flatnonzero(space.bounds[side].whole).tolist()
            one_hot = space.encode(rows, side)[:, len(space.offset) :]
        self.tallies = {index: _tally(numbers[:, index], masses) for index in whole}
        self.shares = (masses @ one_hot.double().numpy() / masses.sum() / CHOSEN).clip(0, 1)

    def correction(self, model: Model, count: int, aided: bool) -> MarginalMaps:
        """Fit the maps to up to `count` outputs. Unless `aided`, only columns with a point mass get one."""
        space, origin, count = self.space, 1 - self.side, min(count, self.room, _DRAWS * self.count)
        if not (aided or space.choices or self.histograms.has_point_mass.any()):
            unchanged = torch.zeros(1, len(space.offset)).double()
            return MarginalMaps(unchanged, unchanged.clone(), torch.empty(0).double(), self.support)
        # The outputs should have the destination's mix of conditions.
        codes = self.marginals[self.side].draw_labelled(count)[1] if model.conditions else None
        x = self.marginals[origin].draw(count) if codes is None else self.marginals[origin].draw_given(codes)
        states, biases = model.transport_all(x, origin, draw_seed(), codes), torch.empty(0).double()
        del x
        if space.choices:
            one_hot = (states := states.double())[:, len(space.offset) :]
            one_hot += (biases := self._biases(one_hot))
        numbers = space.decode(states, self.side).reshape(count, -1)[:, : len(space.offset)]
        raw, wanted = torch.from_numpy(self._knots(numbers, aided))
        return MarginalMaps(raw, wanted, biases, self.support)

    def _knots(self, outputs: np.ndarray, aided: bool) -> np.ndarray:
        found = self.histograms
        knots = np.zeros((2, len(found.levels) + 2, outputs.shape[1]))
        scales = self.space.scales
        is_logarithmic = scales.logarithmic if scales else [False] * outputs.shape[1]
        for index, column in enumerate(outputs.T):
            column = np.sort(column[np.isfinite(column)])
            levels, values = found.levels[:, index], found.values[:, index]
            if not (found.known[index] and len(column)) or self._rounds_right(index, column):
                continue
            distance = np.abs(column.searchsorted(values) / len(column) - levels).max()
            is_off = distance > _CHANCE * math.sqrt(1 / len(column) + 1 / self.count)
            if found.has_point_mass[index] or (aided and is_off):
                knots[:, :, index] = _quantile_map(column, levels, values, is_logarithmic[index])
        return knots if knots.any() else knots[:, :1]

    def _rounds_right(self, index: int, column: np.ndarray) -> bool:
        if index not in self.tallies:
            return False
        (values, shares), bounds = self.tallies[index], self.space.bounds[self.side]
        low, high = bounds.least[index], bounds.most[index]
        rounded = column.round().clip(-np.inf if low is None else low, high)
        if not np.isin(rounded, values).all():
            return False
        return _are_alike(
            np.bincount(values.searchsorted(rounded), minlength=len(values)), shares, self.count
        )

    def _biases(self, one_hot: Tensor) -> Tensor:
        sizes = self.space.choices.sizes
        shares = torch.from_numpy(self.shares).split(sizes)
        *levels, (flags, missing) = zip(one_hot.split(sizes, 1), shares, strict=True)
        of_flags = [
            _bias(x - CHOSEN / 2, float(share)) for x, share in zip(flags.T.numpy(), missing, strict=True)
        ]
        return torch.cat([*(_balanced(*each, self.count) for each in levels), one_hot.new_tensor(of_flags)])


def _quantile_map(
    rising: np.ndarray, levels: np.ndarray, values: np.ndarray, is_logarithmic: bool
) -> np.ndarray:
    """Return the knots (2, knots) that take the outputs `rising` to `values`, at the quantiles `levels`."""
    raw = np.interp(levels * len(rising), np.arange(len(rising)) + 0.5, rising)
    knots, last = np.pad([raw, values], ((0, 0), (1, 1)), "edge"), int(levels.argmax())
    # A point mass at an end also absorbs outputs a little beyond those seen. Further out they are unchanged.
    if values[0] == values[1]:
        knots[0, :2] -= rising.std() / 2
        knots[1, 0] = knots[:, 0].min()
    if values[last] == values[last - 1]:
        knots[0, last + 1 :] += rising.std() / 2
        knots[1, -1] = knots[:, -1].max()
    if is_logarithmic and knots[0, -2] > 0:  # Its errors are factors, so its tail keeps the last ratio.
        knots[:, -1] = _FAR * knots[:, -2]
    return knots


def _tally(column: np.ndarray, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a column's distinct values and their shares."""
    filled = ~np.isnan(column)
    values, places = np.unique(column[filled], return_inverse=True)
    return values, np.bincount(places, masses[filled], len(values)) / max(1, masses[filled].sum())


def _are_alike(found: np.ndarray, shares: np.ndarray, count: int) -> bool:
    """Whether the counts `found` are within two standard errors of `shares` that come from `count` rows.

    They are then left alone, since moving a row to another level breaks its agreement with its other columns.
    """
    return bool((abs(found / found.sum() - shares) <= 2 * np.sqrt(shares * (1 - shares) / count)).all())


def _bias(margins: np.ndarray, share: float) -> float:
    """Return what to add to `margins` so that this `share` of them is positive."""
    if not 0 < share < 1:
        return _NEVER if share else -_NEVER
    below, beyond = divmod((1 - share) * (len(margins) - 1), 1)  # Quicker than `np.quantile`.
    low, high = np.partition(margins, places := [int(below), min(int(below) + 1, len(margins) - 1)])[places]
    return -float(low + beyond * (high - low))


def _balanced(scores: Tensor, shares: Tensor, count: int) -> Tensor:
    """Return a bias for each level, under which each has the highest score in its share of the rows."""
    biases, possible = -_NEVER * (shares == 0).double(), shares.nonzero()[:, 0].tolist()
    found = (scores + biases).argmax(1).bincount(minlength=len(shares))
    if _are_alike(found.numpy(), shares.numpy(), count):
        return biases
    raw, added = np.asfortranarray(scores), biases.numpy()
    best, winners = (raw + added).max(1), (raw + added).argmax(1)
    for level in possible * _SWEEPS if len(possible) > 1 else ():
        added[level], own = -_NEVER, winners == level
        others = raw[own] + added  # Only the rows that this level wins need their runner-up.
        best[own], winners[own] = others.max(1), others.argmax(1)
        added[level] = _bias(raw[:, level] - best, float(shares[level] / shares.sum()))
        won = raw[:, level] + added[level] > best
        best[won], winners[won] = raw[won, level] + added[level], level
    return biases


class Postprocessing(Hook):
    """Refits a model's postprocessors whenever its networks have changed."""

    def __init__(self, trainer: Trainer, problem: Problem) -> None:
        self.trainer, self.problem, self.settings = trainer, problem, trainer.settings

    @cached_property
    def destinations(self) -> list[Destination]:
        reseed(self.settings.seed, "destinations")
        sides = (1,) if self.problem.space.from_noise else (0, 1)
        return [Destination(self.problem, side) for side in sides]

    def on_iteration_end(self) -> None:
        trainer = self.trainer
        self._refit(max(_FEWEST_OUTPUTS, trainer.affordable(_ROWS, _SHARE)))
        if self.settings.minutes:
            trainer.progress.closing_seconds = _CLOSING * self._final_rows * trainer.seconds_per_row

    def on_dial(self) -> None:
        for level in range(1, LEVELS + 1) if self.trainer.model.postprocessors else ():  # Format 1 has none.
            self._refit(max(_FEWEST_OUTPUTS, self._final_rows // LEVELS), level)

    def on_trained(self) -> None:
        if self._final_rows > _FEWEST_OUTPUTS:
            self._refit(self._final_rows)

    @property
    def _final_rows(self) -> int:
        return self.trainer.affordable(_FINAL_ROWS, _FINAL_SHARE)

    def _refit(self, count: int, level: int = 0) -> None:
        model, settings = self.trainer.model.at_level(level), self.settings
        aided = not settings.plain and settings.schedule != "imf"

        def fitted() -> list[nn.Module]:
            destinations = self.destinations
            reseed(settings.seed, "correction")
            found = [each.correction(model, count, aided) for each in destinations]
            return [found[0], found[-1]]  # For a noise source, the target's maps are a placeholder.

        kept, first = self.trainer.model.postprocessors, 2 * level
        found = self.trainer.runtime.distributed.on_rank_zero(fitted)
        self.trainer.model.postprocessors = [*kept[:first], *found, *kept[first + 2 :]]
