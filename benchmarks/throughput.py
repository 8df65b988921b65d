"""Speed and peak memory of a bridge in pixels at 32 px, and its share of the float32 matmul rate."""

import argparse
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
from contenders import CFM
from reporting import add_arguments, publish
from torch.utils.flop_counter import FlopCounterMode

from ipmf import Bridge
from ipmf.solvers.base import ALTERNATING
from ipmf.solvers.batch import Batch
from ipmf.spaces.problem import Holding
from ipmf.training.critics import critics_for
from ipmf.training.learner import Learner
from ipmf.training.request import Request, read_problem
from ipmf.training.runtime.distributed import Distributed
from ipmf.training.schedule import Progress, Schedule
from ipmf.training.setup import prepare

BATCH, MATRIX, ROUND_SECONDS = 64, 2048, 1


def seconds(work, repeats):
    began = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - began) / repeats


def of_ipmf(x):
    """A gradient step, a translation, and its number of calls."""
    distributed = Distributed("cpu")
    request = Request(x, x, {"encoder": "none", "batch_size": BATCH, "held_out": 1, "iterations": 0})
    run = prepare(request, read_problem(request, distributed, None, Holding()), distributed, None)
    schedule = Schedule(run.settings, Progress(), ALTERNATING)
    learner = Learner(run.model, critics_for(run.model, {}), schedule, distributed)

    def step():
        learner.step([Batch(x, x.flip(0))])

    return step, lambda: Bridge(run.model).sample(x, seed=0), run.model.steps


def of_cfm(x):
    cfm = CFM(x.shape[1:], epsilon=None)

    def step():
        cfm.step(x, x.flip(0))

    return step, lambda: cfm.sample(x), cfm.calls


CONTENDERS = {"ipmf": of_ipmf, "torchcfm": of_cfm}


def measure(name, rounds):
    x, matrix = torch.rand(BATCH, 3, 32, 32), torch.randn(MATRIX, MATRIX)
    step, translate, calls = CONTENDERS[name](x)
    with FlopCounterMode(display=False) as counter:
        step()
    repeats = max(1, round(ROUND_SECONDS / seconds(step, 2)))
    # In turns, so that a machine whose speed wanders is the same machine for both.
    times = [(seconds(step, repeats), seconds(lambda: matrix @ matrix, 4)) for _ in range(rounds)]
    a_step, a_product = map(statistics.median, zip(*times, strict=True))
    rate, most = counter.get_total_flops() / a_step, 2 * MATRIX**3 / a_product
    translating = seconds(translate, 1 if calls > 8 else 5)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    speeds = f"{BATCH / a_step:.0f}", f"{rate / 1e9:.0f} of {most / 1e9:.0f}", f"{rate / most:.0%}"
    return [name, *speeds, calls, f"{BATCH / translating:.1f}", f"{peak:.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    args, rows = add_arguments(parser, seeds=()).parse_args(), []
    for name in args.only:  # A new process for each, so that the peak memory is its own.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            rows.append(pool.submit(measure, name, args.rounds).result())
    columns = [
        "training, images/s",
        "effective GFLOPS",
        "of matmul",
        "calls",
        "translating, images/s",
        "peak MB",
    ]
    publish(args, "throughput", ["", *columns], rows)


if __name__ == "__main__":
    main()
