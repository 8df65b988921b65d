"""The study as one HTML file, which needs no other file and no network."""

import base64
import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from ipmf.study.scoring import COPY, DIAL, FADE, REAL, Point, iterates, reference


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
    paths += [{"name": "Along the front", "ends": nearer, "points": [*map(points.index, front)]}] * bool(
        front
    )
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
        "inputs": points.index(reference(points, COPY)),
        "real": points.index(reference(points, REAL)),
        "names": list(input_names),
        "labels": labels,
        "colours": colours,
        "notes": list(notes),
    }
    # Without a "<", no file name can end the script. The page sets all text through textContent.
    text = json.dumps(data).replace("<", "\\u003c")
    return (files("ipmf.study") / "page.html").read_text("utf-8").replace("$DATA", text)
