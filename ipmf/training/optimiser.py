"""Updates weights, with Muon for the wide layers and Adam for the rest, and keeps their moving average."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ipmf.settings import Settings
from ipmf.storage import tensor_file
from ipmf.training import muon


class Optimiser:
    def __init__(
        self, module: nn.Module, momentum: float, settings: Settings, adam_rate: float = 0.1
    ) -> None:
        """Divide the weights between Muon and Adam. `adam_rate` is Adam's learning rate over Muon's."""
        self.weights = [weight for weight in module.parameters() if weight.requires_grad]
        layers = module.modules() if settings.optimiser == "muon" else ()
        wide = {id(layer.weight) for layer in layers if muon.suits(layer)}
        self.adam_share = adam_rate if settings.optimiser == "muon" else 1
        self.muon = muon.Muon(
            (w for w in self.weights if id(w) in wide),
            momentum,
            getattr(torch, settings.precision),
            settings.weight_decay,
        )
        self.adam = torch.optim.AdamW(
            [{"params": [weight for weight in self.weights if id(weight) not in wide]}],
            betas=(momentum, 0.99),
            weight_decay=settings.weight_decay,
            fused=self.weights[0].device.type in ("cpu", "cuda"),
        )

    def move(self, rate: float) -> None:
        """Take a step, and clear the gradients."""
        for optimiser, share in ((self.muon, 1), (self.adam, self.adam_share)):
            optimiser.param_groups[0]["lr"] = share * rate
            optimiser.step()
        for weight in self.weights:
            weight.grad = None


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
