"""Fills `page.html` with a study's results, so that it needs no other file and no network."""

import base64
import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from ipmf.study.command import translate_lines
from ipmf.study.glossary import Metric, meaning_of
from ipmf.study.plots import colours_of
from ipmf.study.scoring import CLOSED_FORM, COPY, DIAL, FADE, REAL, Point, best_balanced, runs_in


def page(
    out: Path,
    points: list[Point],
    front: Sequence[Point],
    metrics: dict[str, Metric],
    notes: Sequence[str],
    source: object,
    input_names: Sequence[str],
) -> str:
    def of(*series: str) -> list[Point]:
        return [point for point in points if point.series in series]

    runs, towards_real = runs_in(points), ("more similar", "more real")
    paths = [(f"From {run}", ("first fit", "last iteration"), each) for run, each in runs.items()]
    paths += [
        ("Along the front", towards_real, [*front]),
        ("Along the dial", towards_real, of(DIAL)[::-1]),
        ("Along a cross-fade", towards_real, of(FADE)),
        ("Baselines", towards_real, of(COPY, CLOSED_FORM, REAL)),
    ]
    best = best_balanced(points) if runs else next(p for p in of(DIAL) if p.stage == "similarity 0.5")
    data = {
        "points": [
            {
                "series": point.series,
                "stage": point.stage,
                "figures": point.figures,
                "iteration": point.iteration if point.series in runs else None,
                "command": command,
                "picture": base64.b64encode((out / point.picture).read_bytes()).decode(),
            }
            for point, command in zip(points, translate_lines(points, source, out), strict=True)
        ],
        "paths": [
            {"name": name, "ends": ends, "points": [*map(points.index, some)]}
            for name, ends, some in paths
            if some
        ],
        "series": [
            {"name": name, "colour": colour, "meaning": meaning_of(name), "isRun": name in runs}
            for name, colour in colours_of(points).items()
        ],
        "metrics": {name: metric._asdict() for name, metric in metrics.items()},
        "front": [*map(points.index, front)],
        "best": points.index(best),
        "baselines": [COPY, CLOSED_FORM, REAL],
        "names": list(input_names),
        "notes": list(notes),
    }
    # Without a "<", no file name can end the script. The page sets all text through textContent.
    text = json.dumps(data).replace("<", "\\u003c")
    return (files("ipmf.study") / "page.html").read_text("utf-8").replace("$DATA", text)
