"""The pace of each kind of run's first stage on the CPU, as a share of its rate of matrix products."""

import argparse
import tempfile
import timeit

import torch
from reporting import add_arguments, publish
from torch.utils.flop_counter import FlopCounterMode
from workloads import KINDS, Meter, train

MATRIX, COUNTED_STEPS = 2048, 8


def matrix_rate(precision):
    matrix = torch.randn(MATRIX, MATRIX, dtype=getattr(torch, precision))
    return 2 * MATRIX**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=5))


def counted(kind, folder):
    """Operations are counted in one thread, so the run must keep to one."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with FlopCounterMode(display=False) as counter:
        train(kind, "cpu", folder, meter := Meter(COUNTED_STEPS, counter.get_total_flops))
    torch.set_num_threads(threads)
    return meter


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--steps", type=int, default=60)
    args, paces, peaks, rows = parser.parse_args(), [], {}, []
    for kind in args.kinds:
        with tempfile.TemporaryDirectory() as folder:
            precision = train(kind, "cpu", folder, clock := Meter(args.steps))._model.settings["precision"]
            paces.append((kind, clock, precision, counted(kind, folder).per_step / clock.per_step))
        # One timing can be half the machine's best, so the best of them all counts.
        peaks[precision] = max(peaks.get(precision, 0), matrix_rate(precision))
    for kind, clock, precision, rate in paces:
        most = peaks[precision]
        speeds = f"{1 / clock.per_step:.1f}", f"{rate / 1e9:.0f} of {most / 1e9:.0f}", f"{rate / most:.0%}"
        rows.append([kind, clock.stage, *speeds])
    publish(args, "throughput", ["data", "stage", "steps a second", "GFLOPS", "share"], rows)


if __name__ == "__main__":
    main()
