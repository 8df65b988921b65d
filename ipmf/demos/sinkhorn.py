"""Exact IPMF between two histograms approaches POT's Sinkhorn plan from every initial coupling."""

from pathlib import Path

import numpy as np

from ipmf.demos.report import publish
from ipmf.evaluation import figures
from ipmf.exact import finite

CELLS, EPSILON, ITERATIONS = 64, 0.02, 120
STARTS = ("independent", "reference", "identity")


def _bumps(*centres: float) -> np.ndarray:
    return 0.02 + np.exp(-((np.linspace(0, 1, CELLS)[:, None] - centres) ** 2) / 0.008).sum(1)


def run(out: Path) -> str:
    problem = finite.Problem(_bumps(0.25, 0.65), _bumps(0.15, 0.5, 0.85), EPSILON)
    results = {start: problem.ipmf(start, ITERATIONS) for start in STARTS}
    plans = {
        "identity start, 1 iteration": problem.ipmf("identity", 1).plan,
        f"identity start, {ITERATIONS} iterations": results["identity"].plan,
        "POT's Sinkhorn plan": problem.sinkhorn_plan(),
    }
    figure, ((*pictures, curves),) = figures.panels(1, 4)
    for panel, (title, plan) in zip(pictures, plans.items(), strict=True):
        panel.imshow(plan.T, origin="lower", extent=(0, 1, 0, 1), cmap="Blues")
        panel.set(title=title, xlabel="source", ylabel="target")
    for (start, result), colour, style in zip(results.items(), figures.PALETTE, figures.DASHES, strict=False):
        curves.semilogy(range(1, ITERATIONS + 1), result.distances, style, color=colour, label=start)
    curves.set(title="total variation from POT's plan", xlabel="iteration")
    curves.legend(title="start", frameon=False)
    marks = (1, 10, ITERATIONS)
    rows = [
        [start, *(float(result.distances[mark - 1]) for mark in marks)] for start, result in results.items()
    ]
    title = f"Finite IPMF on {CELLS} cells, epsilon = {EPSILON}: total variation from POT's plan."
    return publish(out, title, ["start", *(f"iteration {mark}" for mark in marks)], rows, figure)
