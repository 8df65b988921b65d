"""Each setting is declared once, and a network is one of them."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import PHOTO, TINY, blobs, scenes, squares
from torch import nn

import ipmf
from ipmf import InputError
from ipmf.networks import NETWORKS
from ipmf.settings import DESCRIPTIONS

X, Y = blobs()


def test_the_manual_lists_every_setting_with_its_description():
    page = (Path(__file__).parents[1] / "docs" / "settings.md").read_text("utf-8")
    meanings = dict(re.findall(r"(?m)^\| `(\w+)` \|[^|]*\|[^|]*\| (.*) \|$", page.split("These choices")[0]))
    assert meanings.keys() == DESCRIPTIONS.keys()
    assert [name for name, text in DESCRIPTIONS.items() if not meanings[name].startswith(text)] == []


class Linear(nn.Linear):
    def __init__(self, shape, latent, width=None):
        super().__init__(shape[0], shape[0])

    def forward(self, x, t):
        return super().forward(x)


def test_a_network_added_to_the_table_is_chosen_by_name_and_loads_by_itself(monkeypatch, tmp_path):
    monkeypatch.setitem(NETWORKS, "linear", Linear)
    bridge = ipmf.fit(X, Y, network="linear", out=tmp_path, **TINY)
    loaded = ipmf.load(tmp_path, device="cpu")
    assert isinstance(loaded._model.endpoint(1).network, Linear)
    np.testing.assert_array_equal(loaded.sample(X, seed=0), bridge.sample(X, seed=0))
    with pytest.raises(InputError, match="network: linear -> mlp"):
        ipmf.fit(X, Y, network="mlp", out=tmp_path, **TINY)


@pytest.mark.parametrize("name", NETWORKS)
def test_the_flag_chooses_any_network_for_images(name, cli, folders, tiny_config, tmp_path):
    done = cli("train", *folders, "--out", tmp_path / "run", "--config", tiny_config, "--network", name)
    assert done.status == 0, done.err
    assert type(ipmf.load(tmp_path / "run")._model.endpoint(0).network) is NETWORKS[name]


def test_photos_go_in_tiles_through_a_network_of_one_shape():
    bridge = ipmf.fit(scenes(8, 0), scenes(8, 1), network="unet", **PHOTO | {"critic_features": None})
    assert bridge._model.space.in_tiles
    assert bridge.sample(scenes(1, 2)).shape == (1, 72, 80, 3)


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        ((X, Y), "unet", "does not suit this solver on samples of shape"),
        ((X, Y), "photo", "does not suit this solver on samples of shape"),
        ((squares(0), squares(1)), "unit", "Did you mean 'unet'"),
    ],
)
def test_a_network_that_does_not_fit_is_refused(data, name, message):
    with pytest.raises(InputError, match=message):
        ipmf.fit(*data, network=name, **TINY)
