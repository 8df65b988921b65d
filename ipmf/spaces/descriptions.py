"""Puts a space into words, and says what it does to an input that its owner might not expect."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ipmf.data.images.picture import Picture
from ipmf.data.samples import ImageDataset, Table, listed
from ipmf.data.tables.sparse import SparseRows
from ipmf.spaces.base import Encoded, Space
from ipmf.spaces.column_summary import without_gaps
from ipmf.spaces.columns import sampled
from ipmf.spaces.fields import FieldSpace
from ipmf.spaces.images import ImageSpace, is_narrowed
from ipmf.spaces.photos import PhotoSpace
from ipmf.spaces.vectors import VectorSpace, typical_spread

_MOST_NAMED, _MOST_LISTED = 6, 16
_FIELDS = ("signals", "fields", "volumes")
# Rows are on another scale if their spread differs from the side's by a factor over _OTHER_SCALE.
# Spreads are compared only if there are at least _FEWEST_COMPARED rows.
_OTHER_SCALE, _FEWEST_COMPARED = 20, 16


def describe(space: Space) -> str:
    if isinstance(space, PhotoSpace):
        how = f"at their own scale up to a shorter side of {space.working_size} px"
        return f"photos {how}, learnt from {_describe_images(space)}"
    if isinstance(space, ImageSpace):
        return _describe_images(space)
    assert isinstance(space, VectorSpace)
    values = ", values between {:g} and {:g}".format(*space.range) if space.range else ""
    if isinstance(space, FieldSpace):
        kind, grid = _FIELDS[len(space.shape) - 2], " x ".join(map(str, space.shape[1:]))
        return f"{kind} of {grid}, {space.shape[0]} channel(s){values}{', from noise' * space.from_noise}"
    count = len(space.choices.categories)
    values += f", and {count} {'category' if count == 1 else 'categories'}" if count else ""
    return f"vectors of shape {space.number_shape}{values}{', from noise' * space.from_noise}"


def describe_columns(space: Space, others: Sequence[str]) -> list[str]:
    """Say what each column of a table was taken for, a line for each kind. `others` are copied too."""
    if not isinstance(space, VectorSpace) or space.on_grid:
        return []
    kinds, names = defaultdict[str, list[object]](list), space.columns or range(len(space.offset))
    for column, name in enumerate(names):
        first, second = (side.describe(column) for side in space.bounds) if space.bounds else ([], [])
        facts = [fact for fact in first if fact in second] + ["some missing"] * (column in space.choices.gaps)
        facts = ["constant"] if "constant" in facts else facts
        kinds["Numbers" + f" ({', '.join(facts)})" * bool(facts)].append(name)
    for name, levels in space.choices.categories.items():
        kinds["Booleans" if {*levels} <= {"True", "False", ""} else "Categories"].append(name)
    kinds["Copied"] = [*dict.fromkeys([*space.aside, *others])]
    is_plain = not space.columns and [*kinds] == ["Numbers", "Copied"]
    return [
        f"{kind}: {listed(found, _MOST_LISTED)}" for kind, found in kinds.items() if found and not is_plain
    ]


def _describe_images(space: ImageSpace) -> str:
    channels, (source, target) = (
        " to ".join(map(str, dict.fromkeys(space.channels))),
        map(space.units_of, (0, 1)),
    )
    if space.from_noise:
        values = f"{target.describe()}, from noise"
    elif (
        source.measured or target.measured or source.white != target.white or not source.is_typed_like(target)
    ):
        values = ", and ".join(dict.fromkeys(each.describe() for each in (source, target)))
    else:
        values = f"full range (as floats, {source.black:g} to {source.white:g})"
    kind = "randomly mirrored " * space.flip + ("crops" if space.crop else "images")
    return f"{kind} of {space.shape[2]} x {space.shape[1]} px, {channels} channel(s), {values}"


def describe_noise(space: Space, epsilon: float) -> str | None:
    """Describe the reference process, unless it is white."""
    if not (isinstance(space, VectorSpace) and space.scales):
        return None
    if space.scales.is_shared:
        return f"{epsilon:g} of the mean variance of the columns' logarithms"
    columns = zip(space.names[:_MOST_NAMED], space.scales.spreads, space.scales.knees, strict=False)
    shown = ", ".join(
        f"{spread * epsilon**0.5:.2g} for {'the logarithm of ' * bool(knee)}{name}"
        for name, spread, knee in columns
    )
    share = (
        f"{epsilon:g} of each {'channel' if space.on_grid else 'column'}'s own variance"
        if space.range
        else "one for each column"
    )
    return f"{share}; as standard deviations, {shown}" + ", and so on" * (len(space.offset) > _MOST_NAMED)


def notices_of(space: Space, batch: Encoded) -> list[str]:
    """List the notices for a batch. Each picture has its own, and a table's all come with its first batch."""
    samples, side = batch.samples, batch.side
    if isinstance(space, ImageSpace) and isinstance(samples, ImageDataset):
        pictures = zip(batch.indices, batch.originals, strict=True)
        return [
            each for index, picture in pictures for each in _conversions(space, picture, side, samples, index)
        ]
    assert isinstance(space, VectorSpace) and isinstance(samples, Table)
    if batch.indices[0]:
        return []
    if not space.on_grid:
        return doubts(space, samples, side)
    narrow, wide = sorted([space.spreads[side], float(batch.states.square().mean().sqrt())])
    is_off = 0 < _OTHER_SCALE * narrow < wide and not (space.from_noise and side == 0)
    return [f"{samples.name} may be on another scale than the model's {describe(space)}"] * is_off


