"""Work that runs beside the network: it overlaps, and changes no result."""

import threading
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from support import PIXELS, TINY, same_weights, squares

import ipmf
from ipmf import background, noise
from ipmf.images.files import formats as image_files
from ipmf.model import Model
from ipmf.starts import STARTS
from ipmf.storage import atomic
from ipmf.training import pairs
from ipmf.training.pairs import Stream
from ipmf.training.phases import Learner

PATIENCE = 30  # Seconds, after which a thread that should have come is given up on.


def numbers(taken, worker):
    def make(count):
        return [torch.rand(count, generator=noise.generator())]

    return Stream("numbers", make, 5, 0, taken, torch.device("cpu"), worker)


@pytest.mark.parametrize("workers", [background.workers, nullcontext])
def test_a_streams_rows_depend_only_on_their_place(workers):
    with workers() as worker:
        (whole,), taken = numbers({}, worker).take(23), {}
        stream, state = numbers(taken, worker), torch.get_rng_state()
        stream.expect(40)
        parts = [stream.take(count)[0] for count in (2, 3, 1, 11)]
        parts += numbers(taken, worker).take(6)  # As a resumed run does.
    assert torch.cat(parts).equal(whole)
    assert len(whole.unique()) == 23
    assert torch.get_rng_state().equal(state)


def meeting(monkeypatch, owner, name, when=lambda *arguments: True):
    """Holds that function's calls in other threads, until the main thread has set `passed`."""
    original, passed, met = getattr(owner, name), threading.Event(), []

    def held(*arguments, **keywords):
        if threading.current_thread() is not threading.main_thread() and when(*arguments):
            passed.clear()
            met.append(passed.wait(PATIENCE))
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, name, held)
    return passed, met


def signalling(monkeypatch, owner, name, event):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: event.set() or original(*arguments))


def test_steps_go_on_while_the_state_is_written(monkeypatch, tmp_path):
    def is_the_first_state(path, content):
        return path.name == "state.safetensors" and not met

    stepped, met = meeting(monkeypatch, atomic, "write", is_the_first_state)
    signalling(monkeypatch, Learner, "step", stepped)
    ipmf.fit(squares(0), squares(1), out=tmp_path, **PIXELS | {"first_steps": 20, "match_size": 16})
    assert met == [True]


def test_a_failed_save_is_reported(monkeypatch, tmp_path):
    def write(path, content):
        if threading.current_thread() is not threading.main_thread():
            raise OSError("no space left")
        original(path, content)

    original = atomic.write
    monkeypatch.setattr(atomic, "write", write)
    with pytest.raises(OSError, match="no space left"):
        ipmf.fit(squares(0), squares(1), out=tmp_path, **TINY)


@pytest.mark.slow
def test_the_start_is_matched_in_the_background_and_its_speed_changes_nothing(monkeypatch, tmp_path):
    def slow(*arguments):
        threads.add(threading.current_thread())
        threading.Event().wait(0.02)
        return usual(*arguments)

    settings, threads, usual = (
        PIXELS | {"first_steps": 40, "reuse": 1, "match_size": 50, "batch_size": 2},
        set(),
        STARTS["ot"],
    )
    ipmf.fit(squares(0), squares(1), out=tmp_path / "usual", **settings)
    monkeypatch.setitem(STARTS, "ot", slow)
    ipmf.fit(squares(0), squares(1), out=tmp_path / "slow", **settings)
    assert same_weights(*(tmp_path / name / "model.safetensors" for name in ("usual", "slow")))
    assert len(threads - {threading.main_thread()}) == 2
    assert not any(thread.name.startswith("ipmf") for thread in threading.enumerate())


def test_the_backward_start_is_matched_while_the_forward_network_trains(monkeypatch):
    def noted(*arguments):
        threads.add(threading.current_thread())
        if len(threads) == 2:
            both.set()
        return usual(*arguments)

    def step(*arguments):
        assert both.wait(PATIENCE)
        return stepped(*arguments)

    threads, both, usual, stepped = set(), threading.Event(), STARTS["ot"], Learner.step
    monkeypatch.setitem(STARTS, "ot", noted)
    monkeypatch.setattr(Learner, "step", step)
    ipmf.fit(squares(0), squares(1), **PIXELS)


@pytest.mark.slow
def test_the_users_code_stays_in_the_main_thread():
    def noted(value):
        threads.add(threading.current_thread())
        return value

    class Squares(torch.utils.data.Dataset):
        def __len__(self):
            return 24

        def __getitem__(self, index):
            return noted(squares(0)[index])

    threads = set()
    ipmf.fit(lambda count: noted(squares(0, count)), squares(1), **TINY)
    ipmf.fit(squares(0), squares(1), start=lambda *ends: noted(ends), **TINY)
    ipmf.fit(Squares(), squares(1), **TINY).sample(Squares(), batch_size=4)
    assert threads == {threading.main_thread()}


@pytest.mark.parametrize("name", ["read_picture", "encode_picture"])
def test_files_are_read_and_written_while_the_network_runs(monkeypatch, cli, image_model, folders, name):
    def simulate(*arguments, **keywords):
        calls.append(overlapped.wait(PATIENCE) if len(calls) == 1 else None)  # During the second batch.
        return usual(*arguments, **keywords)

    def watched(path, *rest):
        if path.name == ("5.png" if name == "read_picture" else "0.png"):
            overlapped.set()
        return original(path, *rest)

    calls, overlapped, usual, original = [], threading.Event(), Model.simulate, getattr(image_files, name)
    monkeypatch.setattr(Model, "simulate", simulate)
    monkeypatch.setattr(image_files, name, watched)
    out = folders[0].parent / "out"
    assert cli("translate", image_model, folders[0], "--out", out, "--batch-size", 2).status == 0
    assert calls == [None, True, None]
    assert len(list(out.glob("*.png"))) == 6


def test_noise_for_a_device_is_the_cpus(monkeypatch):
    monkeypatch.setattr(noise, "core_count", lambda: 3)
    monkeypatch.setattr(noise, "to_device", lambda x, device: x)
    like = torch.empty(7, 3, 256, 256)
    here, there = (noise.keyed_noise(1, "abcdefg")(each) for each in (like, like.to("meta")))
    assert there.equal(here)


def test_workers_leave_the_number_of_threads_as_it_was():
    torch.set_num_threads(2)
    try:
        assert list(background.mapped(lambda _: torch.get_num_threads(), range(3), 2)) == [1, 1, 1]
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


def test_a_match_that_must_shrink_says_so(monkeypatch):
    monkeypatch.setattr(pairs, "_BUFFER_VALUES", 20 * np.prod(squares(0).shape[1:]).item())
    with pytest.warns(UserWarning, match="matches 20 samples at a time, and not match_size = 2,048"):
        ipmf.fit(squares(0), squares(1), **PIXELS)
    with pytest.warns(UserWarning, match="matches 10 samples at a time, and not match_size = 16"):
        ipmf.fit(squares(0), squares(1), condition=[np.arange(24) % 2] * 2, match_size=16, **PIXELS)
