"""What the axes of an array mean. A layout names them in einops' notation, such as "n c l".

The first axis counts samples and `c` is the channels. Up to three others make a grid: the time of a signal,
or the sides of a picture or a volume. "n d" and "n ..." are vectors, whose numbers have no neighbours.
"""

from dataclasses import replace

import numpy as np
from einops import rearrange

from ipmf.data.samples import ImageDataset, Samples, Table, as_image_dataset, holds_images, stacked_pictures
from ipmf.errors import InputError

_PICTURE_CHANNELS, _SHORTEST_SIDE, _MOST_AXES = (1, 3, 4), 8, 3
_CHOICES = {
    3: '"n c l" or "n l c" for signals, "n h w" for grey pictures',
    4: '"n c h w" or "n h w c" for pictures and latents, "n d h w" for volumes',
    5: '"n c d h w" or "n d h w c" for volumes',
}


def grid_axes(layout: str) -> list[str]:
    """Check a layout, and return the names of its grid's axes. Vectors have none."""
    names = layout.split()
    if len(names) == 2 and names[0].isidentifier() and names[1] in ("d", "..."):
        return []
    grid = [name for name in names[1:] if name != "c"]
    are_names = all(map(str.isidentifier, names)) and len({*names}) == len(names) > 1
    if not are_names or names[0] != "n" or len(grid) > _MOST_AXES:
        raise InputError(
            f"layout {layout!r} must name each axis once: first n for the samples, then c for any channels "
            'and up to three others. Examples: "n c l", "n h w c", "n c d h w", and "n d" for vectors.'
        )
    return grid


def guessed(samples: Samples, strict: bool) -> Samples:
    """Read samples that have no layout. If `strict`, refuse a shape that could be read in two ways."""
    table = samples if isinstance(samples, Table) else samples.first
    shape = table.values.shape[1:] if table is not None else ()
    if strict and _is_ambiguous(shape):
        raise InputError(
            f"{samples.name} has shape {(len(samples), *shape)}, which can be read in more than one way. "
            f'Give layout= or --layout: {_CHOICES[len(shape) + 1]}, or "n ..." for vectors.'
        )
    return (
        as_image_dataset(samples) if isinstance(samples, Table) and holds_images(samples.values) else samples
    )


def _is_ambiguous(shape: tuple[int, ...]) -> bool:
    if len(shape) == 2:
        return shape[0] != shape[1] and max(shape) >= _SHORTEST_SIDE
    if len(shape) == 3:
        channels, other = sorted([shape[0], shape[2]])
        return channels not in _PICTURE_CHANNELS or channels == shape[1] != other
    return len(shape) == _MOST_AXES + 1


def as_table(samples: Samples) -> Table:
    """Return the samples as the array that they were given as."""
    if isinstance(samples, Table):
        return samples
    if samples.as_table is None:
        raise InputError(f"{samples.name} holds images, and only arrays can be read as anything else.")
    return samples.as_table()


def check_axes(table: Table, layout: str) -> None:
    if "..." not in layout and table.values.ndim != len(layout.split()):
        raise InputError(
            f"{table.name} has shape {table.values.shape}, which does not fit the layout {layout!r}."
        )


def channels_first(table: Table, layout: str) -> Table:
    """Arrange a batch, or one sample, as (n, c, *grid). Its results go back into `layout`."""
    if table.values.ndim == len(layout.split()) - 1:
        table = table.reshaped(table.values[None], lambda result: result[0])
    check_axes(table, layout)
    values = rearrange(np.asarray(table.values), f"{layout} -> {_channels_first(layout)}")
    return table.reshaped(values, lambda result: in_layout(result, layout))


def in_layout(values: np.ndarray, layout: str) -> np.ndarray:
    """Undo `channels_first`. If the layout has no channels and the values have several, they go last."""
    layout += " c" * ("c" not in layout.split() and values.shape[1] > 1)
    return rearrange(values, f"{_channels_first(layout)} -> {layout}")


def _channels_first(layout: str) -> str:
    return " ".join(["n", "c" if "c" in layout.split() else "1", *grid_axes(layout)])


def look_like_pictures(samples: Samples, layout: str) -> bool:
    """Whether samples on a grid of two axes are whole numbers, or a few channels within [-1, 1]."""
    if isinstance(samples, ImageDataset):
        if samples.first is None:
            return True
        samples = samples.first
    values = channels_first(samples, layout).values
    return values.dtype.kind != "f" or (
        values.shape[1] in _PICTURE_CHANNELS and not (abs(values[:64]) > 1).any()
    )


def as_pictures(samples: Samples, layout: str | None, channels: int | None = None) -> ImageDataset:
    """Read samples as images: by `layout` if there is one, or else by the number of `channels` to expect."""
    if layout is None:
        return samples if isinstance(samples, ImageDataset) else as_image_dataset(samples, channels)
    letters = dict(zip(grid_axes(layout), "hw", strict=True)) | {"c": "c"}
    axes = "".join(letters[name] for name in layout.split()[1:])
    if isinstance(samples, ImageDataset) and (samples.as_table is None or samples.axes == axes):
        return samples
    table = channels_first(as_table(samples), layout)
    last = table.reshaped(np.moveaxis(table.values, 1, 3), lambda result: np.moveaxis(result, 3, 1))
    return replace(stacked_pictures(last), axes=axes)
