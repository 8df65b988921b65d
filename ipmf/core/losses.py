"""The losses of the Markovian projection. Each sees a pair through a point on its Brownian bridge."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ipmf.core.process import LAST_TIME, Network
from ipmf.core.reference import Reference, as_column
from ipmf.core.time_change import TimeChange

Unit = Callable[[Tensor], Tensor]
"""Gives the size of a typical error at each time. Errors are divided by it, so that all times count alike."""
Critic = Callable[[Tensor, Tensor, Tensor], Tensor]
"""`critic(x_u, x_t, t)` scores the steps from `x_t` to `x_u`, (n,): high for real, and low for generated."""

_R1_SHARE = 0.25  # The penalty needs a second backward pass, so it takes part of a batch.


def matching_loss(
    network: Network,
    x_0: Tensor,
    x_1: Tensor,
    reference: Reference,
    t: Tensor | None = None,
    unit: Unit | None = None,
) -> Tensor:
    """Bridge matching (Shi et al. 2023): the squared error of predicting `x_1` from a point on the bridge.

    Args:
        network: `network(x_t, t)` predicts `x_1`.
        x_0: The pairs' states at time 0, (n, ...).
        x_1: Their states at time 1, (n, ...).
        reference: The process that joins the ends.
        t: A time for each pair, (n,). By default they are uniform.
        unit: `unit(t)` is the typical error at time `t`, by which errors are divided. By default it shrinks
            towards t = 1, as the uncertainty about `x_1` does.

    Returns:
        The mean squared error, a scalar.

    Example:
        >>> matching_loss(network, *minibatch_ot(x_0, x_1), BrownianBridge(0.5)).backward()
    """
    if t is None:
        t = LAST_TIME * torch.rand(len(x_0), dtype=x_0.dtype, device=x_0.device)
    guess = network(reference.sample(x_0, x_1, t), t)
    return _errors(guess, x_1, t, unit).square().mean()


class AdversarialLosses(NamedTuple):
    generator: Tensor
    critic: Tensor
    critic_spread: Tensor
    """The standard deviation of the critic's scores. It is near zero if the critic has collapsed."""


def adversarial_losses(
    generator: Network,
    critic: Critic,
    x_0: Tensor,
    x_1: Tensor,
    reference: Reference,
    steps: int = 4,
    unit: Unit | None = None,
    energy_score: bool = True,
    critic_weight: float = 0.07,
    r1_weight: float = 0.1,
) -> AdversarialLosses:
    """Both players' losses for a Markov chain of `steps` steps, after ASBM (Gushchin et al. 2024).

    The chain steps along the Brownian bridge towards a generated end, and the critic tells that step from
    one towards the true end. Step the generator first, and clear the critic's gradients before its own step.

    Args:
        generator: `generator(x_t, t)` draws `x_1`, from a latent that it supplies itself.
        critic: `critic(x_u, x_t, t)` scores the steps from `x_t` to `x_u` with logits (n,), which are high
            for real steps. Each score must depend on its own row alone, and be differentiable twice.
        x_0: The pairs' states at time 0, (n, ...).
        x_1: Their states at time 1, (n, ...).
        reference: The process that joins the ends.
        steps: The chain's length. Sample it with `simulate(..., steps, sampler="bridge")`.
        unit: As in `matching_loss`.
        energy_score: Whether the generator's regression term is the energy score, which is unbiased, or
            the squared error. The latter suits pictures, since the energy score tolerates grain.
        critic_weight: The weight of the critic's verdict in the generator's loss, beside a regression term
            of about 1.
        r1_weight: The weight of the R1 penalty in the critic's loss. That is the squared norm of the critic's
            gradient at real steps, times the variance of a step's noise.

    Returns:
        Three scalars: the losses `generator` and `critic`, and `critic_spread`, the standard deviation of the
            critic's scores.
    """
    if not reference.is_brownian and (change := reference.time_change):
        generator, reference = change.on_brownian(generator), reference.brownian
        critic, own_unit = _on_brownian(change, critic, steps), unit
        unit = (lambda s: own_unit(change.own_time(s))) if own_unit else None
    t = chain_times(x_0, steps)
    x_t = reference.sample(x_0, x_1, t)
    if energy_score:
        guess, other = generator(torch.cat([x_t, x_t]), t.repeat(2)).chunk(2)
        norms = [_mean_rms(_errors(a, b, t, unit)) for a, b in ((guess, x_1), (other, x_1), (guess, other))]
        score = norms[0] + norms[1] - norms[2]
    else:
        guess = generator(x_t, t)
        score = _errors(guess, x_1, t, unit).square().mean()
    u, noise = (t * steps + 1).round() / steps, torch.randn_like(x_t)  # The two steps share their noise.
    real, generated = (reference.step(x_t, end, t, u, noise) for end in (x_1, guess))
    generator_loss = softplus(-critic(generated, x_t, t)).mean()

    scores = critic(torch.cat([real, generated.detach()]), torch.cat([x_t, x_t]), t.repeat(2))
    of_real, of_generated = scores.chunk(2)
    critic_loss = softplus(-of_real).mean() + softplus(of_generated).mean()
    rows = math.ceil(_R1_SHARE * len(t))
    probe = real[:rows].detach().requires_grad_()
    (gradient,) = torch.autograd.grad(critic(probe, x_t[:rows], t[:rows]).sum(), probe, create_graph=True)
    penalty = r1_weight * reference.increment(1 / steps, gradient).square().sum() / rows
    spread = scores.detach().std()
    return AdversarialLosses(score + critic_weight * generator_loss, critic_loss + penalty, spread)


def _on_brownian(change: TimeChange, critic: Critic, steps: int) -> Critic:
    return lambda y_u, y_t, s: critic(
        change.own_states(y_u, s + 1 / steps), change.own_states(y_t, s), change.own_time(s)
    )


def chain_times(x: Tensor, steps: int) -> Tensor:
    """Draw a time for each sample of `x`, spread evenly over the grid of a chain of `steps` steps."""
    rows = torch.arange(len(x), device=x.device)
    return ((rows + torch.randint(steps, (), device=x.device)) % steps).to(x.dtype) / steps


def _errors(guess: Tensor, x_1: Tensor, t: Tensor, unit: Unit | None) -> Tensor:
    time = as_column(t, x_1)
    return (guess - x_1) / (unit(time) if unit else (1.05 - time).sqrt())


def _mean_rms(errors: Tensor) -> Tensor:
    """The root mean square of each sample, averaged over the batch."""
    return (errors.flatten(1).square().mean(1) + 1e-8).sqrt().mean()
