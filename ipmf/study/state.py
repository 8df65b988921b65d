"""A study's runs, and the record of its progress from which it resumes."""

import dataclasses
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ipmf.errors import InputError, check_choice, check_positive
from ipmf.model import Model
from ipmf.settings import LENGTHS, OF_SDEDIT
from ipmf.starts import START_NAMES
from ipmf.storage import atomic
from ipmf.storage.tensor_file import FORMAT_VERSION
from ipmf.study.scoring import Point
from ipmf.training.request import Request, Shared

_DEFAULT_STARTS = ("ot", "independent", "reference", "identity", "sdedit")
CODEC = "codec"
"""The name of the run that trains the encoder and the refiner."""

NAME = "tradeoff.json"
_LEAST_MINUTES = 0.005


@dataclass(frozen=True)
class Run:
    name: str
    start: str
    epsilon: float | None

    def request(self, whole: Request, codec_of: Model | None, minutes: float | None) -> Request:
        """Derive this run's request from the study's, `whole`. With no `minutes`, it keeps that length."""
        dropped = (*(LENGTHS if minutes else ()), *(() if self.start == "sdedit" else OF_SDEDIT))
        settings = {name: value for name, value in whole.settings.items() if name not in dropped}
        settings |= {"start": self.start, "epsilon": self.epsilon} | ({"minutes": minutes} if minutes else {})
        assert whole.out is not None
        return replace(
            whole,
            settings=settings | {"potential": False, "dial": False},  # A potential would hide the start.
            out=whole.out / "runs" / self.name,
            init=None,
            pairs=whole.pairs if self.start == "pairs" else None,
            shared=Shared(codec_of=codec_of, codec_only=self.name == CODEC),
        )


def runs_of(request: Request, starts: Sequence[str], epsilons: Sequence[float]) -> list[Run]:
    given = {name: value for name, value in request.settings.items() if value is not None}
    starts = starts or ([given["start"]] if "start" in given else _DEFAULT_STARTS)
    starts = list(dict.fromkeys([*starts, *(["pairs"] if request.pairs else [])]))
    usual = given.get("epsilon", request.init.epsilon if request.init else None)
    values: list[float | None] = list(dict.fromkeys(epsilons)) or [usual]
    if given.get("potential") or "potential" in starts:
        raise InputError("A study compares networks, so it fits no potential. Leave out potential.")
    for start in starts:
        check_choice("start", start, START_NAMES)
    for value in epsilons:
        check_positive("epsilon", value)
    if "sdedit" not in starts and (name := next(iter(given.keys() & OF_SDEDIT), None)):
        raise InputError(f"{name} belongs to the sdedit start. Add that start, or leave {name} out.")
    return [
        Run(start if len(values) == 1 else f"{start}-epsilon-{value}", start, value)
        for value in values
        for start in starts
    ]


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
