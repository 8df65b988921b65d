"""Takes a run through its stages: the encoder, those of its kind, IPMF, and the dial."""

import time
from collections.abc import Sequence

from ipmf.data.problem import Problem
from ipmf.errors import TrainingError
from ipmf.noise import reseed
from ipmf.training import dial, potentials, sdedit
from ipmf.training.display import clock
from ipmf.training.hooks import watching
from ipmf.training.latents import precondition
from ipmf.training.pairs import PairSource, encoded_pairs
from ipmf.training.phases import fit_bridge
from ipmf.training.setup import Setup
from ipmf.training.smoothing import smoothed
from ipmf.training.stages import train_encoder
from ipmf.training.trainer import Hook, Trainer

_MOST_PREPARING = 0.6  # The most of a timed run that preparing may use. Past it, too little is left to train.


def launch(
    trainer: Trainer,
    setup: Setup,
    began: float,
    callbacks: Sequence[Hook],
    tensorboard: bool,
    codec_only: bool,
) -> None:
    """Train what is left of a run. A new run's minutes count from `began`, a `time.monotonic`."""
    model, progress, problem, kind = trainer.model, trainer.progress, setup.problem, setup.kind
    trainer.open_folder()
    # If the encoder needs no training, encoding counts as preparation.
    latents = None if "encoder" in progress.stages else _latents(trainer, setup)
    trainer.start_clock(_clock_start(trainer, began))
    with watching(trainer, problem, kind.validator, kind.hooks(trainer, problem), callbacks, tensorboard):
        if latents is None:
            train_encoder(trainer, problem, setup.warm_start, is_last=codec_only and not setup.stages)
            if trainer.stopping:
                return
            latents = _latents(trainer, setup)
        if model.codec and not (progress.has_begun or setup.warm_start):
            trainer.reseed("moments")
            precondition(model, latents)
            trainer.share_weights()
        if potentials.are_due(model, trainer.settings, progress):
            potentials.fit(model, latents.marginals, trainer.settings, trainer.runtime)
        for stage in setup.stages:
            reseed(trainer.settings.seed, stage.name)
            stage.run(trainer, problem, latents, is_last=codec_only and stage is setup.stages[-1])
            if trainer.stopping:
                return
        if not codec_only:
            _train_bridge(trainer, setup, latents)
        elif folder := trainer.runtime.folder:
            folder.write_model(trainer.best_model())


def _latents(trainer: Trainer, setup: Setup) -> Problem:
    """Return the problem as the bridge sees it."""
    trainer.reseed("coordinates")
    if trainer.model.has_slow_encoder:
        trainer.runtime.display.say("Encoding the samples.")
    latents = setup.kind.latents(setup.problem, trainer.model, trainer.runtime)
    trainer.runtime.distributed.wait_for_all()  # Before a resumed run's clock goes on.
    return smoothed(latents) if trainer.settings.smooth else latents


def _clock_start(trainer: Trainer, began: float) -> float:
    """Return when a new run's clock starts: at `began`, or now if preparing took too long."""
    now, minutes = time.monotonic(), trainer.settings.minutes
    if trainer.progress.seconds or minutes is None or now - began <= _MOST_PREPARING * 60 * minutes:
        return began
    trainer.runtime.display.say(
        f"Getting ready took {clock(now - began)}, so the {minutes:g} minutes count from now."
    )
    return now


def _train_bridge(trainer: Trainer, setup: Setup, latents: Problem) -> None:
    model, settings, runtime = trainer.model, trainer.settings, trainer.runtime
    starts, stored = setup.starts, None
    if not starts:
        starts = sdedit.edited_starts(trainer, setup.problem if setup.editor else latents, setup.editor)
    if setup.pairs_before_encoding:
        trainer.reseed("start")
        stored = [encoded_pairs(model, setup.problem, starts, settings, origin) for origin in (0, 1)]

    def add_dial() -> bool:
        if not setup.kind.defaults.dial_needs_training:  # A run of format 3 may hold an earlier bridge's.
            model.dial_levels = []
        if not settings.dial or trainer.stopping:
            return not settings.dial
        try:
            is_whole = dial.add_levels(model, latents, settings, runtime, trainer.interrupts)
        except TrainingError as error:
            runtime.display.warn(f"The model is whole, but has no dial. In training that: {error}")
            return True
        trainer.notify(*["on_dial"] * is_whole)
        trainer.tick()
        return is_whole

    with PairSource(trainer, latents, starts, stored) as pairs, trainer.stoppable():
        fit_bridge(trainer, pairs, add_dial)
