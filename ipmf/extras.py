"""Imports the libraries that only some users need, when they are needed."""

import importlib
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
