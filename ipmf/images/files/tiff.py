"""TIFF, through tifffile: any depth and any number of channels."""

import io
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ipmf.errors import InputError
from ipmf.images.files.picture import Metadata, Picture, check_size, upright
from ipmf.images.files.profiles import differs_from_srgb, is_damaged, to_srgb

_UNSPECIFIED, _PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA = 0, 1, 2
_GEOREFERENCE = (33550, 33922, 34264, 34735, 34736, 34737, 50844)  # GeoTIFF's tags, and RPCs.
_GDAL_METADATA, _NO_DATA = 42112, 42113  # GDAL's tags.
_CALIBRATION = re.compile(
    r'<Item (?=[^<>]*sample="(\d+)")[^<>]*role="(scale|offset|unittype)"[^<>]*>([^<>]*)<'
)
_NUMBER = re.compile(r"(?i)[-+]?(nan|inf|[\d.]+(e[-+]?\d+)?)")
_DROPPED = {34665: "EXIF", 700: "XMP"}
_INCHES = {2: 1.0, 3: 1 / 2.54}  # The length of each ResolutionUnit, in inches.
_THUMBNAIL = 1 / 4  # A page with at most this share of the picture's area is not part of a stack.


def read_tiff(path: Path) -> Picture:
    import tifffile

    with tifffile.TiffFile(path) as file:
        series = _main_series(path, file.series)
        page, shape = series.keyframe, series.shape
        if len(shape) == 3 and series.axes[0] == "Q":  # An array saved whole: channels are the shorter end.
            channels_first = shape[0] <= shape[2]
        else:
            channels_first = len(shape) == 3 and series.axes[0] != "Y"
        check_size(str(path), *((*shape[1:], shape[0]) if channels_first else shape))
        array = np.moveaxis(series.asarray(), 0, -1) if channels_first else series.asarray()
        array = upright(array, page.tags.valueof("Orientation", 1))
        *others, last = page.extrasamples or [_UNSPECIFIED]
        has_alpha = last in (_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA) and not any(others)
        picture = _interpreted(path, Picture.of(array, has_alpha), page)
        is_unlabelled = channels_first and "Q" in series.axes and shape[0] > 1
        masks = [
            each
            for each in file.pages
            if each.is_mask and each.shape[:2] == (page.imagelength, page.imagewidth)
        ]
        missing = upright(masks[0].asarray() == 0, page.tags.valueof("Orientation", 1)) if masks else None
        notices = {
            picture.notice: picture.notice,
            f"{shape[0]} unlabelled pages read as channels, not as a stack": is_unlabelled,
            "thumbnail or label pages passed over": len(file.series) > 1 + len(masks) or series.is_pyramidal,
        }
        no_data = _NUMBER.fullmatch(str(page.tags.valueof(_NO_DATA)).strip().replace(",", "."))
        return replace(
            picture,
            notice="; ".join(str(notice) for notice, applies in notices.items() if applies) or None,
            no_data=None if no_data is None or picture.notice else float(no_data[0]),
            metadata=_metadata(file, page),
            mask=missing if missing is not None and missing.any() else None,
        )


def _main_series(path: Path, found: list[Any]) -> Any:
    def area(series: Any) -> int:
        return series.keyframe.imagelength * series.keyframe.imagewidth

    pictures = [each for each in found if not (each.keyframe.is_reduced or each.keyframe.is_mask)] or found
    main = max(pictures, key=area)
    several = sum(area(each) > _THUMBNAIL * area(main) for each in pictures) > 1
    if several or len(main.shape) > 3 or set(main.axes) & set("ZTI"):
        raise InputError(
            f"{path} is a stack of images (axes {main.axes}). Save each page on its own, or if they are "
            "channels, as the samples of one page."
        )
    return main


