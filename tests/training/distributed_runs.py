"""Helper of test_scale.py, run under torchrun: trains each solver, and writes down what this process saw."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from scipy.ndimage import gaussian_filter
from support import PATCHES, PHOTO, TINY, bars, blobs, keep_runs_small, scenes, squares

import ipmf
from ipmf.images.patches.stage import DecoderStage
from ipmf.solvers import SOLVERS
from ipmf.storage.model_file import tensors_of
from ipmf.tables.validation import TableValidator
from ipmf.training.phases import Learner

keep_runs_small()
root, rank, step, seen = Path(sys.argv[1]), os.environ["RANK"], Learner.step, {}


def noting_step(learner, batches):
    step(learner, batches)
    modules = {
        f"live.{index}.{k}": w
        for index, job in enumerate(learner.optimisers.values())
        for k, w in enumerate(job.weights)
    }
    seen.update(modules | {"batch": batches[0].x_1})


class Moody(torch.nn.Module):
    """One layer is never used, and another only on one rank."""

    def __init__(self):
        super().__init__()
        self.always, self.sometimes, self.never = (torch.nn.Linear(3, 3) for _ in range(3))

    def forward(self, x, t):
        return self.always(x) + (self.sometimes(x) if rank == "1" else 0)


def own_scenes(count):
    """Each rank's have another contrast, so alone they would choose other settings."""
    return scenes(count, random.integers(2**32), (40, 40)) * (1 - 0.4 * int(rank))


def noting_refiner_step(stage, number, rate):
    losses = refiner_step(stage, number, rate)
    seen.update(stage.live.state_dict(prefix="refiner."))
    return losses


refiner_step, DecoderStage.step = DecoderStage.step, noting_refiner_step
Learner.step, random = noting_step, np.random.default_rng(int(rank))
runs = {solver: ((squares(0), squares(1)), {"solver": solver, "encoder": "none"}) for solver in SOLVERS}
runs["timed"] = (
    blobs(),
    {"iterations": None, "minutes": 0.03, "start": "sdedit", "edits": 16, "calibrate": True},
)
runs["potential"] = (blobs(1200), {"iterations": 2, "potential": True})
runs["photos"] = ((own_scenes, gaussian_filter(scenes(40, 1), (0, 1, 1, 0))), PHOTO | {"iterations": 2})
runs["patches"] = ((own_scenes, scenes(20, 1, (40, 40))), PATCHES | {"iterations": 2})
runs["shapes"] = ((bars(24, 0, False), bars(24, 1, True)), {"iterations": 2, "dial": True})
runs["unused"] = (
    (lambda count: random.normal(0, 1 + int(rank), (count, 3)), blobs()[1]),
    {"iterations": 2, "network": Moody(), "width": None},
)
for name, (data, settings) in runs.items():
    for change in ({}, {"iterations": 2}) if name in SOLVERS else [{}]:  # A second call resumes.
        bridge = ipmf.fit(*data, out=root / name, **TINY | settings | change)
    if name in ("timed", "photos", "shapes"):  # A finished run is opened alike on every rank.
        bridge = ipmf.fit(*data, out=root / name, **TINY | settings)
    tensors = seen | tensors_of(bridge._model, half=False)
    save_file(
        {key: each.detach().contiguous().clone() for key, each in tensors.items()}, root / f"{name}.{rank}"
    )
    (root / f"{name}.{rank}.json").write_text(json.dumps([bridge._model.settings, repr(bridge._model.space)]))
    seen.clear()


class Counting:
    count = 0

    def encode(self, x):
        self.count += len(x)
        return x

    def decode(self, z):
        return z


TableValidator.report = lambda *given: None  # It would translate, and so encode, rows of its own.
encoders = Counting(), Counting()
for iterations, encoder in enumerate(encoders):
    ipmf.fit(
        *blobs(),
        encoder=encoder,
        out=root / "external",
        held_out=2,
        **TINY | {"iterations": iterations, "plain": True},
    )
(root / f"encoded.{rank}").write_text(json.dumps([each.count for each in encoders]))
