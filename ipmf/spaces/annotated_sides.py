"""The conditions and weights of both sides, read beside their samples."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from ipmf.data.annotations import annotation, as_numbers, for_each_side
from ipmf.data.samples import Samples, Table, listed
from ipmf.errors import InputError
from ipmf.spaces.base import Loader
from ipmf.spaces.conditions import Conditions
from ipmf.spaces.marginal import Marginal

MassEstimator = Callable[[Loader, int, Marginal], np.ndarray]
"""Estimates each source sample's mass, from the source's loader, its sample count and the target."""


@dataclass(frozen=True)
class Annotations:
    """The conditions and weights as the user gave them."""

    condition: Any = None
    weights: Any = None
    known: Conditions | None = None
    """The coding of conditions to reuse: that of the init model, or of the run's series."""
    time_column: str | None = None
    estimate_masses: MassEstimator | None = None
    carry: Sequence[str] = ()
    copies_text: bool = False
    """Whether all text is copied, as in a series, and none is taken for a category."""
    resumed: Conditions | None = None
    """The coding of the run that is resumed."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that are carried, or named as a condition, weights or time, and so are not modelled."""
        given = *for_each_side(self.condition, "condition"), *self._weights, self.time_column, *self.carry
        return tuple(dict.fromkeys(each for each in given if isinstance(each, str)))

    @property
    def _weights(self) -> tuple[Any, Any]:
        return for_each_side(self.weights, "weights")

    def check_carried(self, sides: Sequence[Samples]) -> None:
        names = [name for side in sides if isinstance(side, Table) for name in side.column_names]
        if unknown := [name for name in self.carry if name not in names]:
            found = (
                f"The columns are {listed(dict.fromkeys(names), 20)}." if names else "No column has a name."
            )
            raise InputError(f"There is no column {listed(unknown)} to carry. {found}")

    def read(self, sides: dict[str, Samples | None]) -> "SideAnnotations":
        """Read each side's conditions and weights. In `sides`, noise or a callable is None."""
        conditions = _values(sides, for_each_side(self.condition, "condition"), "condition")
        weights = {name: _masses(v, name) for name, v in _values(sides, self._weights, "weights").items()}
        if self.estimate_masses and (conditions or None in sides.values()):
            raise InputError(
                "Weights are estimated between two sets of samples with no condition. Leave them out."
            )
        if self.known and not conditions:
            raise InputError(f"The init model is conditioned on {self.known.describe()}. Give the condition.")
        kind = None
        if conditions:
            kind = Conditions.of(conditions, self.condition if isinstance(self.condition, str) else None)
            kind = self.known or kind.resuming(self.resumed)
        return SideAnnotations(
            kind, {name: kind.codes(v) for name, v in conditions.items()} if kind else {}, weights
        )


@dataclass(frozen=True)
class SideAnnotations:
    conditions: Conditions | None
    codes: dict[str, Tensor]
    """Each side's condition codes, keyed by the side's name as `weights` is."""
    weights: dict[str, np.ndarray]

    def of(self, side: str, kept: Samples) -> tuple[np.ndarray | None, Tensor | None]:
        """The masses and codes of the samples that are left to train on."""
        rows = slice(None) if kept.rows is None else np.asarray(kept.rows)
        weights, codes = self.weights.get(side), self.codes.get(side)
        weights, codes = None if weights is None else weights[rows], None if codes is None else codes[rows]
        if codes is not None and self.conditions:
            left = set((codes if weights is None else codes.numpy()[weights > 0]).tolist())
            for code in sorted(set(self.codes[side].tolist()) - left) if self.conditions.labels else ():
                label = self.conditions.labels[int(code)]
                raise InputError(
                    f"No sample of the {side} with the label {label!r} has weight, or is fit to train on."
                )
        return weights, codes

    def fingerprints(self) -> dict[str, str]:
        found = {f"{side}'s condition": codes.numpy() for side, codes in self.codes.items()}
        found |= {f"{side}'s weights": weights for side, weights in self.weights.items()}
        return {
            name: f"checksum {hashlib.blake2b(v.tobytes(), digest_size=8).hexdigest()}"
            for name, v in found.items()
        }


def _masses(values: np.ndarray, name: str) -> np.ndarray:
    masses = as_numbers(values, "weights")
    if (masses < 0).any() or np.count_nonzero(masses) < 2:
        raise InputError(f"The weights of {name} must not be negative, and at least two must be positive.")
    return masses / masses.max()


def _values(sides: dict[str, Samples | None], given: Sequence[Any], what: str) -> dict[str, np.ndarray]:
    found = {}
    for (name, samples), each in zip(sides.items(), given, strict=True):
        if samples is not None and each is not None:
            found[name] = annotation(samples, each, what)
        elif each is not None and not isinstance(each, str):
            raise InputError(
                f"The {name} has no fixed samples, so it takes no {what}. Give None for that side."
            )
    return found
