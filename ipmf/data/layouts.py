"""What the axes of an array mean. A layout names them in einops' notation, such as "n c l".

The first axis counts samples and `c` is the channels. Up to three others make a grid: the time of a signal,
or the sides of a picture or a volume. "n d" and "n ..." are vectors, whose numbers have no neighbours.
"""

from collections.abc import Sequence

import numpy as np
from einops import rearrange

from ipmf.data.samples import Samples, Table
from ipmf.errors import InputError

MOST_AXES = 3


def grid_axes(layout: str) -> list[str]:
    """Check a layout, and return the names of its grid's axes. Vectors have none."""
    names = layout.split()
    if len(names) == 2 and names[0].isidentifier() and names[1] in ("d", "..."):
        return []
    grid = [name for name in names[1:] if name != "c"]
    are_names = all(map(str.isidentifier, names)) and len({*names}) == len(names) > 1
    if not are_names or names[0] != "n" or len(grid) > MOST_AXES:
        raise InputError(
            f"layout {layout!r} must name each axis once: first n for the samples, then c for any channels "
            'and up to three others. Examples: "n c l", "n h w c", "n c d h w", and "n d" for vectors.'
        )
    return grid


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


def as_tables(sides: Sequence[Samples], layout: str | None) -> list[Table]:
    """Return each side as an array, after checking it against any `layout`."""
    tables = [*map(as_table, sides)]
    for table in tables if layout else ():
        check_axes(table, str(layout))
    return tables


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


def holds_images(values: np.ndarray) -> bool:
    """Whether an array is a batch of images: four axes, or three with height and width of at least 8."""
    return values.ndim == 4 or (values.ndim == 3 and min(values.shape[1:]) >= 8)
