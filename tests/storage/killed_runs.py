"""Helper of test_runs.py: for each solver, trains one run in peace, and one that gets SIGKILL many times.

Each runs in a fork, so that the slow imports are paid for once.
"""

import itertools
import os
import signal
import sys
from pathlib import Path

import ot  # noqa: F401
import pydantic.type_adapter  # noqa: F401
import torch._dynamo  # noqa: F401
import torchvision  # noqa: F401
from support import TINY, keep_runs_small, squares

from ipmf.api import fit
from ipmf.solvers import SOLVERS
from ipmf.training import hooks
from ipmf.training.phases import Learner

root = Path(sys.argv[1])
keep_runs_small()  # It also sets one thread: a pool of them would not survive the fork.
hooks.SAVE_SECONDS = 0  # Saves after every pool, so that kills fall between saves within a phase.
settings = TINY | {
    "encoder": "none",
    "iterations": 2,
    "first_steps": 36,
    "reuse": 1,
    "match_size": 8,
    "width": 32,
    "batch_size": 2,
}


def train(name):
    fit(squares(0, size=8), squares(1, size=8), solver=solver, out=root / solver / name, **settings)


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


for solver in SOLVERS:
    assert in_child("undisturbed") == 0
    # A death is counted from the resuming before it: in gradient steps, or in writes, just before a file
    # takes its name. They fall in the first writes, after a save within a phase, among an iteration's files,
    # and in an iteration.
    deaths = [(os, "fsync", 1), (os, "fsync", 2), (Learner, "step", 34)]
    deaths += [] if solver == "online" else [(Learner, "step", 38)]  # Its one phase takes the place of two.
    deaths += [(os, "fsync", 3), (os, "fsync", 6), (Learner, "step", 3), (os, "fsync", 7)]
    for death in deaths:
        assert in_child("killed", *death) == -signal.SIGKILL, (solver, death)
    assert in_child("killed") == 0
