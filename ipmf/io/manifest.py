"""Remembers which files a model wrote, so that it replaces no others and mixes its draws with none.

The manifest is a hidden list of checksums, beside the output. A file edited since is the user's.
"""

import hashlib
import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from ipmf.errors import InputError
from ipmf.model import Model
from ipmf.storage import atomic, model_file

NAME = ".ipmf-written"
_ABANDONED_SECONDS = 60
_DRAW = "draw"  # Recorded beside the author of a numbered draw.


class OutputManifest:
    def __init__(self, out: Path, models: Sequence[Model], overwrite: bool = False) -> None:
        """Open the manifest of the output file or folder `out`, for one model or for those of a series."""
        self.author = "".join(map(model_file.checksum, models))
        out, self.overwrite = out.resolve(), overwrite
        # The manifest goes beside the output folder, or inside it if only that folder is writable.
        enclosed = out.is_dir() and (os.path.ismount(out) or not os.access(out.parent, os.W_OK))
        self.path = (out if enclosed else out.parent) / NAME
        self.known: dict[Path, dict[str, set[str]]] = {}
        """For each manifest that has been read, the authors of each checksum."""
        self.lock = threading.Lock()
        # A younger partial file may be that of another job, which is writing there now.
        atomic.sweep(out if out.is_dir() else out.parent, out.is_dir(), _ABANDONED_SECONDS)

    def check(self, paths: Iterable[Path]) -> None:
        """Raise an InputError if one of `paths` exists and is not ours to replace."""
        theirs = [path for path in paths if not self.overwrite and self._is_taken(path)]
        if theirs:
            more = f" (and {len(theirs) - 1} more)" if len(theirs) > 1 else ""
            raise InputError(
                f"{theirs[0]}{more} exists, and is not as this model wrote it. Choose another output, or "
                "pass --overwrite to replace it."
            )

    def draws_of_others(self, paths: Iterable[Path]) -> list[Path]:
        """Select the files that some other model wrote as numbered draws, and that are unchanged."""
        return [
            path for path in paths if _DRAW in (authors := self._authors(path)) and self.author not in authors
        ]

    def write(self, path: Path, content: bytes | IO[bytes], is_draw: bool = False) -> None:
        """Record the checksum and then write the file, so that a killed writer leaves none unrecorded."""
        if not self.overwrite and self._is_taken(path):
            self.known = {}  # Another job has written it since this one began, perhaps with this model.
            self.check([path])
        with atomic.as_file(content) as source:
            self._record(_checksum(source), {self.author, *[_DRAW] * is_draw})
            atomic.write(path, source)

    def _record(self, checksum: str, marks: set[str]) -> None:
        with self.lock:
            if new := marks - (authors := self._recorded(self.path)[checksum]):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                with self.path.open("a") as file:
                    file.write(" ".join(f"{checksum}:{mark}" for mark in sorted(new)) + "\n")
                authors |= new

    def _is_taken(self, path: Path) -> bool:
        is_empty = path.is_file() and not path.stat().st_size  # A temporary file, with nothing to lose.
        return path.exists() and not is_empty and self.author not in self._authors(path)

    def _authors(self, path: Path) -> set[str]:
        if not path.is_file():
            return set()
        manifests = [self.path, *(folder / NAME for folder in path.resolve().parents)]
        with path.open("rb") as file:
            checksum = _checksum(file)
        return {author for manifest in manifests for author in self._recorded(manifest).get(checksum, ())}

    def _recorded(self, manifest: Path) -> dict[str, set[str]]:
        if manifest not in (known := self.known):
            authors = defaultdict[str, set[str]](set)
            for entry in manifest.read_text("latin-1").split() if os.access(manifest, os.R_OK) else ():
                checksum, _, author = entry.partition(":")
                authors[checksum].add(author)
            known[manifest] = authors
        return known[manifest]


def _checksum(file: IO[bytes]) -> str:
    return hashlib.file_digest(file, "blake2b").hexdigest()[:16]  # type: ignore[call-overload]
