"""Tries the best device: its tests, and then a short run of each kind of model at its default sizes.

It needs the `dev` extra, but no network and no data.
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from reporting import add_arguments, publish
from torch.profiler import ProfilerActivity, profile
from workloads import KINDS, Meter, finished_clock, sides, train

import ipmf
from ipmf.hardware import choose_device

TESTS = Path(__file__).parents[1] / "tests" / "test_devices.py"
PROFILED_STEPS = 8


def kernel_seconds():
    """Yield 0, and then the seconds that CUDA's kernels have run for since."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        yield 0.0
    yield sum(each.self_device_time_total for each in profiler.key_averages()) / 1e6


def disagreement(bridge, kind, folder):
    """How far the device's outputs lie from the CPU's, for the same weights and noise, in their spreads."""
    bridge.save(path := Path(folder, "model.safetensors"))
    x = next(sides(kind))[:2]
    there, here = (np.float64(each.sample(x, seed=0)) for each in (bridge, ipmf.load(path, device="cpu")))
    return np.abs(there - here).mean() / here.std()


def measured(kind, device, steps, folder):
    """A row of the table. The kernels are timed after the steps, since profiling slows the host."""
    clock = Meter(steps, finished_clock(device))
    busy = Meter(steps + PROFILED_STEPS, partial(next, kernel_seconds()), first=steps)
    bridge = train(kind, device, folder, clock, *([busy] if device == "cuda" else []))
    share = f"{busy.per_step / clock.per_step:.0%}" if device == "cuda" else ""
    return [
        kind,
        clock.stage,
        f"{1 / clock.per_step:.1f}",
        share,
        f"{disagreement(bridge, kind, folder):.2%}",
    ]


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--steps", type=int, default=60, help="in each stage")
    parser.add_argument("--no-tests", action="store_true")
    args, device, rows = parser.parse_args(), choose_device().type, []
    failed = not args.no_tests and subprocess.call([sys.executable, "-m", "pytest", "-q", TESTS])
    for kind in args.kinds:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measured(kind, device, args.steps, folder))
        print(*rows[-1], file=sys.stderr)
    name = torch.cuda.get_device_name() if device == "cuda" else device
    publish(args, "gpu", ["data", "stage", f"steps a second ({name})", "busy", "outputs differ by"], rows)
    if failed:
        raise SystemExit("Some of the device's tests failed. They are listed above the table.")


if __name__ == "__main__":
    main()
