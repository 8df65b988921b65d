"""The look that all plots share. They are drawn without pyplot, so they need no screen."""

import io
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PALETTE = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
)
"""Okabe and Ito's palette, which suits colour-blind readers too."""
DASHES = ("-", "--", "-.", ":")
SOURCE, OUTPUT, TARGET = PALETTE[0], PALETTE[1], "#AAAAAA"


def panels(rows: int, columns: int, inches: float = 3.4, fitted: bool = True) -> tuple["Figure", np.ndarray]:
    """Make a grid of axes. `fitted` margins make room for every label, but double the drawing time."""
    from matplotlib.figure import Figure

    figure = Figure(
        figsize=(inches * columns, 0.92 * inches * rows), layout="constrained" if fitted else None
    )
    figure._repr_png_ = partial(render, figure, dpi=100)  # type: ignore[attr-defined]  # For notebooks.
    axes = figure.subplots(rows, columns, squeeze=False)
    for panel in axes.flat:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def cloud(panel: "Axes", points: np.ndarray, colour: str, label: str | None = None) -> None:
    panel.plot(
        points[:, 0], points[:, 1], ".", color=colour, ms=3, mew=0, alpha=0.6, label=label, rasterized=True
    )


def render(figure: "Figure", kind: str = "png", dpi: int = 160) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=dpi)
    return buffer.getvalue()
