"""Encoders: their closed forms, the choice among them, and a model's whole interface through each."""

import numpy as np
import pytest
import torch
import torchsde
from PIL import Image, ImageDraw, ImageFont
from support import (
    TINY,
    bars,
    blobs,
    mostly_slow,
    prepared,
    psnr,
    relative_error,
    same_weights,
    scenes,
    upright_share,
    whole_search,
)

import ipmf
from ipmf import InputError, gaussians
from ipmf.data.marginal import split
from ipmf.encoders import ENCODERS, PrincipalComponents
from ipmf.exact import gaussian
from ipmf.images.encoder import ColourStatistics
from ipmf.images.framing import REFINED
from ipmf.training import hooks
from ipmf.training.streams import Stream

QUICK = TINY | {"iterations": 0, "first_steps": 1, "refine": False, "potential": False}


def portraits(count, seed, size=(40, 40), radius=0.3):
    """Stand-ins for aligned photographs: a bright disc in the middle of a scene."""
    rows, columns = (np.linspace(-0.5, 0.5, side) for side in size)
    disc = 1 / (1 + np.exp(20 * (np.hypot(rows[:, None], columns) - radius)))
    return np.float32(0.6 * scenes(count, seed, size) + 0.4 * disc[..., None])


def pages(count, seed):
    random, found = np.random.default_rng(seed), []
    for _ in range(count):
        draw = ImageDraw.Draw(page := Image.new("L", (96, 96), 230))
        for top in range(-random.integers(14), 96, 14):
            line = "".join(random.choice([*"the quick brown fox jumps over a lazy dog"], 30))
            draw.text((-random.integers(9), top), line, 20, ImageFont.load_default())
        found.append(np.array(page))
    return np.stack(found)


SIDES = {
    "pca": (portraits(24, 0, (16, 16)), portraits(24, 1, (16, 16), 0.4)),
    "autoencoder": (np.float32(bars(24, 0, False) / 255), np.float32(bars(24, 1, True) / 255)),
    "colours": (scenes(24, 0, (16, 16)), scenes(24, 1, (16, 16)) ** 2),
}
SIDES["patches"] = SIDES["textures"] = SIDES["colours"]


def fitted(encoder, *sides):
    torch.manual_seed(0)
    encoder.fit([split(lambda rows, extent="crop", x=x: x[rows], len(x), 0) for x in sides])
    return encoder


def states(images):
    return 2 * torch.from_numpy(images).movedim(-1, 1) - 1


def test_the_gaussian_bridge_is_the_exact_one():
    torch.manual_seed(0)
    ends = [torch.randn(40_000, 3) @ (torch.eye(3) + torch.randn(3, 3) / 2) + shift for shift in (0, 2)]
    exact = gaussian.bridge(*(gaussian.Gaussian(z.mean(0).numpy(), z.T.cov().numpy()) for z in ends), 0.7)
    ones = torch.ones(40_000, 1)
    found = gaussians.GaussianBridge.between(ends, [ones, ones], 0.7).sample(
        ends[0], ones, torch.randn(40_000, 3)
    )
    joint = torch.cat([ends[0], found], 1).T.cov().numpy()
    assert relative_error(joint[:3, 3:], exact.cross) < 0.02
    assert relative_error(joint[3:, 3:], ends[1].T.cov().numpy()) < 0.02
    torch.testing.assert_close(found.mean(0), ends[1].mean(0), atol=0.02, rtol=0)


def test_components_keep_distances_and_carry_the_rest():
    x, y = (states(portraits(40, seed, (48, 36))) for seed in (0, 1))
    encoder = fitted(PrincipalComponents((3, 48, 36), 8, 2.0), x, y)
    z = torch.randn(40, 8)
    moved = encoder.decode(z, x, 0, t=0)
    torch.testing.assert_close(encoder.encode(moved), z, atol=1e-3, rtol=0)
    torch.testing.assert_close((moved - x).flatten(1).norm(dim=1), 2 * (z - encoder.encode(x)).norm(dim=1))


@pytest.mark.parametrize("origin", [0, 1])
def test_later_components_get_their_destinations_moments(origin):
    torch.manual_seed(0)
    sides = [
        (torch.randn(4000, 12) @ (torch.eye(12) + torch.randn(12, 12) / 8) + shift).view(-1, 3, 2, 2)
        for shift in (0, 1)
    ]
    encoder, x = fitted(PrincipalComponents((3, 2, 2), 2, 1.0), *sides), sides[origin]
    found, wanted = (
        each.flatten(1) @ encoder.axes[2:].T
        for each in (encoder.decode(encoder.encode(x), x, origin), sides[1 - origin])
    )
    assert relative_error(found.T.cov(), wanted.T.cov()) < 0.01
    torch.testing.assert_close(found.mean(0), wanted.mean(0), atol=0.01, rtol=0)


