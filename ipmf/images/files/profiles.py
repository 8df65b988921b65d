"""Converts colours between a picture's ICC profile and sRGB, in which models see every picture."""

from functools import lru_cache
from typing import Any

import numpy as np

from ipmf.errors import InputError

_SPACES = {1: "gray", 3: "rgb", 4: "cmyk"}
_SIGNATURES = {1: b"GRAY", 3: b"RGB ", 4: b"CMYK"}  # What bytes 16 to 20 of a profile hold.


@lru_cache(16)
def differs_from_srgb(profile: bytes | None, channels: int) -> bool:
    """Whether a profile is for so many channels, and shows some colour unlike sRGB does."""
    if not profile or profile[16:20] != _SIGNATURES.get(channels):
        return False
    colours = np.random.default_rng(0).random((1, 64, channels), np.float32)
    shown = to_srgb(colours, profile)
    return channels == 4 or bool(abs(shown - colours).max() > 2 / 255)


def is_damaged(profile: bytes | None) -> bool:
    try:
        for channels in _SIGNATURES:
            differs_from_srgb(profile, channels)
    except InputError:
        return True
    return False


def to_srgb(pixels: np.ndarray, profile: bytes) -> np.ndarray:
    """Convert pixels (h, w, c) at full scale. CMYK becomes RGB, and colours that sRGB lacks are clipped."""
    channels = pixels.shape[2]
    rgb = _converted(pixels, profile, _srgb(), _SPACES[channels], "rgb")
    return rgb[..., 1:2] if channels == 1 else rgb


def from_srgb(pixels: np.ndarray, profile: bytes) -> np.ndarray:
    """Undo `to_srgb`, for grey or RGB."""
    rgb = np.broadcast_to(pixels, (*pixels.shape[:2], 3))
    return _converted(rgb, _srgb(), profile, "rgb", _SPACES[pixels.shape[2]])


def _srgb() -> bytes:
    import imagecodecs

    return imagecodecs.cms_profile("srgb")


def _converted(
    pixels: np.ndarray, profile: bytes, wanted: bytes, space: str, wanted_space: str
) -> np.ndarray:
    import imagecodecs

    stored = np.ascontiguousarray(pixels[..., 0] if space == "gray" else pixels)
    spaces: dict[str, Any] = {"colorspace": space, "outcolorspace": wanted_space}
    try:
        found = imagecodecs.cms_transform(
            stored, profile, wanted, intent=imagecodecs.CMS.INTENT.RELATIVE_COLORIMETRIC, **spaces
        )
    except imagecodecs.CmsError as error:
        raise InputError(
            f"A picture's ICC profile cannot be applied ({error}). Convert it to sRGB."
        ) from error
    return np.atleast_3d(found.clip(0, 1) if found.dtype.kind == "f" else found)
