"""Each side has its own units, and no extreme or missing value sets a scale."""

import re

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from support import TINY, mostly_slow, prepared

import ipmf
from ipmf import InputError
from ipmf.images.files.picture import Picture


def textures(mean, spread, dtype="float32", seed=0, channels=()):
    noise = np.random.default_rng(seed).normal(size=(24, 16, 16, *channels))
    field = gaussian_filter(noise, 1, axes=(1, 2))
    return (mean + spread * field / field.std()).astype(dtype)


def units(setup):
    return setup.problem.space.units


def notices(setup):
    return "\n".join(setup.problem.notices)


@pytest.mark.parametrize(
    "sides",
    mostly_slow(
        [
            [(900, 150, "uint16"), (-500, 200, "int16")],
            [(100, 20, "uint8"), (40000, 5000, "uint16")],
            [(100, 20, "uint8"), (0.6, 0.05, "float32")],
            [(0.3, 0.05, "float32"), (290, 4, "float32")],
            [(1050, 40, "uint16"), (1150, 40, "uint16")],
        ]
    ),
)
def test_an_output_is_in_its_destinations_type_and_units(sides, tmp_path):
    data = [textures(*side, seed=seed) for seed, side in enumerate(sides)]
    ipmf.fit(*data, **TINY).save(tmp_path / "model.safetensors")
    bridge = ipmf.load(tmp_path / "model.safetensors")
    for x, way, (mean, spread, dtype) in zip(data, ("forward", "backward"), sides[::-1], strict=True):
        y = bridge.sample(x, way, seed=0)
        assert y.dtype == dtype
        assert y.mean() == pytest.approx(mean, abs=spread / 2)
        assert 0.3 * spread < y.std() < 1.5 * spread
    start, middle, end = bridge.trajectory(data[0], [0, 0.5, 1], seed=0)
    np.testing.assert_array_equal(start, data[0])
    np.testing.assert_allclose(end, bridge.sample(data[0], seed=0), atol=0.51)
    assert min(start.mean(), end.mean()) < middle.mean() < max(start.mean(), end.mean())


@pytest.mark.slow
def test_twelve_bits_train_alike_in_either_type():
    x, y = textures(1050, 40, "int16"), textures(1150, 40, "int16", seed=1)
    signed, unsigned = (ipmf.fit(x.astype(t), y.astype(t), **TINY).sample(x.astype(t), seed=0) for t in "hH")
    np.testing.assert_array_equal(signed, unsigned)


def test_tensors_and_pil_images_hold_what_they_can():
    x, y = textures(0.4, 0.1, channels=[3]).clip(0, 1), textures(200, 10, "uint8", channels=[3])
    bridge = ipmf.fit(x, y, **TINY)
    assert bridge.sample(torch.from_numpy(x)).dtype == torch.uint8
    with pytest.warns(UserWarning, match="returned in 8 bits"):
        image = bridge.sample(Image.fromarray(y[0]), "backward", seed=0)
    np.testing.assert_allclose(image, 255 * bridge.sample(y[:1], "backward", seed=0)[0], atol=0.51)


def test_a_hot_pixel_is_named_and_sets_no_range():
    x, y = textures(1000, 100, "uint16"), textures(2000, 100, "uint16", seed=1)
    clean = prepared(x, y, **TINY)
    x[3, 5, 7] = 65535
    hot = prepared(x, y, **TINY)
    assert "image 3 of source holds 65535 at row 5, column 7" in notices(hot)
    assert units(hot)[0].white == units(clean)[0].white
    assert hot.settings.epsilon == pytest.approx(clean.settings.epsilon, rel=0.1)


def test_an_undeclared_fill_is_refused_and_a_background_is_kept():
    x, y = textures(0.3, 0.05), textures(0.6, 0.05, seed=1)
    x[2, :4] = -9999
    with pytest.raises(InputError, match=r"image 2 of source holds -9999 at row 0, column 0.*no_data"):
        ipmf.fit(x, y, **TINY)
    skipping = prepared(x, y, skip_bad=True, **TINY)
    assert "Skipped: image 2" in notices(skipping) and units(skipping)[0].black == 0
    body = textures(40, 10, "int16")
    body[:, :4] = -1000
    stretched = prepared(body, y, **TINY)
    assert re.search("holds -1000 .* stretches the range", notices(stretched))
    assert units(stretched)[0].black == -1000


