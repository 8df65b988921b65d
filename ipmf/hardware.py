"""Which device and number format to compute in, and what to do when its memory runs out."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import psutil
import torch

from ipmf.errors import InputError, TrainingError


class OutOfMemoryError(TrainingError, torch.cuda.OutOfMemoryError, MemoryError):
    """Also of the kinds that it stands for, so that a program that catches those still does."""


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
    enabled = available and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if enabled else nullcontext()


@contextmanager
def own_modes() -> Iterator[None]:
    """Suspends the caller's inference mode and default type."""
    dtype, gradients = torch.get_default_dtype(), torch.is_grad_enabled()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.set_grad_enabled(gradients):
            yield
    finally:
        torch.set_default_dtype(dtype)


def rows_per_call(shape: tuple[int, ...], device: torch.device) -> int:
    """How many states to give a network at once, without gradients. On a CPU they stay within its cache."""
    return max(1, min(2048, 2**19 // math.prod(shape))) * (1 if device.type == "cpu" else 8)


def total_memory(device: torch.device) -> int:
    """In bytes."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total


@contextmanager
def memory_advice(cure: str) -> Iterator[None]:
    """Adds `cure` to any failure to allocate. On a CPU or MPS, torch has no class of error for those."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        said = any(words in str(error) for words in ("out of memory", "allocate memory", "not enough memory"))
        failed = said or isinstance(error, MemoryError | torch.cuda.OutOfMemoryError)
        if not failed or isinstance(error, OutOfMemoryError):
            raise
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise OutOfMemoryError(f"Ran out of memory ({reason}). {cure}") from error
