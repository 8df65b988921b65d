"""Settings: their page, their recipes and checks, and the choice of a network."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from support import PHOTO, ROOT, TINY, blobs, mostly_slow, scenes, squares
from torch import nn

import ipmf
from ipmf import InputError
from ipmf.nn.registry import NETWORKS
from ipmf.settings import checked
from ipmf.training.phases import Learner

X, Y = blobs()


def test_the_manuals_page_is_what_the_declarations_give():
    tool = runpy.run_path(str(ROOT / "tools" / "make_settings_page.py"))
    assert tool["page"]() == tool["PAGE"].read_text("utf-8"), "run tools/make_settings_page.py"


def test_values_come_back_plain():
    found = checked(
        {"steps": np.int64(3), "epsilon": 2, "prior": Path("a"), "device": torch.device("cpu"), "size": None}
    )
    assert [(value, type(value)) for value in found.values()] == [
        (3, int),
        (2, float),
        ("a", str),
        ("cpu", str),
    ]


@pytest.mark.parametrize(
    ("name", "value", "rule"),
    [
        ("steps", True, "a whole number"),
        ("steps", "3", "a whole number"),
        ("minutes", float("inf"), "a finite number"),
        ("minutes", True, "a finite number"),
        ("plain", 1, "true or false"),
        ("depth", 65, "at most 64"),
        ("weight_decay", -1, "at least 0"),
        ("average_length", 0, "above 0"),
    ],
)
def test_a_wrong_value_is_named_with_its_rule(name, value, rule):
    with pytest.raises(InputError, match=f"{name} must be {rule}, not"):
        checked({name: value})


OF_RECIPE = {"anchor", "first_share", "iteration_rate", "learning_rate", "match_size", "sampler"}


@pytest.mark.parametrize(
    ("choice", "changed"),
    mostly_slow(
        [
            ({"optimiser": "adam"}, {"learning_rate", "iteration_rate"}),
            ({"sampler": "euler"}, set()),
            ({"epsilon": 0.001}, OF_RECIPE | {"start", "reuse", "simulation_steps"}),
            ({"depth": 1}, set()),
            ({"start": "identity"}, OF_RECIPE | {"epsilon", "potential", "simulation_steps"}),
            (
                {"plain": True, "calibrate": True},
                OF_RECIPE | {"epsilon", "potential", "smooth", "simulation_steps"},
            ),
        ]
    ),
)
def test_a_choice_changes_no_other_setting_unless_the_run_says_so(choice, changed, capsys):
    def settings(**more):
        return ipmf.fit(
            *blobs(1200), verbose=True, **TINY | {"iterations": 0, "first_steps": 1, "progress": True} | more
        )._model.settings

    usual, found = settings(), settings(**choice)
    assert {name for name in found if found[name] != usual.get(name)} - choice.keys() == changed
    said = capsys.readouterr().err.partition("Your choices also set: ")[2].partition("\n")[0]
    assert {each.partition(" = ")[0] for each in said.split(", ") if each} == changed


def test_depth_is_the_number_of_blocks_and_is_saved(tmp_path):
    ipmf.fit(X, Y, depth=5, out=tmp_path, **TINY)
    assert len(ipmf.load(tmp_path)._model.endpoint(0).network.blocks) == 5
    with pytest.raises(InputError, match="leave out network and depth"):
        ipmf.fit(squares(0), squares(1), network="photo", depth=2, **TINY)


def test_weight_decay_shrinks_every_weight_by_its_rate():
    settings = TINY | {"iterations": 0, "first_steps": 1, "width": 32, "network": "mlp"}
    plain, decayed = (
        ipmf.fit(X, Y, weight_decay=decay, **settings)._model.endpoint(0).network for decay in (0, 100)
    )
    # The first step's rate is a tenth of the peak, and Adam's a tenth of Muon's. Only `leave` has a gradient.
    torch.testing.assert_close(decayed.blocks[0].weight, (1 - 100 * 0.002) * plain.blocks[0].weight)
    torch.testing.assert_close(decayed.enter.weight, (1 - 100 * 0.0002) * plain.enter.weight)


def test_an_average_of_the_whole_length_is_the_mean_of_all_steps(monkeypatch):
    seen, step = [], Learner.step
    monkeypatch.setattr(
        Learner,
        "step",
        lambda own, batches: step(own, batches) or seen.append(own.live[0].network.leave.weight.clone()),
    )
    saved = (
        ipmf.fit(X, Y, average_length=1, network="mlp", **TINY | {"iterations": 0})._model.endpoint(0).network
    )
    torch.testing.assert_close(saved.leave.weight, torch.stack(seen[: TINY["first_steps"]]).mean(0))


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


@pytest.mark.parametrize("name", mostly_slow(NETWORKS))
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
