"""The codec around a bridge in latents: the encoder, and a refiner for each direction."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ipmf.data.arrays import LatentSpace
from ipmf.data.space import Space
from ipmf.encoders import ENCODERS
from ipmf.encoders.base import Encoder
from ipmf.encoders.external import External
from ipmf.errors import InputError, check_choice, check_integer, check_positive
from ipmf.nn.layers import conditioned
from ipmf.noise import Noise

CodecConfig = Mapping[str, Any]
"""A codec as stored: `encoder` is a name from ENCODERS with its arguments, and `refiner` may be None."""

Decoder = Callable[[Tensor, float], Tensor]
"""`decode(z, t)` returns the states for latents `z` that are a fraction `t` along their paths."""


def check(config: CodecConfig, shape: tuple[int, ...], most: int) -> None:
    """Refuse a file's codec unless a run could have made it. `most` is the size of its largest tensor."""
    encoder = config["encoder"]
    check_choice("encoder", encoder["name"], [*ENCODERS, External.name])
    check_integer("components", encoder["size"], 1)
    check_positive("the latents' scale", encoder["scale"])
    kind = ENCODERS.get(encoder["name"], External)
    room = math.prod(encoder["latent"]) if kind is External else kind.most_latents(shape)
    fits = encoder["size"] == room if kind.exact_size else encoder["size"] <= room
    if not fits or encoder["size"] > most:
        raise InputError("its encoder does not fit its pictures.")


def latent_space(space: Space, config: CodecConfig | None) -> Space:
    """Return the space that the bridge moves in: the encoder's latents, or else the states of `space`."""
    if not config:
        return space.relaxed
    encoder = config["encoder"]
    if "latent" in encoder:  # An external encoder's scale is in its own units.
        return LatentSpace(tuple(encoder["latent"]), encoder["scale"])
    return LatentSpace((encoder["size"],), encoder["scale"] * space.scale)


def describe(config: CodecConfig) -> str:
    encoder = config["encoder"]
    summary = ENCODERS.get(encoder["name"], External).summary.format(**encoder)
    return f"{encoder['name']}, {summary}; {'and a' if config['refiner'] else 'no'} refiner"


class Codec(nn.Module):
    def __init__(self, config: CodecConfig, space: Space, condition_size: int) -> None:
        super().__init__()
        arguments = dict(config["encoder"])
        name = arguments.pop("name")
        if name == External.name:
            self.encoder: Encoder = External(space, **arguments)
        else:
            self.encoder = ENCODERS[name](space.shape, **arguments)
        self.encoder.limit = 1.0 if space.bounded else math.inf
        self.from_noise, self.latent_shape = space.from_noise, latent_space(space, config).shape
        self.refiners = nn.ModuleList(
            conditioned(space.refiner(**config["refiner"]), condition_size)
            for _ in range(2 if config["refiner"] else 0)
        )

    def encode(self, x: Tensor, side: int) -> Tensor:
        """Encode states of `side`. The latents of noise are simply its first values."""
        if self.from_noise and side == 0:
            return x.flatten(1)[:, : self.encoder.size].unflatten(1, self.latent_shape)
        return self.encoder.encode(x)

    def decoder(
        self,
        x: Tensor,
        start: Tensor,
        end: Tensor,
        origin: int,
        noise: Noise,
        weight: float,
        in_tiles: bool,
        **given: Tensor,
    ) -> Decoder:
        """Return a decoder for the paths of the states `x`, whose latents move from `start` to `end`.

        The residual, which the latents leave out, shifts linearly in time, by `weight` times its full shift.
        `given` holds the condition, if there is one.
        """
        limit = self.encoder.limit
        if self.from_noise and origin == 1:
            last = torch.cat([end.flatten(1), noise(x).flatten(1)[:, self.encoder.size :]], 1).view(x.shape)
        else:
            last = self.encoder.decode(end, x, origin, weight).clamp(-limit, limit)
        change: Tensor | float = 0.0
        if self.refiners:
            given |= self.encoder.guide(x, start, end)
            drawn = None if noise is torch.zeros_like else noise(x[:, :1])
            change = self.refiners[origin](last, drawn, weight=weight, whole=not in_tiles, **given)
            last = (last + change).clamp(-limit, limit)
        elif (scatter := self.encoder.scatter(origin)) is not None:
            change = weight * scatter * noise(x)
            last = last + change

        def decode(z: Tensor, t: float) -> Tensor:
            if t in (0, 1):
                return last if t else x
            return self.encoder.decode(z, x, origin, weight * t) + t * change

        return decode
