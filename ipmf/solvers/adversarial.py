"""Discrete-time Markovian projection by a generator and a critic, as in ASBM (Gushchin et al. 2024)."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ipmf import brownian
from ipmf.errors import InputError
from ipmf.networks.critics import ImageCritic, VectorCritic
from ipmf.networks.endpoint import Endpoint
from ipmf.procedure import reciprocal_projection
from ipmf.solvers.base import Metrics, Objective, Solver

_CRITIC_WEIGHT = 0.07  # In the generator's loss, beside a score of about 1.
_CRITIC_RATE, _CRITIC_MOMENTUM = 3.0, 0.5
_R1_WEIGHT, _R1_SHARE = 0.1, 0.25  # The penalty needs a second backward pass, so it takes part of a batch.
_CHANCE = 2 * math.log(2)  # The loss of a critic that guesses.
_CHAIN = {"steps": 4, "sampler": "bridge"}


class AdversarialSolver(Solver):
    """Fits each transition of a short Markov chain, so that a translation takes few network calls.

    The generator draws an endpoint from (x_t, t, latent), and the chain steps along the Brownian bridge
    towards it. A critic tells that step from one towards the true endpoint.
    """

    takes_latent = True
    image_defaults = _CHAIN | {"warm_up": 0.85, "iteration_rate": 0.003, "iteration_steps": 130}
    vector_defaults = _CHAIN | {"warm_up": 0.3, "iteration_rate": 0.01, "batch_size": 512}

    def critic(self, shape: tuple[int, ...], images: bool) -> nn.Module:
        return ImageCritic(shape) if images else VectorCritic(shape)

    def objectives(self, model: Endpoint, critic: nn.Module, steps: int) -> list[Objective]:
        game = _Game(model, critic, steps)
        return [
            Objective(model, game.regression_loss, warm_up=True),
            Objective(model, game.generator_loss),
            Objective(critic, game.critic_loss, _CRITIC_RATE, _CRITIC_MOMENTUM),
        ]

    def diagnose(self, figures: Mapping[str, float]) -> str | None:
        loss, spread = figures.get("critic_loss", _CHANCE), figures.get("critic_spread", 1)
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
        return {"steps": steps, "simulation_steps": steps, "sampler": "bridge"}

    def check_settings(self, settings: Mapping[str, Any]) -> None:
        if not self.bound_settings(settings["steps"]).items() <= settings.items():
            raise InputError(
                f"The adversarial solver's chain always takes its {settings['steps']} steps. "
                "Leave out simulation_steps and sampler."
            )

    def check_sampling(self, trained_steps: int, steps: int | None, sampler: str | None) -> None:
        if steps not in (None, trained_steps):
            raise InputError(
                f"This model is a chain of {trained_steps} steps, and cannot take {steps}. Leave out steps, "
                f"or train a chain with the setting steps = {steps}."
            )
        if sampler not in (None, "bridge"):
            raise InputError(
                f"This model is a chain, and the {sampler} sampler needs an SDE. Leave out sampler."
            )

    def check_sde(self) -> None:
        raise InputError("An adversarial model is a chain of a few steps, and has no SDE. Use sample.")


class _Game:
    """The players' losses. The critic judges the steps that the generator's loss has just drawn."""

    def __init__(self, model: Endpoint, critic: nn.Module, steps: int) -> None:
        self.model, self.critic, self.steps = model, critic, steps
        self.drawn: tuple[Tensor, ...] = ()

    def regression_loss(self, x_0: Tensor, x_1: Tensor) -> Metrics:
        x_t, t = self._between(x_0, x_1)
        guess = self.model(x_t, t, *self.model.latents(x_t, torch.zeros_like))
        return {"warm_up_loss": self.model.squared_error(guess, x_1, brownian.per_sample(t, x_t))}

    def generator_loss(self, x_0: Tensor, x_1: Tensor) -> Metrics:
        x_t, t = self._between(x_0, x_1)
        guess, score = (self._squared_error if isinstance(self.critic, ImageCritic) else self._energy_score)(
            x_t, t, x_1
        )
        z = torch.randn_like(x_t)  # Shared, so that real and generated steps differ only in their ends.
        real, fake = (self._step(x_t, end, t, z) for end in (x_1, guess))
        self.drawn = x_t, t, real, fake.detach()
        return {"loss": score + _CRITIC_WEIGHT * softplus(-self._judge(fake, x_t, t)).mean()}

    def critic_loss(self, x_0: Tensor, x_1: Tensor) -> Metrics:
        x_t, t, real, fake = self.drawn
        scores = self._judge(torch.cat([real, fake]), torch.cat([x_t, x_t]), t.repeat(2))
        of_real, of_fake = scores.chunk(2)
        loss = softplus(-of_real).mean() + softplus(of_fake).mean()
        rows = math.ceil(_R1_SHARE * len(t))
        probe = real[:rows].detach().requires_grad_()
        (slope,) = torch.autograd.grad(
            self._judge(probe, x_t[:rows], t[:rows]).sum(), probe, create_graph=True
        )
        penalty = _R1_WEIGHT * self._stride**2 * slope.square().sum() / rows
        return {"critic_loss": loss + penalty, "critic_spread": scores.std()}

    def _energy_score(self, x_t: Tensor, t: Tensor, x_1: Tensor) -> tuple[Tensor, Tensor]:
        """A draw of the endpoint, and a score that is least at its true law: it steadies without bias."""
        first, second = self._generate(torch.cat([x_t, x_t]), t.repeat(2)).chunk(2)
        unit = self._unit(t, x_t)
        return first, sum(_size((end - x_1) / unit) for end in (first, second)) - _size(
            (first - second) / unit
        )

    def _squared_error(self, x_t: Tensor, t: Tensor, x_1: Tensor) -> tuple[Tensor, Tensor]:
        """For pictures, where the energy score is content with noise of the right size and spoils them."""
        guess = self._generate(x_t, t)
        return guess, self.model.squared_error(guess, x_1, brownian.per_sample(t, x_t))

    def _between(self, x_0: Tensor, x_1: Tensor) -> tuple[Tensor, Tensor]:
        """A state on each pair's bridge, and its time on the grid."""
        rows = torch.arange(len(x_0), device=x_0.device)
        t = (rows + torch.randint(self.steps, (), device=x_0.device)) % self.steps / self.steps
        return reciprocal_projection(x_0, x_1, t, self.model.epsilon), t

    def _generate(self, x_t: Tensor, t: Tensor) -> Tensor:
        return self.model(x_t, t, *self.model.latents(x_t, torch.randn_like))

    def _step(self, x_t: Tensor, x_1: Tensor, t: Tensor, z: Tensor) -> Tensor:
        time = brownian.per_sample(t, x_t)
        u = (time * self.steps + 1).round() / self.steps
        return brownian.step(x_t, x_1, time, u, self.model.epsilon, z)

    def _judge(self, x_u: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
        centred = (x_u - self.model.mean_1) * self.model.variance_1.clamp_min(self._stride**2).rsqrt()
        return self.critic(centred, (x_u - x_t) / self._stride, t, **self.model.keywords(x_u)).float()

    def _unit(self, t: Tensor, like: Tensor) -> Tensor:
        return self.model.spread(brownian.per_sample(t, like))

    @property
    def _stride(self) -> float:
        """The size of the reference process's step."""
        return math.sqrt(self.model.epsilon / self.steps)


def _size(differences: Tensor) -> Tensor:
    """The mean over samples of their root mean square."""
    return (differences.flatten(1).square().mean(1) + 1e-8).sqrt().mean()
