"""Keeps the run folder up to date."""

import time
from concurrent.futures import Executor, Future
from dataclasses import asdict

from torch import nn

from ipmf.evaluation.validation import Validator
from ipmf.storage.run_folder import RunFolder
from ipmf.training.callbacks.base import Callback, TrainingState
from ipmf.training.run import Run

SAVE_SECONDS = 20
"""The least time between saves within a phase or a stage."""


class Checkpoint(Callback):
    """Copies the run's state between two steps, and has `writer` save it while the next ones run."""

    def __init__(
        self, run: Run, folder: RunFolder, validator: Validator, critics: nn.ModuleList, writer: Executor
    ) -> None:
        self.run, self.folder, self.validator, self.critics = run, folder, validator, critics
        self.writer, self.saved_at = writer, time.monotonic()
        self.writing: Future[None] | None = None

    def on_iteration_end(self, state: TrainingState) -> None:
        is_best = self.run.progress.best_iteration == state.iteration
        self.folder.write_iteration(self.run.model, self.validator.preview(), is_best)
        self.folder.write_model(self.run.best_model())

    def _on_trained(self, state: TrainingState) -> None:
        if self.run.model.corrections or self.run.model.rungs:  # They were fitted after the last iteration.
            self.on_iteration_end(state)

    def _on_resumable(self, state: TrainingState) -> None:
        if not (self.run.learner or self.run.stage) or time.monotonic() - self.saved_at > SAVE_SECONDS:
            self._save()

    def _save(self) -> None:
        run = self.run
        tensors = {f"outputs.{origin}": each for origin, each in enumerate(self.validator.outputs)}
        tensors |= self.critics.state_dict(prefix="critics.") | {
            f"best.{name}": value for name, value in run.best.items()
        }
        if run.learner:
            tensors |= {f"learner.{name}": value for name, value in run.learner.state().items()}
        if run.stage:
            tensors |= {f"stage.{name}": value for name, value in run.stage.state().items()}
        self._wait()
        self.writing = self.writer.submit(self.folder.state_writer(run.model, asdict(run.progress), tensors))
        self.saved_at = time.monotonic()

    def _on_finish(self, state: TrainingState) -> None:
        self._wait()

    def _on_stop(self, state: TrainingState) -> None:
        if self.run.stage:  # A stage resumes exactly from any step.
            self._save()
        self.folder.write_model(self.run.best_model())
        self._wait()

    def _wait(self) -> None:
        """Wait until the last state is written, and raise any error from writing it."""
        if self.writing:
            self.writing.result()
