"""The paper's IPMF on pixels, in a loop of your own: sneakers to ankle boots and back.

python examples/shoes_in_pixels.py [STEPS]    writes shoes.png, after some minutes on a CPU
"""

import sys

import torch
from torchvision.utils import save_image

from ipmf.core import BrownianBridge, alternate, matching_loss, minibatch_ot, simulate
from ipmf.demos.shoes import as_states, load_shoes
from ipmf.nn import Endpoint, Moments, UNet

first_steps = int(sys.argv[1]) if sys.argv[1:] else 800
shoes = {name: as_states(pictures) for name, pictures in load_shoes().items()}
sides, reference = (shoes["sneakers"], shoes["boots"]), BrownianBridge(0.5)
moments = [Moments.of(side) for side in sides]
networks = [Endpoint(UNet((1, 28, 28)), moments[way], moments[1 - way], reference) for way in (0, 1)]
lengths = iter([first_steps] * 2 + [first_steps // 4] * 4)


def draw(side, count):
    return sides[side][torch.randint(len(sides[side]), (count,))]


def carry(origin, x):
    return torch.cat([simulate(networks[origin], part, reference, steps=8) for part in x.split(64)]).clamp(
        -1, 1
    )


def project(origin, coupling):
    network, steps = networks[origin], next(lengths)
    x_0, x_1 = coupling(origin, 4 * steps)
    optimiser = torch.optim.Adam(network.parameters(), betas=(0.9, 0.99))
    for step, rows in enumerate(torch.randint(len(x_0), (steps, 32))):
        optimiser.param_groups[0]["lr"] = 0.002 * min((1 + step) / 20, 1 - step / steps)
        optimiser.zero_grad()
        matching_loss(network, x_0[rows], x_1[rows], reference, unit=network.spread).backward()
        optimiser.step()


alternate(draw, carry, project, 2, start=minibatch_ot)

sneakers, boots = shoes["test_sneakers"][:12], shoes["test_boots"][:12]
rows = [sneakers, carry(0, sneakers), boots, carry(1, boots)]
save_image(torch.cat(rows), "shoes.png", nrow=12, normalize=True, value_range=(-1, 1))
