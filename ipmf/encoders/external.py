"""The latents of an autoencoder that ipmf did not train. A model names it, and does not hold its weights."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ipmf.encoders.base import Encoder
from ipmf.encoders.pretrained import Pretrained, reopen
from ipmf.errors import InputError, first_line
from ipmf.spaces.base import Space
from ipmf.spaces.descriptions import describe
from ipmf.spaces.marginal import Marginal

_TRIED = 4  # The samples of each side that show the latent's shape and scale.


class External(Encoder):
    """Its coordinates have the shape `latent`, and `scale` is in the latent's own units."""

    name, summary = "external", "{size} latents of {source}"
    carries = False

    def __init__(
        self,
        space: Space,
        size: int,
        scale: float,
        latent: Sequence[int],
        source: str,
        revision: str | None,
        checksum: str | None,
    ) -> None:
        super().__init__(space.shape, size, scale)
        self.space, self.latent, self.identity = space, tuple(latent), (source, revision, checksum)
        self.is_slow = space.pixels
        self._opened: Pretrained | None = None

    @staticmethod
    @torch.no_grad()
    def configured(
        opened: Pretrained, space: Space, real: Sequence[Tensor], device: torch.device
    ) -> dict[str, Any]:
        """Try the autoencoder on a few states, and return the configuration that a model file stores."""
        if opened.config and not (space.pixels and space.shape[0] in (1, 3, opened.config.in_channels)):
            raise InputError(
                f"An AutoencoderKL takes grey or RGB pictures, and these are {describe(space)}. If they are "
                "pictures, say so with photos=False."
            )
        x = space.to_units(torch.cat([each[:_TRIED] for each in real])).to(device)
        form = f"encode must map a tensor {tuple(x.shape)} to finite latents, and decode must undo that."
        try:
            z = opened.encode(x)
            fits = opened.decode(z[:1], space.shape).shape == x[:1].shape and len(z) == len(x)
        except Exception as error:  # The user's code may raise anything.
            raise InputError(
                f"The encoder failed on a trial batch ({first_line(error)}). Its {form}"
            ) from error
        if not (fits and isinstance(z, Tensor) and 2 <= z.ndim <= 5 and z.isfinite().all()):
            raise InputError(f"The encoder's {form}")
        return {
            "name": External.name,
            "size": math.prod(z.shape[1:]),
            "scale": float(f"{float(z.float().var(0).mean().sqrt()) or 1:.3g}"),
            "latent": [*z.shape[1:]],
            "source": opened.source,
            "revision": opened.revision,
            "checksum": opened.checksum,
        }

    def opened(self, given: Pretrained | None = None) -> Pretrained:
        """Return the autoencoder, which is `given`, or else opened by its name when it is first needed."""
        found = given or self._opened or reopen(*self.identity)
        if found.checksum != self.identity[2]:
            raise InputError("This encoder's weights are not those that the model was trained with.")
        self._opened = found
        return found

    def fit(self, sides: Sequence[Marginal], inherited: bool = False, guided: bool = False) -> None:
        return

    def encode(self, x: Tensor) -> Tensor:
        return self.opened().encode(self.space.to_units(x)).to(x.dtype) / self.scale

    def decode(self, z: Tensor, x: Tensor, origin: int, t: float = 1.0) -> Tensor:
        return self.space.from_units(self.opened().decode(z * self.scale, self.shape).to(z.dtype))
