"""The `ipmf translate` line that applies a point's model, when run in the study's folder."""

import os
import shlex
import subprocess
from pathlib import Path

from ipmf.study.scoring import DIAL, Point
from ipmf.tables.files.formats import split_selector
from ipmf.tables.files.frames import is_parquet_folder


def translate_lines(points: list[Point], source: object, out: Path) -> list[str | None]:
    """Return a line for each point, or None if it has no model.

    If `source` is not a path, the lines hold the placeholders INPUT and OUTPUT.
    """
    found = _located(Path(source), out) if isinstance(source, str | os.PathLike) else None
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join

    def line(point: Point, model: str) -> str:
        # Each point has its own output, since `translate` refuses to replace another model's.
        name = f"translated/{Path(point.picture).stem}"
        inputs, outputs = (found[0], name + found[1]) if found else ("INPUT", "OUTPUT")
        dial = ["--similarity", point.stage.split()[-1]] if point.series == DIAL else []
        return join(["ipmf", "translate", model, inputs, "--out", outputs, *dial])

    return [point.model and line(point, point.model) for point in points]


def _located(source: Path, out: Path) -> tuple[str, str]:
    """Return the path from `out` to `source`, and the suffix that its translation needs."""
    path, selector = split_selector(source.expanduser())
    path = path.parent.resolve() / path.name  # A link keeps its own name, whose suffix gives the format.
    suffix = ".parquet" * is_parquet_folder(path) if path.is_dir() else path.suffix
    if path.drive == out.resolve().drive:  # On Windows, no relative path leads to another drive.
        path = Path(os.path.relpath(path, out.resolve()))
    return path.as_posix() + (f":{selector}" if selector else ""), suffix