@pytest.mark.parametrize(
    ("mark", "tag"), mostly_slow([(-9999, "-9999"), (np.nan, "nan"), (-3.4028235e38, "-3.4028235e38")])
)
def test_declared_no_data_is_left_out_and_kept(mark, tag, tmp_path, cli):
    sides = textures(0.3, 0.05), textures(0.6, 0.05, seed=1)
    for name, tiles in zip("AB", sides, strict=True):
        tiles[:, :3], tiles[0] = mark, mark
        (tmp_path / name).mkdir()
        for index, tile in enumerate(tiles):
            tifffile.imwrite(tmp_path / name / f"{index}.tif", tile, extratags=[(42113, "s", 0, tag)])
    with pytest.warns(UserWarning, match="no-data"):
        ipmf.fit(tmp_path / "A", tmp_path / "B", out=tmp_path / "run", **TINY)
    assert cli("translate", tmp_path / "run", tmp_path / "A", "--out", tmp_path / "out").status == 0
    found = np.stack([tifffile.imread(tmp_path / "out" / f"{index}.tif") for index in range(24)])
    for missing in (found[0], found[:, :3]):
        np.testing.assert_array_equal(missing, np.float32(mark))
    assert (found[1:, 3:].mean(), found[1:, 3:].std()) == pytest.approx((0.6, 0.04), abs=0.025)
    with tifffile.TiffFile(tmp_path / "out" / "1.tif") as file:
        np.testing.assert_equal(np.float32(file.pages[0].tags[42113].value), np.float32(mark))


def test_no_data_as_a_setting_is_marked_in_a_type_that_cannot_hold_it():
    x, y = textures(500, 50, "int16"), textures(20, 30, seed=1).clip(0).astype(np.uint8)
    x[:, 0] = -9999
    with pytest.warns(UserWarning, match="no-data replaced"):
        found = ipmf.fit(x, y, no_data=-9999, **TINY).sample(x, seed=0)
    np.testing.assert_array_equal(found == 0, x == -9999)


def test_missing_pixels_mirror_their_neighbours():
    picture = Picture(np.array([[[1], [2], [3], [9], [9]]], np.int16), no_data=9)
    assert picture.filled(0).ravel().tolist() == [1, 2, 3, 2, 1]


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_pixels_on_another_scale_are_noticed():
    x = textures(170, 20, channels=[3]).clip(100, 255)
    of_bytes, of_floats = (ipmf.fit(each, each[::-1], **TINY) for each in (x.astype(np.uint8), x))
    for bridge, right, wrong in ((of_bytes, x / 255, x / 127.5 - 1), (of_floats, x, x / 255)):
        bridge.sample(right)
        with pytest.warns(UserWarning, match="another scale"):
            bridge.sample(wrong)


def sparse(kind):
    x = textures(0.01, 0.003).clip(0)
    if kind == "stars":
        x[:, 4, 4] = np.linspace(60, 100, len(x))
    elif kind == "a few bright":
        x[:2] *= 40
    elif kind == "saturated":
        x = (30000 * x).astype(np.uint16)
        x[:, :2, :5] = 65535
    elif kind == "bands":
        x = np.stack([x, 20000 + 1e5 * x], 3)
    return x


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["stars", "a few bright", "saturated", "bands"])
@pytest.mark.slow
def test_sparse_signal_is_not_clipped(kind):
    x = sparse(kind)
    given = {"layout": "n h w c", "photos": False} if kind == "bands" else {}
    space = prepared(x, x, **TINY | given).problem.space
    for image in x[[0, -1]]:
        picture = Picture.of(image)
        found = space.decode(space.encode(picture, 0, "x"), picture, 0, 1).pixels
        np.testing.assert_allclose(found, picture.pixels, atol=1e-6 * x.max())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_no_data_reaches_pairs_and_a_model_that_is_trained_further():
    x, y = textures(0.1, 0.3).clip(1e-3, 1), textures(0.1, 0.3, seed=1).clip(1e-3, 1)
    parent = ipmf.fit(x, y, **TINY)
    x[:, :4] = 0
    for further in ({"init": parent, "width": None}, {"pairs": (x, y)}):
        found = ipmf.fit(x, y, no_data=0, **TINY | further).sample(x, seed=0)
        np.testing.assert_array_equal(found == 0, x == 0)
