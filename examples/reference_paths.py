"""Three references with one coupling: the ends are joined alike, and the paths differ.

python examples/reference_paths.py    writes paths.png
"""

import math

import torch
from matplotlib.figure import Figure

import ipmf
from ipmf.core import BrownianBridge, OrnsteinUhlenbeck

references = {
    "Brownian motion": BrownianBridge(0.5),
    "noise that comes late": BrownianBridge(0.5, schedule=lambda t: t**2),
    "a pull towards zero": OrnsteinUhlenbeck(0.5 * 4 / math.sinh(4), rate=4),
}
source, target = 2 + 0.3 * torch.randn(5000, 1), 3 * torch.randn(5000, 1).sign() + 0.3 * torch.randn(5000, 1)
times, paths = torch.linspace(0, 1, 65), {}

figure = Figure(figsize=(12, 4), layout="constrained")
for axes, (title, reference) in zip(figure.subplots(1, 3, sharey=True), references.items(), strict=True):
    bridge = ipmf.fit(source, target, reference=reference, iterations=0, first_steps=50, progress=False)
    paths[title] = bridge.trajectory(source, times, seed=0)[..., 0]
    axes.plot(times, paths[title][:, :60], color="tab:blue", linewidth=0.5)
    axes.set(title=title, xlabel="time")
figure.savefig("paths.png")
