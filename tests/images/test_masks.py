"""A mask protects a region exactly, and a change fades in within the rest."""

import numpy as np
import pytest
import torch
from PIL import Image
from support import TINY, blobs, scenes, squares

import ipmf
from ipmf import InputError

X = (100 * scenes(3, 0, (256, 300))).astype(np.uint8)
RIGHT = np.broadcast_to(np.arange(300) >= 100, (256, 300))
pytestmark = pytest.mark.filterwarnings("ignore:translated at")


@pytest.mark.parametrize(
    "x", [X, X / np.float32(255), torch.from_numpy(X).movedim(3, 1)], ids=["8-bit", "float", "tensor"]
)
def test_masked_pixels_are_the_inputs_and_those_far_inside_are_translated(image_bridge, x):
    whole, found = (image_bridge.sample(x, seed=0, mask=mask) for mask in (None, RIGHT))
    x, whole, found = (
        np.moveaxis(np.asarray(each, float), 3 if torch.is_tensor(x) else 2, 0) for each in (x, whole, found)
    )
    np.testing.assert_array_equal(found[:100], x[:100])
    np.testing.assert_array_equal(found[103:], whole[103:])
    shares = (found - x)[100:103].mean((1, 2, 3)) / (whole - x)[100:103].mean((1, 2, 3))
    np.testing.assert_allclose(shares, [0.25, 0.5, 0.75], atol=0.01)


def test_each_picture_may_have_its_own_along_a_whole_path(image_bridge):
    masks = np.stack([RIGHT, ~RIGHT, np.zeros_like(RIGHT)])
    for mask in (masks, torch.from_numpy(masks), [*map(Image.fromarray, masks)]):
        for found in image_bridge.trajectory(X, [0.5, 1], seed=0, mask=mask):
            np.testing.assert_array_equal((found != X).any(3), masks)


def test_the_command_line_matches_masks_by_name(image_model, folders, tmp_path, cli):
    (masks := tmp_path / "masks").mkdir()
    for index in range(6):
        Image.fromarray(np.broadcast_to(np.arange(12) > index, (12, 12))).save(masks / f"{index}.bmp")
    assert cli("translate", image_model, folders[0], "--out", tmp_path / "out", "--mask", masks).status == 0
    for index, x in enumerate(squares(0, 6)):
        changed = (np.asarray(Image.open(tmp_path / "out" / f"{index}.png")) != x).any((0, 2))
        np.testing.assert_array_equal(changed, np.arange(12) > index)
    assert (
        cli("translate", image_model, folders[0], "--out", masks, "--mask", masks, "--overwrite").status == 2
    )
    (masks / "3.bmp").unlink()
    assert (
        "no mask named like 3.png"
        in cli("translate", image_model, folders[0], "--out", tmp_path / "out", "--mask", masks).err
    )


def test_a_mask_that_does_not_fit_is_refused(image_bridge, vector_bridge):
    to_grey = ipmf.fit(squares(0), squares(1)[..., :1], **TINY)
    for bridge, x, mask, message in (
        (image_bridge, X, RIGHT.T, r"height and width \(300, 256\)"),
        (image_bridge, X, [RIGHT] * 2, "2 masks for 3 pictures"),
        (image_bridge, X, RIGHT / 2, "must hold booleans"),
        (vector_bridge, blobs()[0], RIGHT, "is for pictures"),
        (to_grey, X, RIGHT, "same channels and units"),
    ):
        with pytest.raises(InputError, match=message):
            bridge.sample(x, mask=mask)
