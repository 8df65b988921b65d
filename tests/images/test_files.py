"""Image files keep their size, depth and channels, and are read as a second decoder reads them."""

import imagecodecs
import numpy as np
import png
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageOps
from support import TINY, squares

import ipmf
from ipmf import InputError
from ipmf.images.files import picture
from ipmf.images.files.formats import encode_picture, find_images, read_picture
from ipmf.images.files.picture import Picture
from ipmf.images.space import ImageSpace

STORABLE = [
    *(
        (".png", dtype, channels, alpha)
        for dtype in ("u1", "u2")
        for channels in (1, 3)
        for alpha in (False, True)
    ),
    *((".tif", dtype, channels, False) for dtype in ("u1", "u2", "i2", "f4") for channels in (1, 2, 3, 4, 7)),
    (".tif", "u2", 3, True),
    (".tif", "u1", 1, True),
    (".bmp", "u1", 1, False),
    (".bmp", "u1", 3, False),
    (".webp", "u1", 3, False),
]


@pytest.mark.parametrize(("suffix", "dtype", "channels", "alpha"), STORABLE)
@given(data=st.data(), height=st.integers(1, 9), width=st.integers(1, 9))
def test_files_round_trip_exactly(tmp_path_factory, suffix, dtype, channels, alpha, data, height, width):
    array = data.draw(arrays(dtype, (height, width, channels + alpha)))
    path = tmp_path_factory.getbasetemp() / f"round-trip{suffix}"
    write_picture(path, Picture.of(array, alpha))
    found = read_picture(path)
    assert (found.pixels.dtype, found.pixels.shape) == (np.dtype(dtype), (height, width, channels))
    np.testing.assert_array_equal(np.atleast_3d(found.joined()), array)


@given(st.sampled_from(["u1", "u2"]).flatmap(lambda dtype: arrays(dtype, (4, 5, 3))), st.booleans())
def test_states_round_trip_exactly(array, crop):
    space, original = ImageSpace((3, 6, 6) if crop else (3, 4, 5), (3, 3), (0, 1), crop), Picture.of(array)
    np.testing.assert_array_equal(space.decode(space.encode(original, 0, "x"), original, 0, 1).pixels, array)


@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_stay_distinct(tmp_path, channels):
    row = np.repeat([100, 300, 40000], channels).tolist()
    with (tmp_path / "a.png").open("wb") as file:
        png.Writer(3, 1, greyscale=channels == 1, bitdepth=16).write(file, [row])
    space, original = ImageSpace((3, 1, 3), (3, 3), (0, 1), False), read_picture(tmp_path / "a.png")
    write_picture(tmp_path / "b.png", space.decode(space.encode(original, 0, "a"), original, 0, 1))
    assert [list(line) for line in png.Reader(bytes=(tmp_path / "b.png").read_bytes()).read()[2]] == [row]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("suffix", "mode"), [(".png", "RGB"), (".tif", "RGB"), (".tif", "CMYK"), (".webp", "RGB")]
)
def test_orientation_is_applied_once(tmp_path, orientation, suffix, mode):
    image = Image.fromarray(squares(0)[0, :5]).convert(mode)
    image.getexif()[274] = orientation
    image.save(tmp_path / f"a{suffix}", exif=image.getexif(), lossless=True)
    upright = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    write_picture(tmp_path / f"b{suffix}", read_picture(tmp_path / f"a{suffix}"))
    for name in "ab":
        np.testing.assert_array_equal(read_picture(tmp_path / f"{name}{suffix}").pixels, upright)


@pytest.mark.parametrize(
    "options",
    [{"imagej": True, "metadata": {"axes": "CYX"}}, {"planarconfig": "separate"}, {"compression": "lzw"}],
)
def test_channels_first_tiffs(tmp_path, random, options):
    array = random.integers(0, 65536, (5, 9, 11), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", array, photometric="minisblack", **options)
    np.testing.assert_array_equal(read_picture(tmp_path / "a.tif").pixels, array.transpose(1, 2, 0))


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", None), ("1", "group4"), ("P", None), ("CMYK", "tiff_lzw"), ("YCbCr", "jpeg"), ("RGBA", None)],
)
def test_tiff_colour_models_against_pillow(tmp_path, mode, compression):
    Image.fromarray(squares(1, size=16)[0]).convert(mode).save(tmp_path / "a.tif", compression=compression)
    expected = Image.open(tmp_path / "a.tif").convert({"1": "L", "RGBA": "RGBA"}.get(mode, "RGB"))
    np.testing.assert_allclose(read_picture(tmp_path / "a.tif").joined().astype(int), expected, atol=1)


def write_picture(path, picture):
    path.write_bytes(encode_picture(path, picture))


