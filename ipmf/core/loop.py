"""Iterative Proportional Markovian Fitting (Kholkin et al. 2026).

A direction is named by its `origin`, the side that it leaves from: 0 is the source and 1 the target.
"""

import inspect
from collections.abc import Callable, Iterable
from itertools import product
from typing import Any

import torch
from torch import Tensor

from ipmf.core.reference import Reference

Rows = tuple[Tensor, ...]
Coupling = Callable[[int, int], Rows]
"""`coupling(origin, count)` draws that many pairs `(x_0, x_1)` for the direction that leaves `origin`."""


def alternate(
    draw: Callable[[int, int], Tensor | Rows],
    carry: Callable[..., Tensor],
    project: Callable[[Any, Coupling], object],
    phases: int | Iterable[tuple[int, Any]],
    start: Callable[..., Rows] | None = None,
    bidirectional: bool = True,
    *,
    reference: Reference | None = None,
    match_size: int = 256,
) -> None:
    """Fit both directions to an initial coupling, and then each in turn to the other's simulated pairs.

    Args:
        draw: `draw(side, count)` gives real samples, (count, ...). If it gives a tuple, the tensors after
            the first, such as labels, are passed on to `carry` and appended to the pairs.
        carry: `carry(origin, x)` transports the samples `x` (n, ...), and returns their endpoints.
        project: `project(origin, coupling)` is the Markovian projection. It trains a direction on pairs
            from `coupling`, with a loss that puts the reference's bridge between each pair's ends.
        phases: The number of iterations after the first fit; or each phase's (iteration, origin) in turn.
        start: The initial coupling, used in iteration 0. By default its ends are independent. It is a
            function that pairs two batches, such as `minibatch_ot`, with a first argument named `x_0`; or
            else `start(origin, count)`, which draws its own.
        bidirectional: If false, every simulation leaves from the source, as in one-directional IMF.
        reference: The forward process, which a `start` that pairs two batches gets as its third argument.
        match_size: The most samples a side that such a `start` pairs at once.
    """

    def real(side: int, count: int) -> Rows:
        return (drawn,) if isinstance(drawn := draw(side, count), Tensor) else tuple(drawn)

    def independent(origin: int, count: int) -> Rows:
        return real(origin, count)[0], *real(1 - origin, count)

    def paired(origin: int, count: int) -> Rows:
        assert start is not None
        x_0, x_1, *labels = independent(origin, count)
        given = [] if reference is None else [reference.reversed() if origin else reference]
        pairs = (
            start(*each, *given) for each in zip(x_0.split(match_size), x_1.split(match_size), strict=True)
        )
        return *map(torch.cat, zip(*pairs, strict=True)), *labels

    def ipf_projection(origin: int, count: int) -> Rows:
        """Simulate the opposite direction from real samples, which restores that side's marginal."""
        side = 1 - origin if bidirectional else 0
        x, *labels = real(side, count)
        y = carry(side, x, *labels)
        return (x, y, *labels) if side == origin else (y, x, *labels)

    initial = (
        paired if start and [*inspect.signature(start).parameters][:1] == ["x_0"] else start or independent
    )
    for iteration, origin in product(range(phases + 1), (0, 1)) if isinstance(phases, int) else phases:
        project(origin, ipf_projection if iteration else initial)
