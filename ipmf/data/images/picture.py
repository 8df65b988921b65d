"""One decoded image at its own size and bit depth, and its way to and from Pillow."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from ipmf.errors import InputError

MAX_PIXELS = 100_000_000
MAX_CHANNELS = 512


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray
    """(height, width, channels), upright, without alpha."""
    alpha: np.ndarray | None = None
    """(height, width, 1), of the pixels' type."""
    notice: str | None = None
    """How the original had to be converted, if at all."""

    @classmethod
    def of(cls, array: np.ndarray, has_alpha: bool = False, notice: str | None = None) -> "Picture":
        """From (height, width) or (height, width, channels), where alpha would come last."""
        array = np.atleast_3d(array)
        if array.dtype == bool:
            array = array * np.uint8(255)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        return cls(array[..., :-1], array[..., -1:], notice) if has_alpha else cls(array, None, notice)

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def channels(self) -> int:
        return self.pixels.shape[2]

    def joined(self) -> np.ndarray:
        """The pixels with alpha last, and with no channel axis if plain grey."""
        array = self.pixels if self.alpha is None else np.concatenate([self.pixels, self.alpha], axis=2)
        return np.ascontiguousarray(array[..., 0] if array.shape[2] == 1 else array)


def check_size(name: str, height: int, width: int, channels: int = 1) -> None:
    if height * width * max(1, channels / 4) > MAX_PIXELS or channels > MAX_CHANNELS:
        raise InputError(
            f"{name} is {width} x {height} with {channels} channel(s), past the limit of {MAX_PIXELS:,} "
            f"pixels (fewer beyond 4 channels) and {MAX_CHANNELS} channels. Cut it into pieces."
        )


def upright(array: np.ndarray, orientation: int) -> np.ndarray:
    """Undo an EXIF orientation. Values outside 1 to 8 mean none."""
    turns = {3: 2, 4: 2, 5: 1, 6: -1, 7: -1, 8: 1}.get(orientation, 0)
    return np.rot90(np.fliplr(array) if orientation in (2, 4, 5, 7) else array, turns)


def from_pil(image: Image.Image) -> Picture:
    turned = ImageOps.exif_transpose(image)
    if turned.mode.startswith("I") or turned.mode == "F":
        return Picture.of(np.asarray(turned))
    grey = turned.mode in ("1", "L", "LA", "La")
    mode = ("L" if grey else "RGB") + ("A" if turned.has_transparency_data else "")
    kind = {"P": "palette", "PA": "palette"}.get(turned.mode, turned.mode)
    notice = None if grey or turned.mode.startswith("RGB") else f"{kind} read as RGB"
    return Picture.of(np.asarray(turned.convert(mode)), mode.endswith("A"), notice)


def to_pil(picture: Picture) -> Image.Image:
    array = picture.joined()
    if array.ndim == 3 and (array.dtype != np.uint8 or picture.channels not in (1, 3)):
        raise InputError(
            f"A PIL image cannot hold {array.shape[2]} channels of {array.dtype}. Pass an array, or "
            "write files with `ipmf translate`."
        )
    return Image.fromarray(array)
