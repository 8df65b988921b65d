"""One side of the problem as training sees it: random batches of states, and some held out."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ipmf.data.space import Extent, Loader
from ipmf.hardware import rows_per_call
from ipmf.noise import draw_seed, generator

_SUPPLIED = 64  # Samples asked of a callable in one call, when they are used one at a time.
_NEIGHBOURS = 8  # Samples taken above, and below, a covariate value that no sample has.


@dataclass(frozen=True)
class Marginal:
    supply: Callable[[int], tuple[Loader, np.ndarray]]
    """Draws a given number of random samples with `noise.generator`, and returns their loader and indices."""
    held_out: Tensor
    count: int | None
    """The number of samples that it draws from; None for an endless supply."""
    held_out_rows: Sequence[int] = ()
    """The indices of the held-out samples in the data."""
    conditions: Tensor | None = None
    """The condition code of each sample, by its index."""
    supply_given: Callable[[Tensor], tuple[Loader, np.ndarray]] | None = None
    """Draws one random sample for each condition code, and returns their loader and indices."""
    rows: np.ndarray | None = None
    """The indices that it draws from, unless the supply is endless."""

    @property
    def held_out_conditions(self) -> Tensor | None:
        return None if self.conditions is None else self.conditions[list(self.held_out_rows)]

    def draw_labelled(self, count: int, extent: Extent = "crop") -> tuple[Tensor, Tensor | None]:
        """Draw `count` states with their condition codes, which are None if there is no condition."""
        load, indices = self.supply(count)
        return load(indices, extent), None if self.conditions is None else self.conditions[indices]

    def draw_given(self, conditions: Tensor, extent: Extent = "crop") -> Tensor:
        assert self.supply_given is not None
        load, indices = self.supply_given(conditions)
        return load(indices, extent)

    def draw(self, count: int, extent: Extent = "crop") -> Tensor:
        load, indices = self.supply(count)
        return load(indices, extent)

    def draw_up_to(self, most: int) -> Tensor:
        """Draw `most` states, or all if there are fewer. A sample repeats only if its mass calls for it."""
        return self.draw(min(most, self.count or most))

    def each_up_to(self, most: int, extent: Extent = "whole") -> Iterator[Tensor]:
        """Yield up to `most` random states, one at a time."""
        sizes = [min(most, self.count)] if self.count else np.diff([*range(0, most, _SUPPLIED), most])
        supplied = (self.supply(int(size)) for size in sizes)
        return (load(index, extent)[0] for load, indices in supplied for index in indices[:, None])

    def batches(self, most: int, extent: Extent = "crop") -> Iterator[Tensor]:
        """Yield up to `most` random states, in small batches."""
        count, size = min(most, self.count or most), rows_per_call(self.held_out.shape[1:])
        if self.count is None:
            return (self.draw(min(size, count - first), extent) for first in range(0, count, size))
        load, indices = self.supply(count)
        return (load(part, extent) for part in np.array_split(indices, math.ceil(count / size)))

    def through(self, load: Loader, held_out: Tensor) -> "Marginal":
        """Return a marginal that draws the same indices, but gets their states from `load`."""
        supply, given = self.supply, self.supply_given
        return replace(
            self,
            supply=lambda count: (load, supply(count)[1]),
            supply_given=(lambda codes: (load, given(codes)[1])) if given else None,
            held_out=held_out,
        )


def split(
    load: Loader, count: int, held: int, masses: np.ndarray | None = None, conditions: Tensor | None = None
) -> Marginal:
    order = torch.randperm(count).numpy()
    order = order if masses is None else order[masses[order] > 0]
    if conditions is not None:  # Keep at least one sample of each label for training.
        firsts = np.unique(conditions[order].numpy(), return_index=True)[1]
        order = np.concatenate([np.delete(order, firsts), order[np.sort(firsts)]])
    held_out, kept = np.split(order, [min(held, len(order) - 1)])

    def supply(size: int) -> tuple[Loader, np.ndarray]:
        # Without replacement as far as the data goes, which keeps a batch close to the marginal.
        random = _generator()
        if masses is not None:
            return load, _resampled(kept, masses, size, random)
        whole, rest = divmod(size, len(kept))
        rounds = [random.permutation(kept) for _ in range(whole)]
        return load, np.concatenate([*rounds, random.choice(kept, rest, replace=False)])

    if masses is not None and held:
        held_out = _resampled(held_out, masses, len(held_out), _generator())
    given = None if conditions is None else _supply_given(load, kept, masses, conditions.numpy())
    return Marginal(supply, load(held_out, "view"), len(kept), held_out.tolist(), conditions, given, kept)


def _generator() -> np.random.Generator:
    return np.random.default_rng(draw_seed())


def _resampled(rows: np.ndarray, masses: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    """Resample `rows` systematically: each row's count is within one of the count that its mass implies."""
    rows = random.permutation(rows)
    ends = masses[rows].cumsum()
    positions = (random.random() + np.arange(size)) / size * ends[-1]
    return random.permutation(rows[ends[:-1].searchsorted(positions)])


def _supply_given(
    load: Loader, rows: np.ndarray, masses: np.ndarray | None, codes: np.ndarray
) -> Callable[[Tensor], tuple[Loader, np.ndarray]]:
    """Make a supply that draws from the rows with each wanted code, or from the nearest if none has it."""
    rows = rows[codes[rows].argsort(kind="stable")]
    rising = codes[rows]
    ends = np.append(0, (np.ones(len(rows)) if masses is None else masses[rows]).cumsum())

    def supply(wanted: Tensor) -> tuple[Loader, np.ndarray]:
        first, last = (rising.searchsorted(wanted.cpu().numpy(), side) for side in ("left", "right"))  # type: ignore[call-overload]
        margin = _NEIGHBOURS * (first == last)
        low, high = ends[(first - margin).clip(0)], ends[(last + margin).clip(max=len(rows))]
        return load, rows[ends[1:-1].searchsorted(_generator().uniform(low, high), "right")]

    return supply


def noise_loader(mean: Tensor, spread: float) -> Loader:
    """Make a loader that draws white noise about the `mean` state, whatever the indices."""

    def load(indices: np.ndarray, extent: Extent = "crop") -> Tensor:
        return mean + spread * torch.randn(len(indices), *mean.shape, generator=generator())

    return load


def gaussian(mean: Tensor, spread: float, held: int) -> Marginal:
    load = noise_loader(mean, spread)
    return Marginal(lambda count: (load, np.arange(count)), load(np.arange(held)), None)
