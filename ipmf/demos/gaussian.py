"""The paper's experiment: exact IPMF between Gaussians converges from every initial coupling."""

from pathlib import Path

import numpy as np

from ipmf.demos.report import publish
from ipmf.evaluation import figures
from ipmf.exact import gaussian

DIMENSION, EPSILON, ITERATIONS, INNER_TIMES = 128, 0.3, 100, 3
STARTS = ("independent", "reference", "identity")
CURVES = {
    "forward_kl": "KL(iterate || bridge)",
    "reverse_kl": "KL(bridge || iterate)",
    "target_error": "marginal error (0 from independent)",
    "optimality_error": "optimality error",
}


def run(out: Path) -> str:
    source, target = (gaussian.Gaussian.random(DIMENSION, seed, shift=0) for seed in (0, 1))
    answer = gaussian.bridge(source, target, EPSILON)
    figure, axes = figures.panels(1, len(CURVES))
    rows = []
    for start, colour, style in zip(STARTS, figures.PALETTE, figures.DASHES, strict=False):
        iterates = gaussian.ipmf(source, target, EPSILON, start, ITERATIONS, INNER_TIMES)
        for panel, (name, title) in zip(axes[0], CURVES.items(), strict=True):
            values = [getattr(iterate, name) for iterate in iterates]
            panel.semilogy(range(1, ITERATIONS + 1), values, style, color=colour, label=start)
            panel.set(title=title, xlabel="iteration")
        error = float(np.abs(iterates[-1].coupling.cross - answer.cross).max())
        rows.append([start, *(getattr(iterates[-1], name) for name in CURVES), error])
    axes[0, 0].legend(title="start", frameon=False)
    title = (
        f"Exact Gaussian IPMF: D = {DIMENSION}, epsilon = {EPSILON}, {INNER_TIMES} inner times, "
        f"{ITERATIONS} iterations."
    )
    header = ["start", *(name.replace("_", " ") for name in CURVES), "largest error in P"]
    return publish(out, title, header, rows, figure)
