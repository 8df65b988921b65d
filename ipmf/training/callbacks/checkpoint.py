"""Keeps the run folder up to date."""

import time
from dataclasses import asdict

from ipmf.evaluation.validation import Validator
from ipmf.storage.run_folder import RunFolder
from ipmf.training.callbacks.base import Callback, TrainingState
from ipmf.training.critics import Critics
from ipmf.training.run import Run

SAVE_SECONDS = 20
"""Between saves within a phase."""


class Checkpoint(Callback):
    def __init__(self, run: Run, folder: RunFolder, validator: Validator, critics: Critics) -> None:
        self.run, self.folder, self.validator, self.critics = run, folder, validator, critics
        self.saved_at = time.monotonic()

    def on_iteration_end(self, state: TrainingState) -> None:
        is_best = self.run.progress.best_iteration == state.iteration
        self.folder.write_iteration(self.run.model, self.validator.preview(), is_best)
        self.folder.write_model(self.run.best_model())

    def _on_resumable(self, state: TrainingState) -> None:
        run = self.run
        if run.learner and time.monotonic() - self.saved_at <= SAVE_SECONDS:
            return
        tensors = {f"outputs.{origin}": each for origin, each in enumerate(self.validator.outputs)}
        tensors |= self.critics.state() | {f"best.{name}": value for name, value in run.best.items()}
        if run.learner:
            tensors |= {f"learner.{name}": value for name, value in run.learner.state().items()}
        self.folder.write_state(run.model, asdict(run.progress), tensors)
        self.saved_at = time.monotonic()

    def _on_stop(self, state: TrainingState) -> None:
        self.folder.write_model(self.run.best_model())
