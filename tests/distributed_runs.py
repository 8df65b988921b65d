"""Helper of test_scale.py, run under torchrun: trains each solver, and writes down what this process saw."""

import os
import sys
from pathlib import Path

from safetensors.torch import save_file
from support import PHOTO, TINY, blobs, scenes, squares

import ipmf
from ipmf.solvers import SOLVERS
from ipmf.training.learner import Learner

root, rank, step, seen = Path(sys.argv[1]), os.environ["RANK"], Learner.step, {}


def noting_step(learner, batches):
    step(learner, batches)
    modules = {
        f"live.{index}.{k}": w for index, job in enumerate(learner.jobs) for k, w in enumerate(job.weights)
    }
    seen.update(modules | {"batch": batches[0].x_1})


Learner.step = noting_step
runs = {solver: ((squares(0), squares(1)), {"solver": solver}) for solver in SOLVERS}
runs["timed"] = (
    blobs(),
    {"iterations": None, "minutes": 0.03, "start": "sdedit", "edits": 16, "calibrate": True},
)
runs["potential"] = (blobs(1200), {"iterations": 2, "potential": True})
runs["photos"] = ((scenes(20, 0), scenes(20, 1).repeat(2, 1)), PHOTO | {"iterations": 2})
for name, (data, settings) in runs.items():
    longer = {"iterations": 2} if name in SOLVERS else {}
    for change in ({}, longer):  # The second call resumes.
        bridge = ipmf.fit(*data, out=root / name, **TINY | settings | change)
    tensors = seen | bridge._model.weights()
    save_file(
        {key: each.detach().contiguous().clone() for key, each in tensors.items()}, root / f"{name}.{rank}"
    )
    seen.clear()