def test_a_picture_takes_the_colour_statistics_that_the_bridge_gives_it():
    x, y = states(scenes(200, 0, (16, 16))) / 2, states(scenes(200, 0, (16, 16))) / 3
    encoder = fitted(ColourStatistics((3, 16, 16), 6, 1.0), x, y)
    assert encoder.trust.tolist() == pytest.approx([0.1, 0.1]), "the sides differ only by one colour map"
    encoder.trust.fill_(1)
    z = encoder.encode(x) + torch.tensor([1, -1, 1, 0.1, 0.1, -0.1])
    assert (encoder.encode(encoder.decode(z, x, 0)) - z).abs().median() < 0.02


def test_the_bridge_is_trusted_where_no_one_colour_map_would_do():
    """Every picture has both a dark and a bright half on one side, and one or the other on the other."""
    random, halves = np.random.default_rng(0), np.float32([0.3, 0.7]).repeat(4)
    grain = random.normal(0, 0.02, (2, 200, 8, 8, 1)).astype(np.float32)
    x, y = halves[:, None] + grain[0], random.choice(halves, (200, 1, 1, 1)) + grain[1]
    found = ipmf.fit(x, y, encoder="colours", **QUICK | {"potential": True}).sample(x, seed=0)
    assert found.std((1, 2, 3)).mean() < 0.06, "the inputs have 0.2, and real pictures 0.02"
    assert found.mean((1, 2, 3)).std() == pytest.approx(0.2, abs=0.04)


@pytest.mark.slow
@whole_search()
def test_an_autoencoders_bridge_turns_shapes_and_its_code_keeps_distances():
    settings = TINY | {"first_steps": 300, "iteration_steps": 50, "batch_size": 64, "width": 32, "steps": 16}
    bridge, x = ipmf.fit(bars(300, 0, False), bars(300, 1, True), **settings), bars(60, 2, False)
    y = bridge.sample(x, seed=0)
    assert upright_share(y) > 0.9
    assert (y.sum((1, 2)).argmax(1) == x.sum((1, 2)).argmax(1)).mean() > 0.6, (
        "chance keeps a third of the hues"
    )
    pixels, code = torch.from_numpy(x / 127.5).flatten(1), torch.from_numpy(bridge.encode(x))
    assert relative_error(torch.pdist(code).numpy(), torch.pdist(pixels).numpy()) < 0.15


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("sides", "settings", "encoder", "shape"),
    [
        (SIDES["autoencoder"], {}, "autoencoder", (8, 8)),
        ((None, scenes(8, 0, (20, 20))), {}, "autoencoder", (20, 20)),
        ((portraits(20, 0), portraits(20, 1)), {}, "pca", (40, 40)),
        ((portraits(20, 0, (160, 90)),) * 2, {}, "pca", (85, 48)),
        ((portraits(20, 0), portraits(20, 1)), {"photos": True}, "colours", (40, 40)),
        ((portraits(20, 0), portraits(20, 1)), {"refine": None}, "textures", (40, 40)),
        ((portraits(20, 0, (218, 178)),) * 2, {"refine": None}, "patches", (218, 178)),
        ((portraits(8, 0, (512, 512)),) * 2, {"refine": None}, "patches", (256, 256)),
        ((scenes(20, 0), scenes(20, 1)), {}, "colours", (64, 64)),
        ((scenes(20, 0) * np.linspace(1, 0.2, 72)[:, None, None],) * 2, {}, "colours", (64, 64)),
        (SIDES["pca"], {"plain": True}, "none", (16, 16)),
        (SIDES["pca"], {"plain": True, "encoder": "colours"}, "colours", (16, 16)),
        (SIDES["pca"], {"network": "unet"}, "none", (16, 16)),
    ],
)
def test_the_encoder_is_chosen_from_the_data(sides, settings, encoder, shape, monkeypatch):
    monkeypatch.setattr("ipmf.images.patches.stage.load_features", lambda name: torch.nn.Identity())
    model = prepared(*sides, **QUICK | {"match_size": 8} | settings).model
    assert (model.settings["encoder"], model.space.shape[1:]) == (encoder, shape)
    assert encoder == "none" or model.settings["anchor"] == 0


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_text_is_not_mirrored_and_scenes_are():
    def flip(*sides, **settings):
        return prepared(*sides, **QUICK | settings).settings.flip

    assert flip(scenes(30, 0), scenes(30, 1))
    assert not flip(pages(30, 0), scenes(30, 1, (96, 96))[..., :1])
    assert flip(pages(30, 0), pages(30, 1), flip=True)


