"""What one side's pixel values mean (their type, range and no-data mark), and how that is estimated."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from ipmf.data.ranges import bulk
from ipmf.errors import InputError
from ipmf.images.dataset import ImageDataset
from ipmf.images.files.picture import FULL_SCALE, Picture

# The most values of a picture that may be clipped: this share or this count, whichever is more.
_MOST_CLIPPED, _FEW = 0.01, 4
# Each usual (black, white) range, and the share of it that the values must span for it to be chosen.
_USUAL_RANGES = {(0.0, 1.0): 1 / 16, (-1.0, 1.0): 1 / 16, (0.0, 255.0): 1 / 8}
# 16-bit pixels keep their full range if they span over this share of it, which a 14-bit sensor cannot.
_USED_OF_16_BITS = 1 / 4
_MOST_SAMPLED, _SAMPLED_VALUES = 2048, 256
# Distances, in spans of the other values: the gap that cuts off a value, the distance that puts a picture
# on another scale, and the furthest that a background may lie.
_GAP, _ODD_PICTURE, _FURTHEST_BACKGROUND = 3, 10, 30
_MOST_CODES = 3  # Far values in most pictures are signal, unless at most this many are distinct.
_MOST_SHARED = 4  # Two sides share a range only if it is at most this many times as wide as each one's own.


@dataclass(frozen=True)
class Units:
    type: str
    """The name of the pixels' NumPy dtype."""
    black: float
    white: float
    """Black and white are the values that map to -1 and 1, unless pixels span their type's full range."""
    measured: bool = False
    """Whether the range was measured from the data. If so, it applies to 16-bit pixels too."""
    bounds: tuple[float, float] | None = (0.0, 1.0)
    """The limits that results are clipped to, as fractions of the range, which both sides may share."""
    no_data: str | None = None
    """The value that marks missing pixels. It is stored as text, since it may be NaN."""
    calibration: str | None = None
    """The scale, offset and unit of each band, if the side's files state them."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "bounds", self.bounds and tuple(self.bounds))  # A model file gives a list.

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.type)

    def spans_type(self, dtype: np.dtype) -> bool:
        return dtype == np.uint8 or (dtype == np.uint16 and not self.measured)

    def limits(self, dtype: np.dtype) -> tuple[float, float]:
        """The values of black and white for pixels of `dtype`."""
        return (0, FULL_SCALE[dtype]) if self.spans_type(dtype) else (self.black, self.white)

    def is_typed_like(self, other: "Units") -> bool:
        return self.dtype == other.dtype or self.dtype.kind == other.dtype.kind == "f"

    def describe(self) -> str:
        return "{} from {:g} to {:g}".format(self.type, *self.limits(self.dtype))

    # From a picture.

    def encode(self, picture: Picture, name: str) -> Tensor:
        """Scale pixels to [-1, 1] as (h, w, c), filling in missing ones and clipping outliers."""
        self.check_calibration(picture.metadata.calibration, name)
        picture = picture.declaring(self.no_data)
        black, white = self.limits(picture.pixels.dtype)
        values = picture.filled(black)
        outliers = self._outliers(values, name)
        pixels = torch.from_numpy(values.astype(np.float32)).sub_(black).mul_(2 / (white - black)).sub_(1)
        return pixels if outliers is None else pixels.where(torch.from_numpy(~outliers), pixels.sign())

    def check_calibration(self, calibration: str | None, name: str) -> None:
        if self.calibration and calibration not in (None, self.calibration):
            raise InputError(
                f"{name} has another scale, offset or unit than the other pictures of its side, which have "
                f"{self.calibration}. Convert it to theirs."
            )

    def notices(self, picture: Picture, name: str) -> list[str]:
        """Warn of values that `encode` clips or that suggest another scale. Raises where `encode` would."""
        if picture.pixels.dtype == np.uint8:
            return []
        picture = picture.declaring(self.no_data)
        black, white = self.limits(picture.pixels.dtype)
        values, span = picture.filled(black), white - black
        if (outliers := self._outliers(values, name)) is not None:
            return [f"{outliers.sum()} outlier(s) clipped: {self.furthest(values, name)}"]
        low, high = float(values.min()), float(values.max())
        outside = not self.measured and (low < black - span / 50 or high > white + span / 50)
        dark = not self.measured and white > 2 and high < black + span / 16
        expects_wider = black + span * (self.bounds or [0])[0] < -0.5 or white > 2
        on_unit_range = low >= 0 and high <= 1 and expects_wider
        if low < high and self.bounds and (outside or dark or on_unit_range):
            return [
                f"pixels may be on another scale: the model takes {values.dtype} from {black:g} to {white:g}"
            ]
        return []

    def furthest(self, values: np.ndarray, name: str) -> str:
        """Describe the value furthest from the middle of the range, and its position."""
        place = np.unravel_index(np.abs(values - (self.black + self.white) / 2).argmax(), values.shape)
        return f"{name} holds {values[place]:.7g} at row {place[0]}, column {place[1]}"

    def _outliers(self, values: np.ndarray, name: str) -> np.ndarray | None:
        """Mask the values over half a range outside the range. Return None if none are; raise if many are."""
        if self.spans_type(values.dtype):
            return None
        check_finite(values, name)
        margin = (self.white - self.black) / 2
        outliers = (values < self.black - margin) | (values > self.white + margin)
        if not (self.bounds and outliers.any()):
            return None
        if outliers.sum() > max(_FEW, _MOST_CLIPPED * values.size):
            raise InputError(
                f"{self.furthest(values, name)}, and {outliers.mean():.0%} of its values lie far outside: "
                f"the model takes {values.dtype} pixels from {self.black:g} to {self.white:g}. Rescale it. "
                "If that value marks missing data, declare it in the tag GDAL_NODATA or the setting no_data."
            )
        return outliers

    # To a picture.

    def towards(self, end: "Units", share: float, given: np.dtype) -> tuple["Units", np.dtype]:
        """Return the units and dtype of a result that has come `share` of the way to `end`.

        `given` is the input's dtype. If the two sides' units differ, their ranges are interpolated.
        """
        dtype = end._result_type(self, given)
        if share == 1:
            return end, dtype
        if dtype == given and self.limits(given) == end.limits(dtype):
            return replace(self, bounds=self.bounds and (0.0, 1.0)), dtype
        ends = zip(self.limits(given), end.limits(dtype), strict=True)
        black, white = (a + share * (b - a) for a, b in ends)
        return Units("float32", black, white, measured=True), np.dtype(np.float32)

    def _result_type(self, origin: "Units", given: np.dtype) -> np.dtype:
        """Choose a result's dtype: this side's own, or the input's (`given`) if the sides have one type."""
        one_scale = not (self.measured or origin.measured) and self.white == origin.white
        if self.is_typed_like(origin) and (one_scale or given == np.uint8) and self.bounds:
            return given
        as_numbers = self.dtype.kind == "f" or (self.measured and self.is_typed_like(origin))
        if given.kind == "f" and as_numbers:
            return given if given.itemsize > 2 else np.promote_types(given, self.dtype)  # float16 overflows.
        return self.dtype

    def scaled(self, state: Tensor, dtype: np.dtype, clip: bool = True) -> Tensor:
        black, white = self.limits(dtype)
        unit = state.div(2).add_(0.5)
        return (unit.clamp_(*self.bounds) if clip and self.bounds else unit).mul_(white - black).add_(black)

    def decode(self, state: Tensor, dtype: np.dtype, clip: bool, arrived: bool) -> np.ndarray:
        """Convert a state on [-1, 1] to pixels of `dtype`.

        Without `clip`, the pixels are floats, and are clipped only if the state has `arrived`.
        """
        pixels = self.scaled(state, dtype, clip or arrived)
        if dtype.kind == "f" or not clip:
            return pixels.numpy().astype(dtype if dtype.kind == "f" else np.float32, copy=False)
        whole = pixels.round_().numpy().astype(np.promote_types(dtype, np.float32), copy=False)
        return whole.clip(np.iinfo(dtype).min, np.iinfo(dtype).max, out=whole).astype(dtype)

    def no_data_in(self, dtype: np.dtype, given: float) -> float:
        """Choose the no-data value for a result of `dtype`.

        Prefer this side's own, then the input's (`given`) unless it is a valid pixel value here, and then NaN
        or the least integer of the type.
        """
        black, white = self.limits(dtype)
        marks = [float(self.no_data)] if self.no_data else []
        for value in marks + [given] * (not black < given < white):
            if dtype.kind == "f":
                return value
            if value.is_integer() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
                return value
        return np.nan if dtype.kind == "f" else float(np.iinfo(dtype).min)

    def continued(self, found: "Units") -> "Units":
        """Choose the units for further training: these if they suit the new data, else its `found` ones."""
        kept = self if self.is_typed_like(found) and self.measured == found.measured else found
        return replace(kept, no_data=found.no_data or kept.no_data, calibration=found.calibration)


