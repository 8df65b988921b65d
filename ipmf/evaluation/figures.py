"""Plots, tables and previews of results. Plots are drawn without pyplot, and need no screen."""

import io
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ipmf.data.space import Space
from ipmf.model import DIRECTIONS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
"""Okabe and Ito's palette, which suits colour-blind readers too."""
DASHES = ("-", "--", "-.", ":")
SOURCE, OUTPUT, TARGET = PALETTE[0], PALETTE[1], "#AAAAAA"
_COLUMNS, _LEAST_SIDE = 12, 96
_MOST_IN_STRIP, _STRIP_WIDTH = 10, 1024  # Bounds on a strip's images, and its width in pixels.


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


def text_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Format a table as Markdown that also reads well in a terminal."""
    cells = [
        list(header),
        *([f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows),
    ]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


def preview(space: Space, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bytes:
    """Draw both directions as a PNG. `inputs` holds each side's states, and `outputs` their translations."""
    if not space.on_grid:
        return _scatter(space, inputs, outputs)
    return image_rows([space.to_images(each) for each in (inputs[0], outputs[0], inputs[1], outputs[1])])


def as_points(space: Space, states: Tensor, t: float = 1) -> np.ndarray:
    """Return the states of time `t` as rows in the user's units."""
    return space.to_units(states.cpu().double(), t).flatten(1).numpy()


def strip_length(space: Space, states: Tensor) -> int:
    """Return how many images fit in a strip, or 0 for vectors, which are not shown one by one."""
    return max(1, min(_MOST_IN_STRIP, _STRIP_WIDTH // states.shape[-1])) if space.on_grid else 0


def strip(space: Space, states: Tensor, most: int) -> bytes:
    """Draw the first `most` images in a row at their own size, or the first two coordinates of vectors."""
    if space.on_grid:
        return image_rows([space.to_images(states[:most])], least_side=1)
    figure, ((panel,),) = panels(1, 1, inches=2.6, fitted=False)
    points = as_points(space, states)
    cloud(panel, points[:, np.arange(2) % points.shape[1]], OUTPUT)
    panel.set(xlim=space.plot_limits, ylim=space.plot_limits)
    return render(figure, dpi=90)


def image_rows(rows: Sequence[Tensor], least_side: int = _LEAST_SIDE) -> bytes:
    """Draw each batch (n, c, h, w) on [-1, 1] as one row of a PNG."""
    columns, buffer = min(_COLUMNS, *map(len, rows)), io.BytesIO()
    image_grid(torch.cat([row[:columns] for row in rows]), columns, least_side).save(buffer, "PNG")
    return buffer.getvalue()


def image_grid(tiles: Tensor, columns: int, least_side: int = _LEAST_SIDE) -> Image.Image:
    """Arrange pictures on [-1, 1] in a grid. Only the first three channels are shown."""
    from torchvision.utils import make_grid

    tiles = tiles[:, torch.arange(3) % tiles.shape[1]].clamp(-1, 1) * 127.5 + 127.5
    grid = make_grid(tiles, columns, padding=1, pad_value=255).round().byte().permute(1, 2, 0).numpy()
    zoom = max(1, least_side // max(tiles.shape[2:]))
    return Image.fromarray(grid.repeat(zoom, 0).repeat(zoom, 1))


def _scatter(space: Space, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bytes:
    """Plot the first two coordinates, or with only one, the output against the input."""
    figure, axes = panels(1, 2, fitted=False)
    for origin, (direction, panel) in enumerate(zip(DIRECTIONS, axes[0], strict=True)):
        x, y, real = (as_points(space, z) for z in (inputs[origin], outputs[origin], inputs[1 - origin]))
        if x.shape[1] == 1:
            cloud(panel, np.hstack([x, y]), OUTPUT, "output against input")
        else:
            cloud(panel, x, SOURCE, "input")
            cloud(panel, real, TARGET, "real destination")
            cloud(panel, y, OUTPUT, "output")
        panel.set_title(direction)
    axes[0, 0].legend(loc="upper right", markerscale=3, fontsize="small")
    return render(figure, dpi=100)
