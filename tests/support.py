"""Small data and settings that several test files use, and what keeps their tiny runs quick."""

import gc
import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scipy.ndimage import gaussian_filter

from ipmf import fitting
from ipmf.data.problem import HoldOut
from ipmf.images.patches import dinov2
from ipmf.nn import potential_fitting
from ipmf.noise import borrowed_generators
from ipmf.reading import read_problem
from ipmf.training import setup
from ipmf.training.distributed import Distributed
from ipmf.training.inheritance import inherit
from ipmf.training.request import Request

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"

TINY = {
    "iterations": 1,
    "first_steps": 6,
    "iteration_steps": 3,
    "batch_size": 8,
    "width": 8,
    "steps": 4,
    "dial": False,
    "device": "cpu",
    "precision": "float32",
    "progress": False,
}

PHOTO = TINY | {"photos": True, "size": 32, "critic_features": "pixels", "batch_size": 4}
PATCHES = PHOTO | {"encoder": "patches", "components": 8, "width": 4}
PIXELS = TINY | {"encoder": "none"}

_WHOLE_SEARCH = {name: getattr(potential_fitting, name) for name in ("_COMPONENTS", "_CROWDS")}


download_dinov2 = dinov2.load_weights


@cache
def tiny_dinov2(*source):
    """Seeded weights for one narrow block. Fixtures depend on them, so they never change."""
    random, width, block = np.random.RandomState(0), dinov2.WIDTH, "encoder.layer.0"
    layers = {f"{block}.attention.attention.{name}": (width, width) for name in ("query", "key", "value")}
    layers |= {f"{block}.attention.output.dense": (width, width)}
    layers |= {f"{block}.mlp.fc1": (width, width), f"{block}.mlp.fc2": (width, width)}
    layers |= {"embeddings.patch_embeddings.projection": (width, 3, 14, 14)}
    weights = {f"{name}.weight": random.normal(0, 0.05, shape) for name, shape in layers.items()}
    norms = f"{block}.norm1", f"{block}.norm2", "layernorm"
    weights |= {f"{name}.weight": random.uniform(0.5, 1.5, width) for name in norms}
    weights |= {f"{name}.bias": random.normal(0, 1, width) for name in (*layers, *norms)}
    weights |= {f"{block}.layer_scale{index}.lambda1": random.uniform(0, 0.1, width) for index in (1, 2)}
    for name, count in (("cls_token", 1), ("mask_token", 0), ("position_embeddings", 1 + 5**2)):
        weights[f"embeddings.{name}"] = random.normal(0, 0.1, (1, count, width) if count else (1, width))
    return {name: torch.tensor(each).float() for name, each in weights.items()}


def keep_runs_small():
    """For every process that runs tests."""
    torch.set_num_threads(1)  # The networks are tiny, and `make test` runs a process on each core.
    gc.set_threshold(100_000)  # Each full collection walks all of torch.
    potential_fitting._COMPONENTS, potential_fitting._CROWDS = (1, 2, 4), ()
    setup.has_fast_bfloat16 = lambda device: device.type == "cuda"  # Seeded results are alike on every CPU.
    dinov2.load_weights = tiny_dinov2
    for absent in (each for each in (torch.cuda, torch.xpu) if not each.is_available()):
        absent.manual_seed_all = lambda seed: None  # It would record a stack trace for each seed.


def whole_search():
    """Within it, a potential may have as many components as it has for users."""
    return mock.patch.multiple(potential_fitting, **_WHOLE_SEARCH)


def mostly_slow(cases, quick=1):
    """Mark all but the first `quick` parameters of a test as slow. A tuple holds several arguments."""
    return [
        pytest.param(
            *case if isinstance(case, tuple) else [case], marks=[pytest.mark.slow] * (index >= quick)
        )
        for index, case in enumerate(cases)
    ]


def run_python(*arguments):
    """Run Python in a new process that can import this module, and return its output."""
    paths = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    command, environment = [sys.executable, *arguments], os.environ | {"PYTHONPATH": paths}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def prepared(source, target, **settings):
    """Return the `Setup` that `fit` would train: the problem, the settings and the untrained model."""
    request = Request(source, target, {name: each for name, each in settings.items() if name != "progress"})
    inherited, alone = inherit(request, None), Distributed("cpu")
    with borrowed_generators():
        return fitting.set_up(request, inherited, read_problem(request, inherited, alone, HoldOut()), alone)


def blobs(count=200):
    random = np.random.default_rng(0)
    return random.normal(0, 1, (count, 3)), random.normal(4, 2, (count, 3))


def squares(side, count=24, size=12):
    """Noisy RGB images, dark for the source and bright for the target."""
    return np.random.default_rng(side).integers(0, 100, (count, size, size, 3), np.uint8) + np.uint8(
        150 * side
    )


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def same_weights(first, second):
    a, b = load_file(first), load_file(second)
    return a.keys() == b.keys() and all(a[name].equal(b[name]) for name in a)


def bars(count, seed, upright):
    """One red, green or blue line on black."""
    random = np.random.default_rng(seed)
    images, channel = np.zeros((count, 8, 8, 3), np.uint8), random.integers(3, size=count)
    images[np.arange(count), random.integers(8, size=count), :, channel] = 255
    return images.swapaxes(1, 2) if upright else images


def upright_share(images):
    brightness = images.astype(float).sum(3)
    return (brightness.mean(1).max(1) > 2 * brightness.mean(2).max(1)).mean()


def scenes(count, seed, size=(72, 80)):
    """Stand-ins for photographs, on [0, 1]: coloured patches with sharp edges, shading and fine texture."""
    random = np.random.default_rng(seed)

    def field(blur, channels):
        smooth = gaussian_filter(random.normal(size=(count, *size, channels)), (0, blur, blur, 0))
        return smooth / smooth.std()

    values = 0.6 * np.sign(field(6, 1)) + 0.4 * field(10, 3) + 0.3 * field(0.6, 1)
    return (0.5 + 0.15 * values + random.normal(0, 0.02, (count, 1, 1, 3))).clip(0, 1).astype(np.float32)


def psnr(found, expected):
    return -10 * np.log10(np.square(found - expected).mean())


def two_types(count, share, seed):
    """Cells of two separate types, and whether each is of the second, which has that share."""
    second = np.arange(count) < share * count
    cells = np.random.default_rng(seed).standard_normal((count, 5))
    cells[:, 0] += np.where(second, 5, -5)
    return cells, second
