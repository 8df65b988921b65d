"""Which device and number format to compute in, and what to do when its memory runs out."""

import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import psutil
import torch
from torch import Tensor, nn

from ipmf.errors import InputError, TrainingError, first_line, warn

_Value = TypeVar("_Value")
_Module = TypeVar("_Module", bound=nn.Module)
_INSTINCT = ("gfx908", "gfx90a", "gfx94", "gfx95")
_BYTES_PER_BATCH, _MOST_BATCHES = 2**31, 32


def best_device_type() -> str:
    """Return the best available type of device, without initialising any."""
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Return the named device, after checking that it works. "auto" falls back to the CPU."""
    if name == "auto":
        try:
            return choose_device(best_device_type())
        except InputError as error:  # Such as a card that this build of torch has no kernels for.
            reason = first_line(error.__cause__ or error)
            warn(f"The {best_device_type()} device cannot be used ({reason}), so the CPU is.")
            return torch.device("cpu")
    try:
        return torch.ones(1, device=name).add(1).device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        reason = first_line(error)
        raise InputError(f"Device {name!r} cannot be used ({reason}). Try 'auto' or 'cpu'.") from error


def by_device(device: torch.device, *, cpu: _Value, mps: _Value, cuda: _Value) -> _Value:
    """Pick the value for the type of `device`. Other accelerators get MPS's cautious value."""
    return {"cpu": cpu, "meta": cpu, "cuda": cuda}.get(device.type, mps)


def _layout(device: torch.device) -> torch.memory_format:
    """Choose a memory format for `device`.

    Channels last is quicker, but MPS has had wrong gradients under it.
    """
    return by_device(device, cpu=torch.channels_last, mps=torch.contiguous_format, cuda=torch.channels_last)


def laid_out(x: Tensor) -> Tensor:
    """Put pictures (n, c, h, w) in the memory format that suits their device's convolutions."""
    return x.contiguous(memory_format=_layout(x.device)) if x.ndim == 4 else x


def module_to_device(module: _Module, device: torch.device) -> _Module:
    """Move `module` to `device`, converting it from channels last if the device cannot take that."""
    if _layout(device) == torch.contiguous_format:
        module.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    return module.to(device)


def to_device(x: Tensor, device: torch.device) -> Tensor:
    """Move `x` to `device`. A copy to CUDA goes through pinned memory, so that it does not block."""
    if x.is_cpu and device.type == "cuda":
        with torch.cuda.device(device):  # A new thread begins on GPU 0, which may be another rank's.
            return x.pin_memory().to(device, non_blocking=True)
    return x if x.device == device else x.to(device)  # Even a needless `to` hands the GIL to a loader.


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 runs natively. Where it is emulated, it is far slower than float32."""
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        # Radeons report their own numbering. Those before RDNA 3 have none, apart from the Instinct cards.
        return (
            card.major >= 11 or card.gcnArchName.startswith(_INSTINCT)
            if torch.version.hip
            else card.major >= 8
        )
    # No public probe exists in every supported torch; without this one, float32 is the safe answer.
    probe = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return device.type == "cpu" and probe is not None and bool(probe())


def autocast(device: torch.device, precision: str) -> AbstractContextManager[Any]:
    return nullcontext() if precision == "float32" else torch.autocast(device.type, getattr(torch, precision))


def full_precision(device: torch.device) -> AbstractContextManager[Any]:
    """Suspend `autocast`."""
    available = torch.amp.autocast_mode.is_autocast_available(device.type)
    enabled = available and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if enabled else nullcontext()


@contextmanager
def own_modes() -> Iterator[None]:
    """Suspend the caller's inference mode, default type and default device."""
    dtype, gradients = torch.get_default_dtype(), torch.is_grad_enabled()
    torch.set_default_dtype(torch.float32)
    try:
        # Setting a default device slows every operation, so it is done only where the caller has set one.
        on_cpu = nullcontext() if torch.empty(0).is_cpu else torch.device("cpu")
        with torch.inference_mode(False), torch.set_grad_enabled(gradients), on_cpu:
            yield
    finally:
        torch.set_default_dtype(dtype)


def batch_multiplier(device: torch.device) -> int:
    """Return how many CPU-sized batches `device` should take at once, without gradients."""
    if device.type == "cpu":
        return 1
    return max(1, min(_MOST_BATCHES, total_memory(device) // _BYTES_PER_BATCH))


def rows_per_call(shape: tuple[int, ...]) -> int:
    """Return the batch size for a CPU without gradients, small enough to stay within its cache.

    Scores are seeded a batch at a time, so they keep to this size on every device.
    """
    return max(1, min(2048, 2**19 // math.prod(shape)))


def core_count() -> int:
    """Count the physical cores that this process may use."""
    cores = psutil.cpu_count(logical=False) or 1
    return min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores


def total_memory(device: torch.device) -> int:
    """Return the size in bytes of a CUDA device's memory, or otherwise of the system's."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total


@contextmanager
def memory_advice(cure: str) -> Iterator[None]:
    """Re-raise an out-of-memory error with `cure` added. On a CPU or MPS, only its message identifies it."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        said = any(words in str(error) for words in ("out of memory", "allocate memory", "not enough memory"))
        failed = said or isinstance(error, MemoryError | torch.cuda.OutOfMemoryError)
        if not failed or isinstance(error, TrainingError):
            raise
        raise TrainingError(f"Ran out of memory ({first_line(error)}). {cure}") from error
