"""Muon (Jordan et al. 2024): momentum whose matrix has its singular values pushed towards one.

It needs several times fewer steps than Adam on these networks. torch has one from 2.9, but only for
two-dimensional weights, which leaves out convolutions.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ipmf.nn.grids import CONVOLUTIONS, TRANSPOSED

_ROUNDS = 4
_QUINTIC = (3.4445, -4.775, 2.0315)
_NARROWEST = 32


def suits(module: nn.Module) -> bool:
    """Whether the module's weight joins two wide layers. Others are better left to Adam."""
    layers = (nn.Linear, *CONVOLUTIONS.values(), *TRANSPOSED.values())
    return isinstance(module, layers) and min(module.weight.shape[:2]) >= _NARROWEST  # type: ignore[index]


class Muon(torch.optim.Optimizer):
    def __init__(
        self, weights: Iterable[Tensor], momentum: float, dtype: torch.dtype, weight_decay: float
    ) -> None:
        super().__init__([{"params": list(weights)}], {"lr": 0.0})
        self.momentum, self.dtype, self.weight_decay = momentum, dtype, weight_decay

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        alike = defaultdict(list)  # Matrices of one shape share their matrix products.
        for weight in group["params"]:
            if weight.grad is None:
                continue
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(
                    _as_matrix(weight), memory_format=torch.contiguous_format
                )
            gradient = _as_matrix(weight.grad)
            momentum = self.state[weight]["momentum"].lerp_(gradient, 1 - self.momentum)
            alike[momentum.shape].append((weight, gradient.lerp(momentum, self.momentum).to(self.dtype)))
        for members in alike.values():
            updates = _orthogonalised(torch.stack([matrix for _, matrix in members]))
            for (weight, _), update in zip(members, updates, strict=True):
                view = weight.movedim(1, -1)
                if self.weight_decay:
                    view.mul_(1 - group["lr"] * self.weight_decay)
                view.sub_(update.reshape(view.shape), alpha=group["lr"])


def _as_matrix(weight: Tensor) -> Tensor:
    return weight.movedim(1, -1).flatten(1)  # No copy for channels-last kernels.


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Roughly orthogonalise a batch of matrices (n, rows, columns) by a few Newton-Schulz rounds."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    a, b, c = _QUINTIC
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
