"""TIFF, through tifffile: any depth and any number of channels."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from ipmf.data.images.picture import Picture, check_size, upright
from ipmf.errors import InputError

_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA = 1, 2


def read_tiff(path: Path) -> Picture:
    import tifffile

    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        page, shape = series.keyframe, series.shape
        if len(file.series) > 1 or len(shape) > 3 or set(series.axes) & set("ZT"):
            raise InputError(f"{path} is a stack of images (axes {series.axes}). Save each on its own.")
        if len(shape) == 3 and series.axes[0] in "QI":  # Unlabelled axes: channels are the shorter end.
            channels_first = shape[0] <= shape[2]
        else:
            channels_first = len(shape) == 3 and series.axes[0] != "Y"
        check_size(str(path), *((*shape[1:], shape[0]) if channels_first else shape))
        array = np.moveaxis(series.asarray(), 0, -1) if channels_first else series.asarray()
        array = upright(array, page.tags.valueof("Orientation", 1))
        has_alpha = list(page.extrasamples) in ([_PREMULTIPLIED_ALPHA], [_STRAIGHT_ALPHA])
        return _interpreted(path, Picture.of(array, has_alpha), page)


def _interpreted(path: Path, stored: Picture, page: Any) -> Picture:
    """Grey or RGB at full scale, with straight alpha, from the samples as they are stored."""
    pixels, alpha, kind = stored.pixels, stored.alpha, page.photometric.name
    if kind == "PALETTE" and stored.channels == 1:
        colours = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        return Picture(colours.astype(np.uint8)[pixels[..., 0]], alpha, "palette read as RGB")
    unsigned = pixels.dtype.kind == "u"
    white = np.iinfo(pixels.dtype).max if unsigned else 1

    def stored_type(unit: np.ndarray) -> np.ndarray:
        return ((unit * white).round() if unsigned else unit).astype(stored.pixels.dtype)

    if unsigned and page.bitspersample not in (1, 8, 16, 32, 64):
        pixels = stored_type(pixels / (2**page.bitspersample - 1))
    if alpha is not None and page.extrasamples[0] == _PREMULTIPLIED_ALPHA:
        pixels = stored_type((pixels / np.where(alpha > 0, alpha, 1)).clip(0, 1 if unsigned else None))
    if kind == "SEPARATED" and stored.channels == 4:
        paper = 1 - pixels / white
        return Picture(stored_type(paper[..., :3] * paper[..., 3:]), alpha, "CMYK read as RGB")
    if kind == "MINISWHITE" and unsigned:
        return Picture(white - pixels, alpha)
    if kind in ("MINISBLACK", "RGB") or (kind == "YCBCR" and page.compression.name == "JPEG"):
        return Picture(pixels, alpha)
    raise InputError(f"{path} is in the colour model {kind}. Save it as grey or RGB.")


def encode_tiff(picture: Picture) -> bytes:
    import tifffile

    array, buffer = picture.joined(), io.BytesIO()
    tifffile.imwrite(
        buffer,
        array,
        photometric="rgb" if picture.channels == 3 else "minisblack",
        planarconfig="contig" if array.ndim == 3 else None,
        extrasamples=None if picture.alpha is None else [_STRAIGHT_ALPHA],
    )
    return buffer.getvalue()