@pytest.mark.slow
def test_large_aligned_pictures_keep_their_finest_detail():
    sides = portraits(40, 0, (128, 128)), portraits(40, 1, (128, 128), 0.35)
    bridge, x = ipmf.fit(*sides, **QUICK | {"potential": True, "components": 4}), portraits(4, 2, (128, 128))
    with pytest.warns(UserWarning, match="given its own detail back"):
        y = bridge.sample(x, deterministic=True)
    wanted = portraits(4, 2, (128, 128), 0.35)
    assert psnr(y, wanted) > psnr(x, wanted)
    assert relative_error(np.diff(y, 2, 1), np.diff(wanted, 2, 1)) < 0.3, "enlarging alone gives over 0.8"
    by_module = bridge.module(deterministic=True)(torch.from_numpy(x).movedim(-1, 1)).movedim(1, -1)
    np.testing.assert_allclose(by_module.clamp(0, 1), y, atol=1e-3)


@pytest.mark.parametrize(
    ("sides", "settings", "message"),
    [
        (blobs(), {"encoder": "colours"}, "The encoder colours is not for vectors"),
        (SIDES["pca"], {"encoder": "pac"}, "Did you mean 'pca'"),
        (SIDES["pca"], {"encoder": "none", "refine": True}, "belong to an encoder"),
        (SIDES["pca"], {"encoder": "pca", "components": 769}, "at most 768"),
        (SIDES["colours"], {"encoder": "colours", "components": 5}, "exactly 6"),
        (SIDES["pca"], {"encoder": "pca", "refine": True}, "no other has one"),
        (SIDES["pca"], {"encoder": "pca", "photos": True}, "takes whole pictures"),
        ((None, SIDES["pca"][1]), {"encoder": "pca"}, "carry noise"),
        (SIDES["pca"], {"critic": 3}, "no longer a setting"),
    ],
)
def test_settings_that_do_not_go_together(sides, settings, message):
    with pytest.raises(InputError, match=message):
        ipmf.fit(*sides, **TINY | settings)


@pytest.fixture(scope="module", params=mostly_slow(ENCODERS))
def run(request, tmp_path_factory):
    sides, folder = SIDES[request.param], tmp_path_factory.mktemp("run")
    settings = TINY | {"encoder": request.param, "components": 6, "potential": True}
    return ipmf.fit(*sides, out=folder, **settings), sides, settings, folder


def test_a_path_runs_from_the_input_to_its_sample(run):
    bridge, (x, _), _, _ = run
    for options in ({"seed": 0}, {"deterministic": True}):
        first, middle, last = bridge.trajectory(x[:3], [0, 0.5, 1], **options)
        np.testing.assert_allclose(first, x[:3], atol=1e-6)
        np.testing.assert_allclose(last, bridge.sample(x[:3], **options), atol=1e-6)
        assert np.abs(middle - first).max() > 1e-3 < np.abs(middle - last).max()
    draws = bridge.sample(x[:3], seed=0, draws=2)
    np.testing.assert_allclose(draws[0], bridge.sample(x[:3], seed=0, batch_size=1), atol=1e-4)


def test_the_sde_moves_the_latents(run):
    bridge, (x, y), settings, _ = run
    z, wanted = bridge.encode(torch.from_numpy(x)).repeat(20, 1), bridge.encode(y, "backward")
    rows = 24 * (4 if settings["encoder"] in REFINED else 1)
    assert (z.shape, wanted.shape) == ((20 * rows, 6), (rows, 6))
    noise = torchsde.BrownianInterval(0, 1, z.shape, entropy=0)
    ends = torchsde.sdeint(bridge.sde(), z, torch.tensor([0.0, 1]), noise, "euler", 1 / 32)[-1]
    before, after = (np.linalg.norm(each.mean(0).numpy() - wanted.mean(0)) for each in (z, ends))
    assert after < before / 2


