"""Fits a table's corrections: the quantile maps from the bridge's outputs to the destination's columns."""

import math

import numpy as np
import torch
from torch import Tensor

from ipmf.correction import Correction
from ipmf.model import Model
from ipmf.noise import draw_seed
from ipmf.spaces.choices import CHOSEN
from ipmf.spaces.problem import Problem
from ipmf.spaces.vector_survey import is_wide
from ipmf.spaces.vectors import VectorSpace
from ipmf.training.histograms import Histograms

_MOST_REAL, _MOST_VALUES, _FEWEST_ROWS = 65536, 2**24, 1024
_BINS, _WIDE_BINS = 255, 15  # Their ends, and the two that are repeated, fill a power of two.
_DRAWS = 16  # With so many outputs for each real row, the noise of a correction is that of the real rows.
_CHANCE = 1.36  # Samples of one law are this far apart, in Kolmogorov's statistic, one time in twenty.
_NEVER = 1e6  # A bias that decides a choice.
_FAR = 1e6  # How many times further out than the last knot a tail is drawn to.
_SWEEPS = 8


class Destination:
    """The real columns of one side, which the outputs that arrive there are corrected towards."""

    def __init__(self, problem: Problem, side: int) -> None:
        space = problem.space
        assert isinstance(space, VectorSpace)
        self.space, self.side, self.marginals = space, side, problem.marginals
        self.room = max(_FEWEST_ROWS, _MOST_VALUES // math.prod(space.shape))
        table, real = space.accept(problem.tables[side], side), problem.marginals[side]
        count = min(_MOST_REAL, self.room)
        indices = real.supply(count)[1] if real.count else np.arange(min(count, len(table)))
        indices, masses = np.unique(indices, return_counts=True)
        rows, self.count = table.values[indices], len(indices)
        numbers = rows.reshape(len(rows), -1)[:, : len(space.offset)]
        self.histograms = Histograms.of(numbers, masses, _WIDE_BINS if is_wide(space) else _BINS)
        self.tallies = {
            index: _tally(numbers[:, index], masses)
            for index in (np.flatnonzero(space.bounds[side].whole).tolist() if space.choices else ())
        }
        """In a mixed table, the values of each column of whole numbers, and their shares."""
        chosen = (
            space.encode(rows, side)[:, len(space.offset) :] if space.choices else torch.empty(len(rows), 0)
        )
        self.shares = (masses @ chosen.double().numpy() / masses.sum() / CHOSEN).clip(0, 1)

    def correction(self, model: Model, count: int, aided: bool) -> Correction:
        """Fit a correction to up to `count` outputs. Unless `aided`, it maps only columns with a spike."""
        space, origin, count = self.space, 1 - self.side, min(count, self.room, _DRAWS * self.count)
        if not (aided or space.choices or self.histograms.spiked.any()):
            unchanged = torch.zeros(1, len(space.offset)).double()
            return Correction(unchanged, unchanged.clone(), torch.empty(0).double())
        # The outputs should have the destination's mix of conditions.
        codes = self.marginals[self.side].draw_labelled(count)[1] if model.conditions else None
        x = self.marginals[origin].draw(count) if codes is None else self.marginals[origin].draw_given(codes)
        states, biases = model.carry(x, origin, draw_seed(), codes), torch.empty(0).double()
        del x
        if space.choices:
            chosen = (states := states.double())[:, len(space.offset) :]
            chosen += (biases := self._biases(chosen))
        numbers = space.decode(states, self.side).reshape(count, -1)[:, : len(space.offset)]
        raw, wanted = torch.from_numpy(self._knots(numbers, aided))
        return Correction(raw, wanted, biases)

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
            if found.spiked[index] or (aided and is_off):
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

    def _biases(self, coordinates: Tensor) -> Tensor:
        sizes = self.space.choices.sizes
        *levels, gaps = zip(
            coordinates.split(sizes, 1), torch.from_numpy(self.shares).split(sizes), strict=True
        )
        of_gaps = [
            _bias(each - CHOSEN / 2, float(share)) for each, share in zip(gaps[0].T, gaps[1], strict=True)
        ]
        return torch.cat(
            [*(_balanced(*each, self.count) for each in levels), coordinates.new_tensor(of_gaps)]
        )


def _quantile_map(
    rising: np.ndarray, levels: np.ndarray, values: np.ndarray, is_logarithmic: bool
) -> np.ndarray:
    """Return the knots (2, knots) that take the outputs `rising` to `values`, at the quantiles `levels`."""
    raw = np.interp(levels * len(rising), np.arange(len(rising)) + 0.5, rising)
    knots, last = np.pad([raw, values], ((0, 0), (1, 1)), "edge"), int(levels.argmax())
    # A spike at an end takes the outputs a little beyond those seen here. Further out they stay as they are.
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
    filled = ~np.isnan(column)
    values, places = np.unique(column[filled], return_inverse=True)
    return values, np.bincount(places, masses[filled], len(values)) / max(1, masses[filled].sum())


def _are_alike(found: np.ndarray, shares: np.ndarray, count: int) -> bool:
    """Whether the counts `found` are within two standard errors of `shares` that come from `count` rows.

    They are then left alone, since moving a row to another level breaks its agreement with its other columns.
    """
    return bool((abs(found / found.sum() - shares) <= 2 * np.sqrt(shares * (1 - shares) / count)).all())


def _bias(margins: Tensor, share: float) -> float:
    """Return what to add to `margins` so that this `share` of them is positive."""
    return -float(margins.quantile(1 - share)) if 0 < share < 1 else _NEVER if share else -_NEVER


def _balanced(scores: Tensor, shares: Tensor, count: int) -> Tensor:
    """Return a bias for each level, under which each has the highest score in its share of the rows."""
    biases, possible = -_NEVER * (shares == 0).double(), shares.nonzero()[:, 0].tolist()
    found = (scores + biases).argmax(1).bincount(minlength=len(shares))
    if _are_alike(found.numpy(), shares.numpy(), count):
        return biases
    for level in possible * _SWEEPS if len(possible) > 1 else ():
        biases[level] = -_NEVER
        biases[level] = _bias(
            scores[:, level] - (scores + biases).amax(1), float(shares[level] / shares.sum())
        )
    return biases
