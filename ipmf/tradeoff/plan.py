"""Which runs a study holds, and the request that each makes of training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ipmf.errors import InputError, check_choice, check_positive
from ipmf.model import Model
from ipmf.settings import LENGTHS, OF_SDEDIT, Settings
from ipmf.starts import START_NAMES
from ipmf.training.request import Request

_COMPARED = ("ot", "independent", "reference", "identity", "sdedit")
_FIRST_SHARE = 0.4  # The `first_share` of a run that begins from the ancestor, and so needs a shorter fit.
_FIRST_STEPS_SHARE = 0.2


@dataclass(frozen=True)
class Run:
    name: str
    start: Any
    epsilon: float | None
    iterated: bool = True
    """Whether IPMF iterations follow the first fit."""

    def request(
        self, whole: Request, base: Settings | None, parent: Model | None, minutes: float | None
    ) -> Request:
        """Derive this run's request from the study's, `whole`. `base` holds the settings of one plain run."""
        dropped = (*LENGTHS, "start", "epsilon", *(() if self.start == "sdedit" else OF_SDEDIT))
        settings = {name: value for name, value in whole.settings.items() if name not in dropped}
        settings["potential"] = bool(parent and parent.on_potentials)  # A new one would hide the starts.
        if base:
            settings |= (
                {"minutes": minutes} if minutes else {"iterations": base.iterations if self.iterated else 0}
            )
        if base and parent:
            settings = {"first_share": _FIRST_SHARE} | settings
            settings |= dict.fromkeys(("network", "width", "depth"))
            settings["first_steps"] = max(1, round(_FIRST_STEPS_SHARE * base.first_steps))
        settings |= {"start": self.start, "epsilon": self.epsilon} | (
            {} if self.iterated else {"first_share": 1}
        )
        assert whole.out is not None
        pairs = whole.pairs if self.start == "pairs" else None
        return replace(
            whole,
            settings=settings,
            out=whole.out / "runs" / self.name,
            init=parent,
            pairs=pairs,
            bridge_only=parent is not None,
        )


def runs_of(request: Request, starts: Sequence[str], epsilons: Sequence[float]) -> list[Run]:
    given = {name: value for name, value in request.settings.items() if value is not None}
    starts = starts or ([given["start"]] if "start" in given else _COMPARED)
    starts = list(dict.fromkeys([*starts, *(["pairs"] if request.pairs else [])]))
    values: list[float | None] = list(dict.fromkeys(epsilons)) or [given.get("epsilon")]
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
