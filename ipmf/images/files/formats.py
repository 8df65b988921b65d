"""Finding, decoding and encoding image files, at their full bit depth.

Pillow cuts 16-bit colour to 8 bits, so PNG pixels go through libpng and TIFF through tifffile.
"""

import io
import math
import os
import struct
import threading
import warnings
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from ipmf.errors import InputError
from ipmf.images.files.picture import Picture, check_size, from_pil, metadata_of, to_pil, upright
from ipmf.images.files.tiff import encode_tiff, read_tiff

FORMATS = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".jpe": "JPEG",
    ".jfif": "JPEG",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".webp": "WEBP",
    ".bmp": "BMP",
}
_FOREIGN_SUFFIXES = (".gif", ".heic", ".heif", ".avif", ".jxl", ".jp2", ".exr", ".ppm", ".pgm", ".dng")
_LONGEST_SIDES = {"JPEG": 65500, "WEBP": 16383, "PNG": 1_000_000}  # The last is libpng's.
_PNG_HEADER = 33  # Bytes of the signature and the first chunk.
_FILTERING = threading.Lock()  # The filters of warnings are shared by all threads.
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def is_image(path: Path) -> bool:
    """Whether the suffix is an image's. Unsupported formats count, so that they are reported, not skipped."""
    return path.suffix.lower() in (*FORMATS, *_FOREIGN_SUFFIXES)


def find_images(folder: Path) -> list[Path]:
    """List every image below `folder` in a fixed order, skipping hidden files and archive debris."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}.")

    found = []
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        above = {path.resolve() for path in (Path(parent), *Path(parent).parents)}
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__MACOSX", "@eaDir")) and Path(parent, name).resolve() not in above
        ]
        found += [Path(parent, name) for name in files if not name.startswith(".") and is_image(Path(name))]
    if not found:
        raise InputError(f"{folder} holds no images. Give a folder of {', '.join(FORMATS)} files.")
    return sorted(found, key=Path.as_posix)


def read_picture(path: Path) -> Picture:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path} is in a format that ipmf does not read. Convert it to PNG or TIFF.")
    try:
        with path.open("rb") as file:
            is_tiff = file.read(4) in _TIFF_MAGIC
        return read_tiff(path) if is_tiff else _read_common(path)
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is past the limit on pixels ({error}) Cut it into pieces.") from error
    except Exception as error:  # Each decoder has its own errors for a damaged file.
        raise InputError(f"{path} cannot be read as an image ({error}). Replace or remove it.") from error


def _read_common(path: Path) -> Picture:
    with _FILTERING, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # We have a limit of our own.
        image = Image.open(path, formats=[*set(FORMATS.values())])
    with image:
        check_size(str(path), image.height, image.width)
        if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":  # MPO: a photo and its preview.
            raise InputError(f"{path} holds several frames. Save each as a file of its own.")
        if image.format != "PNG":
            return from_pil(image)
        import imagecodecs

        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        array = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
        notice = "palette read as RGB" if image.mode == "P" else None
        picture = Picture.of(upright(array, orientation), array.shape[2] in (2, 4), notice)
        return replace(picture, metadata=metadata_of(image))


def can_hold(path: Path, picture: Picture) -> bool:
    """Whether the format that the suffix names has room for the picture's size, depth, channels and alpha."""
    kind = FORMATS[path.suffix.lower()]
    depths = (np.uint8, np.uint16) if kind == "PNG" else (np.uint8,)
    fits = picture.pixels.dtype in depths and picture.channels in (1, 3) and picture.mask is None
    fits = fits and max(picture.size) <= _LONGEST_SIDES.get(kind, math.inf)
    return kind == "TIFF" or (fits and (picture.alpha is None or kind in ("PNG", "WEBP")))


def losses(path: Path, picture: Picture) -> list[str]:
    """Warn of the picture's metadata that the file at `path` will lack."""
    kind, metadata = FORMATS.get(path.suffix.lower()), picture.metadata
    lost = {
        "ICC profile": metadata.profile and kind == "BMP",
        "resolution": metadata.dpi and kind == "WEBP",
        "georeference": metadata.georeference and kind != "TIFF",
        "bands' scale": metadata.calibration and kind != "TIFF",
        "no-data tag": picture.no_data is not None and kind != "TIFF",
    }
    return [f"{name} not copied" for name in (*metadata.dropped, *(name for name in lost if lost[name]))]


def encode_picture(path: Path, picture: Picture) -> bytes:
    """Encode a picture in the format that the suffix names. Refuse one that would lose depth or channels."""
    kind = FORMATS.get(path.suffix.lower())
    if kind is None:
        raise InputError(f"{path} names no image format. End it in one of {', '.join(FORMATS)}.")
    if not can_hold(path, picture):
        alpha = " and alpha" * (picture.alpha is not None) + " and a mask" * (picture.mask is not None)
        raise InputError(
            f"{path} cannot hold {picture.channels} channel(s) of {picture.pixels.dtype}{alpha}, at "
            f"{picture.size[1]:,} x {picture.size[0]:,} px. Use .tif."
        )
    if kind in ("PNG", "TIFF"):
        return _encode_png(picture) if kind == "PNG" else encode_tiff(picture)
    image, buffer = to_pil(picture), io.BytesIO()
    info = {str(name): value for name, value in image.info.items()}
    # `quality` and `subsampling` are for JPEG, and `lossless` is for WebP.
    image.save(buffer, kind, quality=95, subsampling="4:4:4", lossless=True, **info)
    return buffer.getvalue()


def _encode_png(picture: Picture) -> bytes:
    import imagecodecs

    content = bytes(imagecodecs.png_encode(picture.joined()))
    chunks, metadata = io.BytesIO(), picture.metadata
    if metadata.profile:
        PngImagePlugin.putchunk(chunks, b"iCCP", b"ICC profile\0\0", zlib.compress(metadata.profile))
    if metadata.dpi:
        per_metre = (round(each / 0.0254) for each in metadata.dpi)
        PngImagePlugin.putchunk(chunks, b"pHYs", struct.pack(">IIB", *per_metre, 1))
    return content[:_PNG_HEADER] + chunks.getvalue() + content[_PNG_HEADER:]
