"""Measures each iteration into the model's history, and keeps the best."""

from ipmf.evaluation.validation import Validator
from ipmf.model import DIRECTIONS
from ipmf.training.callbacks.base import Callback, TrainingState
from ipmf.training.run import Run


class Validation(Callback):
    def __init__(self, run: Run, validator: Validator) -> None:
        self.run, self.validator = run, validator

    def on_iteration_end(self, state: TrainingState) -> None:
        run, progress = self.run, self.run.progress
        measured = run.runtime.distributed.on_rank_zero(self.validator.measure)
        record = {
            way: measured[way] | losses for way, losses in zip(DIRECTIONS, progress.figures, strict=True)
        }
        run.model.history.append({"iteration": state.iteration, "seconds": round(state.seconds, 2), **record})
        if self.validator.is_best():
            run.best = {
                n: each.cpu().clone() for n, each in run.model.weights().items() if n.startswith(DIRECTIONS)
            }
            progress.best_iteration = state.iteration
