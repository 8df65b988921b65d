"""The decoder of patches: its crops and costs, its dial, and its deterministic frames."""

from functools import partial

import numpy as np
import pytest
import torch
from support import PATCHES, PHOTO, scenes

import ipmf
from ipmf.gaussians import inverse_root, matrix_power
from ipmf.images.patches.costs import AlignedCosts, SceneCosts
from ipmf.images.patches.crops import Crops, drawn
from ipmf.images.patches.decoder import PatchDecoder, thresholds_for
from ipmf.images.patches.frames import Grain, cycle_spun
from ipmf.images.patches.marginals import Views
from ipmf.images.patches.network import GuidedNet
from ipmf.images.patches.stage import DecoderStage
from ipmf.training import hooks

CPU = torch.device("cpu")


def crops_of(x, move, size=(8, 16)):
    """The latents are the mean colours of patches of 8 px, and `move` gives their ends."""
    z = torch.nn.functional.avg_pool2d(x, 8)
    views = Views(x.half(), z, None, torch.zeros(len(x)), torch.ones_like(z[:, :1]), torch.arange(len(x)))
    return Crops(views, move(z), size, True, 1, CPU)


def test_indices_are_drawn_by_their_odds():
    torch.manual_seed(0)
    found = drawn(torch.tensor([0, 3.0, 0, 1, 0]).expand(20_000, -1)).bincount(minlength=5) / 20_000
    np.testing.assert_allclose(found, [0, 0.75, 0, 0.25, 0], atol=0.01)
    assert not found[::2].any()


def test_a_crop_keeps_its_own_latents_also_in_a_mirror():
    torch.manual_seed(0)
    ramp = torch.linspace(0, 1, 32).expand(5, 3, 24, 32) + torch.rand(5, 3, 24, 1)
    crops = crops_of(ramp, lambda z: z + 1)
    x, z, end = crops.cut(crops.pictures(200))
    torch.testing.assert_close(torch.nn.functional.avg_pool2d(x, 8), z, atol=2e-3, rtol=0)
    assert end.equal(z + 1) and 70 < (x[:, 0, 0, 0] > x[:, 0, 0, -1]).sum() < 130


def test_the_inverse_root_needs_no_eigenvalues():
    axes = torch.linalg.qr(torch.randn(50, 50, generator=torch.manual_seed(0)))[0]
    covariance = axes * torch.logspace(-2, 1, 50) @ axes.T
    torch.testing.assert_close(inverse_root(covariance), matrix_power(covariance, -0.5), atol=5e-3, rtol=0)


def test_an_aligned_subjects_colours_cost_less_where_the_bridge_moves_them():
    x, decoder = torch.rand(4, 3, 16, 16, generator=torch.manual_seed(0)), PatchDecoder((3, 16, 16), [4], 3)

    def cost(shift):
        costs = AlignedCosts(crops_of(x, lambda z: z + shift))
        assert costs.colour_move == pytest.approx(shift**2 + 1e-4, rel=0.01)
        return costs(decoder, x, x + 0.5, torch.full((4, 1, 2, 2), 9.0))

    assert cost(0.05) > 50 * cost(0.5)


def test_a_scenes_edges_cost_to_move_only_where_its_latents_rest():
    bars, decoder = 0.02 * (torch.arange(32) % 8 < 4).expand(1, 3, 32, 32), PatchDecoder((3, 32, 32), [4], 3)
    costs = SceneCosts(crops_of(bars, lambda z: z))
    at_rest, moving = (costs(decoder, bars, bars.mT, torch.full((1, 1, 4, 4), move)) for move in (0.0, 9.0))
    assert at_rest == pytest.approx(2, abs=0.01), "uncorrelated edges"
    assert moving == pytest.approx(0, abs=0.01)
    assert costs(decoder, bars, 0.02 - bars, torch.zeros(1, 1, 4, 4)) == pytest.approx(0, abs=0.01)


