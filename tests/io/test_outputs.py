"""What travels with a picture reaches its output, and nothing of the user's is replaced."""

import os

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, JpegImagePlugin
from support import TINY, blobs, squares

import ipmf
from ipmf import InputError
from ipmf.images.files.formats import encode_picture, read_picture
from ipmf.images.files.picture import Picture
from ipmf.io.manifest import OutputManifest

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_a_colour_profile_and_the_resolution_are_kept(suffix, image_model, tmp_path, cli):
    source, out, exif = tmp_path / f"in{suffix}", tmp_path / f"out{suffix}", Image.Exif()
    exif[271] = "A camera"
    more = {} if suffix == ".tif" else {"exif": exif}
    Image.fromarray(squares(0)[0]).save(source, icc_profile=PROFILE, dpi=(300, 300), **more)
    assert ("EXIF not copied" in cli("translate", image_model, source, "--out", out).err) == bool(more)
    with Image.open(out) as image:
        assert image.info["icc_profile"] == PROFILE
        assert suffix == ".webp" or image.info["dpi"] == pytest.approx((300, 300), abs=0.01)
        assert suffix != ".jpg" or JpegImagePlugin.get_sampling(image) == 0, "4:4:4"


def test_a_georeference_is_kept_or_its_loss_is_announced(image_model, tmp_path, cli):
    tags = [
        (33550, "d", 3, (10, 10, 0)),
        (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0)),
        (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633)),
        (34737, "s", 0, "WGS 84|"),
    ]
    tifffile.imwrite(tmp_path / "in.tif", squares(0)[0], extratags=tags)
    command = "translate", image_model, tmp_path / "in.tif", "--out"
    assert "not copied" not in cli(*command, tmp_path / "out.tif").err
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        assert [file.pages[0].tags[tag[0]].value for tag in tags] == [tag[3] for tag in tags]
    assert "georeference not copied" in cli(*command, tmp_path / "out.png").err


@pytest.mark.parametrize("first", [False, True])
def test_a_thumbnail_is_no_stack(tmp_path, first):
    image = squares(0, size=32)[0]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for page in [image, image[:5, :7]][:: -1 if first else 1]:
            file.write(page, metadata=None)
    picture = read_picture(tmp_path / "a.tif")
    np.testing.assert_array_equal(picture.pixels, image)
    assert "thumbnail" in picture.notice


def test_pages_are_no_channels(tmp_path):
    pages = [Image.fromarray(each[..., 0]) for each in squares(0, 3)]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    with pytest.raises(InputError, match="stack"):
        read_picture(tmp_path / "a.tif")
    tifffile.imwrite(tmp_path / "array.tif", squares(0, 5)[..., 0])
    assert "5 unlabelled pages read as channels" in read_picture(tmp_path / "array.tif").notice


@pytest.mark.parametrize("channels", [2, 4, 5])
def test_many_channels_with_alpha_round_trip(tmp_path, random, channels):
    array, path = random.integers(0, 65536, (6, 7, channels + 1), np.uint16), tmp_path / "a.tif"
    path.write_bytes(encode_picture(path, Picture.of(array, has_alpha=True)))
    found = read_picture(path)
    assert found.channels == channels
    np.testing.assert_array_equal(found.joined(), array)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_only_what_ipmf_wrote_is_replaced(image_model, folders, tmp_path, cli):
    (summer, winter), out = folders, tmp_path / "out"
    command, real = ("translate", image_model, summer, "--out"), contents(winter)
    refused = cli(*command, winter)
    assert (refused.status, contents(winter)) == (2, real)
    assert "--overwrite" in refused.err

    assert cli(*command, out).status == 0
    first = contents(out)
    (abandoned := out / f".{'0' * 32}.partial").touch()
    os.utime(abandoned, (0, 0))
    assert cli(*command, out, "--seed", 1).status == 0
    assert contents(out).keys() == first.keys() == real.keys()
    assert contents(out) != first
    assert cli("translate", image_model, summer / "0.png", "--out", out / "0.png").status == 0

    Image.open(summer / "0.png").save(own := tmp_path / "a-0.png")
    assert (
        "is the input"
        in cli("translate", image_model, own, "--out", tmp_path / "a.png", "--draws", 2, "--overwrite").err
    )

    Image.open(out / "3.png").rotate(90).save(out / "3.png")
    assert "3.png exists" in cli(*command, out).err
    assert cli(*command, winter, "--overwrite").status == 0
    assert contents(winter) == first


def test_another_jobs_files_are_left_alone(image_model, pixel_bridge, folders, tmp_path, cli):
    pixel_bridge.save(other := tmp_path / "other.safetensors")
    (out := tmp_path / "out").mkdir()
    (out / f".{'0' * 32}.partial").write_text("being written")
    assert cli("translate", image_model, folders[0], "--out", out).status == 0
    first = contents(out)
    assert b"being written" in first.values()
    assert "not as this model wrote it" in cli("translate", other, folders[0], "--out", out).err
    assert contents(out) == first


def test_a_model_replaces_its_own_results_after_it_is_moved_but_not_once_retrained(
    image_model, pixel_bridge, folders, tmp_path, cli
):
    command, moved = (folders[0], "--out", tmp_path / "out"), tmp_path / "moved.safetensors"
    assert cli("translate", image_model, *command).status == 0
    first = contents(tmp_path / "out")
    ipmf.load(image_model).save(moved)
    assert cli("translate", moved, *command).status == 0
    pixel_bridge.save(moved)
    assert (cli("translate", moved, *command).status, contents(tmp_path / "out")) == (2, first)


