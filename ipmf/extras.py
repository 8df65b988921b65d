"""Imports the libraries that only some users need, when they are needed, and checks what they load."""

import importlib
import sys
from collections.abc import Collection
from typing import Any

from ipmf.errors import InputError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import an optional `module`, or raise an InputError that names the `extra` that provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f'{purpose} needs {module} ({error}). In ipmf\'s folder, run: pip install ".[{extra}]"'
        ) from error


def announce_hub(name: str) -> None:
    """Announce that `name` is about to be sent to Hugging Face, since it may be a mistyped path."""
    print(f"{name} does not exist here. Looking for it on Hugging Face.", file=sys.stderr)


def check_loaded(missing: Collection[str]) -> None:
    """Refuse a checkpoint with `missing` weights, which transformers and diffusers would fill at random."""
    if missing:
        raise ValueError(
            f"{len(missing)} weights are missing from it, such as {min(missing)}, and would be random"
        )
