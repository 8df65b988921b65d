"""Trains the dial's epsilon levels: the model's own problem again, at larger epsilons."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ipmf import dial
from ipmf.core import couplings
from ipmf.data.problem import Problem
from ipmf.hardware import memory_advice, module_to_device, rows_per_call
from ipmf.model import Model, copy_weights, in_batches
from ipmf.nn.endpoint import Moments
from ipmf.noise import reseed
from ipmf.settings import DEFAULTS, OF_CODEC, OF_SDEDIT, Settings
from ipmf.starts import Start
from ipmf.training import potentials
from ipmf.training.display import Display
from ipmf.training.pairs import PairSource
from ipmf.training.phases import fit_bridge
from ipmf.training.schedule import DIAL_SHARE, FEWEST_ITERATIONS
from ipmf.training.trainer import Runtime, Trainer

_MEASURED = 64
_FIRST_SHARE = 0.2  # A level's first fit, as a share of the model's: a large epsilon is easier to learn.


@memory_advice("Lower batch_size.")
def add_levels(
    model: Model, problem: Problem, settings: Settings, runtime: Runtime, interrupts: list[int]
) -> bool:
    """Train the dial's epsilon levels on `problem`, which is in latents. Return False if interrupted."""
    distributed, levels = runtime.distributed, []
    epsilons = dial.level_epsilons(model.epsilon, distributed.on_rank_zero(lambda: _cost(model, problem)))
    runtime.display.say("Training the dial's two bridges, at epsilon {:g} and {:g}.".format(*epsilons))
    quiet = Runtime(distributed, Display(False, is_main=False), None)
    for epsilon in epsilons:
        began, own = time.monotonic(), _settings(model, settings, epsilon)
        level = _untrained(model, own)
        trainer = Trainer(level, own, quiet)
        trainer.share_weights()
        trainer.start_clock(began)
        trainer.interrupts = interrupts
        starts: list[Start] = [couplings.independent] * 2
        if own.potential:
            potentials.fit(level, problem.marginals, own, quiet, is_level=True)
            starts = [partial(potentials.start, level, origin) for origin in (0, 1)]
        with PairSource(trainer, problem, starts) as pairs:
            fit_bridge(trainer, pairs)
        if trainer.stopping:
            return False
        level.directions.requires_grad_(False)
        levels.append(level)
    model.dial_levels = levels
    return True


@torch.no_grad()
def _cost(model: Model, problem: Problem) -> float:
    """Measure the bridge's `dial.cost_of`, in the units of epsilon."""
    reseed(model.settings["seed"], "dial")
    x, codes = problem.marginals[0].draw_labelled(_MEASURED)
    parts = in_batches(x, codes, rows_per_call(x.shape[1:]))
    y = torch.cat([model.simulate(part, 0, torch.randn_like, condition=each).cpu() for part, each in parts])
    return model.latent_space.scale**2 * dial.cost_of(x, y)


def _settings(model: Model, settings: Settings, epsilon: float) -> Settings:
    potential = bool(model.on_potentials) and not model.solver.takes_latent
    is_blank = bool(model.on_potentials) and not potential
    unused: dict[str, Any] = dict.fromkeys((*OF_SDEDIT, *OF_CODEC[1:], "critic_features", "tolerance"))
    return replace(
        settings,
        **unused,
        epsilon=epsilon,
        minutes=settings.minutes and DIAL_SHARE * settings.minutes / dial.LEVELS,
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
    """Build a level. Its networks begin as the model's, unless those only correct the model's potentials."""
    reseed(settings.seed, "rung")
    level = Model(
        model.latent_space,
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
    level.build(moments, [first.network])
    module_to_device(level.parts, model.device)
    if not any(weight.requires_grad for weight in level.parts.parameters()):  # A loaded network is frozen.
        level.parts.requires_grad_(True)
    if not model.on_potentials:
        copy_weights(level, model)
    return level
