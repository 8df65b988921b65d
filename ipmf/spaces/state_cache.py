"""Keeps decoded images, so that each file is decoded once and memory does not grow with the data."""

import shutil
import tempfile
import threading
import weakref
from functools import cached_property
from io import BufferedRandom

import torch
from torch import Tensor

MEMORY_BYTES, _DISK_BYTES = 2**25, 2**35
_DISK_SHARE = 0.25  # The largest share of the free disk space that the cache may take.


class StateCache:
    """Holds states in memory up to MEMORY_BYTES, and then in a temporary file. The rest are not kept.

    Threads may share it. A state that it gives must not be changed. The file is read, not mapped: mapped
    pages count as the process's memory, and a full disk would crash it.
    """

    def __init__(self) -> None:
        self.kept: dict[int, Tensor] = {}
        self.places: dict[int, tuple[int, torch.Size]] = {}
        self.memory_left, self.written, self.lock = MEMORY_BYTES, 0, threading.Lock()
        self.disk_bytes = min(_DISK_BYTES, _DISK_SHARE * shutil.disk_usage(tempfile.gettempdir()).free)

    @cached_property
    def file(self) -> BufferedRandom:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def get(self, index: int) -> Tensor | None:
        if index not in self.places:
            return self.kept.get(index)
        offset, shape = self.places[index]
        state = torch.empty(shape)
        with self.lock:
            self.file.seek(offset)
            self.file.readinto(state.numpy().data)
        return state

    def put(self, index: int, state: Tensor) -> None:
        with self.lock:
            if state.nbytes <= self.memory_left:
                self.kept[index] = state.clone(memory_format=torch.contiguous_format)
                self.memory_left -= state.nbytes
            elif self.written + state.nbytes <= self.disk_bytes:
                self.file.seek(self.written)
                self.file.write(state.numpy().tobytes())
                self.places[index] = self.written, state.shape
                self.written += state.nbytes
