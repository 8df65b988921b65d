"""Reads a run's history: what to report, what to warn of, which iteration is best, and when to stop."""

from collections.abc import Sequence
from typing import Any

from ipmf.model import DIRECTIONS

_GROWING_FOR = 3  # The iterations in a row that an error must rise for, to count as growing.
_MEMORISING, _IGNORING = 0.25, 0.05
# Sums of the two directions' balances this close are a tie, since few held-out images measure them roughly.
_TIE = 0.3
_REPORTED = {
    "images": ("mse", "ssim", "structure", "untranslated", "coupling_change"),
    "vectors": ("marginal_error", "transport_cost", "coupling_change"),
}


def summary(record: dict[str, Any]) -> str:
    return ", ".join(
        f"{name.replace('_', ' ')} "
        + " / ".join(f"{record[direction][name]:.3g}" for direction in DIRECTIONS)
        for name in _REPORTED["images" if "ssim" in record["forward"] else "vectors"]
        if all(record[direction].get(name) is not None for direction in DIRECTIONS)
    )


def new_warnings(history: Sequence[dict[str, Any]], noises: Sequence[float]) -> list[str]:
    """Warn of faults and trends that have just appeared. `noises` is each marginal error's chance spread."""
    found = []
    for direction, noise in zip(DIRECTIONS, noises, strict=True):
        records = [record[direction] for record in history]
        errors = [record["marginal_error"] for record in records]
        if (fault := fault_of(records[-1])) and fault not in map(fault_of, records[:-1]):
            found.append(f"The {direction} model's outputs {fault}")
        if None not in errors and is_growing(errors, noise) and not is_growing(errors[:-1], noise):
            found.append(
                f"The {direction} marginal error keeps growing, so an earlier iteration may be the "
                "better model. A larger epsilon, anchor or iteration_steps helps."
            )
    return found


def is_growing(errors: Sequence[float], noise: float) -> bool:
    recent = list(errors[-_GROWING_FOR - 1 :])
    rising = len(recent) > _GROWING_FOR and recent == sorted(set(recent))
    return rising and recent[-1] > 1.5 * max(recent[0], 0) + noise


def fault_of(record: dict[str, Any]) -> str | None:
    """Say whether one direction's pictures repeat training images or ignore their inputs, or return None."""
    if (record.get("memorised") or 0) > _MEMORISING:
        return (
            "repeat training images: many are nearer to one than to their own input. More images, a smaller "
            "epsilon, or for photographs the setting photos = true, helps."
        )
    if record.get("input_dependence") is not None and record["input_dependence"] < _IGNORING:
        return (
            "ignore their inputs: they fit other inputs about as well. A smaller epsilon, or for "
            "photographs the setting photos = true, helps."
        )
    return None


def is_best(history: Sequence[dict[str, Any]]) -> bool:
    """Whether no earlier iteration is clearly better. A tie goes to the later, which is nearer the bridge."""
    records = [[record[direction] for direction in DIRECTIONS] for record in history]
    faults = [sum(fault_of(each) is not None for each in both) for both in records]
    if faults[-1] > min(faults):
        return False
    balances = [
        [each.get("balance") for each in both]
        for both, n in zip(records, faults, strict=True)
        if n == faults[-1]
    ]
    return any(None in both for both in balances) or sum(balances[-1]) <= min(map(sum, balances)) + _TIE


def has_converged(history: Sequence[dict[str, Any]], tolerance: float | None) -> bool:
    """Whether the last iteration changed both directions' couplings by less than `tolerance`."""
    changes = [
        record[direction]["coupling_change"] for record in history[1:][-1:] for direction in DIRECTIONS
    ]
    return tolerance is not None and bool(changes) and max(changes) < tolerance
