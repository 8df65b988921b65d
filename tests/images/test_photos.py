"""Photographs: chosen from the data, translated at their own size, and scored beside the baselines."""

import copy
import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from support import PHOTO, TINY, mostly_slow, prepared, psnr, scenes

import ipmf
from ipmf import InputError
from ipmf.images.patches import decoder
from ipmf.model import Model

SHARP, SOFT = scenes(40, 0), gaussian_filter(scenes(40, 1), (0, 0.8, 0.8, 0))
QUICK = TINY | {"iterations": 0, "first_steps": 1, "batch_size": 2, "refine": False}


def toned(images):
    return 0.05 + 0.9 * images ** np.float32([2.2, 1.6, 1.2])


def pil(images):
    return [Image.fromarray((255 * image).round().astype(np.uint8)) for image in images]


def centred(count, seed):
    disc = np.hypot(*np.mgrid[-32:32, -32:32]) < 20
    return scenes(count, seed, (64, 64)) * disc[..., None]


@pytest.fixture(scope="module")
def toner():
    """Fifty pictures a side, which differ only in tone."""
    lengths = {"first_steps": 40, "iterations": 2, "iteration_steps": 20, "working_size": 96}
    return ipmf.fit(scenes(50, 0), toned(scenes(50, 1)), **PHOTO | lengths)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("source", "target", "settings", "kind", "crop"),
    [
        (SHARP, SOFT, {}, "photos", True),
        (SHARP, scenes(9, 0, (100, 70)), {}, "photos", True),
        (scenes(20, 0, (64, 64)), scenes(20, 1, (64, 64)), {}, "photos", True),
        (centred(20, 0), centred(20, 1), {}, "images", False),
        (scenes(20, 0, (32, 32)), scenes(20, 1, (32, 32)), {}, "images", False),
        (SHARP, SOFT, {"size": 16}, "images", False),
        (SHARP, SOFT, {"photos": False}, "images", False),
        (SHARP, SOFT, {"plain": True, "match_size": 8}, "photos", True),
    ],
)
def test_the_space_is_chosen_from_the_data(source, target, settings, kind, crop):
    space = prepared(source, target, **QUICK | {"match_size": 8} | settings).problem.space
    assert (space.kind, space.crop) == (kind, crop)


@pytest.mark.slow
def test_plain_turns_every_aid_off(cli, tiny_config, tmp_path):
    for name, images in (("trainA", SHARP), ("trainB", SOFT)):
        (tmp_path / name).mkdir()
        for index, image in enumerate(pil(images[:8])):
            image.save(tmp_path / name / f"{index}.png")
    assert cli("train", tmp_path, "--out", tmp_path / "run", "--config", tiny_config, "--plain").status == 0
    settings = json.loads(cli("info", tmp_path / "run", "--json").out)["settings"]
    assert not any(settings.get(aid) for aid in ("anchor", "refine", "potential", "calibrate"))
    assert settings["encoder"] == "none"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"guidance": 1}, "no longer a setting"),
        ({"size": 16, "working_size": 99}, "working_size = 99 does not fit"),
    ],
)
def test_settings_that_do_not_go_together(settings, message):
    with pytest.raises(InputError, match=message):
        ipmf.fit(SHARP, SOFT, **QUICK | settings)


@pytest.mark.parametrize("backward", [False, True])
def test_a_change_of_tone_is_learnt_better_than_by_gaussian_transport(toner, backward):
    import ot

    order = slice(None, None, -1 if backward else 1)
    x, wanted = (scenes(10, 2), toned(scenes(10, 2)))[order]
    sides = (scenes(50, 0), toned(scenes(50, 1)))[order]
    gain, shift = ot.gaussian.empirical_bures_wasserstein_mapping(*(side.reshape(-1, 3) for side in sides))
    found = toner.sample(x, "backward" if backward else "forward", seed=0)
    assert psnr(found, wanted) > psnr((x @ gain + shift).clip(0, 1), wanted) + 1


@pytest.mark.parametrize("size", [(5, 7), (73, 131), (400, 310)])
def test_every_size_keeps_its_finest_detail(toner, size):
    x = scenes(1, 3, (400, 310))[0, : size[0], : size[1]]
    found, wanted = (np.diff(each, axis=0).ravel() for each in (toner.sample(x, seed=0), toned(x)))
    assert np.linalg.norm(found - wanted) < 0.25 * np.linalg.norm(wanted)


