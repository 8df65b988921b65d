"""Trained bridges from a Gaussian to a toy law in the plane, by initial coupling, beside POT's plan."""

import io
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from PIL import Image
from scipy.spatial import KDTree

from ipmf.api import fit
from ipmf.core import BrownianBridge
from ipmf.demos import toys
from ipmf.demos.report import publish
from ipmf.evaluation import figures
from ipmf.evaluation.metrics import energy_distance, transport_cost
from ipmf.exact.discrete import entropic_plan
from ipmf.starts import STARTS
from ipmf.storage import atomic

EPSILON = 0.1
_TRAINING, _HELD_OUT, _TRACED, _NEIGHBOURS = 30_000, 2000, 16, 8
_TIMES = np.linspace(0, 1, 25)
_PLAN = "POT's plan"


def run(out: Path, minutes: float, name: str) -> str:
    random, draw = np.random.default_rng(0), toys.TARGETS[name]
    source, target = toys.gaussian(_TRAINING, random), draw(_TRAINING, random)
    x, real, other_real = toys.gaussian(_HELD_OUT, random), draw(_HELD_OUT, random), draw(_HELD_OUT, random)
    out.mkdir(parents=True, exist_ok=True)

    paths, iterations, end = {}, {}, time.monotonic() + 60 * minutes
    for index, start in enumerate(STARTS):
        share = max(end - time.monotonic(), 0.1) / 60 / (len(STARTS) - index)
        bridge = fit(source, target, epsilon=EPSILON, start=start, minutes=share, plain=True)
        bridge.save(out / f"{start}.safetensors")
        paths[start] = bridge.trajectory(x, _TIMES.tolist(), seed=0)
        iterations[start] = len(bridge.history) - 1
    plan = entropic_plan(x, real, EPSILON)
    partners = [random.choice(len(real), p=row / row.sum()) for row in plan.matrix]
    paths[_PLAN] = _brownian_paths(x, real[partners], random)

    rows = []
    for title, path in paths.items():
        x_0, x_1 = torch.from_numpy(path[0]), torch.from_numpy(path[-1])
        cost = plan.transport_cost if title == _PLAN else transport_cost(x_0, x_1)
        excess = f"{cost / plan.transport_cost - 1:+.1%}"
        error = energy_distance(x_1, torch.from_numpy(other_real))
        off_support = f"{off_support_share(path[-1], target, other_real):.1%}"
        rows.append([title, iterations.get(title, ""), cost, excess, error, off_support])
    figure, (panels,) = figures.panels(1, len(paths), inches=3)
    for panel, (title, path) in zip(panels, paths.items(), strict=True):
        backdrop(panel, _heading(title), other_real)
        figures.cloud(panel, path[-1], figures.OUTPUT)
        panel.plot(*path[:, :_TRACED].transpose(2, 0, 1), color="black", lw=0.6)
        panel.plot(*path[0, :_TRACED].T, "o", color=figures.SOURCE, ms=4)
        panel.plot(*path[-1, :_TRACED].T, "o", color="black", mfc="white", ms=4)
    atomic.write(out / "animation.gif", _animation(paths, other_real))
    header = ["start", "iterations", "transport cost", "against POT", "marginal error", "off the target"]
    text = publish(
        out, f"Gaussian to {name}, epsilon = {EPSILON}, on {_HELD_OUT} held-out points.", header, rows, figure
    )
    return f"{text}\nAnimation: {out / 'animation.gif'}"


def _brownian_paths(x_0: np.ndarray, x_1: np.ndarray, random: np.random.Generator) -> np.ndarray:
    path, end = [torch.from_numpy(x_0)], torch.from_numpy(x_1)
    for t, u in pairwise(_TIMES.tolist()):
        noise = torch.from_numpy(random.standard_normal(x_0.shape))
        path.append(BrownianBridge(EPSILON).step(path[-1], end, t, u, noise))
    return torch.stack(path).numpy()


def off_support_share(points: np.ndarray, target: np.ndarray, real: np.ndarray) -> float:
    """The share of `points` that lie further from the `target` than 99% of other `real` samples do.

    It shows a blurred marginal, which the energy distance and the transport cost hardly see.
    """
    found, usual = (KDTree(target).query(each, _NEIGHBOURS)[0][:, -1] for each in (points, real))
    return float((found > np.quantile(usual, 0.99)).mean())


def _heading(name: str) -> str:
    return name if name == _PLAN else f"{name} start"


def backdrop(panel: Axes, title: str, real: np.ndarray) -> None:
    figures.cloud(panel, real, figures.TARGET)
    panel.set(title=title, xlim=(-3, 3), ylim=(-3, 3), aspect="equal")


def _animation(paths: dict[str, np.ndarray], real: np.ndarray) -> bytes:
    figure, (panels,) = figures.panels(1, len(paths), inches=3, fitted=False)
    figure.subplots_adjust(left=0.03, right=0.99)
    for panel, (title, path) in zip(panels, paths.items(), strict=True):
        backdrop(panel, _heading(title), real)
        figures.cloud(panel, path[0], figures.OUTPUT)
    frames = []
    for index in range(len(_TIMES)):
        for panel, path in zip(panels, paths.values(), strict=True):
            panel.lines[-1].set_data(*path[index].T)
        frames.append(Image.open(io.BytesIO(figures.render(figure, dpi=70))).convert("RGB"))
    buffer, pauses = io.BytesIO(), [600, *[90] * (len(frames) - 2), 1500]
    frames[0].save(buffer, "GIF", save_all=True, append_images=frames[1:], duration=pauses, loop=0)
    return buffer.getvalue()
