"""What a trained bridge takes and gives."""

import numpy as np
import pandas as pd
import pytest
import torch
import torchsde
from PIL import Image
from support import TINY, bars, blobs, squares, upright_share

import ipmf
from ipmf import InputError


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize(
    "convert", [np.float32, np.float64, torch.tensor, lambda x: torch.tensor(x).half(), pd.DataFrame]
)
def test_vectors_come_back_in_kind(vector_bridge, convert, direction):
    plain = blobs(10)[0]
    x = convert(plain)
    y = vector_bridge.sample(x, direction, seed=0)
    assert (type(y), y.shape, getattr(y, "dtype", None)) == (type(x), x.shape, getattr(x, "dtype", None))
    np.testing.assert_allclose(
        np.asarray(y, float), vector_bridge.sample(plain, direction, seed=0), atol=0.02
    )


def test_one_sample_and_none(vector_bridge):
    x = blobs(1)[0]
    np.testing.assert_array_equal(vector_bridge.sample(x[0], seed=0), vector_bridge.sample(x, seed=0)[0])
    assert vector_bridge.sample(x[:0]).shape == (0, 3)


def test_every_form_of_an_image_gives_the_same_result(image_bridge):
    x = squares(0, 2)
    expected = image_bridge.sample(x, seed=0)
    assert (expected.dtype, expected.shape) == (x.dtype, x.shape)
    floats = image_bridge.sample(torch.from_numpy(x).permute(0, 3, 1, 2) / 255, seed=0)
    pil = image_bridge.sample([Image.fromarray(image) for image in x], seed=0)
    for found in (floats.permute(0, 2, 3, 1).numpy() * 255, np.stack(pil)):
        np.testing.assert_allclose(found, expected.astype(float), atol=1)
    for one in (x[0], Image.fromarray(x[0])):
        np.testing.assert_allclose(np.asarray(image_bridge.sample(one, seed=0), float), expected[0], atol=1)


def test_a_file_alone_gives_what_it_gives_in_its_folder(image_bridge, folders):
    together = image_bridge.sample(folders[0], seed=1, batch_size=4)
    alone = image_bridge.sample(folders[0] / "3.png", seed=1)
    np.testing.assert_allclose(np.asarray(alone, float), np.asarray(together[3]), atol=1)


def test_arrays_of_mixed_sizes_come_back_as_a_list(image_bridge):
    outputs = image_bridge.sample([squares(0, 1, size)[0] for size in (9, 20)])
    assert [image.shape for image in outputs] == [(9, 9, 3), (20, 20, 3)]


def test_the_two_directions_draw_unrelated_noise(vector_bridge):
    there, back = (
        vector_bridge.sample(np.ones((2000, 3)), way, seed=0)[:, 0] for way in ("forward", "backward")
    )
    assert abs(np.corrcoef(there, back)[0, 1]) < 0.1


def test_floats_on_another_scale_are_refused(image_bridge):
    with pytest.raises(InputError, match="from 0 to 1"):
        image_bridge.sample(squares(0, 2).astype(np.float32))


@pytest.mark.parametrize("sampler", [None, "torchsde:heun"])
def test_noise_follows_the_seed_and_the_row_but_not_the_batch(vector_bridge, sampler):
    x = np.ones((300, 3))
    y = vector_bridge.sample(x, seed=5, sampler=sampler)
    assert len(np.unique(y, axis=0)) == 300
    np.testing.assert_allclose(
        vector_bridge.sample(x[:201], seed=5, sampler=sampler, batch_size=70), y[:201], atol=1e-5
    )
    assert not np.allclose(vector_bridge.sample(x, seed=6, sampler=sampler), y)
    assert not np.allclose(vector_bridge.sample(x), vector_bridge.sample(x))


