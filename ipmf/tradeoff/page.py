"""The study as one HTML file, which needs no other file and no network."""

import base64
import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from ipmf.tradeoff.scoring import COPY, DIAL, UNRELATED, Point, best_balanced, front, off_scale, reference


def page(
    out: Path,
    points: Sequence[Point],
    labels: dict[str, str],
    colours: dict[str, str],
    notes: Sequence[str],
    input_names: Sequence[str],
) -> str:
    def picture(point: Point) -> str | None:
        content = base64.b64encode((out / point.picture).read_bytes()).decode() if point.picture else None
        return content and f"data:image/png;base64,{content}"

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
        "paths": {  # The most similar first, as on the plot's axis.
            "front": [points.index(point) for point in reversed(front(points))],
            "dial": [index for index, point in enumerate(points) if point.series == DIAL][::-1],
        },
        "far": [points.index(point) for point in off_scale(points)],
        "inputs": points.index(reference(points, COPY)),
        "real": points.index(reference(points, UNRELATED)),
        "centre": points.index(best_balanced(points)),
        "names": list(input_names),
        "labels": labels,
        "colours": colours,
        "notes": list(notes),
    }
    # Without a "<", no file name can end the script. The page sets all text through textContent.
    text = json.dumps(data).replace("<", "\\u003c")
    return (files("ipmf.tradeoff") / "page.html").read_text("utf-8").replace("$DATA", text)
