"""Helper of test_runs.py: trains one run in peace, and others that get SIGKILL and are resumed.

Each runs in a fork, so that the slow imports are paid for once.
"""

import itertools
import os
import signal
import sys
from pathlib import Path

import ot  # noqa: F401
import torch
import torch._dynamo  # An optimiser imports it when first used.
import torchvision  # noqa: F401
from support import TINY, squares

import ipmf
from ipmf.training.callbacks import checkpoint
from ipmf.training.learner import Learner

solver, root = sys.argv[1], Path(sys.argv[2])
torch.set_num_threads(1)  # A pool of threads would not survive the fork.
checkpoint.SAVE_SECONDS = 0  # Saves after every pool, so that kills fall between saves within a phase.
settings = TINY | {
    "encoder": "none",
    "iterations": 2,
    "first_steps": 40,
    "reuse": 1,
    "match_size": 8,
    "width": 32,
    "batch_size": 2,
}


def train(name):
    ipmf.fit(squares(0, size=8), squares(1, size=8), solver=solver, out=root / name, **settings)


def die_at(owner, name, number):
    original, calls = getattr(owner, name), itertools.count(1)

    def fatal(*arguments):
        if next(calls) == number:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*arguments)

    setattr(owner, name, fatal)


def in_child(name, *death):
    if (child := os.fork()) == 0:
        if death:
            die_at(*death)
        train(name)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


assert in_child("undisturbed") == 0
# In gradient steps, and in writes: after the bytes are out, but before the file takes its name.
steps = (20, 36, 42) if solver == "online" else (36, 75, 85)  # Its one phase takes the place of two.
for owner, name, numbers in ((Learner, "step", steps), (os, "fsync", (1, 4, 8, 11, 12, 19))):
    for number in numbers:
        assert in_child(f"killed-{name}-{number}", owner, name, number) == -signal.SIGKILL
        assert in_child(f"killed-{name}-{number}") == 0
