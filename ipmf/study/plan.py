"""Which runs a study holds, and the request that each makes of training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ipmf.errors import InputError, check_choice, check_positive
from ipmf.model import Model
from ipmf.settings import LENGTHS, OF_SDEDIT
from ipmf.starts import START_NAMES
from ipmf.training.request import Request

_COMPARED = ("ot", "independent", "reference", "identity", "sdedit")
CODEC = "codec"
"""The name of the run that trains the encoder and the refiner."""


@dataclass(frozen=True)
class Run:
    name: str
    start: str
    epsilon: float | None

    def request(self, whole: Request, codec_of: Model | None, minutes: float | None) -> Request:
        """Derive this run's request from the study's, `whole`. With no `minutes`, its length stands."""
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
            codec_only=self.name == CODEC,
            codec_of=codec_of,
        )


def runs_of(request: Request, starts: Sequence[str], epsilons: Sequence[float]) -> list[Run]:
    given = {name: value for name, value in request.settings.items() if value is not None}
    starts = starts or ([given["start"]] if "start" in given else _COMPARED)
    starts = list(dict.fromkeys([*starts, *(["pairs"] if request.pairs else [])]))
    usual = given.get("epsilon", request.init.epsilon if request.init else None)
    values: list[float | None] = list(dict.fromkeys(epsilons)) or [usual]
    if given.get("potential") or "potential" in starts:
        raise InputError("A study compares networks, so it fits no potential. Leave out potential.")
    for start in starts:
        check_choice("start", start, START_NAMES)
    for value in epsilons:
        check_positive("epsilon", value)
    for name in given.keys() & OF_SDEDIT if "sdedit" not in starts else ():
        raise InputError(f"{name} belongs to the sdedit start. Add that start, or leave {name} out.")
    return [
        Run(start if len(values) == 1 else f"{start}-epsilon-{value}", start, value)
        for value in values
        for start in starts
    ]
