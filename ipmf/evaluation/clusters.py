"""Finds mass that a bridge moves between well-separated clusters."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

_MOST_ROWS, _NEIGHBOURS, _SMALLEST = 2048, 30, 0.02


def crossing_share(x: Tensor, y: Tensor, real: Tensor) -> float:
    """Return the share of inputs `x` whose outputs `y` land in another cluster's partner in `real`.

    Clusters are paired off across the sides, so one that moves whole, or branches, counts for nothing.
    """
    x, y, real = (each[:_MOST_ROWS].flatten(1) for each in (x, y, real))
    origins, destinations = _clusters(x, x), _clusters(real, y)
    moved = np.zeros((origins.max() + 1, destinations.max() + 1))
    np.add.at(moved, (origins, destinations), 1 / len(x))
    rows, columns = linear_sum_assignment(moved, maximize=True)
    return float(moved[np.ix_(rows, columns)].sum() - moved[rows, columns].sum())


def _clusters(points: Tensor, asked: Tensor) -> np.ndarray:
    """Label each of `asked` with its nearest cluster: a large component of the mutual-neighbour graph."""
    points = points.unique(dim=0)
    count, nearest = len(points), min(_NEIGHBOURS, len(points))
    neighbours = torch.cdist(points, points).topk(nearest, largest=False).indices.flatten().numpy()
    graph = csr_array(
        (np.ones(len(neighbours)), (np.arange(count).repeat(nearest), neighbours)), (count, count)
    )
    parts = connected_components(graph.multiply(graph.T), directed=False)[1]
    large = np.bincount(parts)[parts] >= min(_SMALLEST * count, np.bincount(parts).max())
    return np.unique(parts[large], return_inverse=True)[1][
        torch.cdist(asked, points[large]).argmin(1).numpy()
    ]
