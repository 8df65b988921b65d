"""Integrate the shipped Swiss roll bridge with torchsde, and draw its paths.

python examples/torchsde_sampling.py
"""

from pathlib import Path

import torch
import torchsde
from matplotlib.figure import Figure

import ipmf

bridge = ipmf.load(Path(__file__).parents[1] / "checkpoints" / "swiss-roll.safetensors")
x = torch.randn(2000, 2, generator=torch.Generator().manual_seed(0))

ends = bridge.sample(x, sampler="torchsde:heun", steps=256, seed=0)  # The easy way.

# torchsde takes its seed from the Brownian motion. A step that is exact in binary leaves no sliver.
step = 1 / 64
motion = torchsde.BrownianInterval(0.0, 1.0, size=x.shape, entropy=0, dt=step)
paths = torchsde.sdeint(bridge.sde(), x, torch.linspace(0, 1, 65), bm=motion, method="euler", dt=step)

figure = Figure(figsize=(5, 5))
panel = figure.subplots()
panel.scatter(*ends.T, s=3, color="lightgrey")
panel.plot(*paths[:, :20].permute(2, 0, 1), linewidth=0.8)
figure.savefig("paths.png")
print("Wrote paths.png")
