"""What ipmf is measured beside: a closed form, and torchcfm (`pip install ".[benchmarks]"`)."""

import copy
import math
import time
from itertools import pairwise

import numpy as np
import ot
import torch
from torch import nn

import ipmf
from ipmf.model import DIRECTIONS


class Plain(nn.Module):
    """An ordinary MLP on a vector and its time."""

    def __init__(self, size, width=256):
        super().__init__()
        hidden = [
            layer for inputs in (size + 1, width, width) for layer in (nn.Linear(inputs, width), nn.SiLU())
        ]
        self.layers = nn.Sequential(*hidden, nn.Linear(width, size))

    def forward(self, x, t):
        return self.layers(torch.cat([x, t[:, None]], dim=1))


class TheirUNet(nn.Module):
    """torchcfm's ADM U-Net, at width 32."""

    def __init__(self, shape):
        from torchcfm.models.unet import UNetModel

        super().__init__()
        self.unet = UNetModel(dim=tuple(shape), num_channels=32, num_res_blocks=1)

    def forward(self, x, t):
        return self.unet(t, x)


class CFM:
    """torchcfm's Schrödinger bridge matcher on exact minibatch OT pairs, with Adam and a weight average.

    For vectors it is SF2M (Tong et al. 2024): a flow and a score, sampled as an SDE. For images it is
    SB-CFM with sigma 0.1: the flow alone, sampled as an ODE.
    """

    def __init__(self, shape, epsilon, with_score=True):
        from torchcfm.conditional_flow_matching import SchrodingerBridgeConditionalFlowMatcher

        self.images = len(shape) == 3
        self.epsilon = 0.01 if self.images else epsilon
        self.calls, self.batch = (16, 64) if self.images else (100, 256)
        self.matcher = SchrodingerBridgeConditionalFlowMatcher(sigma=math.sqrt(self.epsilon))
        self.networks = nn.ModuleList(
            [TheirUNet(shape)] if self.images else [Plain(*shape) for _ in range(1 + with_score)]
        )
        self.optimiser = torch.optim.Adam(self.networks.parameters(), 1e-3)
        self.average = torch.optim.swa_utils.AveragedModel(
            self.networks, avg_fn=lambda mean, new, count: mean.lerp(new, 10 / (10 + float(count)))
        )

    def step(self, x_0, x_1):
        t = 0.001 + 0.998 * torch.rand(len(x_0))  # The flow is infinite at both ends.
        t, x_t, flow, noise = self.matcher.sample_location_and_conditional_flow(x_0, x_1, t, True)
        loss = (self.networks[0](x_t, t) - flow).square().mean()
        if len(self.networks) > 1:
            loss += (
                (self.matcher.compute_lambda(t)[:, None] * self.networks[1](x_t, t) + noise).square().mean()
            )
        self.optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.networks.parameters(), 1.0)
        self.optimiser.step()
        self.average.update_parameters(self.networks)

    def fit(self, source, target, minutes):
        ends, end = [self._states(side) for side in (source, target)], time.monotonic() + 60 * minutes
        while time.monotonic() < end:
            self.step(*(side[torch.randint(len(side), (self.batch,))] for side in ends))

    @torch.no_grad()
    def sample(self, x, until=1.0, deterministic=False):
        """Takes and gives what `ipmf.Bridge.sample` does: images are on [0, 1]."""
        parts, h = [], 1 / self.calls
        for part in self._states(x).split(64 if self.images else 2048):
            for index in range(round(until * self.calls)):
                t = torch.full((len(part),), (index + 0.5) * h)
                # The second network gives epsilon / 2 times the score, so the drift is their sum.
                networks = self.average.module[: 1 if deterministic else 2]
                part = part + h * sum(network(part, t) for network in networks)
                part += (
                    0
                    if self.images or deterministic
                    else math.sqrt(self.epsilon * h) * torch.randn_like(part)
                )
            parts.append(part)
        return (torch.cat(parts).clamp(-1, 1) + 1) / 2 if self.images else torch.cat(parts)

    def _states(self, x):
        x = torch.as_tensor(x, dtype=torch.float32)
        return 2 * x - 1 if self.images else x


def latents_of(bridge, sides):
    """Each side as the states that the bridge moves."""
    return [*map(bridge._model.latent_space.encode, map(bridge.encode, sides, DIRECTIONS))]


def with_map(bridge, maps):
    """The model, with a map for each direction in the place of the bridge between its latents."""
    model = copy.copy(bridge._model)
    model.simulate = lambda z, origin, *_, **__: maps[origin](z)
    return ipmf.Bridge(model)


def with_gaussian_map(bridge, sides):
    """The optimal map between Gaussians that are fitted to the latents takes the bridge's place."""
    ends = latents_of(bridge, sides)
    maps = (ot.gaussian.empirical_bures_wasserstein_mapping(*pair) for pair in (ends, ends[::-1]))
    return with_map(bridge, [lambda z, each=each: z @ each[0] + each[1] for each in maps])


def by_ipmf(source, target, epsilon, minutes, seed):
    """A map `(x, until=1.0)` from the source to that time, its number of network calls, and its epsilon."""
    torch.manual_seed(seed)
    bridge = ipmf.fit(source, target, epsilon=epsilon, minutes=minutes, seed=seed, device="cpu")

    def carry(x, until=1.0):
        return bridge.sample(x, seed=0) if until == 1 else bridge.trajectory(x, [until], seed=0)[0]

    return carry, bridge._model.steps, bridge.epsilon


def by_torchcfm(source, target, epsilon, lengths, seed=0):
    """Yield each length, and torchcfm as it is by then."""
    torch.manual_seed(seed)
    np.random.seed(seed)
    cfm = CFM(source.shape[1:], epsilon)
    for before, minutes in pairwise([0, *lengths]):
        cfm.fit(source, target, minutes - before)
        yield minutes, cfm


def race(source, target, epsilon, lengths, seeds, score):
    """Rows of (name, minutes, calls, a score for each seed). `score` takes a map as `by_ipmf` gives.

    ipmf gets the first of `lengths`, in minutes, and each seed. torchcfm gets the first seed, and is scored
    at each length as it trains on. With no `epsilon`, both take ipmf's default.
    """
    first, rows = lengths[0], []
    runs = (by_ipmf(source, target, epsilon, first, seed) for seed in seeds)
    scores, calls, epsilons = zip(*((score(carry), *rest) for carry, *rest in runs), strict=True)
    rows.append(("ipmf", first, max(calls), scores))
    for minutes, cfm in by_torchcfm(source, target, epsilons[0], lengths, seeds[0]):
        rows.append(("torchcfm", minutes, cfm.calls, [score(cfm.sample)]))
    return rows
