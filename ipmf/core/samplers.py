"""Samplers that make one network call a step. Each transports `x` (n, ...) from time 0 to time 1."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ipmf.core.process import Process
from ipmf.noise import Noise


def uniform_grid(steps: int) -> list[float]:
    return [index / steps for index in range(steps + 1)]


def _graded_grid(steps: int, epsilon: float) -> list[float]:
    """Return a time grid that is finest where the drift changes fastest.

    That is at both ends, or for a large epsilon just before t = 1. At the start a path chooses between
    the target's modes, and at the end it settles into one.
    """
    late, both = epsilon**2 / (epsilon**2 + 100), 0.8 / (1 + epsilon**2 / 4)
    return [
        t + late * (math.sin(math.pi * t / 2) - t) + both * (math.sin(math.pi * t / 2) ** 2 - t)
        for t in uniform_grid(steps)
    ]


def follow_bridges(process: Process, x: Tensor, grid: Sequence[float], noise: Noise) -> Tensor:
    for t, u in pairwise(grid):
        x = process.reference.step(x, process.endpoint(x, t, noise), t, u, noise(x))
    return x


def bridge(process: Process, x: Tensor, steps: int, noise: Noise) -> Tensor:
    """Brownian-bridge steps to the predicted endpoint (as DDPM, Ho et al. 2020). Ends noise-free."""
    return follow_bridges(process, x, uniform_grid(steps), noise)


def euler(process: Process, x: Tensor, steps: int, noise: Noise) -> Tensor:
    """Euler-Maruyama (Maruyama 1955)."""
    for t, u in pairwise(uniform_grid(steps)):
        x = x + (u - t) * process.drift(x, t) + process.reference.increment(u - t, noise(x))
    return x


def half_noise(process: Process, x: Tensor, steps: int, noise: Noise) -> Tensor:
    """Takes the drift after half of the step's noise (after Leimkuhler and Matthews 2013)."""
    return _half_noise_steps(process, x, _graded_grid(steps, process.reference.mean_epsilon), noise)


def splitting(process: Process, x: Tensor, steps: int, noise: Noise) -> Tensor:
    """Alternates noise and network steps, and ends with the network, so no raw noise is left.

    The last call sees all of its step's noise: that keeps the variance wherever the destination is wide.
    """
    *grid, _ = _graded_grid(steps, process.reference.mean_epsilon)
    last, reference, potential, now = grid[-1], process.reference, process.potential, 0.0
    if potential is None:
        x = _half_noise_steps(process, x, grid, noise)
        return process.endpoint(x + reference.increment(1 - last, noise(x)), last)
    for t, u in pairwise(grid):  # Between midpoints, the potential's process is simulated exactly.
        middle = (t + u) / 2
        x = reference.step(x, potential.sample(x, noise, now), now, middle, noise(x))
        x, now = x + (u - t) / (1 - middle) * process.predicted(x, middle), middle
    x = potential.sample(x, noise, now)
    return x + process.predicted(x, last)


def _half_noise_steps(process: Process, x: Tensor, grid: Sequence[float], noise: Noise) -> Tensor:
    v = torch.zeros_like(x)
    for t, u in pairwise(grid):
        h = u - t
        w = process.reference.increment(h, noise(x))
        v = process.drift(x + h * v / 4 + w / 2, t + h / 4)
        x = x + h * v + w
    return x
