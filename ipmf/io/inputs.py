"""Reads whatever a user passes as samples: a path, an array, a tensor, a frame, images, a Dataset."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ipmf.data.layouts import holds_images
from ipmf.data.samples import UNKNOWN, Samples, Schema, Table, listed
from ipmf.data.space import Space
from ipmf.data.sparse import as_values, in_format_of, is_sparse
from ipmf.errors import InputError
from ipmf.images.dataset import ImageDataset, as_image_dataset
from ipmf.images.files import formats as image_files
from ipmf.images.files.picture import Picture, from_pil, to_pil
from ipmf.noise import borrowed_generators
from ipmf.tables.files import formats as table_files
from ipmf.tables.files import frames
from ipmf.tables.files.anndata import read_cells

_PATH = (str, os.PathLike)
_READ_TWICE = 256  # The items that show whether a Dataset has random transforms.
_FROM_PANDAS = {"polars": "from_pandas", "pyarrow": "table"}
_SAMPLE_KEYS = ("image", "img", "pixel_values", "x", "data", "features", "input")


def read(data: Any, name: str, schema: Schema = UNKNOWN) -> Samples:
    """Read `data` as a table or as images. Messages call it `name`, or give its path if it is one.

    What `schema` says of a table's columns is not guessed again.
    """
    pandas, anndata = map(sys.modules.get, ("pandas", "anndata"))  # Already imported if `data` is theirs.
    if isinstance(data, Table):
        return data
    if isinstance(data, _PATH):
        return _read_path(Path(data).expanduser(), schema)
    if is_sparse(data):
        return _read_sparse(data, name)
    if isinstance(data, np.ndarray | torch.Tensor):
        return _read_array(data, name, schema)
    if isinstance(data, Image.Image):
        return ImageDataset(name, [0], lambda _: from_pil(data), _as_pil)
    if pandas and isinstance(data, pandas.DataFrame):
        return frames.read_frame(data, name, schema)
    if pandas and isinstance(data, pandas.Series):
        return frames.read_series(data, name, schema)
    if anndata and isinstance(data, anndata.AnnData):
        return read_cells(data, name)
    library = type(data).__module__.partition(".")[0]
    if library in _FROM_PANDAS and hasattr(data, "to_pandas") and hasattr(data, "columns"):
        table = frames.read_frame(data.to_pandas(**frames.UNCHANGED), name, schema)
        return replace(table, convert=getattr(sys.modules[library], _FROM_PANDAS[library]))
    if isinstance(data, np.void):
        return _read_array(np.atleast_1d(data), name, schema)
    if (named := _by_name(data)) is not None:
        return _read_columns([named] if all(map(_is_scalar, named.values())) else named, name, schema)
    if hasattr(data, "__len__") and hasattr(data, "__getitem__"):
        return _read_items(data, name, schema)
    raise InputError(
        f"{name} is a {type(data).__name__}. Pass a path, an array, a tensor, a DataFrame, an AnnData, PIL "
        "images or a Dataset that has a length; for training, a callable n -> samples serves too."
    )


def read_for(space: Space, data: Any, name: str, side: int = 0, mask: Any = None) -> Samples:
    """Read `data` as input to a model of that `space`, with any `mask` for its samples of that `side`."""
    samples = read(data, name, space.schema)
    return samples if mask is None else space.masked(samples, side, mask)


def _read_path(path: Path, schema: Schema) -> Samples:
    path, selector = table_files.split_selector(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_dir() and frames.is_parquet_folder(path):
        return frames.read_parquet(path, schema)
    if path.is_dir():
        files = image_files.find_images(path)
        keys = [file.relative_to(path).as_posix() for file in files]
        return ImageDataset(str(path), keys, lambda i: image_files.read_picture(files[i]), _as_pil_list)
    if image_files.is_image(path):
        picture = image_files.read_picture(path)
        return ImageDataset(str(path.parent), [path.name], lambda _: picture, _as_pil)
    return table_files.format_of(path).read(path, selector, schema)


def _read_sparse(matrix: Any, name: str) -> Table:
    """Read a sparse matrix of SciPy or torch, or of another library that converts to SciPy's."""
    if matrix.ndim != 2:
        raise InputError(
            f"{name} is sparse, with shape {tuple(matrix.shape)}. Reshape it to (samples, columns), or make "
            "it dense."
        )
    return Table(name, as_values(matrix), restore=partial(in_format_of, matrix))


def _read_array(array: np.ndarray | torch.Tensor, name: str, schema: Schema = UNKNOWN) -> Table:
    if isinstance(array, np.ndarray):
        if np.ma.is_masked(array):
            raise InputError(f"{name} has masked values. Fill them in, or remove those rows.")
        if not array.dtype.names:
            return Table(name, np.asarray(array), restore=np.ascontiguousarray)
        return replace(
            _read_columns(array, name, schema), convert=lambda frame: frame.to_records(index=False)
        )

    def restore(result: np.ndarray) -> torch.Tensor:
        dtype = array.dtype if array.is_floating_point() and result.dtype.kind == "f" else None
        return torch.from_numpy(np.ascontiguousarray(result)).to(array.device, dtype)

    return Table(name, _as_array(array), restore=restore)


