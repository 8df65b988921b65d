"""One direction as a torch module, under torch.export, and as an ONNX file."""

import copy
from functools import cache

import numpy as np
import onnxruntime
import pytest
import torch
from support import PHOTO, TINY, blobs, mostly_slow, scenes, squares

import ipmf

KINDS = ["gradient", "vectors", "potential", "chain", "images", "photos"]
pytestmark = pytest.mark.filterwarnings("ignore")


@cache
def case(kind):
    """A bridge, and inputs of each size that it takes."""
    if kind == "photos":
        bridge = ipmf.fit(scenes(8, 0), scenes(8, 1) ** 2, **PHOTO | {"first_steps": 20})
        inputs = [scenes(3, 2, (40, 48)), scenes(1, 3, (67, 33))]
    elif kind == "images":
        bridge, inputs = ipmf.fit(squares(0), squares(1), **TINY), [squares(0, 3) / 255]
    else:
        x, y = (100 + 10 * side for side in blobs(1200 if kind == "potential" else 200))
        own = {"chain": {"solver": "adversarial", "steps": 2}, "gradient": {}}.get(kind, {"network": "mlp"})
        bridge = ipmf.fit(x, y, **TINY | own)
        assert bool(bridge._model.on_potentials) == (kind in ("potential", "gradient"))
        return bridge, [torch.tensor(x[:count]).float() for count in (1, 7)]
    return bridge, [torch.tensor(x).float().permute(0, 3, 1, 2).contiguous() for x in inputs]


@pytest.mark.parametrize("kind", mostly_slow(KINDS, 4))
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_a_module_gives_what_sample_gives(kind, direction):
    bridge, inputs = case(kind)
    for x in inputs:
        expected = bridge.sample(x, direction, deterministic=True)
        torch.testing.assert_close(
            bridge.module(direction, deterministic=True)(x), expected, atol=1e-4, rtol=1e-5
        )


@pytest.mark.parametrize("kind", mostly_slow(KINDS, 4))
def test_its_gradients_are_its_slopes(kind):
    bridge, (x, *_) = case(kind)
    module, x = bridge.module(deterministic=True).double(), x.double().requires_grad_()
    torch.manual_seed(0)
    along, weights = torch.randn_like(x), torch.randn_like(x)
    (gradient,) = torch.autograd.grad(module(x), x, weights)
    slope = ((module(x + 1e-7 * along) - module(x - 1e-7 * along)) * weights).sum() / 2e-7
    assert (gradient * along).sum().item() == pytest.approx(slope.item(), rel=1e-3)
    assert abs(slope) > 1e-3


@pytest.mark.slow
def test_a_module_draws_as_sample_does_and_owns_its_weights():
    bridge, (x, _) = case("vectors")
    module, before = bridge.module(), bridge.sample(x, draws=4000, seed=0)[:, 0]
    torch.manual_seed(0)
    exported = torch.export.export(module, (x.expand(4000, -1),)).module()
    for found in (module(x.expand(4000, -1)), exported(x.expand(4000, -1))):
        torch.testing.assert_close(
            found.mean(0), before.mean(0), atol=0.1 * before.std(0).max().item(), rtol=0
        )
        torch.testing.assert_close(found.std(0), before.std(0), atol=0, rtol=0.06)
    for weight in copy.deepcopy(module).parameters():
        weight.add_(1)
    assert bridge.sample(x, draws=4000, seed=0)[:, 0].equal(before)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_onnxruntime_gives_the_modules_outputs(kind, tmp_path, cli):
    bridge, inputs = case(kind)
    bridge.save(model := tmp_path / "model.safetensors")
    steps = {"steps": 2} if kind != "chain" else {}
    flags = "--deterministic", "--direction", "backward", *(f"--steps={each}" for each in steps.values())
    assert cli("export", model, "--out", tmp_path / "model.onnx", *flags).status == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for x in inputs:
        expected = bridge.module("backward", deterministic=True, **steps)(x)
        np.testing.assert_allclose(session.run(["y"], {"x": x.numpy()})[0], expected, atol=1e-3, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["potential", "chain"])
def test_an_onnx_file_draws_its_own_noise(kind, tmp_path, cli):
    bridge, (x, _) = case(kind)
    bridge.save(model := tmp_path / "model.safetensors")
    assert cli("export", model, "--out", tmp_path / "model.onnx", "--steps", 2).status == 0
    onnxruntime.set_seed(0)
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {"x": x.repeat(4000, 1).numpy()}
    )
    np.testing.assert_allclose(
        found.std(0), bridge.sample(x, steps=2, draws=4000, seed=0)[:, 0].std(0), rtol=0.06
    )


@pytest.mark.parametrize("kind", ["vectors", "potential"])
def test_a_traced_drift_is_right_at_other_times(kind):
    bridge, (_, x) = case(kind)
    drift, (early, late) = bridge.sde().f, torch.tensor([0.1, 0.9])
    torch.testing.assert_close(torch.jit.trace(lambda t, y: drift(t, y), (early, x))(late, x), drift(late, x))
    assert not torch.allclose(drift(early, x), drift(late, x), atol=0.1)


@pytest.mark.slow
def test_an_exported_photo_module_takes_other_sizes():
    bridge, (x, other) = case("photos")
    module, free = bridge.module(deterministic=True, steps=2), dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)
    exported = torch.export.export(module, (x[..., :37, :45].contiguous(),), dynamic_shapes=(free,)).module()
    for each in (x, other.repeat(2, 1, 1, 1)):
        torch.testing.assert_close(exported(each), module(each))


def test_a_module_gives_floats_on_the_unit_range_for_an_8_bit_side():
    x = squares(0).transpose(0, 3, 1, 2) / np.float32(255)
    bridge = ipmf.fit(x, squares(1), **TINY)
    found = bridge.module(deterministic=True)(torch.from_numpy(x))
    np.testing.assert_allclose(255 * found, bridge.sample(x, deterministic=True), atol=0.51)
