"""Seeded noise in which a sample's draws do not depend on the batch that it travels in."""

import hashlib
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

Noise = Callable[[Tensor], Tensor]
"""Returns fresh standard normal noise like its argument, as `torch.randn_like` does."""


def derive_seed(*parts: object) -> int:
    """A 63-bit seed that depends only on the text of `parts`."""
    text = "\0".join(map(str, parts)).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) >> 1


def keyed_noise(seed: int, keys: Iterable[object], rows_per_key: int = 1) -> Noise:
    """Give each key its own stream, which feeds `rows_per_key` consecutive rows on any device."""
    streams = [np.random.default_rng(derive_seed(seed, key)) for key in keys]

    def draw(like: Tensor) -> Tensor:
        blocks = np.empty((len(streams), rows_per_key, *like.shape[1:]), np.float32)
        for stream, block in zip(streams, blocks, strict=True):
            stream.standard_normal(dtype=np.float32, out=block)
        return torch.from_numpy(blocks).flatten(0, 1)[: len(like)].to(like)

    return draw


def side_by_side(noises: Sequence[Noise]) -> Noise:
    """Each feeds an equal part of the rows."""

    def draw(like: Tensor) -> Tensor:
        return torch.cat([noise(part) for noise, part in zip(noises, like.chunk(len(noises)), strict=True)])

    return draw if len(noises) > 1 else noises[0]