def _by_name(item: Any) -> dict[Any, Any] | None:
    """Convert a mapping or a named row to a dict, with tensors as arrays. Return None for anything else."""
    if hasattr(item, "_asdict") and all(map(_is_scalar, item)):
        item = item._asdict()
    elif hasattr(item, "iloc") and item.ndim == 1 and item.index.dtype.kind not in "iu":
        item = item.to_dict()
    if not isinstance(item, Mapping):
        return None
    return {key: _as_array(v)[()] if isinstance(v, torch.Tensor) else v for key, v in item.items()}


def _is_scalar(value: Any) -> bool:
    return not (isinstance(value, Image.Image | list | tuple) or getattr(value, "ndim", 0) > 0)


def _as_array(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _read_columns(columns: Any, name: str, schema: Schema = UNKNOWN) -> Table:
    """Read a dict of columns, or a list of rows as dicts. Results come back as DataFrames."""
    import pandas as pd

    try:
        frame = pd.DataFrame(columns)
    except ValueError as error:
        raise InputError(f"{name} is a dict, but not one of columns of one length ({error}).") from error
    return frames.read_frame(frame, name, schema)


def _sample_key(item: Mapping[Any, Any], name: str) -> Any:
    """Find the key that holds the sample in a Dataset's dicts. Return None if they are rows of a table."""
    keys = [key for key, value in item.items() if not _is_scalar(value)]
    if len(keys) > 1:
        usual = [key for key in keys if str(key).lower() in _SAMPLE_KEYS]
        if len(usual) != 1:
            raise InputError(
                f"The items of {name} are dicts, and any of {listed(keys)} may be the sample. Pass a list "
                f"of those, as in [item[{keys[0]!r}] for item in {name}]."
            )
        return usual[0]
    return keys[0] if keys else None


def _read_items(items: Sequence[Any], name: str, schema: Schema) -> Samples:
    """Read a list or a Dataset. If a Dataset gives (sample, label) pairs, the label is dropped."""
    if len(items) == 0:
        raise InputError(f"{name} is empty.")

    head, key, notices = None if is_sparse(items[0]) else _by_name(items[0]), None, tuple[str, ...]()
    if head is not None:
        if (key := _sample_key(head, name)) is None:
            return _read_columns([_by_name(items[index]) for index in range(len(items))], name, schema)
        notices = (f"{name}: of each item, only {key!r} is used",) if len(head) > 1 else ()

    def item(index: int) -> Any:
        found = items[index] if key is None else items[index][key]
        labelled = isinstance(found, tuple | list) and found and not np.isscalar(found[0])
        return found[0] if labelled and not isinstance(items, list | tuple) else found

    def picture(index: int) -> Picture:
        found = item(index)
        if isinstance(found, Image.Image):
            return from_pil(found)
        if isinstance(found, _PATH):
            return image_files.read_picture(Path(found))
        return as_image_dataset(_stack([found], name)).load(0)

    def rows(indices: Iterable[int]) -> Table:
        return _stack([item(int(index)) for index in indices], name)

    def table() -> Table:
        whole = replace(rows(range(count)), notices=notices)
        if isinstance(items, list | tuple):
            return whole
        with borrowed_generators():
            again = rows(range(min(count, _READ_TWICE))).values
        varies = not np.array_equal(again, whole.values[: len(again)], equal_nan=True)
        return replace(whole, afresh=rows if varies else None)

    first, count = item(0), len(items)
    if isinstance(first, _PATH):
        images = ImageDataset(name, [Path(item(index)).name for index in range(count)], picture, _as_pil_list)
    elif isinstance(first, Image.Image):
        images = ImageDataset(name, range(count), picture, _as_pil_list, notices=notices)
    elif holds_images((one := _stack([first], name)).values):
        images = replace(as_image_dataset(one), keys=range(count), load=picture, notices=notices)
        images = replace(images, first=one, as_table=table)
    else:
        return table()
    return replace(images, runs_user_code=not isinstance(items, list | tuple))


def _stack(rows: list[Any], name: str) -> Table:
    if any(map(np.ma.is_masked, rows)):
        raise InputError(f"{name} has masked values. Fill them in, or remove those rows.")
    if is_sparse(rows[0]):
        raise InputError(f"The items of {name} are sparse. Join them into one matrix, of a row for each.")
    try:
        stacked = torch.stack(rows) if isinstance(rows[0], torch.Tensor) else np.stack(rows)
    except (ValueError, RuntimeError, TypeError) as error:
        raise InputError(f"The items of {name} must be arrays of one shape ({error}).") from error
    return _read_array(stacked, name)


def _as_pil(pictures: list[Picture]) -> Image.Image:
    return to_pil(pictures[0])


def _as_pil_list(pictures: list[Picture]) -> list[Image.Image]:
    return [to_pil(picture) for picture in pictures]
