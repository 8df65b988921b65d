"""Makes the SDEdit start's pairs, once for a run, after training a prior for them if need be."""

import math
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from ipmf.hardware import batch_multiplier, placed, rows_per_call
from ipmf.model import Model
from ipmf.nn.endpoint import Moments
from ipmf.solvers import DiffusionSolver
from ipmf.solvers.base import FORWARD_ONLY
from ipmf.spaces.marginal import gaussian
from ipmf.spaces.problem import Problem
from ipmf.starts import STARTS, Start, sdedit
from ipmf.starts.stored import StoredPairs
from ipmf.storage import run_folder, tensor_file
from ipmf.training.launch import launch
from ipmf.training.recipes import recipe_for
from ipmf.training.run import Run, Runtime
from ipmf.training.runtime.seeding import reseed
from ipmf.training.setup import Prepared
from ipmf.training.warm_start import copy_weights

PAIRS_FILE, _KIND = "sdedit.safetensors", "ipmf pairs"
_PRIOR_SHARE, _EDITING_SHARE = 0.25, 0.15  # Shares of a timed run. A pretrained prior's editing takes both.
_MOST_VALUES = 2**26  # The most values in one end of the pairs: 256 MiB.
_MOMENT_ROWS = 1024


def pretrained_editor(prepared: Prepared) -> sdedit.Editor | None:
    settings, model = prepared.settings, prepared.model
    if not (settings.prior and settings.strength):
        return None
    return sdedit.from_diffusers(settings.prior, settings.strength, model.space.shape[0], model.device)


def edited_starts(
    prepared: Prepared, moved: Problem, seconds: float, pretrained: sdedit.Editor | None, runtime: Runtime
) -> list[Start]:
    """Return both directions' starts, which draw from the pairs (source sample, its edit).

    A pretrained prior edits pictures. One that is trained here edits what the bridge moves, as in `moved`.
    In a timed run, training the prior and editing each take a share of what is left after `seconds`.
    """
    minutes = prepared.settings.minutes and max(prepared.settings.minutes - seconds / 60, 1e-3)
    problem = prepared.problem if pretrained else moved
    prepared = replace(prepared, problem=problem, settings=replace(prepared.settings, minutes=minutes))
    distributed, path = runtime.distributed, runtime.folder.path / PAIRS_FILE if runtime.folder else None
    pairs = distributed.on_rank_zero(lambda: read_edits(path) if path and path.exists() else None)
    if pairs is None:
        edit = pretrained or _trained_editor(prepared, runtime)
        share = _EDITING_SHARE + (_PRIOR_SHARE if pretrained else 0)
        pairs = distributed.on_rank_zero(lambda: _edit_some(prepared, edit, share))
        runtime.display.say(
            f"SDEdit made {len(pairs[0]):,} pairs at strength {prepared.settings.strength:g}."
        )
        if path:
            tensor_file.write(path, _KIND, {}, dict(zip(("inputs", "outputs"), pairs, strict=True)))
    return [StoredPairs([end.__getitem__ for end in pairs], len(pairs[0]), origin) for origin in (0, 1)]


def read_edits(path: Path) -> tuple[Tensor, Tensor]:
    tensors = tensor_file.read(path, _KIND)[1]
    return tensors["inputs"], tensors["outputs"]


def _edit_some(prepared: Prepared, edit: sdedit.Editor, share: float) -> tuple[Tensor, Tensor]:
    settings, model, shape = prepared.settings, prepared.model, prepared.problem.space.shape
    deadline = time.monotonic() + 60 * share * (settings.minutes or math.inf)
    reseed(settings.seed, "sdedit")
    assert settings.edits is not None
    x = prepared.problem.marginals[0].draw(min(settings.edits, _MOST_VALUES // math.prod(shape)))
    rows = rows_per_call(shape) * batch_multiplier(model.device) // (32 if settings.prior else 1)
    outputs = []
    for part in x.split(max(2, rows)):
        outputs.append(edit(part.to(model.device)).cpu())
        if time.monotonic() > deadline:
            break
    y = torch.cat(outputs)
    return x[: len(y)], y


def _trained_editor(prepared: Prepared, runtime: Runtime) -> sdedit.Editor:
    """Train a prior and return its editor.

    The prior is a run of its own: a first fit from noise that has the target's mean and spread.
    """
    main, (_, target), given = prepared.model, prepared.problem.marginals, prepared.settings
    reseed(given.seed, "prior")
    real = target.draw_up_to(_MOMENT_ROWS)
    moments = [Moments.of(real)] * 2
    if target.held_out.shape[1:] != real.shape[1:]:
        # Photos are held out at a larger size than they train at.
        target = replace(target, held_out=target.held_out[..., : real.shape[2], : real.shape[3]])
    assert given.strength is not None
    epsilon = sdedit.prior_epsilon(float(moments[1].variance), given.strength)
    settings = replace(
        given,
        epsilon=float(f"{epsilon * main.bridge_space.scale**2:.2g}"),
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
        main.bridge_space,
        settings.epsilon,
        DiffusionSolver(),
        main.network_config,
        main.steps,
        "bridge",
        settings.as_dict(),
    )
    model.build(moments, [main.endpoint(0).network])
    copy_weights(model, main, keep_moments=True)
    placed(model.directions, main.device)
    starts = [STARTS["independent"]] * 2
    runtime.display.say("Training a diffusion model of the target, for SDEdit.")
    outer = runtime.folder
    with run_folder.claim(outer.path / "prior", outer.fingerprints, {}) if outer else nullcontext() as folder:
        prior = Prepared(prepared.problem, settings, model, starts, {})
        run = Run.open(prior, FORWARD_ONLY, replace(runtime, folder=folder))
        source = Moments(model.endpoint(0).mean_0, model.endpoint(0).variance_0)  # A point mass in format 1.
        noise = gaussian(source.mean.cpu(), float(source.variance) ** 0.5, len(target.held_out))
        prior = replace(
            prior, problem=replace(prior.problem, marginals=(noise, target), colour_maps=(), tables=())
        )
        if not run.is_finished:
            launch(run, prior, time.monotonic, lambda _: starts)
    return sdedit.from_bridge(
        model.process(0), source, given.strength, recipe_for(main.bridge_space).sdedit_calls
    )
