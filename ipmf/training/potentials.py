"""Gives a run's directions the potentials that their networks correct."""

import math
import time
from collections.abc import Sequence

import torch
from torch import Tensor

from ipmf.core.couplings import Pairs
from ipmf.core.reference import Reference
from ipmf.data.marginal import Marginal
from ipmf.model import Model
from ipmf.nn.gradient import GradientMLP
from ipmf.nn.potential import Potential
from ipmf.nn.potential_fitting import fit_potential
from ipmf.nn.spectral import SpectralPotential
from ipmf.noise import reseed
from ipmf.settings import Settings
from ipmf.training.defaults import ROWS_PER_COLUMN
from ipmf.training.schedule import Progress
from ipmf.training.trainer import Runtime

_FITTED_ROWS, _FITTED_VALUES = 65536, 2**24
# The largest share of a timed run that fitting both potentials may take, and the forward one's part of it.
_TIME_SHARE, _FORWARD_SHARE = 0.3, 0.7


def are_due(model: Model, settings: Settings, progress: Progress) -> bool:
    """Whether to fit potentials now. An init model's are kept, unless they are the initial coupling."""
    return (
        settings.potential
        and not progress.has_begun
        and (settings.start == "potential" or not model.on_potentials)
    )


def fit(
    model: Model, marginals: Sequence[Marginal], settings: Settings, runtime: Runtime, is_level: bool = False
) -> None:
    """Give each direction a potential. `is_level` says that the model is one of a dial's epsilon levels."""

    def fitted() -> list[Potential]:
        reseed(settings.seed, "potentials")
        if (space := model.latent_space).on_grid:
            x, y = (each.draw_up_to(max(16, _FITTED_VALUES // math.prod(space.shape))) for each in marginals)
            return [SpectralPotential.fitted(*pair, model.state_epsilon) for pair in ((x, y), (y, x))]
        ends = [marginal.draw_up_to(_FITTED_ROWS).flatten(1) for marginal in marginals]
        began, seconds = time.monotonic(), 60 * _TIME_SHARE * (settings.minutes or math.inf)
        most = math.inf
        if model.codec and not model.space.on_grid:
            # A component fitted to few cells pulls a type that it has not seen towards one that it has.
            most = max(1, min(map(len, ends)) // (ROWS_PER_COLUMN * space.shape[0]))
        if isinstance(model.endpoint(0).network, GradientMLP) and not is_level:
            most = 1  # So rows far from the data follow the Gaussian map.
        return [
            fit_potential(x, y, model.state_epsilon, began + share * seconds, most)
            for (x, y), share in ((ends, _FORWARD_SHARE), (ends[::-1], 1))
        ]

    for origin, potential in enumerate(runtime.distributed.on_rank_zero(fitted)):
        model.put_potential(origin, potential, _gate(model, origin))
    mixtures = "mixture potentials of {} / {} components".format(*model.components)
    runtime.display.detail(f"Fitted {'spectral potentials' if model.latent_space.on_grid else mixtures}.")


def start(model: Model, origin: int, x_0: Tensor, x_1: Tensor, reference: Reference) -> Pairs:
    """Pair each real sample `x_1` with where the opposite direction's potential takes it."""
    based = model.on_potentials.get(1 - origin)
    if based is None:  # In the dry run, which comes before the fit.
        return x_0, x_1
    return based.potential.sample(x_1.to(model.device), torch.randn_like).to(x_1.device), x_1


@torch.no_grad()
def _gate(model: Model, origin: int) -> float:
    """Return the gate on the network's correction: 1 (open) if the network outputs zero, or else 0.

    A network that has already learnt to correct a potential keeps its gate.
    """
    if origin in model.on_potentials:
        return float(model.on_potentials[origin].gate)
    endpoint, x = model.endpoint(origin), torch.ones(2, *model.latent_space.shape, device=model.device)
    return float(not endpoint.network(x, x.new_zeros(2), *endpoint.latents(x, torch.ones_like)).any())
