"""The label or covariate that a bridge is conditioned on, held as one number per sample: its code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ipmf.data.annotations import annotation, as_numbers, as_text
from ipmf.data.ranges import rounded_outwards
from ipmf.data.samples import Samples, listed
from ipmf.errors import InputError

MOST_LABELS = 256
_AS_COVARIATE = "If they measure something, give them as floats."


@dataclass(frozen=True)
class Conditions:
    labels: Sequence[str]
    """The labels, indexed by code. Empty for a covariate, whose code runs from -1 to 1 over `range`."""
    range: Sequence[float]
    column: str | None
    """The column that holds the condition, if it was given by name."""

    @classmethod
    def of(cls, sides: Mapping[str, np.ndarray], column: str | None) -> "Conditions":
        """Build the coding from each side's values. Floats make a covariate, and anything else labels."""
        if any(values.dtype.kind == "f" for values in sides.values()):
            numbers = [as_numbers(values, "condition") for values in sides.values()]
            ends = np.array([(each.min(), each.max()) for each in numbers])
            if ends[:, 0].max() > ends[:, 1].min():
                raise InputError(f"The sides' conditions do not overlap: their ranges are {ends.tolist()}.")
            pooled = np.concatenate(numbers)
            exact = float(ends.min()), float(ends.max())
            low, high = (  # Round an end that few rows have, since it could identify them.
                end if np.count_nonzero(pooled == end) > 2 else rounded
                for end, rounded in zip(exact, rounded_outwards(*exact, digits=2), strict=True)
            )
            return cls((), (low, high), column)
        found = {name: [*map(str, np.unique(values))] for name, values in sides.items()}
        labels = [*dict.fromkeys(label for each in found.values() for label in each)]
        cure = f" {_AS_COVARIATE}" * all(values.dtype.kind in "iu" for values in sides.values())
        if len(labels) > MOST_LABELS:
            raise InputError(
                f"The condition has {len(labels):,} labels, past the limit of {MOST_LABELS}.{cure}"
            )
        for name, own in found.items():
            if lacking := [label for label in labels if label not in own]:
                raise InputError(
                    f"The {name} has no sample labelled {listed(lacking)}. Its labels are {listed(own, 20)}. "
                    f"Each label needs samples on both sides.{cure}"
                )
        return cls(labels, (), column)

    @staticmethod
    def spanning(codings: Sequence["Conditions | None"]) -> "Conditions | None":
        """Merge the codings of a series' intervals. Neighbours share a snapshot, so their labels agree."""
        if None in codings and any(codings):
            raise InputError("Some snapshots have a condition, and others none. Give all of them one.")
        ends = [end for each in codings if each for end in each.range]
        return replace(codings[0], range=(min(ends), max(ends))) if codings[0] and ends else codings[0]

    def resuming(self, earlier: "Conditions | None") -> "Conditions":
        """Keep a resumed run's range if this one only rounds it. Format 2 has the exact ends."""
        if earlier and earlier.range and self.range:
            is_near = np.allclose(self.range, earlier.range, 0, np.ptp(self.range) / 10)
            return replace(self, range=earlier.range) if is_near else self
        return self

    @property
    def size(self) -> int:
        """The number of features that a network gets for a condition."""
        return len(self.labels) or 1

    def describe(self) -> str:
        if self.labels:
            what = f"the labels {listed(self.labels, 20)}"
        else:
            what = "a number from {:g} to {:g}".format(*self.range)
        return what + (f", in {self.column!r}" if self.column else "")

    def codes(self, values: np.ndarray) -> Tensor:
        if not self.labels:
            low, high = self.range
            codes = (2 * as_numbers(values, "condition") - low - high) / (high - low or 1)
            return torch.from_numpy(codes).float()
        place = {label: index for index, label in enumerate(self.labels)}
        distinct, inverse = np.unique(as_text(values), return_inverse=True)
        if unknown := [str(label) for label in distinct if label not in place]:
            raise InputError(
                f"The model knows no label {listed(unknown)}. It knows {listed(self.labels, 20)}."
            )
        return torch.tensor([place[label] for label in distinct], dtype=torch.float32)[inverse]

    def values_for(self, samples: Samples | None, given: Any) -> np.ndarray:
        """Read the condition of `samples`, as one value for each or one for all.

        `given` is one value for all, an array, a column's name, or None for the column used in training.
        """
        is_name = isinstance(given, str) and given not in self.labels and samples is not None
        if given is not None and np.ndim(given) == 0 and not (is_name and given in samples.column_names):  # type: ignore[union-attr]
            return np.array([given.item() if isinstance(given, Tensor) else given])
        if samples is None:
            raise InputError(
                f"Give one value as the condition. The model is conditioned on {self.describe()}."
            )
        if given is None and self.column not in samples.column_names:
            raise InputError(
                f"Give the condition of {samples.name}. The model is conditioned on {self.describe()}."
            )
        return annotation(samples, self.column if given is None else given, "condition")

    def features(self, codes: Tensor) -> Tensor:
        """Convert codes to network inputs (n, size): one-hot for labels, or the code for a covariate."""
        return one_hot(codes.long(), self.size).float() if self.labels else codes[:, None]
