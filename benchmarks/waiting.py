"""The shares of a photo run that go to waiting for data, for simulated pairs and for saves.

With --sleep, a pause stands in for each gradient step and network call, as on a device much quicker than the
host. The step still takes the critic's real samples.
"""

import argparse
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from ipmf.critic import penalty
from reporting import add_arguments, publish

import ipmf
from ipmf.settings import read_toml
from ipmf.training.callbacks.checkpoint import Checkpoint
from ipmf.training.callbacks.validation import Validation
from ipmf.training.learner import Learner
from ipmf.training.pairs import PairSource

PARTS = {
    "data": [(PairSource, "draw"), (PairSource, "independent")],
    "pairs": [(PairSource, "simulate")],
    "saves": [(Checkpoint, "_on_resumable"), (Checkpoint, "on_iteration_end")],
    "steps": [(Learner, "step")],
}


class Clock:
    """Gives each second to the innermost part that is running, from the first pool to the last save."""

    def __init__(self):
        self.seconds, self.running, self.since = Counter(), ["other"], None

    def mark(self):
        now = time.perf_counter()
        self.seconds[self.running[-1]] += now - (self.since or now)
        self.since = now

    def timed(self, part, function):
        def call(*arguments):
            self.mark()
            self.running.append(part)
            try:
                return function(*arguments)
            finally:
                self.mark()
                self.running.pop()

        return call

    def each_timed(self, part, generator):
        return lambda *arguments: iter(partial(self.timed(part, next), generator(*arguments), None), None)


def pauses(seconds):
    """Patches that take the device's work away."""
    build, judged = penalty.MarginalPenalty.added_to, []

    def added_to(self, objectives):
        judged[:] = [self.independent]
        return build(self, objectives)

    def step(learner, batches):
        for independent in judged:
            independent(penalty._JUDGED * len(batches[0]))
        time.sleep(seconds)
        learner.metrics.append([{"loss": torch.zeros(())} for _ in batches])

    def simulate(pairs, x, side, condition):  # A call costs about a third of a step.
        time.sleep(seconds / 3 * pairs.settings.simulation_steps * len(x) / pairs.settings.batch_size)
        return x

    return [
        patch.object(penalty.MarginalPenalty, "added_to", added_to),
        patch.object(Learner, "step", step),
        patch.object(PairSource, "simulate", simulate),
    ]


def shares(args):
    clock = Clock()
    with ExitStack() as stack, tempfile.TemporaryDirectory() as out:
        for each in pauses(args.sleep / 1000) if args.sleep else ():
            stack.enter_context(each)
        for part, methods in (PARTS | {"measuring": [(Validation, "on_iteration_end")]}).items():
            for owner, name in methods:
                stack.enter_context(patch.object(owner, name, clock.timed(part, getattr(owner, name))))
        stack.enter_context(patch.object(PairSource, "batches", clock.each_timed("data", PairSource.batches)))
        lengths = {"iterations": 2, "first_steps": args.steps, "iteration_steps": args.steps // 2}
        settings = lengths | {"held_out": 2} | (read_toml(args.config) if args.config else {})
        ipmf.fit(args.folder / "trainA", args.folder / "trainB", out=out, **settings)
    del clock.seconds["measuring"]  # It runs the real network, which would flatter the other shares.
    return [f"{clock.seconds[part] / clock.seconds.total():.1%}" for part in [*PARTS, "other"]]


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("folder", type=Path, help="holds trainA and trainB")
    parser.add_argument("--sleep", type=float, default=10, help="milliseconds; with 0, the real work is done")
    parser.add_argument("--steps", type=int, default=600, help="of each direction's first fit")
    parser.add_argument("--config", type=Path, help="other settings, such as a GPU's batch_size and size")
    parser.add_argument("--runs", type=int, default=3, help="a row for each")
    args = parser.parse_args()
    publish(args, "waiting", [*PARTS, "other"], [shares(args) for _ in range(args.runs)])


if __name__ == "__main__":
    main()