@pytest.mark.parametrize(("direction", "own"), [("forward", 0), ("backward", 1)])
def test_a_trajectory_runs_from_the_input_to_its_sample(vector_bridge, image_bridge, direction, own):
    for bridge, x in ((vector_bridge, blobs(5)[own]), (image_bridge, squares(own, 5) / 255)):
        path = bridge.trajectory(x, times=[1, 0.3, 0], direction=direction, seed=0)
        assert path.shape == (3, *x.shape)
        np.testing.assert_array_equal(path[2 - 2 * own], x)
        np.testing.assert_allclose(path[2 * own], bridge.sample(x, direction, seed=0), atol=1e-6)


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_a_trajectory_has_the_brownian_covariance_off_the_grid(vector_bridge, direction):
    times = np.array([0.03, 0.41, 0.45, 0.97])
    x_0, *inner, x_1 = vector_bridge.trajectory(blobs(10_000)[0], [0, *times, 1], direction, steps=2, seed=0)
    residuals = [(x - (1 - t) * x_0 - t * x_1).ravel() for t, x in zip(times, inner, strict=True)]
    expected = 0.7 * np.minimum.outer(times, times) * (1 - np.maximum.outer(times, times))
    np.testing.assert_allclose(np.cov(residuals), expected, rtol=0.03, atol=0.001)


def test_an_image_trajectory_is_not_clipped(pixel_bridge):
    x_0, middle, x_1 = pixel_bridge.trajectory(squares(0, 50), [0, 0.5, 1], seed=0) / 127.5
    assert (middle - (x_0 + x_1) / 2).var() == pytest.approx(pixel_bridge.epsilon / 4, rel=0.04)


@pytest.mark.parametrize(("direction", "own"), [("forward", 0), ("backward", 1)])
def test_torchsde_integrates_the_sde_to_the_samplers_law(vector_bridge, direction, own):
    x = torch.from_numpy(blobs(40_000)[own]).float()
    motion = torchsde.BrownianInterval(0.0, 1.0, size=x.shape, entropy=0, dt=1 / 32)
    y = torchsde.sdeint(
        vector_bridge.sde(direction), x, torch.tensor([0.0, 1.0]), bm=motion, method="euler", dt=1 / 32
    )[-1]
    ours = vector_bridge.sample(x, direction, steps=32, sampler="euler", seed=0)
    torch.testing.assert_close(
        torch.cat([x, y], 1).T.cov(), torch.cat([x, ours], 1).T.cov(), atol=0.1, rtol=0.03
    )
    torch.testing.assert_close(y.mean(0), ours.mean(0), atol=0.06, rtol=0)


@pytest.mark.slow
def test_the_sde_of_images_translates_flat_states():
    lengths = {"iterations": 0, "first_steps": 150, "batch_size": 32, "match_size": 256, "width": 16}
    bridge = ipmf.fit(bars(600, 0, False), bars(600, 1, True), encoder="none", progress=False, **lengths)
    x = bars(100, 2, False)
    flat = torch.from_numpy(x).permute(0, 3, 1, 2).flatten(1) / 127.5 - 1
    motion = torchsde.BrownianInterval(0.0, 1.0, size=flat.shape, entropy=0, dt=1 / 32)
    path = torchsde.sdeint(bridge.sde(), flat, torch.tensor([0.0, 1.0]), bm=motion, method="euler", dt=1 / 32)
    y = path[-1].view(-1, 3, 8, 8).permute(0, 2, 3, 1).numpy() + 1
    assert upright_share(y) > 0.6, "an untrained bridge turns none"
    assert (y.sum((1, 2)).argmax(1) == x.sum((1, 2)).argmax(1)).mean() > 0.8, "a bar keeps its colour"


def test_an_output_has_the_channels_of_its_destination():
    grey, colour = squares(0)[..., 0], squares(1)
    with pytest.warns(UserWarning, match="1 channel.* the target 3"):
        bridge = ipmf.fit(grey, colour, **TINY)
    assert bridge.sample(grey[:2]).shape == (2, 12, 12, 3)
    assert bridge.sample(Image.fromarray(colour[0]), "backward").mode == "L"
    assert bridge.sample(colour[0]).shape == (12, 12, 3), "one colour image, not twelve grey ones"
    assert bridge.trajectory(grey[:2], [0, 1]).shape == (2, 2, 12, 12, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": np.zeros((4, 5))}, r"shape \(5,\)"),
        ({"x": np.array([[0, np.inf, 0]])}, "infinite value at row 0, column 1"),
        ({"x": Image.new("L", (4, 4))}, "holds images"),
        ({"direction": "sideways"}, "forward, backward"),
        ({"steps": 0}, "steps"),
        ({"sampler": "heun"}, "torchsde:heun"),
        ({"times": [0, 1.5]}, "from 0 to 1"),
    ],
)
def test_mistakes_are_named(vector_bridge, arguments, message):
    with pytest.raises(InputError, match=message):
        vector_bridge.trajectory(**{"x": np.zeros((2, 3))} | arguments)
