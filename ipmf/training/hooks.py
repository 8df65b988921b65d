"""The hooks that watch every run: validation, checkpoints, the log, and TensorBoard."""

import io
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from ipmf import background
from ipmf.data.problem import Problem
from ipmf.errors import InputError
from ipmf.extras import import_extra
from ipmf.model import DIRECTIONS
from ipmf.noise import reseed
from ipmf.storage import tensor_file
from ipmf.storage.run_folder import RunFolder
from ipmf.training.display import clock, stage_name
from ipmf.training.trainer import Hook, Trainer
from ipmf.training.validation import Validator

SAVE_SECONDS = 20
"""The least time between saves within a stage."""
_LOGGED_EVERY = 10  # Steps between the losses that TensorBoard gets. Reading a loss waits for the device.


@contextmanager
def watching(
    trainer: Trainer,
    problem: Problem,
    validation: type[Validator] = Validator,
    first: Sequence[Hook] = (),
    last: Sequence[Hook] = (),
    tensorboard: bool = False,
) -> Iterator[None]:
    """Give the trainer its hooks. Those that come `first` may change the model before it is saved."""
    progress, folder = trainer.progress, trainer.runtime.folder
    validate = Validation(trainer, problem, validation)
    with ExitStack() as stack:
        trainer.hooks = [validate, *first]
        if folder:
            writer = stack.enter_context(background.workers())
            trainer.hooks.append(Checkpoint(trainer, folder, validate.validator, writer))
        if folder and tensorboard:
            logs = str(folder.path / "tensorboard")
            log = writer_class(folder.path)(logs, purge_step=progress.total_steps + 1)
            trainer.hooks.append(TensorBoard(trainer, stack.enter_context(closing(log)), validate.validator))
        if trainer.runtime.distributed.is_main:
            trainer.hooks += [Log(trainer, validate.validator), *last]
        try:
            yield
        finally:
            trainer.hooks = []  # They refer to the trainer, and would keep its memory until a collection.


class Validation(Hook):
    """Measures each iteration into the model's history, and keeps the best."""

    def __init__(self, trainer: Trainer, problem: Problem, validation: type[Validator]) -> None:
        model, progress, self.trainer = trainer.model, trainer.progress, trainer
        progress.measured = progress.measured or validation.count(model, problem, trainer.settings)
        reseed(trainer.settings.seed, "monitor")
        self.validator = validator = validation(model, problem, progress.measured)
        saved = list(tensor_file.below("outputs", trainer.saved).values())
        # Formats 1 and 2 left out some rows, and so may have held out fewer.
        validator.outputs = saved if [*map(len, saved)] == [*map(len, validator.held_out)] else []

    def on_iteration_end(self) -> None:
        model, progress = self.trainer.model, self.trainer.progress
        measured = self.trainer.runtime.distributed.on_rank_zero(self.validator.measure)
        record: dict[str, Any] = {"iteration": progress.iteration, "seconds": round(progress.seconds, 2)}
        for direction, losses in zip(DIRECTIONS, progress.figures, strict=True):
            record[direction] = measured[direction] | losses
        model.history.append(record)
        if self.validator.is_best():
            weights = (item for item in model.weights().items() if item[0].startswith(DIRECTIONS))
            self.trainer.best = {name: each.cpu().clone() for name, each in weights}
            progress.best_iteration = progress.iteration

    def state_dict(self) -> dict[str, Tensor]:
        return {f"outputs.{origin}": each for origin, each in enumerate(self.validator.outputs)}


class Checkpoint(Hook):
    """Copies the run's state between two steps, and has `writer` save it while the next ones run."""

    def __init__(self, trainer: Trainer, folder: RunFolder, validator: Validator, writer: Executor) -> None:
        self.trainer, self.folder, self.validator = trainer, folder, validator
        self.writer, self.saved_at = writer, time.monotonic()
        self.writing: Future[None] | None = None

    def on_iteration_end(self) -> None:
        is_best = self.trainer.progress.best_iteration == self.trainer.phase[0]
        self.folder.write_iteration(self.trainer.model, self.validator.preview(), is_best)
        self.folder.write_model(self.trainer.best_model())

    def on_trained(self) -> None:
        model = self.trainer.model
        if model.postprocessors or model.dial_levels:  # They were fitted after the last iteration.
            self.on_iteration_end()

    def on_resumable(self) -> None:
        trainer = self.trainer
        if trainer.stage is None or trainer.stopping or time.monotonic() - self.saved_at > SAVE_SECONDS:
            self._wait()
            self.writing = self.writer.submit(self.folder.state_writer(trainer.model, *trainer.state_dict()))
            self.saved_at = time.monotonic()

    def on_finish(self) -> None:
        self._wait()

    def on_stop(self) -> None:
        self.folder.write_model(self.trainer.best_model())
        self._wait()

    def _wait(self) -> None:
        """Wait until the last state is written, and raise any error from writing it."""
        if self.writing:
            self.writing.result()


class Log(Hook):
    """Reports how far a run has come, and what each iteration measured."""

    def __init__(self, trainer: Trainer, validator: Validator) -> None:
        self.trainer, self.validator, self.display = trainer, validator, trainer.runtime.display

    def on_step(self) -> None:
        trainer, stages = self.trainer, self.trainer.progress.stages
        stage = f"Training the bridge ({stage_name(trainer.phase[0]).lower()})"
        if stages:
            stage = f"Training the {stages[0]}" + ", before the bridge" * (trainer.settings.minutes is None)
        self.display.advance(stage, *trainer.schedule.outlook())

    def on_iteration_end(self) -> None:
        progress, summary = self.trainer.progress, self.validator.summary(self.trainer.model.history[-1])
        self.display.detail(f"{stage_name(progress.iteration)} at {clock(progress.seconds)}: {summary}")
        for warning in self.validator.warnings():
            self.display.warn(warning)

    def on_stop(self) -> None:
        folder = self.trainer.runtime.folder
        saved = f" Saved {folder.model_path}; the same command resumes." if folder else ""
        self.display.say(f"Stopped.{saved}")


class TensorBoard(Hook):
    """Writes the losses, the held-out metrics and the previews to a `SummaryWriter`."""

    def __init__(self, trainer: Trainer, writer: Any, validator: Validator) -> None:
        self.trainer, self.writer, self.validator = trainer, writer, validator

    def on_step(self) -> None:
        trainer, step = self.trainer, self.trainer.progress.total_steps
        if step % _LOGGED_EVERY == 0:
            group = next(iter(trainer.progress.stages), "training")
            for origin, losses in zip(trainer.phase[1], trainer.losses, strict=True):
                for name, value in losses.items():
                    self.writer.add_scalar(f"{group} {DIRECTIONS[origin]}/{name}", float(value), step)

    def on_iteration_end(self) -> None:
        record, step = self.trainer.model.history[-1], self.trainer.progress.total_steps
        self.writer.add_scalar("iteration", record["iteration"], step)
        for direction in DIRECTIONS:
            for name, value in record[direction].items():
                if value is not None:
                    self.writer.add_scalar(f"{direction}/{name}", value, step)
        preview = np.array(Image.open(io.BytesIO(self.validator.preview())).convert("RGB"))
        self.writer.add_image("preview", preview, step, dataformats="HWC")
        self.writer.flush()


def writer_class(out: Path | None) -> Any:
    """Return TensorBoard's `SummaryWriter` class, or raise if it or the run folder is missing."""
    if out is None:
        raise InputError("tensorboard writes into the run folder. Give out too.")
    return import_extra("torch.utils.tensorboard", "tensorboard", "Logging to TensorBoard").SummaryWriter
