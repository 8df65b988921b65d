"""The built-in image features. They have no weights, so they need no download and never change."""

import math

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate, pad

_SIDES, _GRID, _ORIENTATIONS = (64, 32, 16, 8), 4, 4
_GAIN = 4  # Brings typical features near 1, where the kernel distance's kernel is meant to work.


def edge_features(images: Tensor) -> Tensor:
    """Map images (n, c, h, w) on [-1, 1] to (n, d): local colours, and edges by orientation and scale."""
    features = [adaptive_avg_pool2d(images, 2).flatten(1)]
    for side in _SIDES:
        size = [min(side, length) for length in images.shape[2:]]
        if side == _SIDES[-1] or side < 2 * max(images.shape[2:]):
            small = pad(interpolate(images, size, mode="bilinear", antialias=True), (0, 1, 0, 1), "replicate")
            down, right = small.diff(dim=2), small.diff(dim=3)
            down, right = down[..., 1:] + down[..., :-1], right[..., 1:, :] + right[..., :-1, :]
            for index in range(_ORIENTATIONS):
                angle = math.pi * index / _ORIENTATIONS
                energy = (math.cos(angle) * right + math.sin(angle) * down).square().mean(1, keepdim=True)
                features.append(_GAIN * adaptive_avg_pool2d(energy / 4, _GRID).sqrt().flatten(1))
    return torch.cat(features, dim=1)
