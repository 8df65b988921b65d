"""The SDEdit coupling (Meng et al. 2022): noise a source sample, and denoise it with a model of the target.

A strength is a share of DDPM's linear noise schedule: at 0 nothing changes, and at 1 the input is lost.
"""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor

from ipmf.core.process import Process
from ipmf.core.reference import BrownianBridge
from ipmf.data.marginal import gaussian
from ipmf.data.problem import Paired, Problem
from ipmf.data.space import Loader
from ipmf.hardware import batch_multiplier, module_to_device, rows_per_call
from ipmf.model import Model, copy_weights
from ipmf.nn.endpoint import Moments
from ipmf.noise import reseed
from ipmf.settings import Settings
from ipmf.solvers import DiffusionSolver
from ipmf.solvers.base import FORWARD_ONLY
from ipmf.starts import STARTS, Start, StoredPairs
from ipmf.storage import run_folder, tensor_file
from ipmf.training.hooks import watching
from ipmf.training.pairs import PairSource
from ipmf.training.phases import fit_bridge
from ipmf.training.trainer import Runtime, Trainer

PAIRS_FILE, _KIND = "sdedit.safetensors", "ipmf pairs"
_PRIOR_SHARE, _EDITING_SHARE = 0.25, 0.15  # Shares of a timed run. A pretrained prior's editing takes both.
_MOST_VALUES = 2**26  # The most values in one end of the pairs: 256 MiB.
_MOMENT_ROWS = 1024
_CALLS, _CALLS_ON_GRID = 128, 8  # The network calls that a trained prior makes for each edit.

Editor = Callable[[Tensor], Tensor]
"""Edits a batch of states, with noise from torch's global generator."""


def noise_variance(strength: float) -> float:
    """Return the variance of the noise added at `strength`, for a noise rate that rises from 0.1 to 20."""
    return math.expm1(0.1 * strength + 9.95 * strength**2)


def prior_epsilon(variance: float, strength: float) -> float:
    """Choose the epsilon of the prior's bridge to a target of this `variance`.

    With a smaller one, edits would join the bridge at an early time, where it has learnt little.
    """
    return min(max(variance, noise_variance(strength) / 12), 30 * variance)


def from_bridge(process: Process, source: Moments, strength: float, calls: int) -> Editor:
    """Build an editor from a first fit on independent pairs from a Gaussian `source`.

    Such a fit is a diffusion model, whose state at time t is `(1 - t) mean + t (y + noise)`. An edit joins it
    part of the way, and DDPM's steps remove the noise.
    """
    noise, epsilon, spread = noise_variance(strength), process.reference.mean_epsilon, float(source.variance)
    begin = 1 / (1 + 2 * noise / (epsilon + math.sqrt(epsilon**2 + 4 * spread * noise)))
    grid = torch.linspace(begin, 1, 1 + calls).tolist()

    def noise_at(t: float) -> float:
        return (spread * (1 - t) ** 2 + epsilon * t * (1 - t)) / t**2

    @torch.no_grad()
    def edit(x: Tensor) -> Tensor:
        x = x + math.sqrt(noise) * torch.randn_like(x)
        for t, u in pairwise(grid):
            y = process.endpoint(source.mean.lerp(x, t), t, torch.randn_like)
            x = BrownianBridge(noise_at(t)).sample(y, x, noise_at(u) / noise_at(t))
        return x

    return edit


def edited_starts(trainer: Trainer, problem: Problem, pretrained: Editor | None) -> list[Start]:
    """Return both directions' initial couplings, which draw from the pairs (source sample, its edit).

    In a timed run, training the prior and editing each take a share of the time that is left.
    """
    settings, runtime = trainer.settings, trainer.runtime
    minutes = settings.minutes and max(settings.minutes - trainer.progress.stage_began / 60, 1e-3)
    settings = replace(settings, minutes=minutes)
    path = runtime.folder.path / PAIRS_FILE if runtime.folder else None
    pairs = runtime.distributed.on_rank_zero(lambda: read_edits(path) if path and path.exists() else None)
    if pairs is None:
        edit = pretrained or _trained_editor(trainer.model, problem, settings, runtime)
        share = _EDITING_SHARE + (_PRIOR_SHARE if pretrained else 0)
        pairs = runtime.distributed.on_rank_zero(
            lambda: _edit_some(trainer.model, problem, settings, edit, share)
        )
        runtime.display.detail(f"SDEdit made {len(pairs[0]):,} pairs at strength {settings.strength:g}.")
        if path:
            tensor_file.write(path, _KIND, {}, dict(zip(("inputs", "outputs"), pairs, strict=True)))
    paired = Paired([*map(_loader, pairs)], len(pairs[0]), runs_user_code=False)
    return [StoredPairs(paired, origin) for origin in (0, 1)]