def test_towards_the_input_fewer_places_change_and_those_in_full():
    torch.manual_seed(0)
    decoder, start = PatchDecoder((3, 16, 128), [4, 8], 1).requires_grad_(False), torch.zeros(1, 1, 2, 16)
    decoder.unet.leave.bias[3:] = 0.1
    end = start + torch.linspace(1, 4, 16)
    decoder.thresholds.copy_(thresholds_for(decoder.relative_move(start, end)))
    x, noise = torch.zeros(1, 3, 16, 128), torch.randn(1, 1, 16, 128)
    whole, *fewer = (decoder(x, noise, start, end, 8, weight=each)[0, 0, 0] for each in (1, 0.9, 0.8, 0.6))
    assert (torch.stack([whole, *fewer]).diff(dim=0) <= 0).all()
    assert fewer[0][0] < 0.01 * whole[0] and fewer[0][-1] > 0.95 * whole[-1]


def test_grain_moves_with_its_picture_and_hardly_with_a_sensors_noise():
    torch.manual_seed(0)
    x, grain = 4 * torch.from_numpy(scenes(2, 0, (64, 64))).movedim(3, 1) - 2, Grain()
    inside = (..., slice(22, -22))
    torch.testing.assert_close(grain(x.roll(2, 3)).roll(-2, 3)[inside], grain(x)[inside], atol=1e-3, rtol=0)
    assert 0.7 < grain(x).std() < 1.2
    assert (grain(x + 0.03 * torch.randn_like(x)) - grain(x)).std() < 0.1


def test_cycle_spinning_removes_a_grid_and_keeps_the_picture_in_place():
    x, grid = torch.rand(1, 1, 32, 32), torch.tensor([1.0, -1, 2, -2]).repeat(8)
    torch.testing.assert_close(cycle_spun(lambda y: y + grid, 4, x)[..., 5:-5, 5:-5], x[..., 5:-5, 5:-5])


def test_a_spun_network_follows_its_picture_with_more_contrast_than_the_mean_of_its_outputs():
    torch.manual_seed(0)
    network, guide = GuidedNet(3, [16] * 3, 2).requires_grad_(False), torch.zeros(1, 2, 6, 6)
    for name, weight in network.named_parameters():
        weight.normal_(std=0.3 * ("bias" not in name))
    network.leave.weight[:3] = 0  # The gains on the input, which follow it anyway.
    network.up[1].weight *= 5  # The coarse levels decide on the texture.
    x, noise = torch.zeros(1, 3, 96, 96), torch.randn(1, 1, 96, 96)

    def plain(noise, spun=False):
        return network(x, noise, guide, None, spun)

    def flicker(draw):
        return (draw(noise.roll(1, 3)).roll(-1, 3) - draw(noise))[..., 8:-8].std()

    spun = partial(plain, spun=True)
    assert flicker(spun) < 0.7 * flicker(plain)
    assert spun(noise).std((2, 3)).sum() > 1.15 * cycle_spun(plain, 4, noise).std((2, 3)).sum()


@pytest.mark.parametrize(("settings", "features"), [(PATCHES, "dinov2"), (PHOTO, "edges")])
def test_a_model_with_pretrained_networks_is_scored_in_one(settings, features):
    sides = scenes(12, 0, (32, 32)), scenes(12, 1, (32, 32)) ** 2
    bridge = ipmf.fit(*sides, **settings | {"held_out": 2})
    assert ipmf.evaluate(bridge, *sides)["features"] == features
    assert bridge.history[-1]["forward"]["untranslated"] > 0


def test_a_diverged_decoder_is_never_saved(tmp_path, monkeypatch):
    def step(stage, number, rate, original=DecoderStage.step):
        losses = original(stage, number, rate)
        if number == 2:
            next(stage.live.parameters()).data.fill_(torch.nan)
        return losses

    sides = scenes(12, 0, (32, 32)), scenes(12, 1, (32, 32)) ** 2
    with monkeypatch.context() as patch, pytest.raises(ipmf.TrainingError, match="diverged"):
        patch.setattr(hooks, "SAVE_SECONDS", 0)
        patch.setattr(DecoderStage, "step", step)
        ipmf.fit(*sides, out=tmp_path, **PHOTO)
    resumed, whole = ipmf.fit(*sides, out=tmp_path, **PHOTO), ipmf.fit(*sides, **PHOTO)
    assert resumed._model.checksum() == whole._model.checksum()
