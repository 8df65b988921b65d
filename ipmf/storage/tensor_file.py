"""Safetensors files that carry a kind, a format version and a JSON description."""

import json
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from ipmf.errors import InputError
from ipmf.storage import atomic

FORMAT_VERSION = 4
_FIRST_WITH_CHECKSUM, _FIRST_WITH_TYPES = 3, 4


def write(path: Path, kind: str, description: dict[str, Any], tensors: Mapping[str, Tensor]) -> None:
    writer(path, kind, description, tensors)()


def writer(
    path: Path, kind: str, description: dict[str, Any], tensors: Mapping[str, Tensor]
) -> Callable[[], None]:
    """Copy the contents now, and return a function that writes the copy. Any thread may call it."""
    # safetensors refuses channels-last tensors, and tensors that share memory.
    plain = {
        key: value.detach().cpu().clone(memory_format=torch.contiguous_format)
        for key, value in tensors.items()
    }
    metadata = {"format": kind, "format_version": str(FORMAT_VERSION), "description": json.dumps(description)}

    def write_copies() -> None:
        checked = metadata | {"checksum": checksum(metadata["description"], plain)}
        atomic.write(path, safetensors.torch.save(plain, checked))

    return write_copies


def checksum(description: str, tensors: Mapping[str, Tensor], version: int = FORMAT_VERSION) -> str:
    """The CRC-32 of the description, and of each tensor's name, shape, type and bytes in order of name."""
    value = zlib.crc32(description.encode())
    for name, tensor in sorted(tensors.items()):
        dtype = tensor.dtype if version >= _FIRST_WITH_TYPES else ""
        value = zlib.crc32(f"{name}{list(tensor.shape)}{dtype}".encode(), value)
        value = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, value)
    return f"{value:08x}"


def read(path: Path, kind: str, cure: str = "Copy it again.") -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != kind:
                raise InputError(f"{path} is a safetensors file, but not an {kind} file. Check the path.")
            if (version := int(metadata["format_version"])) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, "
                    f"and this ipmf reads up to {FORMAT_VERSION}. Upgrade ipmf."
                )
            names = file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
            stored = metadata["checksum"] if version >= _FIRST_WITH_CHECKSUM else metadata.get("checksum")
            if stored and stored != checksum(metadata["description"], tensors, version):
                raise ValueError("its checksum does not match")
            return json.loads(metadata["description"]) | {"format_version": version}, tensors
    except InputError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is truncated, damaged or not an {kind} file ({error}). {cure}") from error


def below(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors named `prefix.*`, without the prefix."""
    prefix += "."
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Undo `below`."""
    return {f"{prefix}.{key}": value for key, value in tensors.items()}
