"""The encoder and the two directions' refiners, which wrap a bridge between pictures or wide tables."""

import math
from collections.abc import Callable, Mapping
from typing import Any, cast

import torch
from torch import Tensor, nn

from ipmf.encoders import ENCODERS, KINDS, External
from ipmf.errors import InputError, check_choice, check_integer, check_positive
from ipmf.nn.layers import conditioned
from ipmf.noise import Noise
from ipmf.refiner.network import Refiner
from ipmf.spaces.base import Space
from ipmf.spaces.fields import FieldSpace
from ipmf.spaces.vectors import VectorSpace

CodecConfig = Mapping[str, Any]
"""A codec as stored: `encoder` is a name from ENCODERS with its arguments, and `refiner` may be None."""

Decoder = Callable[[Tensor, float], Tensor]
"""`decode(z, t)` returns the pictures for coordinates `z` that are a fraction `t` along their paths."""


def check(config: CodecConfig, shape: tuple[int, ...], most: int) -> None:
    """Refuse a file's codec unless a run could have made it. `most` is the size of its largest tensor."""
    encoder = config["encoder"]
    check_choice("encoder", encoder["name"], KINDS)
    check_integer("components", encoder["size"], 1)
    check_positive("the coordinates' scale", encoder["scale"])
    kind = KINDS[encoder["name"]]
    room = math.prod(encoder["latent"]) if kind is External else kind.most_coordinates(shape)
    fits = encoder["size"] == room if kind.any_size or kind is External else encoder["size"] <= room
    if not fits or encoder["size"] > most:
        raise InputError("its encoder does not fit its pictures.")


def coordinates(space: Space, config: CodecConfig | None) -> Space:
    """Return the space that the bridge moves in: the encoder's coordinates, or else the states of `space`."""
    if not (config or getattr(space, "choices", None)):
        return space
    encoder: Any = config["encoder"] if config else {"size": space.shape[0], "scale": 1}
    size, scale = encoder["size"], encoder["scale"] * (1 if "latent" in encoder else space.scale)
    if len(encoder.get("latent", ())) > 1:
        return FieldSpace.of_latents(encoder["latent"], scale)
    return VectorSpace((size,), [0.0] * size, scale, (-3 * scale, 3 * scale))


def describe(config: CodecConfig) -> str:
    encoder = config["encoder"]
    summary = KINDS[encoder["name"]].summary.format(**encoder)
    return f"{encoder['name']}, {summary}; {'and a' if config['refiner'] else 'no'} refiner"


class Codec(nn.Module):
    def __init__(self, config: CodecConfig, space: Space, condition_size: int) -> None:
        super().__init__()
        arguments = dict(config["encoder"])
        name = arguments.pop("name")
        self.encoder = (
            External(space, **arguments)
            if name == External.name
            else ENCODERS[name](space.shape, **arguments)
        )
        self.encoder.limit = 1.0 if space.pixels else math.inf
        self.from_noise, self.coordinates = space.from_noise, coordinates(space, config).shape
        self.refiners = nn.ModuleList(
            conditioned(Refiner(space.shape, **config["refiner"]), condition_size)
            for _ in range(2 if config["refiner"] else 0)
        )

    def refiner(self, origin: int) -> Refiner:
        return cast(Refiner, self.refiners[origin])

    def encode(self, x: Tensor, side: int) -> Tensor:
        """Encode pictures of `side`. For a picture of noise, the coordinates are simply its first values."""
        is_noise = self.from_noise and side == 0
        return (
            x.flatten(1)[:, : self.encoder.size].unflatten(1, self.coordinates)
            if is_noise
            else self.encoder.encode(x)
        )

    def decoder(
        self, x: Tensor, end: Tensor, origin: int, noise: Noise, reach: float, whole: bool, **given: Tensor
    ) -> Decoder:
        """Return a decoder for the paths of pictures `x`, whose coordinates arrive at `end`.

        What the coordinates leave out changes linearly in time, by `reach` times its full change.
        `given` holds the condition, if there is one.
        """
        if self.from_noise and origin == 1:
            last = torch.cat([end.flatten(1), noise(x).flatten(1)[:, self.encoder.size :]], 1).reshape(
                x.shape
            )
        else:
            last = self.encoder.decode(end, x, origin, reach).clamp(-self.encoder.limit, self.encoder.limit)
        change: Tensor | float = 0.0
        if self.refiners:
            change = reach * self.refiner(origin)(last, noise(x[:, :1]), whole=whole, **given)
            last = (last + change).clamp(-1, 1)
        elif (scatter := self.encoder.scatter(origin)) is not None:
            change = reach * scatter * noise(x)
            last = last + change

        def decode(z: Tensor, t: float) -> Tensor:
            return (
                x if t == 0 else last if t == 1 else self.encoder.decode(z, x, origin, reach * t) + t * change
            )

        return decode
