"""A study's table, its plot, and its page, which needs no other file and no network."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ipmf.evaluation import figures
from ipmf.evaluation.figures import text_table
from ipmf.evaluation.metrics import small_sample_warnings
from ipmf.storage import atomic, model_file
from ipmf.study.scoring import (
    CLOSED_FORM,
    COPY,
    DIAL,
    FADE,
    REAL,
    Point,
    are_told_apart,
    baseline,
    best_balanced,
    front,
    iterates,
)
from ipmf.study.state import StudyState

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARKERS = "osD^vP"
_GREY = "#777777"


def page(
    out: Path,
    points: Sequence[Point],
    front: Sequence[Point],
    labels: dict[str, str],
    colours: dict[str, str],
    notes: Sequence[str],
    input_names: Sequence[str],
) -> str:
    def picture(point: Point) -> str:
        return "data:image/png;base64," + base64.b64encode((out / point.picture).read_bytes()).decode()

    def path(series: str) -> list[int]:
        return [index for index, point in enumerate(points) if point.series == series]

    runs = dict.fromkeys(point.series for point in iterates(points))
    nearer = ["more similar", "more real"]
    paths = [
        {"name": f"From {run}", "ends": ["first fit", "last iteration"], "points": path(run)} for run in runs
    ]
    if front:
        paths.append({"name": "Along the front", "ends": nearer, "points": [*map(points.index, front)]})
    paths += [
        {"name": "Along the dial", "ends": nearer, "points": path(DIAL)[::-1]},
        {"name": "Along a cross-fade", "ends": nearer, "points": path(FADE)},
    ]

    data = {
        "points": [
            {
                "series": p.series,
                "stage": p.stage,
                "figures": p.figures,
                "model": p.model,
                "picture": picture(p),
            }
            for p in points
        ],
        "paths": paths,
        "front": [*map(points.index, front)],
        "inputs": points.index(baseline(points, COPY)),
        "real": points.index(baseline(points, REAL)),
        "names": list(input_names),
        "labels": labels,
        "colours": colours,
        "notes": list(notes),
    }
    # Without a "<", no file name can end the script. The page sets all text through textContent.
    text = json.dumps(data).replace("<", "\\u003c")
    return (files("ipmf.study") / "page.html").read_text("utf-8").replace("$DATA", text)


@dataclass(frozen=True)
class Report:
    points: list[Point]
    front: list[Point]
    figure: "Figure"
    notes: list[str]
    text: str
    """What the command prints."""


def publish(out: Path, record: StudyState, features: str, input_names: Sequence[str]) -> Report:
    """Write the table, the plot and the page."""
    points = record.points
    best = front(points) if iterates(points) and are_told_apart(points) else []
    labels = {"mse": "MSE", "ssim": "SSIM", "structure": "structure", "distance": f"{features} distance"}
    labels |= {"frechet": f"{features} Fréchet", "kernel": f"{features} kernel"}
    labels["marginal_error"] = "marginal error"
    labels = {name: label for name, label in labels.items() if all(name in p.figures for p in points)}
    rows = [[p.series, p.stage, *(p.figures[name] for name in labels), "yes" * (p in best)] for p in points]
    notes, colours = _notes(record, bool(best)), _colours(points)
    table = "\n".join([text_table(["series", "stage", *labels.values(), "on the front"], rows), "", *notes])
    figure = _plot(points, best, labels, colours)
    atomic.write(out / "table.md", table + "\n")
    atomic.write(out / "front.png", figures.render(figure, dpi=130))
    atomic.write(out / "report.html", page(out, points, best, labels, colours, notes, input_names))
    written = {"Page": "report.html", "Plot": "front.png", "Table": "table.md"}
    written["Model"] = model_file.NAME_IN_RUN
    text = "\n".join([table, "", *(f"{title + ':':<7}{out / name}" for title, name in written.items())])
    return Report(points, best, figure, notes, text)


def _notes(record: StudyState, has_front: bool) -> list[str]:
    points, warnings = record.points, small_sample_warnings(record.scored)
    notes = [f"Forward, on {record.scored:,} held-out inputs. The {REAL} are the floor of quality."]
    if iterates(points):
        centre = best_balanced(points)
        notes.append(f"The dial's 0.5 is the best balanced point: {centre.series} {centre.stage}.")
        if not has_front:
            warnings.append("This study is too short to tell its models apart, so no front is marked.")
    if "init" in record.plan:
        warnings.append(
            "The init model may have trained on these inputs. Check it on others with `ipmf evaluate`."
        )
    copied, floor = (baseline(points, series).figures["frechet"] for series in (COPY, REAL))
    if copied < 1.2 * floor:
        warnings.append(
            "These features hardly tell the source from the target. Choose others with --features."
        )
    return [*notes, *(f"Warning: {warning}" for warning in warnings)]


def _colours(points: Sequence[Point]) -> dict[str, str]:
    runs = dict.fromkeys(point.series for point in iterates(points))
    fixed = {DIAL: "#000000"} | dict.fromkeys((FADE, COPY, CLOSED_FORM, REAL), _GREY)
    return dict(zip(runs, cycle(figures.PALETTE))) | fixed


def _plot(
    points: Sequence[Point], best: Sequence[Point], labels: dict[str, str], colours: dict[str, str]
) -> "Figure":
    figure, ((panel,),) = figures.panels(1, 1, inches=6.5)
    if best:
        panel.plot(
            *zip(*(p.position for p in best), strict=True), color="#E8E8E8", lw=9, label="Pareto front"
        )
    for (series, colour), marker in zip(colours.items(), cycle(_MARKERS)):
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
        ylabel=f"{labels['frechet']} distance (less is more real)",
    )
    figure.legend(frameon=False, fontsize="small", loc="outside lower center", ncols=4)
    return figure
