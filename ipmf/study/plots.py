"""A study's plots, in matplotlib."""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from ipmf.evaluation import figures
from ipmf.study.glossary import Metric
from ipmf.study.scoring import CLOSED_FORM, COPY, DIAL, FADE, REAL, Point, runs_in

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARKERS = "osD^vP*"  # One more than the palette has colours, so that runs of one colour differ.
_GREY = "#777777"


def colours_of(points: Sequence[Point]) -> dict[str, str]:
    fixed = {DIAL: "#000000"} | dict.fromkeys((FADE, COPY, CLOSED_FORM, REAL), _GREY)
    return dict(zip(runs_in(points), cycle(figures.PALETTE))) | fixed


def front_plot(points: Sequence[Point], best: Sequence[Point], metrics: dict[str, Metric]) -> "Figure":
    """Plot quality against similarity, with the Pareto front `best`."""
    figure, ((panel,),) = figures.panels(1, 1, inches=6.5)
    if best:
        panel.plot(
            *zip(*(p.position for p in best), strict=True), color="#E8E8E8", lw=9, label="Pareto front"
        )
    for (series, colour), marker in zip(colours_of(points).items(), cycle(_MARKERS)):
        path = [point.position for point in points if point.series == series]
        if series in (COPY, CLOSED_FORM, REAL):
            side, align = (-1, "right") if series == REAL else (1, "left")
            panel.plot(*path[0], "*", color=colour, ms=14)
            panel.annotate(series, path[0], (9 * side, 7), textcoords="offset points", ha=align)
        elif series in (DIAL, FADE):
            panel.plot(*zip(*path, strict=True), ".:", color=colour, lw=1, label=series)
        else:
            panel.plot(*zip(*path, strict=True), marker=marker, color=colour, ms=4, lw=1, label=series)
            panel.plot(*path[0], marker, color=colour, mfc="white", ms=9)
            panel.plot(*path[-1], marker, color=colour, ms=9)
    # A root scale, since unrelated real samples lie many times further off than any model's outputs.
    panel.set_xscale("function", functions=(lambda x: np.sign(x) * abs(x) ** 0.5, lambda x: x * abs(x)))
    panel.set_yscale("log" if min(point.position[1] for point in points) > 0 else "linear")
    panel.yaxis.set_major_formatter("{x:g}")
    panel.yaxis.set_minor_formatter(lambda value, _: f"{value:g}" if f"{value:e}"[0] in "2357" else "")
    panel.set_title(
        "Each start goes from its first fit (hollow) to its last iteration (filled).", size="small"
    )
    panel.set(
        xlabel="MSE to the input (less is more similar)",
        ylabel=f"{metrics['frechet'].label} distance (less is more real)",
    )
    figure.legend(frameon=False, fontsize="small", loc="outside lower center", ncols=4)
    return figure


def iteration_plot(points: Sequence[Point], metrics: dict[str, Metric]) -> "Figure":
    """Plot each metric against the iteration, with a curve for each run."""
    runs, colours = runs_in(points), colours_of(points)
    figure, axes = figures.panels(2, math.ceil(len(metrics) / 2))
    for panel, (name, metric) in zip(axes.flat, metrics.items(), strict=False):
        for (run, path), marker in zip(runs.items(), cycle(_MARKERS)):
            curve = [point.iteration for point in path], [point.figures[name] for point in path]
            panel.plot(*curve, marker=marker, color=colours[run], ms=4, lw=1, label=run)
        panel.set_title(f"{metric.label}\n({metric.better})", size="medium")
        panel.set_xlabel("iteration (0 is the first fit)")
        panel.locator_params("x", integer=True, min_n_ticks=1)
    for panel in axes.flat[len(metrics) :]:
        panel.remove()
    figure.legend(handles=[*axes[0, 0].lines], frameon=False, loc="outside lower center", ncols=3)
    return figure
