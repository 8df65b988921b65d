"""A study from Python."""

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ipmf.bridge import Bridge
from ipmf.fitting import parent_of
from ipmf.storage import model_file
from ipmf.study.running import study
from ipmf.study.scoring import iterates
from ipmf.training.request import Request, column_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(frozen=True)
class Study:
    """The result of `ipmf.tradeoff`."""

    table: "DataFrame"
    """A row for each point: its `series` and `stage`, its metrics, and `front` if it is Pareto-optimal."""
    figure: "Figure"
    """Quality against similarity, with a path for each initial coupling."""
    models: dict[tuple[str, str], Bridge]
    """Each scored iteration, by its series and stage, such as ("identity", "first fit")."""
    bridge: Bridge
    """The best balanced of them, with a dial."""
    notes: list[str]
    """Remarks and warnings on how to read the table."""


def tradeoff(
    source: Any,
    target: Any,
    *,
    starts: str | Sequence[str] = (),
    epsilons: float | Sequence[float] = (),
    features: str | Callable[[Tensor], Tensor] | None = None,
    out: str | os.PathLike[str] | None = None,
    init: str | os.PathLike[str] | Bridge | None = None,
    pairs: tuple[Any, Any] | None = None,
    carry: str | Sequence[str] | None = None,
    progress: bool = True,
    verbose: bool = False,
    **settings: Any,
) -> Study:
    """Follow each initial coupling and epsilon through its iterations, under one encoder and refiner.

    Args:
        source: As in `fit`.
        target: As in `fit`.
        starts: The names of the initial couplings. By default "ot", "independent", "reference", "identity"
            and "sdedit".
        epsilons: The values to try with each coupling. By default one, scaled to the data.
        features: What quality is measured in, as in `evaluate`.
        out: A folder for the runs and the report page, which is resumed if it holds this study.
        init: A trained model, whose encoder and refiner are taken as they are.
        pairs: As in `fit`. They are one more initial coupling.
        carry: As in `fit`.
        progress: Whether to report on standard error.
        verbose: As in `fit`.
        **settings: As in `fit`. `minutes` is for the whole study, and `iterations` for each run.

    Returns:
        The table of metrics, its plot, and the trained models.

    Example:
        >>> study = ipmf.tradeoff(a, b, starts=["independent", "identity"], minutes=10)
        >>> y = study.models["identity", "first fit"].sample(x)
    """
    import pandas as pd

    began, names = time.monotonic(), [starts] if isinstance(starts, str) else starts
    values = [epsilons] if isinstance(epsilons, int | float) else [*epsilons]
    with tempfile.TemporaryDirectory() if out is None else nullcontext(out) as place:
        folder = Path(place).expanduser()
        request = Request(
            source,
            target,
            settings,
            folder,
            init=parent_of(init),
            pairs=pairs,
            shown=progress,
            verbose=verbose,
            carry=column_names(carry),
        )
        report = study(request, names, values, features, began)

        def opened(file: str | None) -> Bridge:
            return Bridge(model_file.load(folder / (file or ""), settings.get("device") or "auto"))

        rows = [
            {"series": p.series, "stage": p.stage, **p.figures, "front": p in report.front}
            for p in report.points
        ]
        models = {(point.series, point.stage): opened(point.model) for point in iterates(report.points)}
        return Study(pd.DataFrame(rows), report.figure, models, opened(None), report.notes)
