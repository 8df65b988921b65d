"""An initial coupling whose target marginal is wrong: IMF keeps the mistake, and IPMF mends it."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ipmf.api import fit
from ipmf.demos import toys
from ipmf.demos.planar import EPSILON, backdrop, off_support_share
from ipmf.demos.report import publish
from ipmf.evaluation import figures
from ipmf.evaluation.metrics import energy_distance

_TRAINING, _HELD_OUT = 30_000, 2000


def source_twice(x_0: Tensor, x_1: Tensor) -> tuple[Tensor, Tensor]:
    """Pair unrelated samples of the source, so that the coupling knows nothing of the target."""
    return x_0, x_0.flip(0)


def run(out: Path, minutes: float) -> str:
    random = np.random.default_rng(0)
    source, target = toys.gaussian(_TRAINING, random), toys.swiss_roll(_TRAINING, random)
    x, real = toys.gaussian(_HELD_OUT, random), toys.swiss_roll(_HELD_OUT, random)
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
    rows = []
    for name, y in outputs.items():
        error = energy_distance(torch.from_numpy(y), torch.from_numpy(real))
        rows.append([name, error, f"{off_support_share(y, target, real):.1%}"])
    title = f"Gaussian to the Swiss roll, from a start that ends in the Gaussian. epsilon = {EPSILON}."
    return publish(out, title, ["", "marginal error", "off the target"], rows, figure)
