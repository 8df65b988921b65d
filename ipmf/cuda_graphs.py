"""Replays training steps as CUDA graphs.

A step is thousands of small kernels. Python takes several times longer to launch them than a GPU takes to run
them, and a graph launches them all at once.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

_EAGER_CALLS = 2  # They make whatever is made on first use, such as gradients and an optimiser's state.

Outputs = dict[str, Tensor]


class Graphs:
    """The graphs of one object's methods. On any other device, or unless `enabled`, a method is just called.

    A method must not wait for the device, and must change tensors only in place. Its arguments are tensors,
    floats, which it may receive as tensors, and constants. New shapes or constants get a new graph.
    """

    def __init__(self, device: torch.device, enabled: bool = True) -> None:
        self.device, self.enabled = device, enabled and device.type == "cuda"
        self.calls: Counter[Hashable] = Counter()
        self.captured: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Any], Outputs]] = {}
        self.pool = torch.cuda.graph_pool_handle() if self.enabled else None

    def run(self, method: Callable[..., Outputs | None], *arguments: Any) -> Outputs:
        key = method.__name__, *map(_signature, arguments)
        self.calls[key] += 1
        if not self.enabled or self.calls[key] <= _EAGER_CALLS:
            return method(*arguments) or {}
        with torch.cuda.device(self.device):
            if key not in self.captured:
                self.captured[key] = self._capture(method, arguments)
            graph, inputs, outputs = self.captured[key]
            for held, given in zip(inputs, arguments, strict=True):
                if isinstance(held, Tensor):
                    held.copy_(given) if isinstance(given, Tensor) else held.fill_(given)
            graph.replay()
        return {name: each.clone() for name, each in outputs.items()}

    def _capture(
        self, method: Callable[..., Outputs | None], arguments: Sequence[Any]
    ) -> tuple[torch.cuda.CUDAGraph, list[Any], Outputs]:
        inputs = [torch.empty_like(each) if isinstance(each, Tensor) else each for each in arguments]
        inputs = [torch.empty((), device=self.device) if isinstance(each, float) else each for each in inputs]
        graph = torch.cuda.CUDAGraph()
        # Other threads go on loading samples onto the device meanwhile.
        with torch.cuda.graph(graph, self.pool, torch.cuda.Stream(), capture_error_mode="thread_local"):
            return graph, inputs, method(*inputs) or {}


def _signature(argument: Any) -> Hashable:
    return (
        argument.shape if isinstance(argument, Tensor) else float if isinstance(argument, float) else argument
    )
