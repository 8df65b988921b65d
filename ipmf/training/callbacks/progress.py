"""Reports how far a run has come, what each iteration measured, and how it ended."""

from ipmf.evaluation.closing import closing_report
from ipmf.evaluation.diagnostics import summary
from ipmf.evaluation.validation import Validator
from ipmf.training.callbacks.base import Callback, TrainingState
from ipmf.training.run import Run
from ipmf.training.runtime.display import clock, stage_name


class ProgressReport(Callback):
    def __init__(self, run: Run, validator: Validator) -> None:
        self.run, self.validator, self.display = run, validator, run.runtime.display

    def on_step(self, state: TrainingState) -> None:
        stage = f"{stage_name(state.iteration)}, {' and '.join(state.directions)}"
        stage = stage if state.stage == "bridge" else f"Training the {state.stage}"
        self.display.advance(stage, self.run.schedule.overall_share(), state.seconds)

    def on_iteration_end(self, state: TrainingState) -> None:
        self.display.say(f"{stage_name(state.iteration)} at {clock(state.seconds)}: {summary(state.metrics)}")
        for warning in self.validator.warnings():
            self.display.warn(warning)

    def _on_finish(self, state: TrainingState) -> None:
        run, say, folder = self.run, self.display.say, self.run.runtime.folder
        try:
            report = list(closing_report(run.model, self.validator.marginals))
        except Exception as error:  # Whatever failed, the trained model must reach its owner.
            report = [(f"The closing check of the outputs failed ({error!r}). The model is whole.", True)]
        for line, is_warning in report:
            (self.display.warn if is_warning else say)(line)
        count, best = len(run.model.history) - 1, run.progress.best_iteration
        done = f"{count} {run.schedule.settings.schedule.upper()} iterations" if count else "the first fit"
        saved = f" The model is in {folder.path}." if folder else ""
        say(f"Finished {done} in {clock(state.seconds)}.{saved}")
        if best is not None and best < count:
            say(f"{stage_name(best)} was clearly better than the last, and is the model.")

    def _on_stop(self, state: TrainingState) -> None:
        folder = self.run.runtime.folder
        self.display.say(
            f"Stopped. Saved {folder.model_path}; the same command resumes." if folder else "Stopped."
        )
