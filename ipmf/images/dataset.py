"""A collection of pictures that are decoded on demand, and the cache that keeps their states."""

import math
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from io import FileIO
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from ipmf.data.layouts import MOST_AXES, as_table, channels_first, grid_axes, holds_images
from ipmf.data.samples import Samples, Table
from ipmf.data.space import OnFault
from ipmf.errors import InputError
from ipmf.images.files.picture import FULL_SCALE, Picture

_PICTURE_CHANNELS, _SHORTEST_SIDE = (1, 3, 4), 8
_CHOICES = {
    3: '"n c l" or "n l c" for signals, "n h w" for grey pictures',
    4: '"n c h w" or "n h w c" for pictures and latents, "n d h w" for volumes',
    5: '"n c d h w" or "n d h w c" for volumes',
}
_PIXELS_PER_BATCH = 2**17
MEMORY_BYTES, _DISK_BYTES = 2**25, 2**35
_DISK_SHARE = 0.25  # The largest share of the free disk space that the caches may take between them.


@dataclass(frozen=True)
class ImageDataset:
    """Images that are decoded only when asked for."""

    name: str
    keys: Sequence[str | int]
    """Relative file names, or else indices. An image's noise is drawn from its key."""
    load: Callable[[int], Picture]
    restore: Callable[[list[Picture]], Any]
    from_array: bool = False
    notices: tuple[str, ...] = ()
    axes: str = "hwc"
    """The order of each image's axes, if the images came from an array."""
    to_files: bool = False
    """Whether results are written to files instead of being returned."""
    rows: Sequence[int] | None = None
    """The original indices of the images, if some have been left out."""
    runs_user_code: bool = False
    """Whether `load` runs user code, which may use the global generators and so stays in the main thread."""
    first: Table | None = None
    as_table: Callable[[], Table] | None = None
    """For a list of arrays, which a layout may show not to be images: its first item, and all of them."""

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def as_pil(self) -> bool:
        return not (self.from_array or self.to_files)

    def describe(self, index: int) -> str:
        key = self.keys[index]
        return f"{key} in {self.name}" if isinstance(key, str) else f"image {key} of {self.name}"

    def assemble(self, parts: list[Picture]) -> Any:
        return self.restore(list(parts))

    def select(self, indices: Sequence[int]) -> "ImageDataset":
        keys = [self.keys[index] for index in indices]
        rows = [self.rows[index] for index in indices] if self.rows else indices
        return replace(self, keys=keys, load=lambda index: self.load(indices[index]), rows=rows)

    def column(self, name: str) -> list[str] | None:
        """Return each file's subfolder, the only column that images have, or None for any other name."""
        if name not in self.column_names:
            return None
        for key in (key for key in self.keys if "/" not in str(key)):
            raise InputError(
                f"{key} in {self.name} lies in no subfolder, so it has no label. Move it into one."
            )
        return [str(key).partition("/")[0] for key in self.keys]

    @property
    def column_names(self) -> list[str]:
        return ["subfolder"] if any("/" in str(key) for key in self.keys) else []

    def without(self, names: Container[str]) -> "ImageDataset":
        return self


def as_image_dataset(table: Table, channels: int | None = None) -> ImageDataset:
    """Interpret an array as images: (n, c, h, w), (n, h, w, c) or (n, h, w).

    Given the number of `channels` to expect, one image without the first axis is understood too.
    """
    values, shape = table.values, table.values.shape
    one = values.ndim == 2 or (values.ndim == 3 and (channels != 1 or shape[2] in (1, 3)))
    if channels and one:
        batch = table.reshaped(values[None], lambda result: result[0])
        return as_image_dataset(batch, channels if values.ndim == 3 else None)
    if values.ndim == 3:
        flat = table.reshaped(
            values[..., None], lambda result: result[..., 0] if result.shape[3] == 1 else result
        )
        return replace(stacked_pictures(flat), axes="hw")
    if values.ndim != 4:
        raise InputError(
            f"{table.name} has shape {shape}, but images are (n, c, h, w), (n, h, w, c) or (n, h, w)."
        )
    known = channels is not None and (shape[1] == channels) != (shape[3] == channels)
    if shape[1] == channels if known else shape[1] <= shape[3]:
        table = table.reshaped(np.moveaxis(values, 1, 3), lambda result: np.moveaxis(result, 3, 1))
        return replace(stacked_pictures(table), axes="chw")
    return stacked_pictures(table)


def stacked_pictures(table: Table) -> ImageDataset:
    """Read an array (n, h, w, c) as images."""

    def restore(pictures: list[Picture]) -> Any:
        if len({picture.pixels.shape for picture in pictures}) > 1:
            return [restore([picture])[0] for picture in pictures]
        return table.restore(np.stack([p.pixels for p in pictures]) if pictures else table.values.copy())

    def load(index: int) -> Picture:
        return Picture.of(table.values[index])

    return ImageDataset(table.name, range(len(table)), load, restore, from_array=True, notices=table.notices)


