"""Writes the losses, the held-out metrics and the previews for TensorBoard."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ipmf.errors import InputError
from ipmf.evaluation.validation import Validator
from ipmf.extras import import_extra
from ipmf.model import DIRECTIONS
from ipmf.training.callbacks.base import Callback, TrainingState

_EVERY = 10  # Steps between logged losses. Reading a loss waits for the device.


def writer_class(out: Path | None) -> Any:
    """Return TensorBoard's `SummaryWriter` class, or raise if it or the run folder is missing."""
    if out is None:
        raise InputError("tensorboard writes into the run folder. Give out too.")
    return import_extra("torch.utils.tensorboard", "tensorboard", "Logging to TensorBoard").SummaryWriter


class TensorBoard(Callback):
    def __init__(self, out: Path, validator: Validator, step: int) -> None:
        """Open the log, hiding what a killed run logged after `step`, the step that it resumes from."""
        self.writer, self.validator = (
            writer_class(out)(str(out / "tensorboard"), purge_step=step + 1),
            validator,
        )

    def on_step(self, state: TrainingState) -> None:
        group = "training" if state.stage == "bridge" else state.stage
        for direction, losses in state.losses.items() if state.step % _EVERY == 0 else ():
            for name, value in losses.items():
                self.writer.add_scalar(f"{group} {direction}/{name}", value, state.step)

    def on_iteration_end(self, state: TrainingState) -> None:
        self.writer.add_scalar("iteration", state.iteration, state.step)
        for direction in DIRECTIONS:
            for name, value in state.metrics[direction].items():
                if value is not None:
                    self.writer.add_scalar(f"{direction}/{name}", value, state.step)
        preview = np.array(Image.open(io.BytesIO(self.validator.preview())).convert("RGB"))
        self.writer.add_image("preview", preview, state.step, dataformats="HWC")
        self.writer.flush()

    def close(self) -> None:
        self.writer.close()
