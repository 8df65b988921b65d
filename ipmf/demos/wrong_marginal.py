"""A start whose target marginal is wrong: IMF keeps the mistake, and IPMF mends it."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ipmf.api import fit
from ipmf.data import toys
from ipmf.demos.planar import EPSILON, backdrop, stray_share
from ipmf.demos.report import publish
from ipmf.evaluation import figures
from ipmf.evaluation.metrics import energy_distance

_TRAINING, _HELD_OUT = 30_000, 2000


def source_twice(x_0: Tensor, x_1: Tensor) -> tuple[Tensor, Tensor]:
    """Pair unrelated samples of the source, so that the start knows nothing of the target."""
    return x_0, x_0.flip(0)


def run(out: Path, minutes: float) -> str:
    random = np.random.default_rng(0)
    (source, target), (x, real) = (
        (toys.gaussian(count, random), toys.swiss_roll(count, random)) for count in (_TRAINING, _HELD_OUT)
    )
    outputs = {
        schedule.upper(): fit(
            source, target, epsilon=EPSILON, start=source_twice, schedule=schedule, minutes=minutes / 2
        ).sample(x, seed=0, keep_bounds=False)
        for schedule in ("imf", "ipmf")
    }
    outputs["real samples"] = toys.swiss_roll(_HELD_OUT, random)
    figure, (panels,) = figures.panels(1, len(outputs), inches=3)
    for panel, (name, y) in zip(panels, outputs.items(), strict=True):
        backdrop(panel, name, real)
        figures.cloud(panel, y, figures.OUTPUT)
    rows = [
        [
            name,
            energy_distance(torch.from_numpy(y), torch.from_numpy(real)),
            f"{stray_share(y, target, real):.1%}",
        ]
        for name, y in outputs.items()
    ]
    title = f"Gaussian to the Swiss roll, from a start that ends in the Gaussian. epsilon = {EPSILON}."
    return publish(out, title, ["", "marginal error", "off the target"], rows, figure)
