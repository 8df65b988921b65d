"""Sides that show the same things in different shares: stained tissue on bare glass."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from support import PATCHES, psnr

import ipmf
from ipmf.images.colours import ColourMap, recoloured
from ipmf.images.patches.encoder import as_rows
from ipmf.images.patches.label_shift import shifted_colour_map
from ipmf.images.patches.tone import overlap_weights

PALE, DEEP = np.float32([0.2, 0.4, 0.1]), np.float32([0.5, 0.8, 0.3])


def slides(count, seed, stain, fullness):
    """Tiles of 32 px. With one seed, two stains show the same tissue."""
    random = np.random.default_rng(seed)
    coarse, fine = (gaussian_filter(random.normal(size=(count, 32, 32)), (0, each, each)) for each in (12, 1))
    tissue = 1 / (1 + np.exp(-12 * (coarse / coarse.std() + fullness)))
    density = (tissue * (1 + (fine > fine.std())))[..., None] * stain
    return np.float32(0.95 * np.exp(-density) + random.normal(0, 0.005, density.shape))


def states(pictures):
    return 2 * torch.from_numpy(pictures).movedim(3, 1) - 1


@pytest.mark.parametrize("fullness", [-1, 1])
@pytest.mark.parametrize("channels", [1, 3])
def test_the_map_finds_the_stain_where_matching_histograms_fails(fullness, channels):
    torch.manual_seed(0)
    pale, deep = PALE[:channels], DEEP[:channels]
    source, target = states(slides(60, 0, pale, 0)), states(slides(60, 1, deep, fullness))
    x, wanted = (states(slides(8, 2, stain, 0)) for stain in (pale, deep))
    parts = shifted_colour_map(as_rows(source)[::15], as_rows(target)[::15], steps=200)
    found, plain = recoloured(x, *parts), ColourMap.between(source, target)(x)
    assert psnr(found.numpy() / 2, wanted.numpy() / 2) > 33
    assert psnr(plain.numpy() / 2, wanted.numpy() / 2) < 25


def test_overlap_weights_balance_the_colours():
    sides = [states(slides(count, seed, PALE, seed)) for seed, count in enumerate((300, 100))]
    first, second = (each.mean((1, 2, 3)) for each in sides)
    own, other = (each / each.sum() for each in overlap_weights(*sides))
    assert abs(own @ first - other @ second) < 0.05 * abs(first.mean() - second.mean())


@pytest.mark.slow
def test_glass_stays_bare_and_tiles_join_though_the_target_has_more_tissue():
    settings = PATCHES | {"encoder": "textures", "first_steps": 64}
    fitted = ipmf.fit(slides(100, 0, PALE, 0), slides(100, 1, DEEP, 1), **settings)
    for direction, stains in (("forward", (PALE, DEEP)), ("backward", (DEEP, PALE))):
        x, wanted = (slides(8, 2, stain, 0) for stain in stains)
        tiles = np.concatenate(fitted.sample(x, direction, seed=0))
        assert psnr(tiles, np.concatenate(wanted)) > 33
        whole = fitted.sample(np.concatenate(x)[None], direction, seed=1)[0]
        np.testing.assert_allclose(tiles, whole, atol=1e-5)


@pytest.mark.slow
def test_without_reweighting_the_decoder_may_change_the_shares():
    settings = PATCHES | {"encoder": "textures", "first_steps": 64, "reweight": False}
    fitted = ipmf.fit(slides(100, 0, PALE, 0), slides(100, 1, DEEP, 1), **settings)
    x = slides(8, 2, PALE, 0)
    assert fitted.sample(x, seed=0).mean() < slides(8, 2, DEEP, 0).mean() - 0.02
