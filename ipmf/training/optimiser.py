"""Updates weights, with Muon for the wide layers and Adam for the rest, and keeps their moving average.

Muon (Jordan et al. 2024) is momentum whose matrix has its singular values pushed towards one. It needs
several times fewer steps than Adam on these networks. torch's own leaves out convolutions.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ipmf.cuda_graphs import Graphs
from ipmf.nn.grids import CONVOLUTIONS, TRANSPOSED
from ipmf.nn.registry import is_ours
from ipmf.settings import Settings
from ipmf.storage import tensor_file

_ROUNDS = 4
_QUINTIC = (3.4445, -4.775, 2.0315)
_NARROWEST = 32


def _suits_muon(module: nn.Module) -> bool:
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
        by_shape = defaultdict(list)  # Matrices of one shape share their matrix products.
        for weight in group["params"]:
            if weight.grad is None:
                continue
            state, gradient = self.state[weight], _as_matrix(weight.grad)
            if not state:
                state["momentum"] = torch.zeros_like(gradient, memory_format=torch.contiguous_format)
            momentum = state["momentum"].lerp_(gradient, 1 - self.momentum)
            by_shape[momentum.shape].append((weight, gradient.lerp(momentum, self.momentum).to(self.dtype)))
        for members in by_shape.values():
            updates = group["lr"] * _orthogonalised(torch.stack([matrix for _, matrix in members])).float()
            for (weight, _), update in zip(members, updates, strict=True):
                view = weight.movedim(1, -1)
                if self.weight_decay:
                    view.mul_(1 - group["lr"] * self.weight_decay)
                view.sub_(update.reshape(view.shape))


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


class Optimiser:
    def __init__(
        self, module: nn.Module, momentum: float, settings: Settings, adam_rate: float = 0.1
    ) -> None:
        """Divide the weights between Muon and Adam. `adam_rate` is Adam's learning rate over Muon's."""
        self.weights = [weight for weight in module.parameters() if weight.requires_grad]
        layers = module.modules() if settings.optimiser == "muon" else ()
        wide = {id(layer.weight) for layer in layers if _suits_muon(layer)}
        self.adam_share = adam_rate if settings.optimiser == "muon" else 1
        matrices = [weight for weight in self.weights if id(weight) in wide]
        self.muon = Muon(matrices, momentum, getattr(torch, settings.precision), settings.weight_decay)
        self.graphs = Graphs(device := self.weights[0].device, is_ours(module))
        self.adam = torch.optim.AdamW(
            [{"params": [weight for weight in self.weights if id(weight) not in wide]}],
            betas=(momentum, 0.99),
            weight_decay=settings.weight_decay,
            fused=device.type in ("cpu", "cuda"),
        )

    def move(self, rate: float) -> None:
        """Take a step, and clear the gradients."""
        self.graphs.run(self._move, float(rate))

    def _move(self, rate: float | Tensor) -> None:
        for optimiser, share in ((self.muon, 1), (self.adam, self.adam_share)):
            optimiser.param_groups[0].update(lr=share * rate, capturable=isinstance(rate, Tensor))
            optimiser.step()
            optimiser.zero_grad(set_to_none=not self.weights[0].is_cuda)  # A graph keeps to its memory.


def update_average(average: Sequence[Tensor], live: Sequence[Tensor], steps: int, length: float) -> None:
    """Fold `live` into an average that leans on the last `length` of all `steps` (Karras et al. 2024)."""
    get_ema_multi_avg_fn((1 - 1 / steps) ** (1 / length))([*average], [*live], steps)


def state_of(optimisers: Sequence[Optimiser]) -> dict[str, Tensor]:
    return {
        f"{index}.{weight}.{name}": value
        for index, optimiser in enumerate(_parts(optimisers))
        for weight, entries in optimiser.state_dict()["state"].items()
        for name, value in entries.items()
    }


def restore(optimisers: Sequence[Optimiser], tensors: Mapping[str, Tensor]) -> None:
    for index, optimiser in enumerate(_parts(optimisers)):
        weights = optimiser.param_groups[0]["params"]
        state: dict[int, dict[str, Any]] = defaultdict(dict)
        for key, value in tensor_file.below(str(index), tensors).items():
            number, name = key.split(".")
            weight = weights[int(number)]
            # Fused Adam needs its moments laid out in memory as the weight is.
            same = isinstance(optimiser, torch.optim.AdamW) and value.shape == weight.shape
            state[int(number)][name] = torch.empty_like(weight).copy_(value) if same else value
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})


def _parts(optimisers: Sequence[Optimiser]) -> list[torch.optim.Optimizer]:
    return [part for each in optimisers for part in (each.muon, each.adam)]