def _loader(states: Tensor) -> Loader:
    return lambda indices, extent="crop": states[indices]


def read_edits(path: Path) -> tuple[Tensor, Tensor]:
    tensors = tensor_file.read(path, _KIND)[1]
    return tensors["inputs"], tensors["outputs"]


def _edit_some(
    model: Model, problem: Problem, settings: Settings, edit: Editor, share: float
) -> tuple[Tensor, Tensor]:
    shape = problem.space.shape
    deadline = time.monotonic() + 60 * share * (settings.minutes or math.inf)
    reseed(settings.seed, "sdedit")
    assert settings.edits is not None
    x = problem.marginals[0].draw(min(settings.edits, _MOST_VALUES // math.prod(shape)))
    rows = rows_per_call(shape) * batch_multiplier(model.device) // (32 if settings.prior else 1)
    outputs = []
    for part in x.split(max(2, rows)):
        outputs.append(edit(part.to(model.device)).cpu())
        if time.monotonic() > deadline:
            break
    y = torch.cat(outputs)
    return x[: len(y)], y


def _trained_editor(main: Model, problem: Problem, given: Settings, runtime: Runtime) -> Editor:
    """Train a prior and return its editor.

    The prior is a run of its own: a first fit from noise that has the target's mean and spread.
    """
    target = problem.marginals[1]
    reseed(given.seed, "prior")
    real = target.draw_up_to(_MOMENT_ROWS)
    moments = [Moments.of(real)] * 2
    if target.held_out.shape[1:] != real.shape[1:]:
        # Photos are held out at a larger size than they train at.
        target = replace(target, held_out=target.held_out[..., : real.shape[2], : real.shape[3]])
    assert given.strength is not None
    epsilon = prior_epsilon(float(moments[1].variance), given.strength)
    settings = replace(
        given,
        epsilon=float(f"{epsilon * main.latent_space.scale**2:.2g}"),
        solver="diffusion",
        start="independent",
        minutes=given.minutes and _PRIOR_SHARE * given.minutes,
        iterations=None if given.minutes else 0,
        first_share=1.0,
        warm_up=0.0,
        calibrate=False,
        smooth=False,
        dial=False,
        potential=False,
        encoder="none",
        strength=None,
        edits=None,
    )
    model = Model(
        main.latent_space,
        settings.epsilon,
        DiffusionSolver(),
        main.network_config,
        main.steps,
        "bridge",
        settings.as_dict(),
    )
    model.build(moments, [main.endpoint(0).network])
    copy_weights(model, main, keep_moments=True)
    module_to_device(model.directions, main.device)
    starts = [STARTS["independent"]] * 2
    runtime.display.say("Training a diffusion model of the target, for SDEdit.")
    outer = runtime.folder
    with run_folder.claim(outer.path / "prior", outer.fingerprints, {}) if outer else nullcontext() as folder:
        trainer = Trainer(model, settings, replace(runtime, folder=folder), turns=FORWARD_ONLY)
        trainer.resume()
        source = Moments(model.endpoint(0).mean_0, model.endpoint(0).variance_0)  # A point mass in format 1.
        noise = gaussian(source.mean.cpu(), float(source.variance) ** 0.5, len(target.held_out))
        problem = replace(problem, marginals=(noise, target))
        if not trainer.is_finished:
            trainer.open_folder()
            trainer.start_clock(time.monotonic())
            with (
                watching(trainer, problem),
                PairSource(trainer, problem, starts) as pairs,
                trainer.stoppable(),
            ):
                fit_bridge(trainer, pairs)
    calls = _CALLS_ON_GRID if model.space.on_grid else _CALLS
    return from_bridge(model.process(0), source, given.strength, calls)
