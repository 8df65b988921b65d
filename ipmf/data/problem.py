"""Both sides of a bridge as training sees them, whatever their kind."""

import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from ipmf.data.conditions import Conditions
from ipmf.data.marginal import Marginal
from ipmf.data.samples import Samples
from ipmf.data.space import Loader, Space

SIDES = ("source", "target")

NAMES = ("columns' names", "condition's labels or range")


@dataclass(frozen=True)
class HoldOut:
    """How much of each side is held out of training."""

    share: float = 0.05
    most_on_grid: int = 128
    most_vectors: int = 1024
    fewest: int = 1
    exactly: int | None = None

    def of(self, count: int | None, space: Space) -> int:
        most = self.most_on_grid if space.on_grid else self.most_vectors
        held = most if count is None else min(most, max(self.fewest, round(self.share * count)))
        return self.exactly or held


class Paired(NamedTuple):
    """A fixed set of pairs, with a loader for each end. One index gives the two ends of a pair."""

    ends: Sequence[Loader]
    size: int
    runs_user_code: bool


@dataclass(frozen=True)
class Problem:
    space: Space
    marginals: tuple[Marginal, ...]
    """The source's marginal, then the target's."""
    samples: Sequence[Samples] = ()
    """What each side's indices refer to. For a callable, the samples that the space was fitted to."""
    encoder: str = "none"
    """The name of the encoder that was asked for, or else of the one that suits the data."""
    conditions: Conditions | None = None
    fingerprints: dict[str, str] = field(default_factory=dict)
    """Checksums that tell a resumed run whether its data is the same."""
    notices: list[str] = field(default_factory=list)
    runs_user_code: bool = False
    """Whether drawing samples runs the user's code: a callable or a Dataset."""
    baseline: Sequence[Callable[[Tensor], Tensor]] = ()
    """A closed-form map of states for each direction, if the kind of data has one."""
    pairs: Paired | None = None
    """The user's own pairs."""
    latents_folder: Path | None = None
    """Where an external encoder's latents are kept, if several runs share them."""


def naming(columns: Sequence[str] | None, conditions: Conditions | None) -> dict[str, str]:
    """Return a fingerprint for each entry of NAMES that applies to the data."""
    found = columns, [*conditions.labels, *conditions.range] if conditions else None
    return {
        name: f"checksum {zlib.crc32(json.dumps(list(values)).encode()):08x}"
        for name, values in zip(NAMES, found, strict=True)
        if values
    }
