"""Puts a space into words, and says what it does to an input that its owner might not expect."""

from ipmf.data.images.picture import Picture
from ipmf.data.samples import ImageDataset, Table
from ipmf.spaces.base import Encoded, Space
from ipmf.spaces.columns import sampled
from ipmf.spaces.images import ImageSpace, is_narrowed
from ipmf.spaces.photos import PhotoSpace
from ipmf.spaces.vectors import VectorSpace, typical_spread

_MOST_NAMED = 6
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
    values = ", values from {:.4g} to {:.4g}".format(*space.range) if space.range else ""
    return f"vectors of shape {space.shape}{values}{', from noise' * space.from_noise}"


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
    columns = zip(space.names[:_MOST_NAMED], space.scales.spreads, space.scales.knees, strict=False)
    shown = ", ".join(
        f"{spread * epsilon**0.5:.2g} for {'the logarithm of ' * bool(knee)}{name}"
        for name, spread, knee in columns
    )
    share = f"{epsilon:g} of each column's own variance" if space.range else "one for each column"
    return f"{share}; as standard deviations, {shown}" + ", and so on" * (len(space.names) > _MOST_NAMED)


def notices_of(space: Space, batch: Encoded) -> list[str]:
    """List the notices for a batch. Each picture has its own, and a table's all come with its first batch."""
    samples, side = batch.samples, batch.side
    if isinstance(space, ImageSpace) and isinstance(samples, ImageDataset):
        pictures = zip(batch.indices, batch.originals, strict=True)
        return [
            each for index, picture in pictures for each in _conversions(space, picture, side, samples, index)
        ]
    assert isinstance(space, VectorSpace) and isinstance(samples, Table)
    return [] if batch.indices[0] else doubts(space, samples, side)


def doubts(space: VectorSpace, table: Table, side: int) -> list[str]:
    """Warn of rows that are on another scale than the training rows of that side, or far outside them."""
    if not space.range or (space.from_noise and side == 0):
        return []
    (low, high), rows = space.range, sampled(table)
    least, most = 2 * low - high, 2 * high - low
    compared = space.spreads and len(rows) >= _FEWEST_COMPARED
    narrow, wide = sorted([space.spreads[side], typical_spread(rows)]) if compared else (0, 0)
    if ((rows < least) | (rows > most)).any(1).mean() > 0.5 or 0 < _OTHER_SCALE * narrow < wide:
        return [f"{table.name} may be on another scale than the model's {describe(space)}"]
    far = [value for value in (table.values.min(), table.values.max()) if not least <= value <= most]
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
