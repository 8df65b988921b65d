"""Samples on their way across a bridge, as a figure and as an animation."""

import io
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ipmf.data.samples import Samples
from ipmf.errors import InputError
from ipmf.evaluation import figures
from ipmf.evaluation.figures import as_points, image_grid
from ipmf.hardware import own_modes
from ipmf.nn.grids import resized
from ipmf.sampling.options import SamplingOptions

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FRAMES, _FRAME_MS, _END_MS = 25, 80, 900
_MOST_POINTS, _MOST_LINES = 2000, 40
# The most images in a plot and in an animation, and the width in pixels that they share.
_MOST_PLOTTED, _MOST_ANIMATED, _WIDTH = 8, 16, 768


@own_modes()
def plot(sampling: SamplingOptions, samples: Samples, paths: bool) -> "Figure":
    """Plot samples before and after translation, and with `paths` at the times between too."""
    on_grid = sampling.model.space.on_grid
    times = _times(sampling, (5 if on_grid else _FRAMES) if paths else 2)
    states = _states(sampling, samples, times, _MOST_PLOTTED if on_grid else _MOST_POINTS)
    figure, ((panel,),) = figures.panels(1, 1, inches=7 if on_grid else 4.5)
    if on_grid:
        grid = image_grid(states.flatten(0, 1), states.shape[1], least_side=1)
        panel.imshow(grid, interpolation="nearest")
        rows = (np.arange(len(times)) + 0.5) * grid.height / len(times)
        panel.set(xticks=[], yticks=rows, yticklabels=[f"t = {t:g}" for t in times], frame_on=False)
        figure.set_figheight(min(10, 0.3 + 6.4 * grid.height / grid.width))
        return figure
    points = _points(sampling, states, times, panel)
    if paths:
        panel.plot(*points[:, :_MOST_LINES].transpose(2, 0, 1), color=figures.TARGET, linewidth=0.6)
    figures.cloud(panel, points[0], figures.SOURCE, "input")
    figures.cloud(panel, points[-1], figures.OUTPUT, "output")
    panel.legend(markerscale=3)
    return figure


def animation(sampling: SamplingOptions, samples: Samples) -> bytes:
    """Return a GIF of the paths of the first images, or of 2-D vectors."""
    space, times, buffer = sampling.model.space, _times(sampling, _FRAMES), io.BytesIO()
    if space.on_grid:
        states = _states(sampling, samples, times, _MOST_ANIMATED)
        frames = [image_grid(each, math.ceil(math.sqrt(len(each)))) for each in states]
    elif space.shape == (2,):
        frames = list(_clouds(sampling, _states(sampling, samples, times, _MOST_POINTS), times))
    else:
        raise InputError(
            f"An animation is of images or of 2-D points, and this model is for {space.describe()}."
        )
    lengths = [_END_MS, *[_FRAME_MS] * (len(frames) - 2), _END_MS]
    frames[0].save(buffer, "GIF", save_all=True, append_images=frames[1:], duration=lengths, loop=0)
    return buffer.getvalue()


def _clouds(sampling: SamplingOptions, states: Tensor, times: Sequence[float]) -> Iterator[Image.Image]:
    figure, ((panel,),) = figures.panels(1, 1, inches=4.5, fitted=False)
    points = _points(sampling, states, times, panel)
    panel.update_datalim(points.reshape(-1, 2))
    for colour in (figures.TARGET, figures.OUTPUT):
        figures.cloud(panel, points[0], colour)
    for t, now in zip(times, points, strict=True):
        panel.lines[-1].set_data(*now.T)
        panel.set_title(f"t = {t:.2f}")
        yield Image.open(io.BytesIO(figures.render(figure, dpi=100))).convert("RGB")


def _times(sampling: SamplingOptions, count: int) -> list[float]:
    return np.linspace(sampling.origin, 1 - sampling.origin, count).tolist()


def _states(sampling: SamplingOptions, samples: Samples, times: Sequence[float], most: int) -> Tensor:
    """Return the first samples' paths, (times, samples, ...). Pictures take the first's size, shrunk."""
    space, parts = sampling.model.space, list[Tensor]()
    sampling = sampling.of(samples)
    for batch in space.encode_batches(space.accept(samples, sampling.origin), sampling.origin, None):
        of_batch = sampling.at_rows(batch.indices[:most])
        path = next(of_batch.paths(times, batch.states[:most], batch.keys[:most], batch.rows_per_key))
        if space.on_grid:
            path = [space.to_images(states) for states in path]
            shrink = min(1, _WIDTH / math.sqrt(min(most, len(batch.samples))) / max(path[0].shape[2:]))
            size = parts[0].shape[3:] if parts else tuple(math.ceil(n * shrink) for n in path[0].shape[2:])
            path = [resized(states, size) for states in path]
        parts.append(torch.stack(path))
        if sum(part.shape[1] for part in parts) >= most:
            break
    if not parts:
        raise InputError(f"{samples.name} is empty.")
    return torch.cat(parts, 1)[:, :most]


def _points(sampling: SamplingOptions, states: Tensor, times: Sequence[float], panel: "Axes") -> np.ndarray:
    """Label `panel`, and return points (times, samples, 2): two coordinates, or time and the only one."""
    space = sampling.model.space
    rows = np.stack([as_points(space, x, t) for x, t in zip(states, times, strict=True)])
    rows = rows[..., : len(space.columns[:2]) if space.columns else 2]  # Categories follow the numbers.
    names = [*(space.columns or ("", ""))][: rows.shape[2]]
    if rows.shape[2] == 1:
        rows = np.dstack([np.broadcast_to(np.array(times)[:, None, None], rows.shape), rows])
        names = ["t", *names]
    panel.set_xlabel(names[0], parse_math=False)
    panel.set_ylabel(names[1], parse_math=False)
    return rows
