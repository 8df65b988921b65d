"""The shipped models, on inputs that are drawn here."""

import re

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from support import ROOT

import ipmf
from ipmf.demos import toys
from ipmf.demos.shoes import load_shoes
from ipmf.exact.discrete import entropic_plan
from ipmf.images.pixels import structure

FOLDER = ROOT / "checkpoints"
NAMES = ["colored-mnist", "colored-mnist-adversarial", "eurosat", "shoes", "summer2winter", "swiss-roll"]
STROKES = {
    2: [(10, 11), (13, 7), (18, 7), (20, 10), (19, 15), (14, 20), (9, 23), (15, 23), (24, 22)],
    3: [(10, 9), (15, 7), (20, 9), (19, 13), (14, 15), (20, 17), (22, 21), (18, 25), (13, 25), (9, 22)],
}
COLOURS = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0), (0, 255, 255), (255, 0, 255)] * 4


def load(name):
    return ipmf.load(FOLDER / f"{name}.safetensors")


def drawn(digit, colour):
    image = Image.new("RGB", (128, 128))
    ImageDraw.Draw(image).line([(4 * x, 4 * y) for x, y in STROKES[digit]], colour, 11, "curve")
    return image.resize((32, 32), Image.Resampling.BOX)


def digits(digit):
    return np.stack([drawn(digit, colour) for colour in COLOURS]) / 255


def cosines(a, b):
    a, b = (z.reshape(len(z), -1) for z in (a, b))
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def twoness(images):
    """Positive where the ink is more like the drawn 2 than the drawn 3."""
    ink, two, three = (gaussian_filter(z.max(3), (0, 1, 1)) for z in (images, digits(2), digits(3)))
    return cosines(ink, two) - cosines(ink, three)


def test_together_they_are_small():
    assert sorted(path.stem for path in FOLDER.glob("*.safetensors")) == NAMES
    assert sum(path.stat().st_size for path in FOLDER.glob("*.safetensors")) < 20_000_000


@pytest.mark.parametrize("name", NAMES)
def test_each_card_gives_the_length_that_its_model_trained_for(name):
    minutes = load(name)._model.settings["minutes"]
    assert re.search(rf"ipmf train .*--minutes {minutes:g} ", (FOLDER / f"{name}.md").read_text("utf-8"))


@pytest.mark.parametrize(
    ("direction", "own", "other"), [("forward", "sneakers", "boots"), ("backward", "boots", "sneakers")]
)
def test_a_shoe_becomes_the_other_kind(direction, own, other):
    shoes = load_shoes()
    y = load("shoes").sample(shoes[f"test_{own}"], direction, seed=0)
    to_own, to_other = (
        cdist(y.reshape(-1, 784), shoes[kind].reshape(-1, 784)).min(1) for kind in (own, other)
    )
    assert (to_other < to_own).mean() > 0.85


@pytest.mark.parametrize("name", NAMES[:2])
@pytest.mark.parametrize(("direction", "digit", "sign"), [("forward", 3, 1), ("backward", 2, -1)])
def test_the_digit_changes_and_its_colour_stays(name, direction, digit, sign):
    x = digits(digit)
    y = load(name).sample(x, direction, seed=0)
    assert (sign * twoness(x) < 0).all()
    assert (sign * twoness(y) > 0).mean() > 0.7
    assert cosines(np.square(x).sum((1, 2)), np.square(y).sum((1, 2))).min() > 0.95


def test_the_dial_orders_the_outputs_by_similarity():
    bridge, x = load("colored-mnist"), digits(3)
    errors = [np.square(bridge.sample(x, seed=0, similarity=value) - x).mean() for value in (0, 0.5, 0.75, 1)]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < errors[1] / 2


def test_a_green_wood_turns_wintry_along_the_dial_and_keeps_its_edges(real_dinov2):
    with Image.open(FOLDER.parent / "examples" / "landscape.jpg") as photo:
        x = torch.from_numpy(np.array(photo.reduce(8))).permute(2, 0, 1)[None] / 255
    bridge = load("summer2winter")
    outputs = [bridge.sample(x, seed=0, similarity=value) for value in (1, 0.75, 0.5, 0)]
    errors = [float((y - x).square().mean()) for y in outputs]
    assert errors == sorted(errors)
    assert 0.45 < (errors[0] / errors[2]) ** 0.5 < 0.65, "half way, where the refiner finds more left to do"
    assert min(structure(x, y) for y in outputs) > 0.8
    before, after = ((z[:, 1] > z[:, ::2].amax(1) + 0.05).float().mean() for z in (x, outputs[2]))
    assert after < before / 5, "the share of green pixels"


def test_bare_fields_turn_green_and_keep_their_layout(random, real_dinov2):
    shades = random.uniform(0.75, 1.25, (8, 4, 2, 1)).repeat(16, 1).repeat(32, 2)
    x = shades * (0.62, 0.52, 0.47) + random.normal(0, 0.01, (8, 64, 64, 1))
    y = load("eurosat").sample(x, seed=0)
    red, green, _ = y.mean((0, 1, 2))
    assert green > red
    layouts = (z.mean(3) - z.mean((1, 2, 3))[:, None, None] for z in (x, y))
    assert cosines(*layouts).mean() > 0.5


def test_the_swiss_roll_has_the_shape_and_the_cost_of_pots_plan(random):
    bridge, x, real = load("swiss-roll"), toys.gaussian(2000, random), toys.swiss_roll(2000, random)
    y = bridge.sample(x, seed=0)
    for some, others in ((y, real), (real, y)):
        assert np.quantile(KDTree(others).query(some)[0], 0.98) < 0.12
    cost = np.square(y - x).sum(1).mean() / 2
    assert cost == pytest.approx(entropic_plan(x, real, bridge.epsilon).transport_cost, rel=0.12)
