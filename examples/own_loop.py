"""IPMF in a loop of your own, from the parts of `ipmf.core`, checked against the exact Gaussian bridge."""

import numpy as np
import torch

import ipmf
from ipmf.core import BrownianBridge, alternate, matching_loss, simulate
from ipmf.exact import gaussian
from ipmf.nn import MLP

laws = gaussian.Gaussian.random(3, seed=0), gaussian.Gaussian.random(3, seed=1)
sides = [torch.tensor(law.sample(50_000, seed)).float() for seed, law in enumerate(laws)]
reference, networks, steps = BrownianBridge(epsilon=0.5), [MLP(3, width=32), MLP(3, width=32)], 150


def draw(side, count):
    return sides[side][torch.randint(len(sides[side]), (count,))]


def carry(origin, x):
    return simulate(networks[origin], x, reference, steps=16)


def project(origin, coupling):
    x_0, x_1 = coupling(origin, 32_768)
    optimiser = torch.optim.Adam(networks[origin].parameters())
    for step, rows in enumerate(torch.randint(len(x_0), (steps, 1024))):
        optimiser.param_groups[0]["lr"] = 0.01 * min((1 + step) / 20, 1 - step / steps)
        optimiser.zero_grad()
        matching_loss(networks[origin], x_0[rows], x_1[rows], reference).backward()
        optimiser.step()


alternate(draw, carry, project, 4)
bridge = ipmf.Bridge.from_networks(*networks, reference, shape=(3,))

x, exact = laws[0].sample(30_000, seed=2), gaussian.bridge(*laws, epsilon=0.5)
found = gaussian.Coupling.estimate(x, bridge.sample(x, seed=0))
error = np.linalg.norm(found.cross - exact.cross) / np.linalg.norm(exact.cross)
print(f"The cross-covariance is off by {error:.1%}.")
