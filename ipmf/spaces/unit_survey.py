"""Chooses each side's units from its training pictures, so that no extreme value sets a range."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ipmf.data.images.picture import FULL_SCALE, Picture
from ipmf.data.samples import ImageDataset
from ipmf.errors import InputError
from ipmf.spaces.extremes import bulk
from ipmf.spaces.units import Units, check_finite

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


@dataclass
class UnitSurvey:
    """Gathers the pixel types and values of one side's pictures, to choose its units."""

    types: Counter[np.dtype] = field(default_factory=Counter)
    no_data: Counter[str] = field(default_factory=Counter)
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
        self.no_data.update([] if picture.no_data is None else [str(picture.no_data)])

    def conclude(self, dataset: ImageDataset) -> tuple[Units, list[str], dict[int, str]]:
        """Return the units, notices, and the error of each picture that does not fit the units, by index."""
        ((dtype, _),) = self.types.most_common(1)
        units = Units(
            dtype.name, 0.0, 1.0, no_data=max(self.no_data, key=self.no_data.__getitem__, default=None)
        )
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
        typical, reach, faults = _on_range(units, low, high), _FURTHEST_BACKGROUND * (high - low), {}
        far = [index for index, (least, most) in extremes.items() if least < low or most > high]
        near, everywhere = (low - reach, high + reach), 2 * len(far) > len(extremes)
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
    reach = _ODD_PICTURE * (high - low) if high > low else np.inf
    return float(lows[lows >= low - reach].min()), float(highs[highs <= high + reach].max())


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
        return replace(
            own, black=black, white=white, measured=first.measured or second.measured, bounds=(low, high)
        )

    return shared(first), shared(second)
