"""Toy laws of about unit spread. Those in the plane map a count and a generator to (count, 2)."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator


def gaussian(count: int, random: Generator) -> np.ndarray:
    return random.standard_normal((count, 2))


def swiss_roll(count: int, random: Generator) -> np.ndarray:
    angle = random.uniform(1.5 * np.pi, 4.5 * np.pi, count)
    return (angle[:, None] * _circle(angle) + 0.8 * gaussian(count, random)) / 7.5


def moons(count: int, random: Generator) -> np.ndarray:
    side = random.choice([-1, 1], (count, 1))
    arc = _circle(random.uniform(0, np.pi, count)) - (0.5, 0.25)
    return 1.4 * side * arc + 0.1 * gaussian(count, random)


def eight_gaussians(count: int, random: Generator) -> np.ndarray:
    return 2 * _circle(random.integers(8, size=count) * np.pi / 4) + 0.15 * gaussian(count, random)


def _circle(angle: np.ndarray) -> np.ndarray:
    return np.stack([np.cos(angle), np.sin(angle)], axis=1)


TARGETS: dict[str, Callable[[int, Generator], np.ndarray]] = {
    "swiss-roll": swiss_roll,
    "moons": moons,
    "eight-gaussians": eight_gaussians,
}


def random_fields(count: int, shape: tuple[int, ...], smoothness: float, random: Generator) -> np.ndarray:
    """Draw Gaussian fields (count, channels, *grid) of unit variance, by blurring white noise."""
    from scipy.ndimage import gaussian_filter

    blur = (0, 0, *[smoothness] * (len(shape) - 1))
    fields = gaussian_filter(random.standard_normal((count, *shape), np.float32), blur, mode="wrap")
    return fields / fields.std()
