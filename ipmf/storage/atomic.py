"""Writes that either happen whole or leave the old file as it was."""

import io
import os
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import IO

_PARTIAL = ".partial"
_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)  # Seconds to wait before each retry.


def write(path: Path, content: bytes | str | IO[bytes]) -> None:
    """Replace `path` by `content`, making its folder if need be. Text is written as UTF-8."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{_PARTIAL}")
    try:
        with partial.open("wb") as file:
            shutil.copyfileobj(as_file(content), file)
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def as_file(content: bytes | str | IO[bytes]) -> IO[bytes]:
    """Return a file that reads `content` from its start."""
    content = content.encode() if isinstance(content, str) else content
    file = io.BytesIO(content) if isinstance(content, bytes) else content
    file.seek(0)
    return file


def _replace(partial: Path, path: Path) -> None:
    """Rename with retries: on Windows it fails while a viewer or a virus scanner holds either file."""
    for pause in _PAUSES:
        try:
            partial.replace(path)
            return
        except PermissionError:
            time.sleep(pause)
    partial.replace(path)


def sweep(folder: Path, below: bool = True, seconds: float = 0) -> None:
    """Remove killed writers' partial files. Keep those under `seconds` old, which may still be in use."""
    for partial in (folder.rglob if below else folder.glob)(f".{'?' * 32}{_PARTIAL}"):
        with suppress(FileNotFoundError):
            if not seconds or time.time() - partial.stat().st_mtime >= seconds:
                partial.unlink()