def test_tiles_and_other_samplers_agree_with_one_call(toner, monkeypatch):
    x = scenes(1, 3, (90, 400))
    whole = toner.sample(x, seed=0)
    for options in ({"steps": 4}, {"steps": 4, "sampler": "torchsde:heun"}):
        assert psnr(toner.sample(x, seed=0, **options), whole) > 32
    refined = copy.deepcopy(toner)
    refined._model.codec.refiners[0].strength.fill_(1)
    whole = refined.sample(x, seed=0)
    monkeypatch.setattr(decoder, "_TILE", 256)
    assert 50 < psnr(refined.sample(x, seed=0), whole) < np.inf


@pytest.mark.parametrize(
    "settings",
    mostly_slow(
        [
            {"encoder": "none", "network": "photo"},
            {"precision": "bfloat16", "accumulate": 2},
            {"solver": "adversarial"},
            {"solver": "online"},
            {"start": "colour"},
            {"start": "sdedit", "edits": 8},
        ]
    ),
    ids=str,
)
def test_other_solvers_and_starts_survive_saving(settings, tmp_path):
    bridge = ipmf.fit(SHARP, SOFT, **PHOTO | {"steps": 2} | settings)
    bridge.save(tmp_path / "a.safetensors")
    loaded = ipmf.load(tmp_path / "a.safetensors", device="cpu")
    np.testing.assert_array_equal(loaded.sample(SHARP[:2], seed=0), bridge.sample(SHARP[:2], seed=0))


def test_pairs_of_another_size_share_their_crop(monkeypatch):
    from ipmf.training.phases import Learner

    seen, step = [], Learner.step
    monkeypatch.setattr(Learner, "step", lambda *given: seen.append(given[1][0]) or step(*given))
    doubled = (1 - SOFT).repeat(2, 1).repeat(2, 2)
    ipmf.fit(SOFT, 1 - SOFT, pairs=(SOFT, doubled), encoder="none", **QUICK)
    assert (seen[0].x_0 + seen[0].x_1).abs().mean() < 0.02
    with pytest.raises(InputError, match="differ in aspect"):
        ipmf.fit(SOFT, 1 - SOFT, pairs=(SOFT, doubled[:, :80]), **QUICK)


def test_a_smear_is_not_called_perfect(toner, monkeypatch):
    def smear(x):
        return torch.nn.functional.interpolate(x[..., ::12, ::12], x.shape[2:], mode="bilinear")

    x, y = scenes(12, 4), toned(scenes(12, 5))
    sound = ipmf.evaluate(toner, x, y)["forward"]
    assert min(sound["structure"].values()) > 0.9
    assert sound["edges_frechet"]["colour_map"] < sound["edges_frechet"]["copy"]
    monkeypatch.setattr(Model, "decoder", lambda model, x, *rest: lambda z, t: smear(x))
    result = ipmf.evaluate(toner, x, y)
    assert result["forward"]["structure"]["bridge"] < 0.25
    assert "forward outputs keep little" in "".join(result["warnings"])


@pytest.mark.parametrize("fault", mostly_slow(["repeat training images", "ignore their inputs"]))
def test_outputs_that_lose_their_input_are_warned_of_and_not_kept(monkeypatch, fault):
    sides = scenes(60, 0, (64, 64)), scenes(60, 1, (64, 64))

    def transport_all(model, x, origin, seed, condition=None):
        others = sides[1 - origin] if "training" in fault else scenes(60, 2, (64, 64))
        return 2 * torch.from_numpy(others[: len(x)]).permute(0, 3, 1, 2) - 1 if model.history else x

    monkeypatch.setattr(Model, "transport_all", transport_all)
    with pytest.warns(UserWarning, match=f"outputs {fault}"):
        bridge = ipmf.fit(*sides, **QUICK | {"iterations": 1, "held_out": 16})
    assert bridge._model.kept_iteration == 0


@pytest.mark.slow
def test_a_study_of_photos_has_a_dial_towards_the_input(cli, tmp_path):
    np.save(tmp_path / "a.npy", SHARP)
    np.save(tmp_path / "b.npy", toned(SOFT))
    (tmp_path / "quick.toml").write_text(
        "first_steps = 100\niteration_steps = 5\nwidth = 8\ncritic_features = 'pixels'\nprecision = 'float32'"
    )
    flags = "--photos", "--size", 32, "--iterations", 1, "--start", "ot", "--config", tmp_path / "quick.toml"
    result = cli("tradeoff", tmp_path / "a.npy", tmp_path / "b.npy", "--out", tmp_path / "run", *flags)
    assert "| closed-form map " in result.out
    bridge, x = ipmf.load(tmp_path / "run"), scenes(4, 2)
    loose, centre, close = (np.square(bridge.sample(x, seed=0, similarity=s) - x).mean() for s in (0, 0.5, 1))
    assert loose > centre > 1.5 * close
