"""Names the files that results go to, and encodes their content."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from einops import rearrange

from ipmf.data.images import image_files
from ipmf.data.images.picture import Picture
from ipmf.data.samples import ImageDataset, Samples, Table
from ipmf.data.tables import table_files
from ipmf.data.tables.sparse import as_values
from ipmf.errors import InputError


def for_files(samples: Samples) -> Samples:
    """Make `samples` give results that a writer takes: pictures, or a table with the layout of its input."""
    if isinstance(samples, ImageDataset):
        return replace(samples, to_files=True)
    return replace(samples, restore=lambda result: replace(samples, values=as_values(result)))


def is_folder_for(path: Path, samples: Samples) -> bool:
    """Whether `path` is an output folder: `samples` are pictures, and its suffix names no file format."""
    is_file = image_files.is_image(path) or path.suffix.lower() in table_files.FORMATS
    return isinstance(samples, ImageDataset) and not is_file


def numbered(path: Path, draws: int | None) -> list[Path]:
    """Return a numbered path for each draw, or just `path` if `draws` is None."""
    if draws is None:
        return [path]
    return [path.with_stem(f"{path.stem}-{draw:0{len(str(draws - 1))}d}") for draw in range(draws)]


def planned(path: Path, like: Samples, draws: int | None) -> list[Path]:
    """Check that `path` names a format that suits the results, and return the files to write."""
    if isinstance(like, Table) or (like.from_array and path.suffix.lower() in (".npy", ".npz")):
        table_files.format_of(path)
        return [path]
    if path.suffix.lower() not in image_files.FORMATS:
        raise InputError(f"{path} names no image format. End it in one of {', '.join(image_files.FORMATS)}.")
    return numbered(path, draws)


def encoded(
    paths: Sequence[Path], like: Samples, accepted: Samples, results: Sequence[list[Any]], drawn: bool
) -> Iterator[tuple[bytes | IO[bytes], list[str]]]:
    """Yield the content and notices of each planned file. `results` has each draw's parts for `accepted`."""
    if paths[0].suffix.lower() in image_files.FORMATS:
        for path, pictures in zip(paths, results, strict=True):
            picture = pictures[0] if len(pictures) == 1 else _sheet(pictures)
            yield image_files.encode_picture(path, picture), image_files.losses(path, picture)
    else:
        tables = [accepted.assemble(parts) for parts in results]
        tables = (
            tables if isinstance(like, Table) else [Table(like.name, np.asarray(each)) for each in tables]
        )
        content = table_files.format_of(paths[0]).encode(paths[0], tables, drawn)
        yield content, table_files.losses(paths[0], tables[0])


def _sheet(pictures: Sequence[Picture]) -> Picture:
    """Tile pictures of one size into a roughly square sheet."""
    columns, tiles = math.ceil(math.sqrt(len(pictures))), [picture.pixels for picture in pictures]
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % columns)
    return Picture(rearrange(tiles, "(r k) h w c -> (r h) (k w) c", k=columns))