def doubts(space: VectorSpace, table: Table, side: int) -> list[str]:
    """Warn of rows that are on another scale than the training rows of that side, or far outside them."""
    if not space.range or (space.from_noise and side == 0):
        return []
    (low, high), rows = space.range, sampled(table)[:, : len(space.offset)]
    least, most = 2 * low - high, 2 * high - low
    compared = space.spreads and len(rows) >= _FEWEST_COMPARED
    narrow, wide = (
        sorted([space.spreads[side], typical_spread(*without_gaps([rows]))]) if compared else (0, 0)
    )
    if ((rows < least) | (rows > most)).any(1).mean() > 0.5 or 0 < _OTHER_SCALE * narrow < wide:
        return [f"{table.name} may be on another scale than the model's {describe(space)}"]
    values = table.values
    values = values.matrix.data if isinstance(values, SparseRows) else values[:, : space.number_shape[0]]
    ends = (extreme.reduce(values, None) for extreme in (np.fmin, np.fmax) if values.size)
    far = [value for value in ends if value < least or value > most]
    return [f"{table.name} holds {value:.10g}, far outside the model's {describe(space)}" for value in far]


def _conversions(
    space: ImageSpace, picture: Picture, side: int, dataset: ImageDataset, index: int
) -> list[str]:
    found = [picture.notice] if picture.notice else []
    found += space.units_of(side).notices(picture, dataset.describe(index))
    if picture.alpha is not None:
        found.append("colour translated over white, and alpha kept")
    if picture.channels != space.channels[side]:
        found.append(f"{picture.channels} channel(s) shown to the model as {space.channels[side]}")
    if not space.crop and picture.size != space.shape[1:]:
        how = "given its own detail back" if space.restores_detail(picture.size) else "resized back"
        found.append(f"translated at {space.shape[2]} x {space.shape[1]} and {how}")
    channels = space.result_channels(picture, side)
    if picture.metadata.profile and channels != picture.channels:
        found.append("ICC profile not copied, since the channels change")
    units, dtype = space.units_of(side).towards(space.units_of(1 - side), 1, picture.pixels.dtype)
    if dataset.as_pil and is_narrowed(picture, channels, dtype):
        found.append(f"{units.describe()} returned in 8 bits, which is all that PIL holds; pass an array")
    if isinstance(space, PhotoSpace) and min(picture.size) > space.working_size:
        found.append(
            f"translated with a shorter side of {space.working_size} px, and given its own detail back"
        )
    return found