def guessed(samples: Samples, strict: bool) -> Samples:
    """Read samples that have no layout. If `strict`, refuse a shape that could be read in two ways."""
    table = samples.first if isinstance(samples, ImageDataset) else as_table(samples)
    shape = table.values.shape[1:] if table is not None else ()
    if strict and _is_ambiguous(shape):
        raise InputError(
            f"{samples.name} has shape {(len(samples), *shape)}, which can be read in more than one way. "
            f'Give layout= or --layout: {_CHOICES[len(shape) + 1]}, or "n ..." for vectors.'
        )
    if isinstance(samples, Table) and holds_images(samples.values):
        return as_image_dataset(samples)
    return samples


def _is_ambiguous(shape: tuple[int, ...]) -> bool:
    if len(shape) == 2:
        return shape[0] != shape[1] and max(shape) >= _SHORTEST_SIDE
    if len(shape) == 3:
        channels, other = sorted([shape[0], shape[2]])
        return channels not in _PICTURE_CHANNELS or channels == shape[1] != other
    return len(shape) == MOST_AXES + 1


def look_like_pictures(samples: Samples, layout: str) -> bool:
    """Whether samples on a grid of two axes are whole numbers, or a few channels within [-1, 1]."""
    if isinstance(samples, ImageDataset):
        if samples.first is None:
            return True
        samples = samples.first
    values = channels_first(as_table(samples), layout).values
    if values.dtype.kind != "f":
        return True
    return values.shape[1] in _PICTURE_CHANNELS and not (abs(values[:64]) > 1).any()


def as_pictures(samples: Samples, layout: str | None, channels: int | None = None) -> ImageDataset:
    """Read samples as images: by `layout` if there is one, or else by the number of `channels` to expect."""
    if layout is None:
        return samples if isinstance(samples, ImageDataset) else as_image_dataset(as_table(samples), channels)
    letters = dict(zip(grid_axes(layout), "hw", strict=True)) | {"c": "c"}
    axes = "".join(letters[name] for name in layout.split()[1:])
    if isinstance(samples, ImageDataset) and (samples.as_table is None or samples.axes == axes):
        return samples
    table = channels_first(as_table(samples), layout)
    last = table.reshaped(np.moveaxis(table.values, 1, 3), lambda result: np.moveaxis(result, 3, 1))
    return replace(stacked_pictures(last), axes=axes)


def noise_pictures(
    shape: tuple[int, ...], axes: str, result: np.dtype, count: int, seed: int
) -> ImageDataset:
    """Make noise pictures. Their results, of dtype `result`, form an array with `axes` or numbered files."""
    channels, height, width = shape

    def load(index: int) -> Picture:
        rng = np.random.default_rng([seed, index])
        return Picture(rng.standard_normal((height, width, channels), np.float32))

    def restore(pictures: list[Picture]) -> np.ndarray:
        order = f"n h w {'c' if 'c' in axes else '1'} -> n {' '.join(axes)}"
        return rearrange([each.pixels for each in pictures], order)

    suffix = "png" if result in FULL_SCALE and channels in (1, 3) else "tif"
    names = [f"{index:06d}.{suffix}" for index in range(count)]
    return ImageDataset("the noise", names, load, restore, from_array=True)


def grouped(
    dataset: ImageDataset,
    encode: Callable[[Picture, str], Tensor],
    batch_size: int | None,
    on_fault: OnFault,
    multiplier: int,
) -> Iterator[list[tuple[int, Picture, Tensor]]]:
    """Yield batches of (index, picture, state) in order. All states in a batch have one shape."""
    pending: list[tuple[int, Picture, Tensor]] = []
    pixels = 0
    for index in range(len(dataset)):
        try:
            picture = dataset.load(index)
            state = encode(picture, dataset.describe(index))
        except InputError as error:
            if on_fault is None:
                raise
            on_fault(error)
            continue
        full = len(pending) >= batch_size if batch_size else pixels >= multiplier * _PIXELS_PER_BATCH
        if pending and (full or state.shape != pending[0][2].shape):
            yield pending
            pending, pixels = [], 0
        pending.append((index, picture, state))
        # The originals count too: they stay in host memory, which does not grow with the device's.
        pixels += max(math.prod(state.shape[1:]), multiplier * math.prod(picture.size) // 64)
    if pending:
        yield pending


class StateCache:
    """Holds states in memory up to MEMORY_BYTES, and then in a temporary file. The rest are not kept.

    Threads may share it. A state that it gives must not be changed. The file is read, not mapped: mapped
    pages count as the process's memory, and a full disk would crash it.
    """

    def __init__(self) -> None:
        self.kept: dict[int, Tensor] = {}
        self.places: dict[int, tuple[int, torch.Size]] = {}
        self.memory_left, self.written, self.lock = MEMORY_BYTES, 0, threading.Lock()
        self.least_free = (1 - _DISK_SHARE) * _free_bytes()

    @cached_property
    def file(self) -> FileIO:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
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
            elif state.nbytes <= min(_DISK_BYTES - self.written, _free_bytes() - self.least_free):
                with suppress(OSError):  # With a full disk or quota, the picture is simply decoded again.
                    self.file.seek(self.written)
                    if self.file.write(state.numpy().tobytes()) == state.nbytes:
                        self.places[index] = self.written, state.shape
                        self.written += state.nbytes


def _free_bytes() -> int:
    """Ask the disk, which knows what the other side's cache and other processes have taken."""
    return shutil.disk_usage(tempfile.gettempdir()).free
