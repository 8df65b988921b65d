"""Helper of test_devices.py: what any accelerator must do. As a script, it tries a simulated one."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from support import PATCHES, PHOTO, TINY, bars, blobs, keep_runs_small, scenes, squares

import ipmf

LABELS = (np.arange(24) % 2,) * 2


def photos(folder):
    from torchvision.models import resnet18

    torch.manual_seed(0)
    save_file(resnet18().state_dict(), folder / "resnet.safetensors")
    settings = PHOTO | {"critic_features": str(folder / "resnet.safetensors"), "working_size": 64}
    return (scenes(20, 0), scenes(20, 1).repeat(2, 1)), settings


def wide(rows, columns):
    random = np.random.default_rng(0)
    return [scale * random.standard_normal((rows, columns), np.float32) for scale in (1, 2)]


CASES = {
    "vectors": lambda _: (blobs(1200), {"potential": True, "calibrate": True, "solver": "online"}),
    "images": lambda _: (
        (squares(0), squares(1)),
        {"condition": LABELS, "solver": "adversarial", "encoder": "none"},
    ),
    "sdedit": lambda _: ((squares(0), squares(1)), {"start": "sdedit", "edits": 8, "solver": "online"}),
    "shapes": lambda _: ((bars(24, 0, False), bars(24, 1, True)), {}),
    "gradient": lambda _: (blobs(1200), {"network": "gradient"}),
    "signals": lambda _: ([each.reshape(-1, 2, 16) for each in wide(40, 32)], {"layout": "n c l"}),
    "aligned": lambda _: ((squares(0), squares(1)), {"encoder": "pca", "components": 4}),
    "photos": photos,
    "patches": lambda _: (
        (scenes(24, 0, (32, 40)), scenes(24, 1, (32, 40))),
        PATCHES | {"condition": LABELS},
    ),
}


class StopOnce(ipmf.Callback):
    def on_step(self, state):
        if state.iteration == 1:
            state.stop()


def train_resume_and_sample(case, device, folder):
    (x, y), settings = CASES[case](folder)
    settings = (
        TINY
        | {"first_steps": 3, "steps": 2}
        | settings
        | {"device": device, "precision": "auto", "out": folder / case}
    )
    stopped = ipmf.fit(x, y, callbacks=[StopOnce()], **settings)
    bridge = ipmf.fit(x, y, **settings)
    assert (len(stopped.history), len(bridge.history)) == (1, 2)
    assert bridge._model.device.type == device

    options = {"seed": 0} | ({"condition": 1} if "condition" in settings else {})
    here, there = (ipmf.load(folder / case, device=name) for name in ("cpu", device))
    for inputs, direction in ((x[:4], "forward"), (y[:4], "backward")):
        for more in (
            {"draws": 2},
            {"deterministic": True, "steps": settings["steps"] if case == "images" else 2},
        ):
            expected, found = (each.sample(inputs, direction, **options, **more) for each in (here, there))
            assert np.abs(found - expected.astype(float)).mean() < 0.02 * np.ptp(y)


def simulate(folder):
    """Prints how often each case waited, in each gradient step of every stage and for simulated pairs."""
    from simulated_device import Simulation, waits

    from ipmf.images.patches.stage import DecoderStage
    from ipmf.training.pairs import PairSource
    from ipmf.training.phases import Learner
    from ipmf.training.stages import AutoencoderStage
    from ipmf.training.streams import Stream

    def watch(owner, name):
        original = getattr(owner, name)

        def watched(*arguments):
            waits.clear()
            result = original(*arguments)
            found[case].append(len(waits))
            return result

        setattr(owner, name, watched)

    def take(stream, count, original=Stream.take):
        """A stream's uploads do not count: on CUDA they go through pinned memory, and do not block."""
        before, rows = len(waits), original(stream, count)
        del waits[before:]
        return rows

    found, Stream.take = {case: [] for case in CASES}, take
    for owner in (Learner, AutoencoderStage, DecoderStage):
        watch(owner, "step")
    watch(PairSource, "simulate")
    for case in CASES:
        with Simulation():
            train_resume_and_sample(case, "simulated", folder)
    print(json.dumps(found))


if __name__ == "__main__":
    keep_runs_small()
    simulate(Path(sys.argv[1]))
