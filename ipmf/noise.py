"""Seeded noise that depends neither on the batch that a sample travels in, nor on other threads."""

import hashlib
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

from ipmf import background
from ipmf.hardware import best_device_type, core_count, to_device

_OWN: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)
_VALUES_PER_THREAD = 2**18

Noise = Callable[[Tensor], Tensor]
"""Returns fresh standard normal noise like its argument, as `torch.randn_like` does."""


def derive_seed(*parts: object) -> int:
    """A 63-bit seed that depends only on the text of `parts`."""
    text = "\0".join(map(str, parts)).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) >> 1


def generator(device: torch.device | None = None) -> torch.Generator | None:
    """Return this thread's generator for samples, crops and couplings, or None for torch's global one.

    A `device` other than the CPU always uses its global one.
    """
    return _OWN.get() if device is None or device.type == "cpu" else None


@contextmanager
def own_generator(seed: int) -> Iterator[None]:
    token = _OWN.set(torch.Generator().manual_seed(seed))
    try:
        yield
    finally:
        _OWN.reset(token)


def draw_seed() -> int:
    return int(torch.randint(2**62, (), generator=generator()))


def keyed_noise(seed: int, keys: Iterable[object], rows_per_key: int = 1) -> Noise:
    """Give each key its own stream, which feeds `rows_per_key` consecutive rows on any device."""
    streams = [np.random.default_rng(derive_seed(seed, key)) for key in keys]

    def draw(like: Tensor) -> Tensor:
        blocks = np.empty((len(streams), rows_per_key, *like.shape[1:]), np.float32)
        threads = 1 if like.is_cpu else max(1, min(core_count(), blocks.size // _VALUES_PER_THREAD))

        def fill(first: int) -> None:
            for stream, block in zip(streams[first::threads], blocks[first::threads], strict=True):
                stream.standard_normal(dtype=np.float32, out=block)

        list(background.mapped(fill, range(threads), threads) if threads > 1 else map(fill, [0]))
        return to_device(torch.from_numpy(blocks).flatten(0, 1)[: len(like)], like.device).to(like.dtype)

    return draw


def side_by_side(noises: Sequence[Noise]) -> Noise:
    """Combine noise sources, so that each feeds an equal, consecutive part of the rows."""

    def draw(like: Tensor) -> Tensor:
        return torch.cat([noise(part) for noise, part in zip(noises, like.chunk(len(noises)), strict=True)])

    return draw if len(noises) > 1 else noises[0]


@contextmanager
def borrowed_generators() -> Iterator[None]:
    """Restore the global generators' states on exit."""
    numpy_state, python_state, kind = np.random.get_state(), random.getstate(), best_device_type()
    devices = range(torch.cuda.device_count() if kind == "cuda" else kind == "mps")
    if kind == "cuda" and torch.distributed.is_available() and torch.distributed.is_initialized():
        devices = devices[torch.cuda.current_device() :][:1]  # The other GPUs belong to other ranks.
    try:
        with torch.random.fork_rng(devices, device_type=kind if devices else "cuda"):
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def reseed(*parts: object) -> None:
    """Seed the global generators from `parts`, so that a resumed run needs no saved random state."""
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(derive_seed(*parts) % 2**32)