def test_equal_weights_in_other_units_are_another_model(tmp_path, cli):
    x, y = (np.round(8 * side) for side in blobs(256))
    np.save(tmp_path / "x.npy", x)
    statuses = []
    for factor in (1, 1, 2):
        ipmf.fit(factor * x, factor * y, plain=True, **TINY).save(model := tmp_path / "model.safetensors")
        statuses.append(cli("translate", model, tmp_path / "x.npy", "--out", tmp_path / "y.npy").status)
    assert statuses == [0, 0, 2]


@pytest.mark.parametrize("name", ["", "0.png"])
def test_two_models_draws_are_never_mixed(name, image_model, pixel_bridge, folders, tmp_path, cli):
    pixel_bridge.save(other := tmp_path / "other.safetensors")
    paths = folders[0] / name, "--out", tmp_path / "out" / name
    assert cli("translate", image_model, *paths, "--draws", 11).status == 0
    (tmp_path / "out" / "0-99.png").write_text("the user's own")
    assert cli("translate", other, *paths, "--draws", 2).status == 2
    assert not (tmp_path / "out" / "0-0.png").exists()
    assert cli("translate", other, *paths, "--draws", 2, "--overwrite").status == 0
    assert sorted(each.name for each in (tmp_path / "out").glob("0-*")) == ["0-0.png", "0-1.png", "0-99.png"]


@pytest.mark.parametrize("name", ["", "0.png"])
def test_more_draws_than_memory_holds_are_refused_at_once(name, image_model, folders, tmp_path, cli):
    done = cli(
        "translate", image_model, folders[0] / name, "--out", tmp_path / "out" / name, "--draws", 10**10
    )
    assert (done.status, "Lower draws" in done.err) == (2, True)


def test_a_size_that_a_format_cannot_hold_is_named(tmp_path):
    with pytest.raises(ipmf.InputError, match=r"16,384 x 1 px. Use .tif"):
        encode_picture(tmp_path / "wide.webp", Picture(np.zeros((1, 16384, 3), np.uint8)))


def test_a_georeference_may_hold_any_text(tmp_path):
    text = "Réseau géodésique|"
    tifffile.imwrite(
        tmp_path / "in.tif", np.zeros((4, 4), np.uint8), extratags=[(34737, "s", 0, text.encode())]
    )
    (tmp_path / "out.tif").write_bytes(
        encode_picture(tmp_path / "out.tif", read_picture(tmp_path / "in.tif"))
    )
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        assert file.pages[0].tags[34737].value == text


def test_a_table_of_the_users_is_kept_and_an_empty_file_is_not(tmp_path, cli, random):
    np.save(x := tmp_path / "x.npy", random.normal(size=(9, 2)))
    ipmf.fit(x, x, out=tmp_path / "run", **TINY)
    (tmp_path / "real.csv").write_text("1.5,2\n")
    (tmp_path / "empty.csv").touch()
    command = "translate", tmp_path / "run", x, "--out"
    assert [cli(*command, tmp_path / f"{name}.csv").status for name in ("real", "empty", "empty")] == [
        2,
        0,
        0,
    ]
    assert (tmp_path / "real.csv").read_text() == "1.5,2\n"


def test_a_tilde_is_the_home_folder(image_model, folders, tmp_path, cli, monkeypatch):
    monkeypatch.setenv("USERPROFILE" if os.name == "nt" else "HOME", str(tmp_path))
    assert cli("translate", image_model, "~/trainA", "--out=~/new").status == 0
    assert len(contents(tmp_path / "new")) == 6


def test_two_models_that_began_together_do_not_replace_each_others_results(
    image_bridge, pixel_bridge, tmp_path
):
    bridges = image_bridge, image_bridge, pixel_bridge
    first, twin, other = (OutputManifest(tmp_path / "out", [each._model]) for each in bridges)
    for each in (first, twin, other):
        each.check([path := tmp_path / "out" / "0.png"])
    twin.write(path.with_name("1.png"), b"another picture")
    first.write(path, b"a's")
    twin.write(path, b"a's again")
    with pytest.raises(ipmf.InputError, match="not as this model wrote it"):
        other.write(path, b"b's")
    assert path.read_bytes() == b"a's again"


def test_a_half_clear_pixel_keeps_its_colour(pixel_bridge, random):
    array = random.integers(64, 256, (12, 12, 4), np.uint8)
    space, picture = pixel_bridge._model.space, Picture.of(array, has_alpha=True)
    np.testing.assert_array_equal(space.decode(space.encode(picture, 0, "x"), picture, 0, 1).joined(), array)


def test_a_result_that_only_looks_like_a_draw_is_left_alone(
    image_model, pixel_bridge, folders, tmp_path, cli
):
    pixel_bridge.save(other := tmp_path / "other.safetensors")
    assert cli("translate", image_model, folders[0] / "0.png", "--out", tmp_path / "a-2024.png").status == 0
    assert (
        cli(
            "translate",
            other,
            tmp_path / "a-2024.png",
            "--out",
            tmp_path / "a.png",
            "--draws",
            2,
            "--overwrite",
        ).status
        == 0
    )
    assert sorted(each.name for each in tmp_path.glob("a*")) == ["a-0.png", "a-1.png", "a-2024.png"]
    assert cli("translate", image_model, folders[0] / "0.png", "--out", tmp_path / "a.png").status == 2
