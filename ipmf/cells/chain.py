"""The chain of models that makes up a series."""

from dataclasses import dataclass

from ipmf.model import Model


@dataclass(frozen=True)
class Chain:
    """A model for each gap between neighbouring snapshots. `Series` is its public form."""

    times: list[float]
    gaps: list[Model]
    column: str | None
    """The column that gives each row's time, if training read the times from a table."""
