"""What a study has done so far, kept in its folder so that it resumes, and how its time is shared out."""

import dataclasses
import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ipmf.errors import InputError
from ipmf.storage import atomic
from ipmf.storage.tensor_file import FORMAT_VERSION
from ipmf.study.scoring import Point

NAME = "tradeoff.json"
_LEAST_MINUTES = 0.005


@dataclass
class StudyState:
    plan: dict[str, Any]
    """The settings and the data's fingerprints, which a resumed study must repeat."""
    scored: int = 0
    """The number of samples that each point is scored on."""
    seconds: float = 0.0
    """The time spent on the stages that are done."""
    minutes: dict[str, float] = field(default_factory=dict)
    """The minutes granted to each stage that has begun."""
    done: list[str] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path) -> "StudyState":
        try:
            fields = json.loads((folder / NAME).read_text("utf-8"))
            if (version := fields.pop("format_version")) > FORMAT_VERSION:
                raise ValueError("it is from a newer ipmf")
            if version < 3:
                raise ValueError(
                    "its runs share an ancestor, and runs now train apart. Its models still open"
                )
            return cls(**fields | {"points": [Point(**point) for point in fields["points"]]})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"Cannot resume from {folder / NAME} ({error}). Choose a new folder.") from error

    def write(self, folder: Path) -> None:
        fields = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        atomic.write(folder / NAME, json.dumps(fields, indent=1))

    @contextmanager
    def stage(self, folder: Path, name: str, shares: Mapping[str, float]) -> Iterator[float | None]:
        """Yield the stage's share of the minutes left (None if untimed), then record the stage as done."""
        began, resumed = time.monotonic(), name in self.minutes
        if self.plan.get("minutes") and not resumed:
            left = self.plan["minutes"] - self.seconds / 60
            waiting = sum(share for stage, share in shares.items() if stage not in self.done)
            self.minutes[name] = max(_LEAST_MINUTES, left * shares[name] / waiting)
            self.write(folder)
        yield self.minutes.get(name)
        self.seconds += max(time.monotonic() - began, 60 * self.minutes[name] if resumed else 0)
        self.done.append(name)
        self.write(folder)
