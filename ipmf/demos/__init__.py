"""The demos, by name. Each is imported only when it is run."""

import importlib
from pathlib import Path
from typing import NamedTuple

from ipmf.errors import InputError, check_choice, check_positive


class Demo(NamedTuple):
    module: str
    """The module whose `run(out, ...)` writes into the folder and returns the text to print."""
    minutes: float | None = None
    """The default training time; None if nothing is trained."""
    options: tuple[str, ...] = ()


DEMOS = {
    "shoes": Demo("shoes", 3),
    "convergence": Demo("convergence", 4),
    "gaussian": Demo("gaussian"),
    "sinkhorn": Demo("sinkhorn"),
    "errors": Demo("injected_errors"),
    "wrong-marginal": Demo("wrong_marginal", 1),
    **{name: Demo("planar", 1, (name,)) for name in ("swiss-roll", "moons", "eight-gaussians")},
}


def run_demo(name: str, out: Path, minutes: float | None) -> str:
    check_choice("demo", name, DEMOS)
    demo = DEMOS[name]
    if minutes is not None:
        if demo.minutes is None:
            raise InputError(f"The {name} demo is exact and trains nothing. Leave out --minutes.")
        check_positive("minutes", minutes)
    length = () if demo.minutes is None else (minutes or demo.minutes,)
    return importlib.import_module(f"ipmf.demos.{demo.module}").run(out, *length, *demo.options)
