"""Imports the libraries that only some users need, when they are needed, and checks what they load."""

import importlib
import sys
from collections.abc import Collection
from typing import Any

from ipmf.errors import InputError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """`extra` names the optional dependencies that provide `module`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f'{purpose} needs {module} ({error}). In ipmf\'s folder, run: pip install ".[{extra}]"'
        ) from error


def announce_hub(name: str) -> None:
    """Say that a name is about to leave the machine, since it may be a mistyped path."""
    print(f"{name} does not exist here. Looking for it on Hugging Face.", file=sys.stderr)


def check_loaded(missing: Collection[str]) -> None:
    """transformers and diffusers fill in at random the weights that a checkpoint lacks."""
    if missing:
        raise ValueError(
            f"{len(missing)} weights are missing from it, such as {min(missing)}, and would be random"
        )
