"""The closed-form colour map, and carrying detail through, against exact answers."""

import numpy as np
import ot
import pytest
import torch
from support import psnr, scenes

from ipmf.images.colours import ColourMap, sampled_pixels
from ipmf.images.pixels import with_detail
from ipmf.nn.grids import resized


def states(images):
    return torch.from_numpy(images).float().permute(0, 3, 1, 2) * 2 - 1


def fitted(x, y):
    return ColourMap.between(*(torch.stack([sampled_pixels(each, 1024) for each in side]) for side in (x, y)))


def test_between_gaussians_it_is_pots_map_and_bends_nothing():
    torch.manual_seed(0)
    roots = 0.1 * torch.randn(2, 3, 3) + 0.1 * torch.eye(3)
    x, y = (root @ torch.randn(40, 3, 2000) + shift for root, shift in zip(roots, (0.1, -0.2), strict=True))
    rows = [side.transpose(1, 2).reshape(-1, 3).double().numpy() for side in (x, y)]
    gain, shift = ot.gaussian.empirical_bures_wasserstein_mapping(*rows, reg=0)
    found = ColourMap.between(x[..., None], y[..., None])(x[:1, ..., None])[0, ..., 0].T
    np.testing.assert_allclose(found, (rows[0][:2000] @ gain + shift).clip(-1, 1), atol=1e-4)


@pytest.mark.parametrize("backward", [False, True])
def test_it_recovers_a_tone_curve_far_better_than_its_linear_part(backward):
    photos = scenes(140, 0)
    x, y = map(states, (photos, photos ** np.array([2.4, 1.8, 0.5]))[:: -1 if backward else 1])
    found = fitted(x[:60], y[60:120])
    error, linear_error = (
        psnr(each(x[120:]).numpy() / 2, y[120:].numpy() / 2) for each in (found, found.linear)
    )
    assert error > max(35, linear_error + 3)


def test_grey_and_flat_sides():
    colour = states(scenes(20, 0))
    grey = colour.mean(1, keepdim=True).expand_as(colour)
    assert fitted(colour, grey)(colour).std(1).max() < 1e-3
    assert (fitted(grey, colour)(grey) - grey).abs().mean() < 0.05
    flat = torch.full_like(colour, 0.25)
    torch.testing.assert_close(fitted(colour, flat)(colour), flat, atol=1e-3, rtol=0)
    assert (fitted(flat, colour)(flat) - colour.mean()).abs().max() < 0.1


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_detail_follows_what_was_done_to_each_region(channels):
    large = states(np.concatenate([scenes(1, 0, (256, 384)), scenes(1, 1, (256, 384))], 3))[0, :channels]
    gain = torch.linspace(-1, 1.5, 384)  # Inverted on the left, and strengthened on the right.
    expected = gain * large + 0.1
    small, output = (resized(each, (64, 96)) for each in (large, expected))
    error = (with_detail(output, small, large.clone()) - expected).square().mean()
    assert error < (resized(output, (256, 384)) - expected).square().mean() / 20
