"""Seeds the global generators, which users' callables draw from too, and puts them back afterwards."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from accelerate.utils import set_seed

from ipmf.hardware import best_kind
from ipmf.noise import derive_seed


def reseed(*parts: object) -> None:
    """Make what follows depend only on `parts`, so that a resumed run needs no saved random state."""
    set_seed(derive_seed(*parts) % 2**32)


@contextmanager
def borrowed_generators() -> Iterator[None]:
    numpy_state, python_state, kind = np.random.get_state(), random.getstate(), best_kind()
    devices = range(torch.cuda.device_count() if kind == "cuda" else kind == "mps")
    if kind == "cuda" and torch.distributed.is_available() and torch.distributed.is_initialized():
        devices = devices[torch.cuda.current_device() :][:1]  # The other GPUs belong to other ranks.
    try:
        with torch.random.fork_rng(devices, device_type=kind if devices else "cuda"):
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