def _metadata(file: Any, page: Any) -> Metadata:
    tags, inches = page.tags, _INCHES.get(page.resolutionunit)
    profile = tags.valueof("InterColorProfile")
    dropped = [name for code, name in _DROPPED.items() if code in tags]
    if is_damaged(profile):
        profile, dropped = None, [*dropped, "a damaged ICC profile"]
    if page.photometric.name == "SEPARATED":  # It is read as RGB, which its profile does not describe.
        profile = None
    of_gdal = str(tags.valueof(_GDAL_METADATA, ""))
    calibration = [
        f'<Item name="{role.upper()}" sample="{band}" role="{role}">{_canonical(value)}</Item>'
        for band, role, value in _CALIBRATION.findall(of_gdal)
    ]
    if of_gdal.count("<Item") > len(calibration):  # Such as the input's statistics.
        dropped.append("GDAL's other metadata")
    if file.is_ome or file.is_imagej:
        dropped.append("OME's or ImageJ's metadata")
    dpi = None
    if inches and min(page.resolution) > 1:
        dpi = page.resolution[0] / inches, page.resolution[1] / inches
    present = [code for code in _GEOREFERENCE if code in tags]
    georeference = tuple((code, tags[code].dtype, tags[code].count, tags[code].value) for code in present)
    return Metadata(profile, dpi, georeference, "".join(sorted(calibration)) or None, tuple(dropped))


def _canonical(value: str) -> str:
    return f"{float(value):.15g}" if _NUMBER.fullmatch(value.strip()) else value


def _interpreted(path: Path, stored: Picture, page: Any) -> Picture:
    """Convert the stored samples to grey or RGB at full scale, with straight alpha."""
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
    if alpha is not None and page.extrasamples[-1] == _PREMULTIPLIED_ALPHA:
        pixels = stored_type((pixels / np.where(alpha > 0, alpha, 1)).clip(0, 1 if unsigned else None))
    if kind == "SEPARATED" and stored.channels == 4:
        if unsigned and differs_from_srgb(profile := page.tags.valueof("InterColorProfile"), 4):
            return Picture(to_srgb(pixels, profile), alpha, "CMYK read as RGB")
        paper = 1 - pixels / white
        return Picture(stored_type(paper[..., :3] * paper[..., 3:]), alpha, "CMYK read as RGB")
    if kind == "MINISWHITE" and unsigned:
        return Picture(white - pixels, alpha)
    if kind in ("MINISBLACK", "RGB") or (kind == "YCBCR" and page.compression.name == "JPEG"):
        return Picture(pixels, alpha)
    raise InputError(f"{path} is in the colour model {kind}. Save it as grey or RGB.")


def encode_tiff(picture: Picture) -> bytes:
    import tifffile

    array, buffer, metadata = picture.joined(), io.BytesIO(), picture.metadata
    extra = [_UNSPECIFIED] * (0 if picture.channels == 3 else picture.channels - 1)
    of_gdal = {
        _GDAL_METADATA: metadata.calibration and f"<GDALMetadata>{metadata.calibration}</GDALMetadata>",
        _NO_DATA: None if picture.no_data is None else f"{picture.no_data:.17g}",
    }
    # tifffile reads text as str, but writes only bytes or 7-bit str.
    tags = [
        (*tag, value.encode() if isinstance(value, str) else value) for *tag, value in metadata.georeference
    ]
    tifffile.imwrite(
        buffer,
        array,
        photometric="rgb" if picture.channels == 3 else "minisblack",
        planarconfig="contig" if array.ndim == 3 else None,
        extrasamples=None if picture.alpha is None else [*extra, _STRAIGHT_ALPHA],
        iccprofile=metadata.profile,
        resolution=metadata.dpi,
        extratags=[*tags, *((code, "s", 0, text.encode()) for code, text in of_gdal.items() if text)],
    )
    if picture.mask is not None:
        buffer.seek(0)
        as_mask = {"photometric": "mask", "subfiletype": 4, "metadata": None}
        tifffile.imwrite(buffer, ~picture.mask, append=True, **as_mask)
    return buffer.getvalue()
