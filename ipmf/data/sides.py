"""The conditions and weights of both sides: read beside their samples, or estimated as growth."""

import hashlib
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ipmf.data.annotations import annotation, as_numbers, for_each_side
from ipmf.data.conditions import Conditions
from ipmf.data.marginal import Marginal
from ipmf.data.samples import Samples, Table, listed
from ipmf.data.space import Loader
from ipmf.errors import InputError, TrainingError

_ROWS, _MOST_VALUES = 2048, 2**24  # The most source rows, and source values, in one plan.
_ENTROPY, _RELAXATION = 0.02, 0.1  # As multiples of the mean cost between unrelated samples.
# Costs are clipped here: a sample this far off sends almost no mass, and further off its kernel underflows.
_MOST_COST = 2
_SHIFTS = 6


@dataclass(frozen=True)
class Annotations:
    """The conditions and weights as the user gave them."""

    condition: Any = None
    weights: Any = None
    known: Conditions | None = None
    """The coding of conditions to reuse: that of the init model, or of the run's series."""
    time_column: str | None = None
    carry: Sequence[str] = ()
    resumed: Conditions | None = None
    """The coding of the run that is resumed."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that are copied, or named as a condition, weights or time, and so are not modelled."""
        given = *for_each_side(self.condition, "condition"), *self._weights, self.time_column, *self.carry
        return tuple(dict.fromkeys(each for each in given if isinstance(each, str)))

    @property
    def estimates_growth(self) -> bool:
        return isinstance(self.weights, str) and self.weights == "unbalanced"

    @property
    def _weights(self) -> tuple[Any, Any]:
        return for_each_side(None if self.estimates_growth else self.weights, "weights")

    def check_carried(self, sides: Sequence[Samples]) -> None:
        names = [name for side in sides if isinstance(side, Table) for name in side.column_names]
        if unknown := [name for name in self.carry if name not in names]:
            known = listed(dict.fromkeys(names), 20)
            found = f"The columns are {known}." if names else "No column has a name."
            raise InputError(f"There is no column {listed(unknown)} to carry. {found}")

    def fingerprints(self) -> dict[str, str]:
        found = {"carry": listed(sorted(self.carry), sys.maxsize)} if self.carry else {}
        return found | ({"weights": "estimated"} if self.estimates_growth else {})

    def read(self, sides: dict[str, Samples | None]) -> "SideAnnotations":
        """Read each side's conditions and weights. In `sides`, noise or a callable is None."""
        conditions = _values(sides, for_each_side(self.condition, "condition"), "condition")
        weights = {name: _masses(v, name) for name, v in _values(sides, self._weights, "weights").items()}
        if self.estimates_growth and (conditions or None in sides.values()):
            raise InputError(
                "Weights are estimated between two sets of samples with no condition. Leave them out."
            )
        if self.known and not conditions:
            raise InputError(f"The init model is conditioned on {self.known.describe()}. Give the condition.")
        if not conditions:
            return SideAnnotations(None, {}, weights)
        coding = Conditions.of(conditions, self.condition if isinstance(self.condition, str) else None)
        coding = self.known or coding.resuming(self.resumed)
        return SideAnnotations(coding, {name: coding.codes(v) for name, v in conditions.items()}, weights)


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


def growth(encode: Loader, count: int, target: Marginal) -> np.ndarray:
    """Estimate each source sample's mass, from a plan that relaxes only the source marginal."""
    rows = min(_ROWS, max(64, _MOST_VALUES // target.held_out[0].numel()))
    masses = np.empty(count)
    for part in np.array_split(torch.randperm(count).numpy(), -(-count // rows)):
        x, y = encode(part).flatten(1), target.draw_up_to(2 * rows).flatten(1)
        sent = _masses_sent(x, y)
        for _ in range(_SHIFTS):  # A shift of the whole source is free, or it would be taken for growth.
            sent = _masses_sent(x + y.mean(0) - torch.from_numpy(sent).to(x) @ x, y)
        masses[part] = sent * len(part)
    return masses


def _masses_sent(x: Tensor, y: Tensor) -> np.ndarray:
    import ot

    cost = torch.cdist(x, y).square().double().numpy()
    cost = (cost - cost.min(0)) / (cost.mean() or 1)  # The target is met exactly, so this changes nothing.
    uniform = ot.unif(len(x)), ot.unif(len(y))
    with warnings.catch_warnings(record=True) as warned:  # POT reports a failure only as a warning.
        warnings.simplefilter("always")
        plan = ot.unbalanced.sinkhorn_unbalanced(
            *uniform, cost.clip(max=_MOST_COST), _ENTROPY, (_RELAXATION, np.inf), reg_type="kl", stopThr=1e-4
        )
    failures = [each for each in warned if issubclass(each.category, UserWarning | RuntimeWarning)]
    if failures or not np.allclose(plan.sum(0), uniform[1], rtol=1e-3, atol=0):
        reason = failures[0].message if failures else "its plan misses the target"
        raise TrainingError(f"Growth could not be estimated ({reason}). Give the weights yourself.")
    return plan.sum(1)
