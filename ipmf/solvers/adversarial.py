"""Discrete-time Markovian projection by a generator and a critic, as in ASBM (Gushchin et al. 2024)."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ipmf.core.losses import adversarial_losses, chain_times, matching_loss
from ipmf.errors import InputError
from ipmf.nn.critics import ImageCritic, VectorCritic
from ipmf.nn.endpoint import Endpoint
from ipmf.nn.layers import for_each_row
from ipmf.solvers.base import Metrics, Player, Solver, for_batch
from ipmf.solvers.batch import Batch

_CHANCE = 2 * math.log(2)  # The loss of a critic that guesses.
_CHAIN = {"steps": 4, "sampler": "bridge", "potential": False}


class AdversarialSolver(Solver):
    """Fits each transition of a short Markov chain, so that a translation takes few network calls.

    The generator draws an endpoint from (x_t, t, latent), and the chain steps along the Brownian bridge
    towards it. A critic tells that step from one towards the true endpoint.
    """

    takes_latent = True
    players: ClassVar[Mapping[str, Player]] = {
        "warm_up_loss": Player(),
        "loss": Player(),
        "critic_loss": Player(trains_critic=True, rate=3.0, momentum=0.5),
    }
    grid_defaults = _CHAIN | {"warm_up": 0.85, "iteration_rate": 0.003, "iteration_steps": 130}
    vector_defaults = _CHAIN | {"warm_up": 0.3, "iteration_rate": 0.01, "batch_size": 512}

    def critic(self, shape: tuple[int, ...], on_grid: bool) -> nn.Module:
        """Build a critic for samples of `shape`: convolutional if they lie `on_grid`, or else an MLP."""
        return ImageCritic(shape) if on_grid else VectorCritic(shape)

    def losses(
        self, endpoint: Endpoint, critic: nn.Module, batch: Batch, steps: int, warming: bool
    ) -> Metrics:
        """Compute one direction's losses.

        Args:
            endpoint: The direction's generator.
            critic: Its critic.
            batch: The pairs `x_0` and `x_1`, each (n, ...), and the features of any `condition`.
            steps: The chain's length.
            warming: Whether to warm up, by bridge matching with no critic.

        Returns:
            The scalars "loss", "critic_loss" and "critic_spread", or in the warm-up only "warm_up_loss".
        """
        pairs, unit = (batch.x_0, batch.x_1, endpoint.reference), endpoint.spread
        if warming:
            network = for_batch(endpoint, batch, torch.zeros_like)
            return {"warm_up_loss": matching_loss(network, *pairs, chain_times(batch.x_0, steps), unit)}
        stride = math.sqrt(endpoint.reference.mean_epsilon / steps)

        def at_unit_scale(x_u: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
            centred = (x_u - endpoint.mean_1) * endpoint.variance_1.clamp_min(stride**2).rsqrt()
            return critic(centred, (x_u - x_t) / stride, t, **for_each_row(batch.condition, x_u)).float()

        generator, energy_score = for_batch(endpoint, batch), not isinstance(critic, ImageCritic)
        found = adversarial_losses(generator, at_unit_scale, *pairs, steps, unit, energy_score)
        return {"loss": found.generator, "critic_loss": found.critic, "critic_spread": found.critic_spread}

    def diagnose(self, metrics: Mapping[str, float]) -> str | None:
        """Return a warning if the averaged `metrics` show a diverged or collapsed critic, or else None."""
        loss, spread = metrics.get("critic_loss", _CHANCE), metrics.get("critic_spread", 1)
        if loss > 4 * _CHANCE:
            return (
                f"critic has diverged: its loss is {loss:.3g}, where guessing gives {_CHANCE:.3g}. "
                "Lower learning_rate and iteration_rate."
            )
        if loss < _CHANCE / 20:
            return (
                "critic has collapsed into rejecting every generated step, which teaches the generator "
                "little. Lengthen the first fit, or begin from a trained model with --init."
            )
        if spread < 1e-6:
            return (
                "critic has collapsed into giving every step one score, so the generator learns without it. "
                "Lower learning_rate and iteration_rate."
            )
        return None

    def bound_settings(self, steps: int) -> dict[str, Any]:
        """Return the settings that a chain of `steps` steps fixes."""
        return {"steps": steps, "simulation_steps": steps, "sampler": "bridge"}

    def check_settings(self, settings: Mapping[str, Any]) -> None:
        """Raise `InputError` if `settings` conflict with `bound_settings`."""
        if not self.bound_settings(settings["steps"]).items() <= settings.items():
            raise InputError(
                f"The adversarial solver's chain always takes its {settings['steps']} steps. "
                "Leave out simulation_steps and sampler."
            )

    def check_sampling(self, trained_steps: int, steps: int | None, sampler: str | None) -> None:
        """Raise `InputError` unless `steps` is None or `trained_steps`, and `sampler` is None or "bridge"."""
        if steps not in (None, trained_steps):
            raise InputError(
                f"This model is a chain of {trained_steps} steps, and cannot take {steps}. Leave out steps, "
                f"or train a chain with the setting steps = {steps}."
            )
        if sampler not in (None, "bridge"):
            raise InputError(
                f"This model is a chain, and the {sampler} sampler needs an SDE. Leave out sampler."
            )