NOISE = Units("float32", -1.0, 1.0, measured=True, bounds=None)
"""The units of standard normal noise, which encoding leaves unchanged."""


def check_finite(values: np.ndarray, name: str) -> None:
    if not np.isfinite(values).all():
        row, column, _ = np.argwhere(~np.isfinite(values))[0]
        raise InputError(
            f"{name} holds NaN or infinite pixels, first at row {row}, column {column}. Fill them in, remove "
            "the image, or declare them in the TIFF's GDAL_NODATA tag or in the setting no_data."
        )


@dataclass
class UnitStatistics:
    """Gathers the pixel types and values of one side's pictures, to choose its units."""

    types: Counter[np.dtype] = field(default_factory=Counter)
    no_data: Counter[str] = field(default_factory=Counter)
    calibrations: dict[int, str] = field(default_factory=dict)
    extremes: dict[np.dtype, dict[int, tuple[float, float]]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    """The least and the greatest value of each picture, by dtype and then by index."""
    sampled: dict[np.dtype, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))

    def add(self, index: int, picture: Picture, name: str) -> None:
        dtype = picture.pixels.dtype
        if dtype != np.uint8:
            values = picture.filled(0)
            check_finite(values, name)
            self.extremes[dtype][index] = float(values.min()), float(values.max())
            if len(self.sampled[dtype]) < _MOST_SAMPLED:
                self.sampled[dtype].append(values.flat[:: values.size // _SAMPLED_VALUES | 1])
        self.types[dtype] += 1
        self.calibrations |= {index: picture.metadata.calibration} if picture.metadata.calibration else {}
        self.no_data.update([] if picture.no_data is None else [str(picture.no_data)])

    def conclude(self, dataset: ImageDataset) -> tuple[Units, list[str], dict[int, str]]:
        """Return the units, notices, and the error of each picture that does not fit the units, by index."""
        units, notices, faults = self._range(dataset)
        units = replace(units, calibration=statistics.mode(self.calibrations.values() or [None]))
        for index, calibration in self.calibrations.items():
            try:
                units.check_calibration(calibration, dataset.describe(index))
            except InputError as error:
                faults[index] = str(error)
        return units, notices, faults

    def _range(self, dataset: ImageDataset) -> tuple[Units, list[str], dict[int, str]]:
        ((dtype, _),) = self.types.most_common(1)
        no_data = max(self.no_data, key=self.no_data.__getitem__, default=None)
        units = Units(dtype.name, 0.0, 1.0, no_data=no_data)
        # 16-bit pictures that are mixed with 8-bit or float ones are taken to span their type's full range.
        numbers = all(each != np.uint8 and each.kind != "f" for each in self.types)
        types = [each for each in self.extremes if numbers or each not in FULL_SCALE]
        notices = [f"{dataset.name} mixes {', '.join(map(str, self.types))} pixels"] * (len(self.types) > 1)
        if not types:
            return units, notices, {}
        extremes = {index: pair for each in types for index, pair in self.extremes[each].items()}
        ends = np.array([*extremes.values()])
        usual = _on_range(units, float(ends.min()), float(ends.max()))
        if not (usual.measured or usual.spans_type(dtype)):
            return usual, notices, {}
        low, high = _typical(ends, [x for each in types for x in self.sampled[each]])
        typical, margin, faults = _on_range(units, low, high), _FURTHEST_BACKGROUND * (high - low), {}
        far = [index for index, (least, most) in extremes.items() if least < low or most > high]
        near, everywhere = (low - margin, high + margin), 2 * len(far) > len(extremes)
        for index in far:
            picture, name, (least, most) = dataset.load(index), dataset.describe(index), extremes[index]
            try:
                notices += [each for each in typical.notices(picture, name) if name in each]
            except InputError as error:
                at_limit = _at_limit(picture.pixels.dtype, least, most) and not everywhere
                if at_limit or ((least < near[0] or most > near[1]) and dtype != np.uint16):
                    faults[index] = str(error)
                elif least < low or most > high:  # Common, and not so far: a background, such as air.
                    low, high = min(low, least), max(high, most)
                    notices.append(
                        f"{typical.furthest(picture.filled(0), name)}, which stretches the range of its "
                        "side. If that value marks missing data, declare it in the setting no_data"
                    )
        return _on_range(units, low, high), notices, faults


def _typical(extremes: np.ndarray, sampled: list[np.ndarray]) -> tuple[float, float]:
    """Return the range of the values, ignoring those beyond a gap and the few pictures on another scale."""
    inside = extremes.clip(*bulk(np.concatenate([extremes.ravel(), *sampled]), _GAP))
    for end, beyond in enumerate((inside != extremes).T):
        if beyond.mean() > 0.5 and len(np.unique(extremes[beyond, end])) > _MOST_CODES:  # Such as stars.
            inside[:, end] = extremes[:, end].clip(*bulk(extremes[:, end], _ODD_PICTURE))
    lows, highs = inside.T
    low, high = np.quantile(lows, 0.1, method="higher"), np.quantile(highs, 0.9, method="lower")
    margin = _ODD_PICTURE * (high - low) if high > low else np.inf
    return float(lows[lows >= low - margin].min()), float(highs[highs <= high + margin].max())


def _at_limit(dtype: np.dtype, least: float, most: float) -> bool:
    return dtype.kind != "f" and (most == np.iinfo(dtype).max or 0 > least == np.iinfo(dtype).min)


def _on_range(units: Units, low: float, high: float) -> Units:
    """Give `units` a usual range if the values fit it and span enough of it, or else their own range."""
    if units.dtype == np.uint16:
        if low == high or high - low > _USED_OF_16_BITS * FULL_SCALE[units.dtype]:
            return units
    else:
        for (black, white), used in _USUAL_RANGES.items():
            slack = (white - black) / 100
            fits = black - slack <= low and high <= white + slack
            if fits and (high - low > used * (white - black) or (low == high and white == 1)):
                return replace(units, black=black, white=white)
    return replace(units, black=low, white=high if high > low else low + 1, measured=True)


def reconciled(sides: Sequence[Units]) -> tuple[Units, Units]:
    """Put sides of one type and similar ranges on one scale, so that a value is the same state on both."""
    first, second = sides
    black, white = min(first.black, second.black), max(first.white, second.white)
    narrow = any(_MOST_SHARED * (each.white - each.black) < white - black for each in sides)
    if narrow or not first.is_typed_like(second) or any(each.spans_type(each.dtype) for each in sides):
        return first, second

    def shared(own: Units) -> Units:
        low, high = ((value - black) / (white - black) for value in (own.black, own.white))
        measured = first.measured or second.measured
        return replace(own, black=black, white=white, measured=measured, bounds=(low, high))

    return shared(first), shared(second)
