"""Several processes, large images and much data, as far as a CPU can show them."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import TINY, blobs, run_python, squares

import ipmf
from ipmf.images import dataset
from ipmf.nn import registry
from ipmf.solvers import SOLVERS
from ipmf.training import distributed


@pytest.fixture(scope="module")
def distributed_runs(tmp_path_factory):
    root, script = tmp_path_factory.mktemp("distributed"), Path(__file__).with_name("distributed_runs.py")
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    run_python(*launcher, script, root)
    return root


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SOLVERS, "timed", "potential", "photos", "patches", "shapes", "unused"])
def test_two_processes_draw_different_data_and_keep_equal_weights(distributed_runs, name):
    first, second = (load_file(distributed_runs / f"{name}.{rank}") for rank in (0, 1))
    assert not first.pop("batch").equal(second.pop("batch"))
    assert any(key.startswith("live.") for key in first)
    assert all(first[key].equal(second[key]) for key in first)
    assert len({(distributed_runs / f"{name}.{rank}.json").read_text() for rank in (0, 1)}) == 1
    assert all(
        each.equal(first[key])
        for key, each in load_file(distributed_runs / name / "model.safetensors").items()
    )
    assert len((distributed_runs / name / "metrics.jsonl").read_text().splitlines()) >= 3


@pytest.mark.slow
def test_the_refiner_was_trained_in_both_processes(distributed_runs):
    for rank in (0, 1):
        assert load_file(distributed_runs / f"photos.{rank}")["refiner.0.0.unet.leave.weight"].any()


@pytest.mark.slow
def test_only_the_first_process_encodes_and_only_once(distributed_runs):
    counts = [json.loads((distributed_runs / f"encoded.{rank}").read_text()) for rank in (0, 1)]
    assert [[count >= 380 for count in each] for each in counts] == [[True, False], [False, False]]


@pytest.fixture
def join(monkeypatch):
    """Joins a mock group as rank 1, and returns the devices tried, the back end and the threads set."""

    def joined(kind, nccl=True, **environment):
        devices, backends, counts = [], [], []
        monkeypatch.delenv("LOCAL_RANK", raising=False)
        for name, value in (
            environment | {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
        ).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(
            "torch.distributed.init_process_group", lambda name, timeout: backends.append(name)
        )
        monkeypatch.setattr("torch.distributed.get_rank", lambda: 1)
        monkeypatch.setattr("torch.distributed.get_world_size", lambda: 2)
        monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
        monkeypatch.setattr("torch.cuda.set_device", devices.append)
        monkeypatch.setattr("torch.distributed.new_group", lambda **_: None)
        monkeypatch.setattr("torch.distributed.is_nccl_available", lambda: nccl)
        monkeypatch.setattr("torch.cuda.is_available", lambda: kind == "cuda")
        monkeypatch.setattr("torch.set_num_threads", counts.append)
        monkeypatch.setattr(distributed, "best_device_type", lambda: kind)
        monkeypatch.setattr(distributed, "choose_device", devices.append)
        monkeypatch.setattr(distributed, "core_count", lambda: 8)
        distributed.Distributed("auto")
        return {*map(str, devices)}, *backends, counts

    return joined


def test_a_rank_tries_only_its_own_device_and_takes_its_share_of_the_cores(join):
    assert join("cuda", LOCAL_RANK="1") == ({"cuda:1"}, "nccl", [])
    assert join("cpu") == ({"cpu"}, "gloo", [4])


def test_gpus_are_joined_without_nccl_but_not_without_a_local_rank(join):
    assert join("cuda", nccl=False, LOCAL_RANK="1") == ({"cuda:1"}, "gloo", [])
    with pytest.raises(ipmf.InputError, match="no LOCAL_RANK says which GPU"):
        join("cuda")


def test_accumulating_takes_the_step_of_the_whole_batch():
    class Plain(ipmf.DiffusionSolver):
        def losses(self, endpoint, critic, batch, steps, warming):
            sizes.add(len(batch))  # It has no noise, which a split batch would draw differently.
            return {"loss": (endpoint(batch.x_0, torch.zeros(len(batch))) - batch.x_1).square().mean()}

    sizes, (x, y) = set(), blobs()
    whole, split = (
        ipmf.fit(x, y, solver=Plain(), accumulate=parts, **TINY).sample(x, seed=0) for parts in (1, 3)
    )
    assert sizes == {8, 3, 2}
    np.testing.assert_allclose(split, whole, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("solver", SOLVERS)
def test_the_network_compiles_as_one_graph_and_gives_the_same_model(solver, monkeypatch):
    graphs, (x, y) = [], blobs()
    backend = partial(torch.compile, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    monkeypatch.setattr(torch, "compile", backend)
    torch.compiler.reset()
    settings = TINY | {"solver": solver, "iterations": 3}
    plain, compiled = (ipmf.fit(x, y, compile=flag, **settings).sample(x, seed=0) for flag in (False, True))
    np.testing.assert_allclose(compiled, plain, atol=1e-4)
    assert 1 <= len(graphs) <= 3, "not once for each phase"


@pytest.mark.parametrize("side", [32, 100, 256])
def test_the_gpus_networks_run_in_bfloat16_and_attend(side):
    shape = (3, side, side)
    network_config = registry.configure("unet", shape, torch.device("cuda"), width=8)
    network = registry.build(network_config, shape, latent=False)
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.05)
    with torch.autocast("cpu", torch.bfloat16):
        network(torch.randn(1, *shape), torch.tensor([0.3])).square().mean().backward()
    assert network_config["attention"]
    assert all(0 < weight.grad.abs().max() < np.inf for weight in network.parameters())


def test_the_cache_on_disk_does_not_depend_on_its_files_position(monkeypatch):
    monkeypatch.setattr(dataset, "MEMORY_BYTES", 0)
    cache, states = dataset.StateCache(), [torch.randn(3, side, 5).flip(1) for side in (2, 9, 4)]
    for index, state in enumerate(states):
        cache.put(index, state)
        assert cache.get(0).equal(states[0])
        cache.file.seek(0)
    assert all(cache.get(index).equal(state) for index, state in enumerate(states))


@pytest.mark.parametrize("disk", [0, 2**30], ids=["decoded again", "on disk"])
def test_images_past_the_memory_cache_train_the_same(image_bridge, monkeypatch, disk):
    monkeypatch.setattr(dataset, "MEMORY_BYTES", 5000)
    monkeypatch.setattr(dataset, "_DISK_BYTES", disk)
    x = squares(0)
    np.testing.assert_array_equal(
        ipmf.fit(x, squares(1), **TINY).sample(x, seed=0), image_bridge.sample(x, seed=0)
    )
