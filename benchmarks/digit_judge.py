"""Scores translations of Colored MNIST, by a small classifier that it trains on MNIST in seconds."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy, pad
from torchvision.datasets import MNIST

from ipmf.evaluation.metrics import frechet_distance, mse

EPOCHS, BATCH, DIGIT = 3, 128, 2


class DigitJudge:
    figures = {"digit FD": ".1f", "read as 2": ".3f", "hue error": ".1f", "MSE": ".3f"}  # noqa: RUF012

    def __init__(self, root, real):
        """`root` is torchvision's folder of MNIST, and `real` holds the destination's pictures on [0, 1]."""
        (x, labels), (unseen, answers) = (_digits(root, train) for train in (True, False))
        torch.manual_seed(0)
        sizes = (1, 24), (24, 48), (48, 48)
        halvings = (layer for each in sizes for layer in (nn.Conv2d(*each, 4, 2, 1), nn.ReLU()))
        self.embed = nn.Sequential(*halvings, nn.Flatten(), nn.Linear(48 * 4 * 4, 64), nn.ReLU())
        self.classify = nn.Linear(64, 10)
        network = nn.Sequential(self.embed, self.classify)
        batches = [rows for _ in range(EPOCHS) for rows in torch.randperm(len(x)).split(BATCH)]
        optimiser = torch.optim.Adam(network.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=len(batches))
        for rows in batches:
            optimiser.zero_grad()
            cross_entropy(network(x[rows]), labels[rows]).backward()
            optimiser.step()
            schedule.step()
        network.requires_grad_(False)
        right = (network(unseen).argmax(1) == answers).float().mean()
        print(f"The classifier reads {right:.1%} of MNIST's test digits.")
        self.real = self.embed(real.amax(1, keepdim=True))

    def __call__(self, x, y):
        features, turn = self.embed(y.amax(1, keepdim=True)), (_hue(y) * _hue(x).conj()).angle()
        read = (self.classify(features).argmax(1) == DIGIT).float().mean()
        return frechet_distance(features, self.real), read, turn.abs().mean().rad2deg(), mse(2 * x, 2 * y)


def _digits(root, train):
    mnist = MNIST(root, train=train, download=True)
    return pad(mnist.data[:, None] / 255, (2, 2, 2, 2)), mnist.targets


def _hue(pictures):
    """Each picture's colour as a complex number, whose angle is its hue."""
    thirds = torch.polar(torch.ones(3), torch.arange(3) * 2 * torch.pi / 3)
    return (pictures.norm(dim=(2, 3)) * thirds).sum(1)