def test_every_iteration_is_a_whole_model(run):
    bridge, (x, _), _, folder = run
    first, last = (ipmf.load(folder / "iterations" / f"00{index}.safetensors") for index in (0, 1))
    np.testing.assert_array_equal(first.encode(x), bridge.encode(x))
    assert same_weights(folder / "model.safetensors", folder / "best.safetensors")
    assert psnr(first.sample(x, seed=0), last.sample(x, seed=0)) > 25


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_run_resumes_exactly_from_every_stage(run, tmp_path, monkeypatch):
    _, sides, settings, folder = run
    monkeypatch.setattr(hooks, "SAVE_SECONDS", 0)
    stages = []

    class Interrupt(ipmf.Callback):
        """Stops each stage after its second step, and fails after its fourth."""

        def on_step(self, state):
            stages.append(state.stage)
            assert state.losses.keys() == set(state.directions)
            if stages.count(state.stage) == 2:
                state.stop()
            elif stages.count(state.stage) == 4:
                raise ZeroDivisionError

    for _ in range(7):
        try:
            bridge = ipmf.fit(*sides, out=tmp_path, callbacks=[Interrupt()], **settings)
        except ZeroDivisionError:
            continue
        assert bool(bridge._model.untrained) == (stages[-1] != "bridge")
    before = ["encoder"] * (settings["encoder"] == "autoencoder") + ["refiner"] * (
        settings["encoder"] in REFINED
    )
    assert [*dict.fromkeys(stages)] == [*before, "bridge"]
    assert same_weights(folder / "model.safetensors", tmp_path / "model.safetensors")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_on_cuda_an_autoencoder_reuses_its_pictures_and_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr("ipmf.training.stages.by_device", lambda device, **values: values["cuda"])
    monkeypatch.setattr("ipmf.training.stages._LOADED_BATCHES", 2)  # A buffer lasts for four steps.
    loads, take = [], Stream.take
    monkeypatch.setattr(
        Stream, "take", lambda stream, count: loads.append(stream.name) or take(stream, count)
    )

    class StopWithinABuffer(ipmf.Callback):
        def on_step(self, state):
            if (state.stage, state.step) == ("encoder", 6):
                state.stop()

    sides, settings = SIDES["autoencoder"], QUICK | {"first_steps": 12}
    ipmf.fit(*sides, out=tmp_path / "whole", **settings)
    assert loads.count("encoder.0") == 3
    assert ipmf.fit(
        *sides, out=tmp_path / "cut", callbacks=[StopWithinABuffer()], **settings
    )._model.untrained
    ipmf.fit(*sides, out=tmp_path / "cut", **settings)
    assert same_weights(*(tmp_path / name / "model.safetensors" for name in ("whole", "cut")))


def test_init_keeps_the_encoder(run):
    bridge, sides, settings, _ = run
    tuned = ipmf.fit(*sides, init=bridge, **TINY | {"width": None, "first_steps": 1})
    assert relative_error(tuned.encode(sides[0]), bridge.encode(sides[0])) < 0.1
    with pytest.raises(InputError, match="encoder is the init model's"):
        ipmf.fit(*sides, init=bridge, **settings | {"width": None, "components": 5})


def test_a_start_of_ones_own_still_sees_pictures():
    seen = set()

    def start(x_0, x_1):
        seen.add(x_0.shape[1:])
        return x_0, x_1

    assert ipmf.fit(*SIDES["pca"], start=start, **QUICK).encode(SIDES["pca"][0]).shape == (24, 64)
    assert seen == {(3, 16, 16)}


def test_the_flags_and_the_announcement(cli, folders, tiny_config, tmp_path):
    flags = "--encoder", "pca", "--components", 3, "--no-refine", "--config", tiny_config
    said = cli("train", *folders, "--out", tmp_path / "run", *flags).err
    assert "Encoder: pca, 3 principal components; no refiner" in said
    assert "3 principal components" in cli("info", tmp_path / "run").out


def test_without_an_encoder_the_latents_are_the_columns(vector_bridge):
    np.testing.assert_allclose(vector_bridge.encode(blobs()[0]), blobs()[0], atol=1e-5)


def test_init_on_another_target_takes_that_targets_colours():
    x, y = SIDES["colours"]
    tuned = ipmf.fit(x, x / 2, init=ipmf.fit(x, y, **QUICK), **QUICK | {"width": None})
    assert psnr(tuned.sample(x, seed=0), x / 2) > 35


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_large_picture_has_its_destinations_channels():
    x, y = SIDES["pca"]
    assert ipmf.fit(x, y[..., :1], **QUICK).sample(portraits(2, 0)).shape == (2, 40, 40, 1)
