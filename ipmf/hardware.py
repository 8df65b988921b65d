"""Which device and number format to compute in."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from ipmf.errors import InputError


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """The named device, once it is shown to work. "auto" prefers CUDA, then MPS, then the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.ones(1, device=name).add(1).device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"Device {name!r} cannot be used ({reason}). Try 'auto' or 'cpu'.") from error


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 runs natively. Where it is emulated, it is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # No public probe exists in every supported torch; without this one, float32 is the safe answer.
    probe = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return device.type == "cpu" and probe is not None and bool(probe())


def autocast(device: torch.device, precision: str) -> AbstractContextManager[Any]:
    return nullcontext() if precision == "float32" else torch.autocast(device.type, getattr(torch, precision))


def full_precision(device: torch.device) -> AbstractContextManager[Any]:
    """Suspends `autocast`."""
    available = torch.amp.autocast_mode.is_autocast_available(device.type)
    return torch.autocast(device.type, enabled=False) if available else nullcontext()


def rows_per_call(shape: tuple[int, ...], device: torch.device) -> int:
    """How many states to give a network at once, without gradients. On a CPU they stay within its cache."""
    return max(1, min(2048, 2**19 // math.prod(shape))) * (1 if device.type == "cpu" else 8)
