"""IPMF with the adversarial solver, in a loop of your own: a chain of four steps from a blob to a ring.

python examples/adversarial_loop.py    writes adversarial.png
"""

import torch
from matplotlib.figure import Figure

import ipmf
from ipmf.core import BrownianBridge, adversarial_losses, alternate, minibatch_ot, simulate
from ipmf.nn import MLP, VectorCritic

reference, chain_steps, steps = BrownianBridge(0.1), 4, 200
generators, critics = [MLP(2, latent=True) for _ in range(2)], [VectorCritic(2) for _ in range(2)]


def draw(side, count):
    x = torch.randn(count, 2)
    return 2 * x / x.norm(dim=1, keepdim=True) + 0.1 * torch.randn(count, 2) if side else 0.7 * x


def with_latent(origin):
    return lambda x, t: generators[origin](x, t, torch.randn_like(x))


def carry(origin, x):
    return simulate(with_latent(origin), x, reference, chain_steps, sampler="bridge")


def project(origin, coupling):
    x_0, x_1 = coupling(origin, 8192)
    optimisers = [
        torch.optim.Adam(each[origin].parameters(), betas=(0.5, 0.9)) for each in (generators, critics)
    ]
    for step, rows in enumerate(torch.randint(len(x_0), (steps, 256))):
        pairs = x_0[rows], x_1[rows]
        losses = adversarial_losses(with_latent(origin), critics[origin], *pairs, reference, chain_steps)
        for optimiser, loss in zip(optimisers, (losses.generator, losses.critic), strict=True):
            optimiser.param_groups[0]["lr"] = 0.01 * min((1 + step) / 20, 1 - step / steps)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()


alternate(draw, carry, project, 2, start=minibatch_ot)
bridge = ipmf.Bridge.from_networks(*generators, reference, shape=(2,), steps=chain_steps)

x = draw(0, 2000)
y = bridge.sample(x, seed=0)
figure = Figure(figsize=(8, 4), layout="constrained")
for axes, points, title in zip(figure.subplots(1, 2), (x, y), ("inputs", "outputs"), strict=True):
    axes.scatter(*points.T, c=x[:, 1].atan2(x[:, 0]), s=4, cmap="twilight")
    axes.set(title=f"{title}, coloured by the input's angle", xlim=(-3, 3), ylim=(-3, 3), aspect=1)
figure.savefig("adversarial.png")
