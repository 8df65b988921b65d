"""A run from end to end: prepare it, say what was found, and launch it."""

import time
from contextlib import nullcontext

import torch

from ipmf.couplings import Start
from ipmf.evaluation.previews import preview
from ipmf.model import Model
from ipmf.spaces.problem import SIDES, Holding, Problem
from ipmf.storage import run_folder
from ipmf.training import sdedit_pairs
from ipmf.training.display import Display, clock
from ipmf.training.distributed import Distributed
from ipmf.training.launch import Surroundings, launch
from ipmf.training.request import Request, read_problem
from ipmf.training.schedule import ALTERNATING, TOGETHER
from ipmf.training.seeding import borrowed_generators
from ipmf.training.setup import Prepared, prepare

_MOST_PREPARING = 0.6  # Of a timed run. Past this, ending on time would mean ending untrained.


def train(request: Request, began: float | None = None, problem: Problem | None = None) -> Model:
    """`minutes` counts from `began`, a `time.monotonic`. A `problem` is the request's data, already read."""
    began, out = began or time.monotonic(), request.out
    distributed = Distributed(str(request.settings.get("device") or "auto"))
    earlier = distributed.on_rank_zero(lambda: run_folder.inspect(out, request.folders) if out else None)
    with borrowed_generators():
        prepared = prepare(
            request, problem or read_problem(request, distributed, earlier, Holding()), distributed, earlier
        )
        _rehearse(prepared, previews=out is not None)
        pretrained = sdedit_pairs.pretrained_editor(prepared)
        claim = (
            run_folder.claim(out, prepared.problem.fingerprints, prepared.defaults)
            if out and distributed.is_main
            else nullcontext()
        )
        with claim as folder, Display(request.shown, distributed.is_main) as display, torch.enable_grad():
            around = Surroundings(distributed, display, folder)

            def find_starts() -> list[Start]:
                return prepared.starts or sdedit_pairs.edited_starts(prepared, pretrained, around)

            if problem is None:
                announce(prepared.problem, display)
            _announce_training(prepared, request, around)
            turns = TOGETHER if prepared.model.solver.online else ALTERNATING
            model = launch(
                prepared, turns, around, lambda: _clock_start(began, prepared, display), find_starts
            )
    model.directions.requires_grad_(False)
    return model


def _rehearse(prepared: Prepared, previews: bool) -> None:
    """Try each part on two samples, so that faults show now and slow imports stay out of timed phases."""
    model, settings = prepared.model, prepared.settings
    ends = [marginal.draw(2) for marginal in prepared.problem.marginals]
    for start in prepared.starts[:1]:
        start(ends[0], ends[1], model.state_epsilon)
    for steps in (settings.steps, settings.simulation_steps):
        model.simulate(ends[0], 0, torch.randn_like, steps)
    torch.optim.Adam(model.directions.parameters())
    if previews:
        preview(model.space, ends, ends)


def _clock_start(began: float, prepared: Prepared, display: Display) -> float:
    """When a new run's clock starts."""
    now, minutes = time.monotonic(), prepared.settings.minutes
    if minutes is None or now - began <= _MOST_PREPARING * 60 * minutes:
        return began
    display.say(f"Getting ready took {clock(now - began)}, so the {minutes:g} minutes count from now.")
    return now


def announce(problem: Problem, display: Display) -> None:
    for name, marginal in zip(SIDES, problem.marginals, strict=True):
        held = len(marginal.held_out)
        count = "drawn from a callable" if marginal.count is None else f"{marginal.count + held:,} samples"
        display.say(f"{name.capitalize()}: {count}, {held:,} held out")
    display.say(f"Data: {problem.space.describe()}")
    for notice in problem.notices:
        display.warn(notice, "Note")


def _announce_training(prepared: Prepared, request: Request, around: Surroundings) -> None:
    model, settings, say = prepared.model, prepared.settings, around.display.say
    network = model.network_config["name"] if model.network_config else "your own"
    weights = (
        f"{model.weight_count:,} weights for both ways"
        if model.solver.online
        else f"{model.weight_count // 2:,} weights each way"
    )
    processes = f", in {around.distributed.world_size} processes" if around.distributed.world_size > 1 else ""
    say(
        f"Network: {network}, {weights}{', from init' if request.init else ''}, "
        f"on {settings.device} in {settings.precision}{processes}"
    )
    length = (
        f"{settings.iterations} iterations" if settings.minutes is None else f"{settings.minutes:g} minutes"
    )
    chosen = " (scaled to the data)" if "epsilon" in prepared.defaults and not request.init else ""
    say(
        f"Training: epsilon {settings.epsilon:g}{chosen}, {settings.solver} solver, "
        f"{'one-directional IMF, ' if settings.schedule == 'imf' else ''}{settings.start} start, "
        f"anchor {settings.anchor:g}, {'calibrated, ' if settings.calibrate else ''}{length}"
    )
    if settings.critic:
        base = "the colour map as base, and " if settings.colour_map else ""
        say(
            f"Aids: {base}a critic on {settings.critic_features} with weight up to {settings.critic:g} and "
            f"guidance {settings.guidance or 0:g}; {settings.steps} network call(s). --plain turns them off."
        )
    if settings.steps == 1 and "epsilon" not in prepared.defaults and not request.init:
        around.display.warn(
            "one call adds no noise, so epsilon has little effect. Raise steps, or see critic", "Note"
        )
    say("Figures are on held-out samples, forward / backward.")
