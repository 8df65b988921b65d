"""Tries the best device: its tests, and then a short run of each kind of model beside the CPU's.

It needs the `dev` extra, but no network and no data. Each device trains at its own default sizes.
"""

import argparse
import subprocess
import sys
import tempfile
import time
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


def measured(kind, device, steps, folder):
    """The model, its first stage, and the seconds of a step: in all, and with the device at work."""
    clock = Meter(steps, finished_clock(device))
    busy = Meter(steps, lambda: time.process_time() / torch.get_num_threads())
    bridge = train(kind, device, folder, clock, busy)
    if device == "cuda":  # In a run of its own, since profiling slows the host.
        train(kind, device, folder, busy := Meter(PROFILED_STEPS, partial(next, kernel_seconds())))
    return bridge, clock.stage, clock.per_step, None if device == "mps" else busy.per_step


def disagreement(bridge, kind, folder):
    """How far the device's outputs lie from the CPU's, for the same weights and noise, in their spreads."""
    bridge.save(path := Path(folder, "model.safetensors"))
    x = next(sides(kind))[:4]
    there, here = (np.float64(each.sample(x, seed=0)) for each in (bridge, ipmf.load(path, device="cpu")))
    return np.abs(there - here).mean() / here.std()


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--steps", type=int, default=40, help="in each stage")
    parser.add_argument("--no-tests", action="store_true")
    args, device, rows = parser.parse_args(), choose_device().type, []
    failed = not args.no_tests and subprocess.call([sys.executable, "-m", "pytest", "-q", TESTS])
    for kind in args.kinds:
        with tempfile.TemporaryDirectory() as folder:
            runs = {name: measured(kind, name, args.steps, folder) for name in dict.fromkeys(["cpu", device])}
            bridge, stage, seconds, busy = runs[device]
            paces = (f"{1 / each:.1f}" for each in (runs["cpu"][2], seconds))
            share = "" if busy is None else f"{busy / seconds:.0%}"
            rows.append([kind, stage, *paces, share, f"{disagreement(bridge, kind, folder):.2%}"])
    name = torch.cuda.get_device_name() if device == "cuda" else device
    columns = ["data", "stage", "steps a second: CPU", f"device ({name})", "busy", "outputs differ by"]
    publish(args, "gpu", columns, rows)
    if failed:
        raise SystemExit("Some of the device's tests failed. They are listed above the table.")


if __name__ == "__main__":
    main()
