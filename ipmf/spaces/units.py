"""What the pixel values of one side mean: their type, their range, and the mark of missing data."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ipmf.data.images.picture import FULL_SCALE, Picture
from ipmf.errors import InputError

# The most values of a picture that may be clipped: this share or this count, whichever is more.
_MOST_CLIPPED, _FEW = 0.01, 4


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
        """Scale pixels to [-1, 1] as (h, w, c), filling in missing ones and clipping absurd ones."""
        picture = picture.declaring(self.no_data)
        black, white = self.limits(picture.pixels.dtype)
        values = picture.filled(black)
        absurd = self._absurd(values, name)
        pixels = torch.from_numpy(values.astype(np.float32)).sub_(black).mul_(2 / (white - black)).sub_(1)
        return pixels if absurd is None else pixels.where(torch.from_numpy(~absurd), pixels.sign())

    def notices(self, picture: Picture, name: str) -> list[str]:
        """Warn of values that `encode` clips or that suggest another scale. Raises where `encode` would."""
        if picture.pixels.dtype == np.uint8:
            return []
        picture = picture.declaring(self.no_data)
        black, white = self.limits(picture.pixels.dtype)
        values, span = picture.filled(black), white - black
        if (absurd := self._absurd(values, name)) is not None:
            return [f"{absurd.sum()} absurd value(s) clipped: {self.furthest(values, name)}"]
        low, high = float(values.min()), float(values.max())
        outside = not self.measured and (low < black - span / 50 or high > white + span / 50)
        dark = not self.measured and white > 2 and high < black + span / 16
        on_unit_range = (
            low >= 0 and high <= 1 and (black + span * (self.bounds or [0])[0] < -0.5 or white > 2)
        )
        if low < high and self.bounds and (outside or dark or on_unit_range):
            return [
                f"pixels may be on another scale: the model takes {values.dtype} from {black:g} to {white:g}"
            ]
        return []

    def furthest(self, values: np.ndarray, name: str) -> str:
        """Describe the value furthest from the middle of the range, and its position."""
        place = np.unravel_index(np.abs(values - (self.black + self.white) / 2).argmax(), values.shape)
        return f"{name} holds {values[place]:.7g} at row {place[0]}, column {place[1]}"

    def _absurd(self, values: np.ndarray, name: str) -> np.ndarray | None:
        """Mask the values over half a range outside the range. Return None if none are; raise if many are."""
        if self.spans_type(values.dtype):
            return None
        check_finite(values, name)
        margin = (self.white - self.black) / 2
        absurd = (values < self.black - margin) | (values > self.white + margin)
        if not (self.bounds and absurd.any()):
            return None
        if absurd.sum() > max(_FEW, _MOST_CLIPPED * values.size):
            raise InputError(
                f"{self.furthest(values, name)}, and {absurd.mean():.0%} of its values lie far outside: the "
                f"model takes {values.dtype} pixels from {self.black:g} to {self.white:g}. Rescale it. If "
                "that value marks missing data, declare it in the tag GDAL_NODATA or the setting no_data."
            )
        return absurd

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
            if dtype.kind == "f" or (
                value.is_integer() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
            ):
                return value
        return np.nan if dtype.kind == "f" else float(np.iinfo(dtype).min)

    def continued(self, found: "Units") -> "Units":
        """Choose the units for further training: these if they suit the new data, else its `found` ones."""
        kept = self if self.is_typed_like(found) and self.measured == found.measured else found
        return replace(kept, no_data=found.no_data or kept.no_data)


NOISE = Units("float32", -1.0, 1.0, measured=True, bounds=None)
"""The units of standard normal noise, which encoding leaves unchanged."""


def check_finite(values: np.ndarray, name: str) -> None:
    if not np.isfinite(values).all():
        row, column, _ = np.argwhere(~np.isfinite(values))[0]
        raise InputError(
            f"{name} holds NaN or infinite pixels, first at row {row}, column {column}. Fill them in, remove "
            "the image, or declare them in the TIFF's GDAL_NODATA tag or in the setting no_data."
        )
