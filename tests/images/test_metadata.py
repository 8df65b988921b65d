"""What a picture's file says of its pixels: its ICC profile, its mask, its bands' scale and its place."""

import struct
from itertools import product
from types import SimpleNamespace
from unittest import mock

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from support import TINY, scenes

import ipmf
from ipmf import InputError
from ipmf.images import dataset
from ipmf.images.files.formats import read_picture

COLOURS = TINY | {"encoder": "colours", "refine": False}
SOURCE, TARGET = ((255 * scenes(8, side, (48, 48)) ** (1 + side)).astype(np.uint8) for side in (0, 1))
PLACE = (33550, "d", 3, (10.0, 10.0, 0.0))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("colours") / "model.safetensors"
    ipmf.fit(SOURCE, TARGET, working_size=48, **COLOURS).save(path)
    return path


def scale(value):
    return f'<Item name="SCALE" sample="0" role="scale">{value}</Item>'


def write_map(path, pixels, items="", valid=None):
    tags = [PLACE, *[(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>")] * bool(items)]
    path.parent.mkdir(exist_ok=True)
    with tifffile.TiffWriter(path) as file:
        file.write(pixels, photometric="rgb", extratags=tags, metadata=None)
        if valid is not None:
            file.write(valid, photometric="mask", subfiletype=4, metadata=None)
    return path


def test_pictures_that_look_alike_under_their_profiles_translate_alike(model):
    srgb, wide = (imagecodecs.cms_profile(name) for name in ("srgb", "adobergb"))
    spaces = {"colorspace": "rgb", "outcolorspace": "rgb"}
    tagged = Image.fromarray(imagecodecs.cms_transform(SOURCE[0], srgb, wide, **spaces))
    bridge = ipmf.load(model)
    expected, ignoring = (np.asarray(bridge.sample(x, seed=0), int) for x in (SOURCE[0], tagged))
    tagged.info["icc_profile"] = wide
    found = bridge.sample(tagged, seed=0)
    shown = imagecodecs.cms_transform(np.asarray(found), found.info["icc_profile"], srgb, **spaces)
    assert np.abs(shown - expected).mean() < 1 < np.abs(ignoring - expected).mean()


def test_a_grey_profile_is_applied(model):
    linear = (255 * ((SOURCE[0, ..., 0] / 255 + 0.055) / 1.055) ** 2.4).round().astype(np.uint8)
    tagged = Image.fromarray(linear)
    tagged.info["icc_profile"] = imagecodecs.cms_profile("gray", gamma=1.0)
    bridge = ipmf.load(model)
    np.testing.assert_allclose(bridge.encode(tagged), bridge.encode(SOURCE[0, ..., 0]), atol=0.3)


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_a_cmyk_profile_is_applied(suffix, tmp_path):
    """Under this profile only black ink shows, so a picture of cyan is white."""
    ramp, corners = bytes(range(256)), [[255 * (1 - k), 128, 128] for *_, k in product((0, 1), repeat=4)]
    matrix = struct.pack(">9i", *(65536 * np.eye(3, dtype=int).ravel()))
    table = (
        b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + matrix + 4 * ramp + bytes(np.uint8(corners)) + 3 * ramp
    )
    header = struct.pack(">I4xI", 144 + len(table), 0x02100000) + b"prtrCMYKLab " + bytes(12) + b"acsp"
    profile = header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(path := tmp_path / f"cyan{suffix}", icc_profile=profile)
    np.testing.assert_allclose(read_picture(path).pixels, 255, atol=3)


def test_masked_pixels_stay_missing_and_sway_no_others(model, tmp_path, cli):
    valid = np.ones((48, 48), bool)
    valid[:12] = False
    results = []
    for rubbish in (0, 255):
        given = write_map(
            tmp_path / "in.tif", np.where(valid[..., None], SOURCE[0], np.uint8(rubbish)), "", valid
        )
        assert cli("translate", model, given, "--out", tmp_path / "out.tif").status == 0
        results.append(read_picture(tmp_path / "out.tif"))
    np.testing.assert_array_equal(results[1].missing(), ~valid)
    np.testing.assert_array_equal(results[0].pixels, results[1].pixels)
    assert "and a mask" in cli("translate", model, given, "--out", tmp_path / "out.png").err


def test_an_output_has_its_destinations_scale_and_none_of_the_inputs_statistics(model, tmp_path, cli):
    given = write_map(
        tmp_path / "in.tif", SOURCE[0], scale("5.0e-1") + '<Item name="STATISTICS_MEAN">9</Item>'
    )
    for name, side, value in (("a", SOURCE, 0.5), ("b", TARGET, 2)):
        for index, pixels in enumerate(side):
            write_map(tmp_path / name / f"{index}.tif", pixels, scale(value))
    ipmf.fit(tmp_path / "a", tmp_path / "b", **COLOURS).save(own := tmp_path / "own.safetensors")
    for path, value in ((model, 0.5), (own, 2)):
        assert cli("translate", path, given, "--out", tmp_path / f"{value}.tif").status == 0
        with tifffile.TiffFile(tmp_path / f"{value}.tif") as file:
            assert file.pages[0].tags[42112].value == f"<GDALMetadata>{scale(value)}</GDALMetadata>"
    odd = write_map(tmp_path / "a" / "odd.tif", SOURCE[0], scale(7))
    for call in (lambda: ipmf.load(own).sample(odd), lambda: ipmf.fit(odd.parent, tmp_path / "b", **COLOURS)):
        with pytest.raises(InputError, match=r"odd\.tif.*another scale, offset or unit"):
            call()


def test_a_large_map_is_translated_at_the_scale_of_its_tiles(model, tmp_path):
    bridge, large = ipmf.load(model), np.tile(SOURCE[0], (4, 4, 1))
    as_map, as_tile, as_photo = map(bridge.encode, (write_map(tmp_path / "in.tif", large), SOURCE[0], large))
    np.testing.assert_allclose(as_map, as_tile, atol=1e-2)
    assert np.abs(as_photo - as_tile).max() > 0.1


def test_small_map_tiles_give_a_model_that_shrinks_nothing(tmp_path):
    for index, pixels in enumerate(SOURCE):
        write_map(tmp_path / "a" / f"{index}.tif", pixels[:32, :32])
    bridge, large = (
        ipmf.fit(tmp_path / "a", TARGET[:, :32, :32], **COLOURS),
        np.tile(SOURCE[0, :32, :32], (20, 20, 1)),
    )
    np.testing.assert_allclose(bridge.encode(large), bridge.encode(large[:32, :32]), atol=1e-2)


def test_colours_beyond_srgb_survive_and_a_damaged_profile_is_passed_over(model, monkeypatch):
    monkeypatch.setattr("ipmf.model.Model.transport", lambda _, x, *rest, **options: [x])
    bridge, green = ipmf.load(model), Image.new("RGB", (48, 48), (64, 184, 64))
    for profile in (whole := imagecodecs.cms_profile("adobergb"), whole[:140]):
        green.info["icc_profile"] = profile
        np.testing.assert_allclose(np.asarray(bridge.sample(green, seed=0)), green, atol=1)


def test_caches_share_a_quarter_of_the_disk_and_outlive_its_filling(monkeypatch):
    caches, state = [], torch.ones(25)
    monkeypatch.setattr(dataset, "MEMORY_BYTES", 0)
    monkeypatch.setattr(
        "shutil.disk_usage", lambda _: SimpleNamespace(free=4000 - sum(each.written for each in caches))
    )
    caches += [dataset.StateCache() for _ in range(5)]
    caches[0].file = mock.Mock(**{"write.side_effect": OSError("No space left on device")})
    for index, cache in product(range(20), caches):
        cache.put(index, state + index)
    assert (sum(each.written for each in caches), caches[0].get(0)) == (1000, None)
    assert caches[1].get(1).equal(state + 1)
