"""Trains the dial's rungs: the model's own problem again, at larger epsilons."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ipmf import dial
from ipmf.core import couplings
from ipmf.hardware import memory_advice, placed, rows_per_call
from ipmf.model import Model, in_batches
from ipmf.nn.endpoint import Moments
from ipmf.settings import DEFAULTS, OF_CODEC, OF_SDEDIT, Settings
from ipmf.spaces.problem import Problem
from ipmf.starts import Start
from ipmf.training import potentials, warm_start
from ipmf.training.critics import critics_for
from ipmf.training.pace import Pace
from ipmf.training.pairs import PairSource
from ipmf.training.run import Run, Runtime
from ipmf.training.runtime.display import Display
from ipmf.training.runtime.seeding import reseed
from ipmf.training.schedule import DIAL_SHARE, FEWEST_ITERATIONS, Progress, schedule_for
from ipmf.training.trainer import Trainer

_MEASURED = 64
_FIRST_SHARE = 0.2  # Of the steps of the model's own first fit. At a large epsilon there is less to learn.


@memory_advice("Lower batch_size.")
def add_rungs(
    model: Model, problem: Problem, settings: Settings, runtime: Runtime, interrupts: list[int]
) -> bool:
    """Give the model its rungs, on the `problem` that its bridge sees. Return False if interrupted."""
    distributed, rungs = runtime.distributed, []
    epsilons = dial.rung_epsilons(model.epsilon, distributed.on_rank_zero(lambda: _cost(model, problem)))
    runtime.display.say("Training the dial's looser bridges, at epsilon {:g} and {:g}.".format(*epsilons))
    quiet = Runtime(distributed, Display(False, is_main=False), None)
    for epsilon in epsilons:
        began, own = time.monotonic(), _settings(model, settings, epsilon)
        rung = _untrained(model, own)
        distributed.broadcast(list(rung.weights().values()))
        starts: list[Start] = [couplings.independent] * 2
        if own.potential:
            potentials.fit(rung, problem.marginals, own, distributed, quiet.display)
            starts = [partial(potentials.start, rung, origin) for origin in (0, 1)]
        run = Run(rung, schedule_for(own, Progress(), model.solver.turns), quiet, False, {})
        pace = Pace(run, [], began)
        pace.interrupts = interrupts
        with PairSource(rung, problem, starts, own, distributed.rank, run.progress.taken) as pairs:
            Trainer(pace, critics_for(rung, {}), pairs).train()
        if pace.stopping:
            return False
        rung.directions.requires_grad_(False)
        rungs.append(rung)
    model.rungs = rungs
    return True


@torch.no_grad()
def _cost(model: Model, problem: Problem) -> float:
    """Measure the bridge's `dial.cost_of`, in the units of epsilon."""
    reseed(model.settings["seed"], "dial")
    x, codes = problem.marginals[0].draw_labelled(_MEASURED)
    parts = in_batches(x, codes, rows_per_call(x.shape[1:]))
    y = torch.cat([model.simulate(part, 0, torch.randn_like, condition=each).cpu() for part, each in parts])
    return model.bridge_space.scale**2 * dial.cost_of(x, y)


def _settings(model: Model, settings: Settings, epsilon: float) -> Settings:
    potential = bool(model.on_potentials) and not model.solver.takes_latent
    is_blank = bool(model.on_potentials) and not potential
    unused: dict[str, Any] = dict.fromkeys((*OF_SDEDIT, *OF_CODEC[1:], "critic_features", "tolerance"))
    return replace(
        settings,
        **unused,
        epsilon=epsilon,
        minutes=settings.minutes and DIAL_SHARE * settings.minutes / dial.RUNGS,
        iterations=settings.iterations and min(settings.iterations, FEWEST_ITERATIONS),
        first_steps=max(1, round(_FIRST_SHARE * settings.first_steps)),
        first_share=0.3,
        learning_rate=DEFAULTS["learning_rate"] if is_blank else settings.iteration_rate,
        start="potential" if potential else "independent",
        schedule="ipmf",
        potential=potential,
        anchor=0.0,
        warm_up=model.solver.vector_defaults.get("warm_up", 0.0) if is_blank else 0.0,
        calibrate=False,
        dial=False,
        encoder="none",
    )


def _untrained(model: Model, settings: Settings) -> Model:
    """Build a rung. Its networks begin as the model's, unless those only correct the model's potentials."""
    reseed(settings.seed, "rung")
    rung = Model(
        model.bridge_space,
        settings.epsilon,
        model.solver,
        model.network_config,
        model.steps,
        model.sampler,
        settings.as_dict(),
        conditions=model.conditions,
    )
    first = model.endpoint(0)
    moments = [Moments(first.mean_0, first.variance_0), Moments(first.mean_1, first.variance_1)]
    rung.build(moments, [first.network])
    placed(rung.parts, model.device)
    if not any(weight.requires_grad for weight in rung.parts.parameters()):  # A loaded network is frozen.
        rung.parts.requires_grad_(True)
    if not model.on_potentials:
        warm_start.copy_weights(rung, model)
    return rung
