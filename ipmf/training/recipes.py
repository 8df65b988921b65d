"""The defaults of a bridge on an encoder's coordinates, and the sizes of the networks around it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ipmf.codec import CodecConfig
from ipmf.encoders import ENCODERS
from ipmf.errors import InputError
from ipmf.hardware import by_device
from ipmf.refiner.features import PIXELS, PRETRAINED
from ipmf.spaces.base import Space
from ipmf.spaces.image_survey import SMALLEST_PHOTO


@dataclass(frozen=True)
class Recipe:
    components: int | None
    """None where the encoder has its own number."""
    noise: float
    """Epsilon, over the coordinates' mean variance."""


RECIPES = {"pca": Recipe(64, 0.01), "autoencoder": Recipe(32, 0.1), "colours": Recipe(None, 0.01)}
_FROM_NOISE = 0.5
_ON_COORDINATES = {
    "minutes": 10.0,
    "batch_size": 512,
    "learning_rate": 0.02,
    "iteration_rate": 0.02,
    "reuse": 8,
    "first_share": 0.15,
    "first_steps": 2000,
    "iteration_steps": 100,
    "anchor": 0.0,
    "edits": 4096,
    "match_size": 256,
    "sampler": "splitting",
    "steps": 16,
    "simulation_steps": 16,
}
_HALVED_FROM = 3  # Photos with a side of so many crops are refined at half their size.


def codec_config(name: str, given: Mapping[str, Any], space: Space, real: Sequence[Tensor]) -> CodecConfig:
    """For the encoder of that `name`. `real` holds some pictures of each side."""
    kind, device, components = ENCODERS[name], torch.device(given["device"]), given.get("components")
    most, usual = kind.most_coordinates(space.shape), RECIPES[name].components
    if components and (components > most or (usual is None and components != most)):
        bound = "at most" if usual else "exactly"
        raise InputError(
            f"For these pictures the encoder {name} has {bound} {most} components, not {components}."
        )
    size = components or min(usual or most, most)
    encoder: dict[str, Any] = {"name": name, "size": size, "scale": 1.0}
    if not kind.any_size:  # It keeps distances, so its coordinates share the pixels' variance.
        variance = torch.stack([x.var(0, correction=0).sum() for x in real[space.from_noise :]]).mean()
        encoder["scale"] = float(f"{math.sqrt(max(float(variance), 1e-4) / size):.3g}")
    if not kind.carries:
        encoder["width"] = given.get("width") or by_device(device, cpu=64, mps=96, cuda=128)
    if not given.get("refine", kind.carries and not given.get("plain")):
        return {"encoder": encoder, "refiner": None}
    width = given.get("width") or by_device(device, cpu=32, mps=48, cuda=64)
    first = width * 3 // 2 if kind.any_size else width  # Scenes gain mostly texture, which is made there.
    refiner = {
        "widths": [first, 2 * width, 3 * width, 4 * width][: 4 if max(space.shape[1:]) > 16 else 2],
        "shrink": 2 if getattr(space, "view", 0) >= _HALVED_FROM * max(space.shape[1:]) else 1,
        "aligned": not kind.any_size,
    }
    return {"encoder": encoder, "refiner": refiner}


def settings(config: CodecConfig, space: Space) -> dict[str, Any]:
    encoder = config["encoder"]
    noise = _FROM_NOISE if space.from_noise else RECIPES[encoder["name"]].noise
    features = PRETRAINED if min(space.shape[1:]) >= SMALLEST_PHOTO or space.any_size else PIXELS
    return _ON_COORDINATES | {
        "encoder": encoder["name"],
        "components": encoder["size"],
        "epsilon": noise * encoder["scale"] ** 2,
        "refine": bool(config["refiner"]),
        "critic_features": features if config["refiner"] else None,
    }