def test_pngsuite(shared_data, image_model, tmp_path, cli):
    folder = shared_data / "formats" / "pngsuite"
    assert cli("translate", image_model, folder, "--out", tmp_path).status == 0
    assert len(list(tmp_path.iterdir())) == 161
    for path in folder.glob("*.png"):
        reader = png.Reader(bytes=path.read_bytes())
        reader.preamble()
        reader.sbit = None  # Or it would drop the low bits that a file calls insignificant.
        width, height, rows, info = reader.asDirect()
        expected = np.array([list(row) for row in rows]).reshape(height, width, -1) / (
            2 ** info["bitdepth"] - 1
        )
        found, output = read_picture(path).joined(), read_picture(tmp_path / path.name).joined()
        np.testing.assert_allclose(
            np.atleast_3d(found) / np.iinfo(found.dtype).max, expected, err_msg=path.name
        )
        assert (output.shape, output.dtype) == (found.shape, found.dtype)


@pytest.mark.slow
def test_exif_photos(shared_data, image_model, tmp_path, cli):
    folder = shared_data / "formats" / "exif-orientation"
    assert cli("translate", image_model, folder, "--out", tmp_path).status == 0
    upright = imagecodecs.jpeg_decode((folder / "Portrait_1.jpg").read_bytes()).astype(int)
    for digit in range(9):
        # The photos differ only in their small digit. Any wrong turn or flip is off by over 30.
        assert np.abs(read_picture(folder / f"Portrait_{digit}.jpg").pixels - upright).mean() < 6
        with Image.open(tmp_path / f"Portrait_{digit}.jpg") as output:
            assert ImageOps.exif_transpose(output).size == (1200, 1800)


def test_a_folder_as_people_keep_it(tmp_path):
    wanted = ["a/b/x.PNG", "a/y.JPeG", "фото 1.tif"]
    for name in [*wanted, ".DS_Store", "._x.png", "Thumbs.db", "notes.txt", ".cache/z.png", "__MACOSX/q.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert [path.relative_to(tmp_path).as_posix() for path in find_images(tmp_path)] == wanted


def test_mixed_modes_and_sizes_train_with_notices(folders):
    for mode, name in (
        ("L", "a.png"),
        ("P", "b.png"),
        ("RGBA", "c.png"),
        ("CMYK", "d.jpg"),
        ("I;16", "e.tif"),
    ):
        Image.new(mode, (20, 31)).save(folders[0] / name)
    with pytest.warns(UserWarning) as notices:
        bridge = ipmf.fit(*folders, **TINY)
    text = " ".join(str(notice.message) for notice in notices)
    for part in (
        "grey read as RGB in 2",
        "palette read as RGB",
        "CMYK read as RGB",
        "alpha composited",
        "5 image(s) resized to 12 x 12",
    ):
        assert part in text
    outputs = bridge.sample(folders[0])[6:]
    assert [(image.mode, image.size) for image in outputs] == [
        (mode, (20, 31)) for mode in ("L", "RGB", "RGBA", "RGB", "I;16")
    ]


@pytest.mark.parametrize("crop", [False, True])
def test_any_size_translates(tmp_path, crop):
    with pytest.warns(UserWarning, match="cropped" if crop else "resized"):
        ipmf.fit(squares(0, size=20), squares(1, size=20), size=16, crop=crop, out=tmp_path, **TINY)
    for size in ((89, 130), (5, 40)):
        output = ipmf.load(tmp_path).sample(Image.new("RGB", size, (50, 50, 50)), seed=0)
        assert output.size == size
        assert np.asarray(output).mean() > 150, "the target is bright"
    grain = np.abs(
        np.diff(np.asarray(ipmf.load(tmp_path).sample(np.zeros((96, 96, 3), np.uint8), seed=0), int), axis=0)
    ).mean()
    assert (grain > 10) == crop, "tiles keep the noise of the target at its own scale"


def test_a_truncated_image_is_named_or_skipped(folders):
    path = folders[1] / "cut.jpg"
    Image.fromarray(squares(1, size=64)[0]).save(path)
    path.write_bytes(path.read_bytes()[:-400])
    with pytest.raises(InputError, match=r"(?s)cut\.jpg cannot be read.*--skip-bad"):
        ipmf.fit(*folders, **TINY)
    with pytest.warns(UserWarning, match=r"Skipped.*cut\.jpg"):
        ipmf.fit(*folders, skip_bad=True, **TINY)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg"])
def test_too_many_pixels_are_refused(tmp_path, monkeypatch, suffix):
    Image.new("RGB", (30, 20)).save(tmp_path / f"a{suffix}")
    monkeypatch.setattr(picture, "MAX_PIXELS", 599)
    with pytest.raises(InputError, match=r"30 x 20.*past the limit"):
        read_picture(tmp_path / f"a{suffix}")


def test_a_format_that_would_lose_depth_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"uint16.*\.tif"):
        write_picture(tmp_path / "a.jpg", Picture.of(np.zeros((2, 2), np.uint16)))
