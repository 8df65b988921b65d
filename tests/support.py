"""Small data and settings that several test files use."""

import numpy as np
from safetensors.torch import load_file

TINY = {
    "iterations": 1,
    "first_steps": 6,
    "iteration_steps": 3,
    "batch_size": 8,
    "width": 8,
    "steps": 4,
    "simulation_steps": 2,
    "device": "cpu",
    "precision": "float32",
    "progress": False,
}


def blobs(count=200):
    random = np.random.default_rng(0)
    return random.normal(0, 1, (count, 3)), random.normal(4, 2, (count, 3))


def squares(side, count=24, size=12):
    """Noisy RGB images, dark for the source and bright for the target."""
    return np.random.default_rng(side).integers(0, 100, (count, size, size, 3), np.uint8) + np.uint8(
        150 * side
    )


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def same_weights(first, second):
    a, b = load_file(first), load_file(second)
    return a.keys() == b.keys() and all(a[name].equal(b[name]) for name in a)
