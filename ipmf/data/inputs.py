"""Reads whatever a user passes as samples: a path, an array, a tensor, a frame, images, a Dataset."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ipmf.data.images import image_files
from ipmf.data.images.picture import Picture, from_pil, to_pil
from ipmf.data.samples import ImageDataset, Samples, Table, as_image_dataset, holds_images, names_an_id
from ipmf.data.tables import table_files
from ipmf.errors import InputError

_PATH = (str, os.PathLike)


def read(data: Any, name: str) -> Samples:
    """`name` stands for the data in messages, unless it is a path."""
    pandas = sys.modules.get("pandas")  # Nobody can hold a frame without having imported it.
    if isinstance(data, _PATH):
        return _read_path(Path(data).expanduser())
    if isinstance(data, np.ndarray | torch.Tensor):
        return _read_array(data, name)
    if isinstance(data, Image.Image):
        return ImageDataset(name, [0], lambda _: from_pil(data), lambda pictures: to_pil(pictures[0]))
    if pandas and isinstance(data, pandas.DataFrame):
        return _read_frame(data, name)
    if pandas and isinstance(data, pandas.Series):
        return Table(
            name, data.to_numpy(), restore=lambda result: pandas.Series(result, data.index, name=data.name)
        )
    if hasattr(data, "toarray"):  # SciPy's sparse matrices.
        return _read_array(data.toarray(), name)
    if hasattr(data, "__len__") and hasattr(data, "__getitem__") and not isinstance(data, dict):
        return _read_items(data, name)
    raise InputError(
        f"{name} is a {type(data).__name__}. Pass a path, an array, a tensor, a DataFrame, PIL images or "
        "a Dataset that has a length; for training, a callable n -> samples serves too."
    )


def _read_path(path: Path) -> Samples:
    path, selector = table_files.split_selector(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        files = image_files.find_images(path)
        keys = [file.relative_to(path).as_posix() for file in files]
        return ImageDataset(
            str(path), keys, lambda index: image_files.read_picture(files[index]), _as_pil_list
        )
    if image_files.is_image(path):
        picture = image_files.read_picture(path)
        return ImageDataset(
            str(path.parent), [path.name], lambda _: picture, lambda pictures: to_pil(pictures[0])
        )
    return table_files.format_of(path).read(path, selector)


def _read_array(array: np.ndarray | torch.Tensor, name: str) -> Table:
    if isinstance(array, np.ndarray):
        if np.ma.is_masked(array):
            raise InputError(f"{name} has masked values. Fill them in, or remove those rows.")
        return Table(name, np.asarray(array), restore=np.ascontiguousarray)

    def restore(result: np.ndarray) -> torch.Tensor:
        dtype = array.dtype if array.is_floating_point() else None
        return torch.from_numpy(np.ascontiguousarray(result)).to(array.device, dtype)

    readable = array.float() if array.dtype == torch.bfloat16 else array
    return Table(name, readable.numpy(force=True), restore=restore)


def _read_frame(frame: Any, name: str) -> Table:
    if len(set(map(str, frame.columns))) < len(frame.columns):
        raise InputError(f"{name} has two columns of one name. Rename one.")
    kept = [key for key in frame.columns if frame[key].dtype.kind in "biuf" and not names_an_id(str(key))]
    labels = [key for key in frame.columns if key not in kept]
    for key in labels:
        numbers = sys.modules["pandas"].to_numeric(frame[key], errors="coerce")
        if (
            frame[key].dtype.name != "category"
            and frame[key].dtype.kind == "O"
            and not names_an_id(str(key))
            and numbers.notna().any()
        ):
            row = frame.index[numbers.isna().argmax()]
            raise InputError(f"{name}, row {row!r}, column {key!r}: text among numbers. Convert the column.")
    if not kept:
        raise InputError(f"{name} has no column of numbers.")

    def restore(result: np.ndarray) -> Any:
        translated = frame.copy()
        translated[kept] = result
        return translated

    notices = (f"{name}: {', '.join(map(repr, labels))} kept as text, not modelled",) if labels else ()
    return Table(
        name, frame[kept].to_numpy(float, na_value=np.nan), tuple(map(str, kept)), restore, notices=notices
    )


def _read_items(items: Sequence[Any], name: str) -> Samples:
    """A list or a Dataset. Of a Dataset's (sample, label) pairs, the sample is taken."""
    if len(items) == 0:
        raise InputError(f"{name} is empty.")

    def item(index: int) -> Any:
        found = items[index]
        labelled = isinstance(found, tuple | list) and found and not np.isscalar(found[0])
        return found[0] if labelled and not isinstance(items, list | tuple) else found

    def picture(index: int) -> Picture:
        found = item(index)
        if isinstance(found, Image.Image):
            return from_pil(found)
        if isinstance(found, _PATH):
            return image_files.read_picture(Path(found))
        return as_image_dataset(_stack([found], name)).load(0)

    first, count = item(0), len(items)
    if isinstance(first, _PATH):
        return ImageDataset(name, [Path(item(index)).name for index in range(count)], picture, _as_pil_list)
    if isinstance(first, Image.Image):
        return ImageDataset(name, range(count), picture, _as_pil_list)
    if holds_images((one := _stack([first], name)).values):
        return ImageDataset(name, range(count), picture, as_image_dataset(one).restore, from_array=True)
    return _stack([item(index) for index in range(count)], name)


def _stack(rows: list[Any], name: str) -> Table:
    try:
        stacked = torch.stack(rows) if isinstance(rows[0], torch.Tensor) else np.stack(rows)
    except (ValueError, RuntimeError, TypeError) as error:
        raise InputError(f"The items of {name} must be arrays of one shape ({error}).") from error
    return _read_array(stacked, name)


def _as_pil_list(pictures: list[Picture]) -> list[Image.Image]:
    return [to_pil(picture) for picture in pictures]
