"""One decoded image at its own size and bit depth, and conversions to and from Pillow."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ipmf.errors import InputError
from ipmf.images.files.profiles import differs_from_srgb, is_damaged, to_srgb

MAX_PIXELS = 100_000_000
MAX_CHANNELS = 512
_FLOAT32_LIMIT = 3.4e38  # Marks beyond this all mean float32's limit, which files round in many ways.
FULL_SCALE = {np.dtype(np.uint8): 255, np.dtype(np.uint16): 65535}


@dataclass(frozen=True)
class Metadata:
    """What travels with a picture's pixels."""

    profile: bytes | None = None
    """The ICC colour profile."""
    dpi: tuple[float, float] | None = None
    georeference: tuple[tuple[Any, ...], ...] = ()
    """GeoTIFF's tags, as tifffile writes them."""
    calibration: str | None = None
    """GDAL's items that turn the bands' values into physical ones: their scale, offset and unit."""
    dropped: tuple[str, ...] = ()
    """The names of the original's other metadata, which is not kept."""


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray
    """(height, width, channels), upright, without alpha."""
    alpha: np.ndarray | None = None
    """(height, width, 1), of the pixels' type."""
    notice: str | None = None
    """How the original had to be converted, if at all."""
    no_data: float | None = None
    """The value that marks missing pixels."""
    metadata: Metadata = field(default_factory=Metadata)
    mask: np.ndarray | None = None
    """(height, width), and true where the file's own mask says that pixels are missing."""
    allowed: np.ndarray | None = None
    """(height, width), and false where the user wants no change."""

    @classmethod
    def of(cls, array: np.ndarray, has_alpha: bool = False, notice: str | None = None) -> "Picture":
        """Make a picture from (height, width) or (height, width, channels). Any alpha is the last channel."""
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

    @property
    def opacity(self) -> np.ndarray | None:
        """Alpha, on [0, 1]."""
        if self.alpha is None:
            return None
        return (self.alpha / FULL_SCALE.get(self.alpha.dtype, 1)).clip(0, 1).astype(np.float32)

    def declaring(self, no_data: str | None) -> "Picture":
        """Return the picture with `no_data` as its mark of missing pixels, unless it already has one."""
        return replace(self, no_data=float(no_data)) if no_data and self.no_data is None else self

    def missing(self) -> np.ndarray | None:
        """Return a mask (height, width) of the missing pixels, or None if there are none.

        An 8-bit pixel is missing only if all channels have the mark, which is an ordinary value in just one.
        """
        if self.no_data is None:
            return self.mask
        mark = self.pixels.dtype.type(self.no_data) if self.pixels.dtype.kind == "f" else self.no_data
        marked = np.isnan(self.pixels) if np.isnan(mark) else self.pixels == mark
        if abs(self.no_data) > _FLOAT32_LIMIT:
            marked = np.sign(self.no_data) * self.pixels > _FLOAT32_LIMIT
        found = np.asarray(marked.all(2) if self.pixels.dtype == np.uint8 else marked.any(2))
        found = found if self.mask is None else found | self.mask
        return found if found.any() else None

    def filled(self, blank: float) -> np.ndarray:
        """Return the pixels, filling in each missing one by reflection about the nearest valid pixel."""
        if (missing := self.missing()) is None:
            return self.pixels
        if missing.all():
            return np.full_like(self.pixels, blank)
        from scipy.ndimage import distance_transform_edt

        nearest = distance_transform_edt(missing, return_distances=False, return_indices=True)[:, missing]
        mirrored = (2 * nearest - missing.nonzero()).clip(0, np.array(self.size)[:, None] - 1)
        pixels = self.pixels.copy()
        pixels[missing] = pixels[*np.where(missing[*mirrored], nearest, mirrored)]
        return pixels

    def marked(self, missing: np.ndarray | None, no_data: float) -> "Picture":
        """Write `no_data` into the `missing` pixels, and nudge other pixels off that value, in place."""
        pixels = self.pixels
        if pixels.dtype.kind == "f":
            mark = pixels.dtype.type(no_data)
            pixels[pixels == mark] = np.nextafter(mark, pixels.dtype.type(0.5))
        else:
            pixels[pixels == no_data] = no_data + (-1 if no_data == np.iinfo(pixels.dtype).max else 1)
        if missing is not None:
            pixels[missing] = no_data
        return replace(self, no_data=no_data)

    def with_pixels(self, pixels: np.ndarray) -> "Picture":
        """Make a picture of new `pixels`, with this one's metadata and its alpha converted to their dtype."""
        alpha, opacity, metadata = self.alpha, self.opacity, self.metadata
        if alpha is not None and opacity is not None and alpha.dtype != pixels.dtype:
            scaled = opacity * FULL_SCALE.get(pixels.dtype, 1)
            alpha = (scaled if pixels.dtype.kind == "f" else scaled.round()).astype(pixels.dtype)
        if pixels.shape[2] != self.channels:
            metadata = replace(metadata, profile=None)
        if self.mask is not None:
            pixels[self.mask] = 0
        return Picture(pixels, alpha, metadata=metadata, mask=self.mask)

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


def metadata_of(image: Image.Image) -> Metadata:
    info, exif = image.info, image.getexif()
    dropped = {"EXIF": set(exif) - {ExifTags.Base.Orientation}, "XMP": info.get("xmp")}
    profile = info.get("icc_profile") or None
    if is_damaged(profile):
        profile, dropped["a damaged ICC profile"] = None, True
    if image.mode in ("CMYK", "LAB"):  # These are read as RGB, which their profile does not describe.
        profile = None
    dpi = (float(info["dpi"][0]), float(info["dpi"][1])) if min(info.get("dpi", [0])) > 1 else None
    return Metadata(profile, dpi, dropped=tuple(name for name, held in dropped.items() if held))


def from_pil(image: Image.Image) -> Picture:
    turned, metadata = ImageOps.exif_transpose(image), metadata_of(image)
    if turned.mode.startswith("I") or turned.mode == "F":
        return replace(Picture.of(np.asarray(turned)), metadata=metadata)
    grey = turned.mode in ("1", "L", "LA", "La")
    mode = ("L" if grey else "RGB") + ("A" if turned.has_transparency_data else "")
    kind = {"P": "palette", "PA": "palette"}.get(turned.mode, turned.mode)
    notice = None if grey or turned.mode.startswith("RGB") else f"{kind} read as RGB"
    picture = Picture.of(np.asarray(turned.convert(mode)), mode.endswith("A"), notice)
    if turned.mode == "CMYK" and differs_from_srgb(image.info.get("icc_profile"), 4):
        picture = replace(picture, pixels=to_srgb(np.asarray(turned), image.info["icc_profile"]))
    return replace(picture, metadata=metadata)


def to_pil(picture: Picture) -> Image.Image:
    array = picture.joined()
    if array.ndim == 3 and (array.dtype != np.uint8 or picture.channels not in (1, 3)):
        raise InputError(
            f"A PIL image cannot hold {array.shape[2]} channels of {array.dtype}. Pass an array, or "
            "write files with `ipmf translate`."
        )
    image = Image.fromarray(array)
    info = {"icc_profile": picture.metadata.profile, "dpi": picture.metadata.dpi}
    image.info.update({name: value for name, value in info.items() if value})
    return image
