"""Before-and-after pictures of both directions, as PNG bytes."""

import io
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ipmf.evaluation import figures
from ipmf.model import DIRECTIONS
from ipmf.spaces.base import Space
from ipmf.spaces.fields import FieldSpace
from ipmf.spaces.vectors import VectorSpace

_COLUMNS, _LEAST_SIDE = 12, 96
_MOST_IN_STRIP, _STRIP_WIDTH = 10, 1024  # Bounds on a strip's images, and its width in pixels.


def preview(space: Space, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bytes:
    """Draw both directions as a PNG. `inputs` holds each side's states, and `outputs` their translations."""
    if isinstance(space, VectorSpace) and not space.on_grid:
        return _scatter(space, inputs, outputs)
    return image_rows([pictured(space, each) for each in (inputs[0], outputs[0], inputs[1], outputs[1])])


def pictured(space: Space, states: Tensor) -> Tensor:
    """Return states on a grid as pictures (n, c, h, w), on about [-1, 1]."""
    return space.pictured(states) if isinstance(space, FieldSpace) else states


def strip_length(space: Space, states: Tensor) -> int:
    """Return how many images fit in a strip, or 0 for vectors, which are not shown one by one."""
    return max(1, min(_MOST_IN_STRIP, _STRIP_WIDTH // states.shape[-1])) if space.on_grid else 0


def strip(space: Space, states: Tensor, most: int) -> bytes:
    """Draw the first `most` images in a row at their own size, or the first two coordinates of vectors."""
    if not isinstance(space, VectorSpace) or space.on_grid:
        return image_rows([pictured(space, states[:most])], least_side=1)
    figure, ((panel,),) = figures.panels(1, 1, inches=2.6, fitted=False)
    points = space.decode(states).reshape(len(states), -1)
    figures.cloud(panel, points[:, np.arange(2) % points.shape[1]], figures.OUTPUT)
    panel.set(xlim=space.range, ylim=space.range)
    return figures.render(figure, dpi=90)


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


def _scatter(space: VectorSpace, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bytes:
    """Plot the first two coordinates, or with only one, the output against the input."""
    figure, axes = figures.panels(1, 2, fitted=False)
    for origin, (direction, panel) in enumerate(zip(DIRECTIONS, axes[0], strict=True)):
        x, y, real = (
            space.decode(z).reshape(len(z), -1) for z in (inputs[origin], outputs[origin], inputs[1 - origin])
        )
        if x.shape[1] == 1:
            figures.cloud(panel, np.hstack([x, y]), figures.OUTPUT, "output against input")
        else:
            figures.cloud(panel, x, figures.SOURCE, "input")
            figures.cloud(panel, real, figures.TARGET, "real destination")
            figures.cloud(panel, y, figures.OUTPUT, "output")
        panel.set_title(direction)
    axes[0, 0].legend(loc="upper right", markerscale=3, fontsize="small")
    return figures.render(figure, dpi=100)
