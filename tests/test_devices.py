"""CUDA and MPS where they are present, and everywhere a simulated accelerator."""

import json
from types import SimpleNamespace

import device_runs
import pytest
import torch
from support import TINY, run_python
from torch.nn.functional import pad
from torch.utils import backend_registration

import ipmf
from ipmf import InputError, cuda_graphs, hardware
from ipmf.nn import registry
from ipmf.nn.photo import padded_channels_last

PRESENT = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
DEVICES = [
    pytest.param(name, marks=pytest.mark.skipif(not found, reason=f"this machine has no {name} device"))
    for name, found in PRESENT.items()
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", device_runs.CASES)
def test_a_device_trains_resumes_and_samples_as_the_cpu_does(case, device, tmp_path):
    device_runs.train_resume_and_sample(case, device, tmp_path)


@pytest.mark.skipif(not PRESENT["cuda"], reason="this machine has no cuda device")
@pytest.mark.parametrize("case", device_runs.CASES)
def test_cuda_graphs_train_the_weights_that_plain_calls_do(case, tmp_path, monkeypatch):
    data, settings = device_runs.CASES[case](tmp_path)
    settings = TINY | {"first_steps": 12, "iteration_steps": 6, "steps": 2, "device": "cuda"} | settings
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)

    def trained(eager_calls, **changes):
        monkeypatch.setattr(cuda_graphs, "_EAGER_CALLS", eager_calls)
        weights = ipmf.fit(*data, **settings | changes)._model.parts.parameters()
        return torch.cat([each.flatten() for each in weights])

    plain, replayed, untrained = trained(10**6), trained(2), trained(2, first_steps=1, iterations=0)
    assert (replayed - plain).norm() < 0.05 * (untrained - plain).norm()


@pytest.mark.slow
@pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this torch takes no device that is written in Python",
)
def test_a_strict_device_does_so_too_and_its_steps_do_not_wait_for_it(tmp_path):
    waits = json.loads(run_python(device_runs.__file__, tmp_path))
    assert all(waits.values())
    assert {case: max(counts) for case, counts in waits.items()} == dict.fromkeys(device_runs.CASES, 0)


@pytest.mark.parametrize("name", ["unet", "photo"])
def test_the_network_for_mps_lies_between_the_cpus_and_cudas(name):
    def size(kind):
        config = registry.configure(name, (3, 64, 64), torch.device(kind), None)
        with torch.device("meta"):
            return sum(each.numel() for each in registry.build(config, (3, 64, 64), False).parameters())

    assert size("cpu") < size("mps") < size("cuda")


def test_batches_grow_with_the_devices_memory(monkeypatch):
    def rows(kind, gigabytes):
        monkeypatch.setattr(hardware, "total_memory", lambda device: gigabytes * 2**30)
        return hardware.rows_per_call((3, 256, 256)) * hardware.batch_multiplier(torch.device(kind))

    assert [rows("cpu", 80), rows("cuda", 8), rows("cuda", 24), rows("cuda", 80)] == [2, 8, 24, 64]


@pytest.mark.parametrize(
    ("hip", "name", "major", "expected"),
    [
        (None, "", 7, False),
        (None, "", 9, True),
        ("6.4", "gfx1030", 10, False),
        ("6.4", "gfx906:sramecc+", 9, False),
        ("6.4", "gfx90a:sramecc+", 9, True),
        ("6.4", "gfx1100", 11, True),
    ],
)
def test_only_cards_that_have_bfloat16_train_in_it(hip, name, major, expected, monkeypatch):
    card = SimpleNamespace(major=major, gcnArchName=name)
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    assert hardware.has_fast_bfloat16(torch.device("cuda")) == expected


@pytest.mark.skipif(PRESENT["cuda"], reason="it needs a device that does not work")
def test_auto_passes_over_a_card_that_cannot_run_kernels(monkeypatch):
    monkeypatch.setattr(hardware, "best_device_type", lambda: "cuda")
    with pytest.warns(UserWarning, match="The cuda device cannot be used"):
        assert hardware.choose_device("auto") == torch.device("cpu")
    with pytest.raises(InputError, match="'cuda' cannot be used"):
        hardware.choose_device("cuda")


def test_cudas_padding_repeats_the_border_and_keeps_channels_last():
    x = torch.randn(2, 5, 4, 3).contiguous(memory_format=torch.channels_last).requires_grad_()
    found, expected = padded_channels_last(x), pad(x, (1, 1, 1, 1), "replicate")
    assert found.equal(expected) and found.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), x) for each in (found, expected)))
