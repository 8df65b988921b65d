"""Remembers which files a model wrote, so that it replaces no others.

The manifest is a hidden list of their checksums, beside the output. A file edited since is the user's.
"""

import hashlib
import os
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from ipmf.errors import InputError
from ipmf.model import Model
from ipmf.storage import atomic

NAME = ".ipmf-written"
_ABANDONED_SECONDS = 60


def author_of(path: str, models: Sequence[Model]) -> list[str]:
    """Name a model, or a series' models, by file path and by a checksum of the weights."""
    return [str(Path(path).expanduser().resolve()), "".join(each.checksum() for each in models)]


class OutputManifest:
    def __init__(self, out: Path, author: Sequence[str], overwrite: bool = False) -> None:
        """Open the manifest of the output file or folder `out`, for the model with the names `author`."""
        self.keys = [hashlib.blake2b(os.fsencode(name)).digest() for name in author]
        out, self.overwrite = out.resolve(), overwrite
        # The manifest goes beside the output folder, or inside it if only that folder is writable.
        enclosed = out.is_dir() and (os.path.ismount(out) or not os.access(out.parent, os.W_OK))
        self.path = (out if enclosed else out.parent) / NAME
        self.checksums: dict[Path, set[str]] = {}
        self.lock = threading.Lock()
        # A younger partial file may be that of another job, which is writing there now.
        atomic.sweep(out if out.is_dir() else out.parent, out.is_dir(), _ABANDONED_SECONDS)

    def check(self, paths: Iterable[Path]) -> None:
        """Raise an InputError if one of `paths` exists and is not ours to replace."""
        theirs = [path for path in paths if not self.overwrite and path.exists() and not self._is_ours(path)]
        if theirs:
            more = f" (and {len(theirs) - 1} more)" if len(theirs) > 1 else ""
            raise InputError(
                f"{theirs[0]}{more} exists, and is not as this model wrote it. Choose another output, or "
                "pass --overwrite to replace it."
            )

    def write(self, path: Path, content: bytes | IO[bytes]) -> None:
        """Record the checksum and then write the file, so that a killed writer leaves none unrecorded."""
        if not self.overwrite and path.exists() and not self._is_ours(path):
            self.checksums = {}  # Another job has written it since this one began, perhaps with this model.
            self.check([path])
        with atomic.as_file(content) as source:
            self._record(self._checksums(source))
            atomic.write(path, source)

    def _record(self, checksums: set[str]) -> None:
        with self.lock:
            if new := checksums - (recorded := self._recorded(self.path)):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                with self.path.open("a") as file:
                    file.write(" ".join(sorted(new)) + "\n")
                recorded |= new

    def _is_ours(self, path: Path) -> bool:
        if not path.is_file():
            return False
        if not path.stat().st_size:  # An empty (temporary) file holds nothing to lose.
            return True
        manifests = [self.path, *(folder / NAME for folder in path.resolve().parents)]
        with path.open("rb") as file:
            checksums = self._checksums(file)
        return any(checksums & self._recorded(manifest) for manifest in manifests)

    def _recorded(self, manifest: Path) -> set[str]:
        if manifest not in (known := self.checksums):
            readable = os.access(manifest, os.R_OK)
            known[manifest] = set(manifest.read_text("latin-1").split() if readable else ())
        return known[manifest]

    def _checksums(self, file: IO[bytes]) -> set[str]:
        digests = [hashlib.blake2b(digest_size=8, key=key) for key in self.keys]
        while block := file.read(2**20):
            for digest in digests:
                digest.update(block)
        return {digest.hexdigest() for digest in digests}
