"""Detects outputs that ignore their inputs, or that repeat training images."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from ipmf.evaluation import metrics
from ipmf.structure import edge_strengths, structure

_SIDE = 32


def input_dependence(x: Tensor, y: Tensor) -> float:
    """How much better outputs fit their own inputs than others, in edges or in values: 0 if no better."""
    others = y.roll(1, 0)
    in_edges = float(structure(x, y) - structure(x, others))
    return max(in_edges, 1 - metrics.mse(x, y) / (metrics.mse(x, others) or 1.0))


class TrainingImages:
    """The coarse edges of some of a side's training images."""

    def __init__(self, training: Iterable[Tensor], held_out: Tensor) -> None:
        self.edges = torch.cat([_coarse_edges(image[None]) for image in training])
        self.usual = float(self._distances(_coarse_edges(held_out)).median())

    def repeated(self, x: Tensor, y: Tensor) -> float:
        """The share of outputs nearer a training image than their input, and twice as near as new images are.

        The first test alone is no fault: every good digit 2 is nearer some other 2 than the 3 it came from.
        """
        of_x, of_y = _coarse_edges(x), _coarse_edges(y)
        limit = (1 - (of_x * of_y).sum(1)).clamp_max(self.usual / 2)
        return float((self._distances(of_y) < limit - 1e-4).float().mean())

    def _distances(self, edges: Tensor) -> Tensor:
        return 1 - (edges @ self.edges.T).amax(1)


def _coarse_edges(images: Tensor) -> Tensor:
    return edge_strengths(adaptive_avg_pool2d(images, [min(_SIDE, n) for n in images.shape[2:]]))  # type: ignore[arg-type]
