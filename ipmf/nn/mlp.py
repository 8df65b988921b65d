"""The network for vectors."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from ipmf.hardware import by_device
from ipmf.nn.layers import TIME_FEATURES, TimeEmbedding, check_latent, zeroed

_FREQUENCIES = (3, 6, 12, 24, 48)  # In radians for each standard deviation.


class MLP(nn.Module):
    """A residual MLP `network(x, t)`, with a time-gated skip connection. Its initial output is zero.

    Args:
        shape: The shape of one sample, or its number of values.
        width: The size of the hidden layers. By default it suits the shape.
        depth: The number of residual blocks.
        latent: Whether it takes a third argument, a latent (n, values), as a generator does.
        sharp: How many of the first values also get Fourier features, with which it learns their fine
            structure sooner (Tancik et al. 2020).

    Example:
        >>> MLP(6)(torch.randn(32, 6), torch.rand(32)).shape
        torch.Size([32, 6])
    """

    def __init__(
        self,
        shape: int | Sequence[int],
        width: int | None = None,
        depth: int = 3,
        latent: bool = False,
        sharp: int = 0,
    ) -> None:
        super().__init__()
        self.shape = (shape,) if isinstance(shape, int) else tuple(shape)
        size, width = math.prod(self.shape), self.sized(self.shape, torch.device("cpu"), width)["width"]
        assert width is not None
        self.config = {"name": "mlp", "width": width, "depth": depth} | ({"sharp": sharp} if sharp else {})
        self.sharp = sharp
        self.time = TimeEmbedding()
        self.enter = nn.Linear(size, width)
        self.modulate = zeroed(nn.Linear(TIME_FEATURES, 2 * width))
        self.blocks = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.leave = zeroed(nn.Linear(width, size))
        self.gate = zeroed(nn.Linear(TIME_FEATURES, 1))
        if sharp:
            self.waves = zeroed(nn.Linear(2 * len(_FREQUENCIES) * sharp, width, bias=False))
        if latent:  # Zero-initialised, so that adding a latent leaves a trained network unchanged.
            self.latent_enter = zeroed(nn.Linear(size, width, bias=False))
            self.latent_gate = zeroed(nn.Linear(TIME_FEATURES, 1))

    @staticmethod
    def sized(shape: tuple[int, ...], device: torch.device, width: int | None) -> dict[str, Any]:
        """Return the default `width` and `depth` for samples of `shape` on `device`.

        A `width` other than None sets the size of the hidden layers.
        """
        size = math.prod(shape)
        usual = next(w for most, w in ((8, 64), (64, 128), (256, 256), (math.inf, 512)) if size <= most)
        return {"width": width or usual * by_device(device, cpu=1, mps=2, cuda=2), "depth": 3}

    def forward(
        self, x: Tensor, t: Tensor, latent: Tensor | None = None, condition: Tensor | None = None
    ) -> Tensor:
        """Run the network.

        Args:
            x: The states, (n, *shape).
            t: Their times, (n,).
            latent: Noise (n, values), if the network was built with `latent=True`.
            condition: The features of a condition, (n, k), which `ipmf.fit` supplies.

        Returns:
            A tensor shaped like `x`.
        """
        check_latent(self, latent)
        flat, time = x.flatten(1), self.time(t, condition)
        hidden, skip = self.enter(flat), self.gate(time) * flat
        if self.sharp:
            angles = torch.cat([flat[:, : self.sharp] * frequency for frequency in _FREQUENCIES], 1)
            hidden = hidden + self.waves(torch.cat([angles.sin(), angles.cos()], 1))
        if latent is not None:
            hidden, skip = hidden + self.latent_enter(latent), skip + self.latent_gate(time) * latent
        gain, shift = self.modulate(time).chunk(2, dim=1)
        hidden = shift.addcmul(hidden, 1 + gain)
        for block in self.blocks:
            hidden = hidden + block(silu(hidden))
        return (self.leave(silu(hidden)) + skip).view_as(x)
