"""Keeps decoded images, so that each file is decoded once and memory does not grow with the data."""

import shutil
import tempfile
import weakref

import torch
from torch import Tensor

MEMORY_BYTES, _DISK_BYTES = 2**27, 2**35
_DISK_SHARE = 0.25  # Of the space that is free.


class StateCache:
    """In memory up to MEMORY_BYTES, and then in a temporary file. What fits in neither is not kept."""

    def __init__(self) -> None:
        self.file = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        free = shutil.disk_usage(tempfile.gettempdir()).free
        self.room, self.end = max(MEMORY_BYTES, min(_DISK_BYTES, _DISK_SHARE * free)), 0
        self.places: dict[int, tuple[int, torch.Size]] = {}

    def get(self, index: int) -> Tensor | None:
        if index not in self.places:
            return None
        offset, shape = self.places[index]
        state = torch.empty(shape)
        self.file.seek(offset)
        self.file.readinto(state.numpy())  # type: ignore[arg-type]
        return state

    def put(self, index: int, state: Tensor) -> None:
        if self.end + state.nbytes <= self.room:
            self.file.seek(self.end)
            self.file.write(state.numpy().tobytes())
            self.places[index], self.end = (self.end, state.shape), self.end + state.nbytes
