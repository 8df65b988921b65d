"""The time of a training step on vectors, beside torchcfm's, with the same network, data and batch."""

import argparse
import timeit

import torch
from contenders import CFM, Plain
from reporting import add_arguments, publish
from workloads import Meter

import ipmf

SAMPLES, EPSILON, BATCH = 20_000, 1.0, 256


def by_ipmf(source, target, steps, optimiser):
    """A step of the first fit. It includes the making of its minibatch OT pairs."""
    settings = {"epsilon": EPSILON, "batch_size": BATCH, "match_size": BATCH, "first_steps": steps}
    settings |= {"optimiser": optimiser}
    clock, network = Meter(steps), Plain(source.shape[1])
    ipmf.fit(source, target, network=network, iterations=0, callbacks=[clock], progress=False, **settings)
    return clock.per_step


def by_torchcfm(source, target, steps):
    """Only its flow is trained, so that it has one network too."""
    matcher = CFM(source.shape[1:], EPSILON, with_score=False)

    def step():
        matcher.step(*(side[torch.randint(len(side), (BATCH,))] for side in (source, target)))

    return timeit.repeat(step, number=steps // 2, repeat=2)[1] / (steps // 2)


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("--dimensions", nargs="+", type=int, default=[2, 16, 128])
    parser.add_argument("--steps", type=int, default=512)
    args, rows = parser.parse_args(), []
    torch.manual_seed(0)
    for size in args.dimensions:
        sides = torch.randn(SAMPLES, size), 3 * torch.rand(SAMPLES, size)
        seconds = [by_ipmf(*sides, args.steps, optimiser) for optimiser in ("muon", "adam")]
        rows.append([size, *(f"{1000 * each:.1f}" for each in [*seconds, by_torchcfm(*sides, args.steps)])])
    publish(args, "vector-step", ["dimensions", "ms: ipmf", "ipmf with Adam", "torchcfm, with Adam"], rows)


if __name__ == "__main__":
    main()
