"""Writes that either happen whole or leave the old file as it was."""

import os
import uuid
from pathlib import Path

_PARTIAL = ".partial"


def write(path: Path, content: bytes | str) -> None:
    """Replace `path` by `content`, making its folder if need be. Text is written as UTF-8."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{_PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def sweep(folder: Path) -> None:
    """Remove what a killed writer left below `folder`."""
    for partial in folder.rglob(f".{'?' * 32}{_PARTIAL}"):
        partial.unlink()
