"""Writes a demo's results: a table, and a figure as PNG and PDF."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from ipmf.evaluation.figures import render, text_table
from ipmf.storage import atomic


def publish(
    out: Path, title: str, header: Sequence[str], rows: Sequence[Sequence[object]], figure: Figure
) -> str:
    text = f"{title}\n\n{text_table(header, rows)}\n"
    atomic.write(out / "table.md", text)
    for kind in ("png", "pdf"):
        atomic.write(out / f"figure.{kind}", render(figure, kind))
    return f"{text}\nFigure: {out / 'figure.png'} (and .pdf)"
