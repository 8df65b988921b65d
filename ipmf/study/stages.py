"""The work of a study: the encoder and the refiner, a run for each start, their scores, and the dial."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from ipmf.model import Model
from ipmf.settings import Settings
from ipmf.spaces.problem import Problem
from ipmf.storage import model_file
from ipmf.study.plan import CODEC, Run
from ipmf.study.scoring import CLOSED_FORM, COPY, DIAL, FADE, REAL, Scorer, best_balanced
from ipmf.study.state import StudyState
from ipmf.training import smoothing
from ipmf.training.coordinates import in_coordinates
from ipmf.training.dialling import add_rungs
from ipmf.training.fit import train
from ipmf.training.request import Request
from ipmf.training.run import Runtime
from ipmf.training.runtime.display import stage_name
from ipmf.training.runtime.seeding import reseed
from ipmf.training.schedule import DIAL_SHARE

# With DIAL_SHARE, the shares of the study's time.
_CODEC_SHARE, _RUNS_SHARE, SCORING_SHARE = 0.45, 0.38, 0.12
MOST_SCORED = 6
"""The most iterations of a run that are scored."""
POSITIONS, FADES = (0, 0.25, 0.5, 0.75, 1), (0.25, 0.5, 0.75)


@dataclass
class Stages:
    request: Request
    out: Path
    problem: Problem
    settings: Settings
    """Those of the first run, with the study's own length."""
    record: StudyState
    scorer: Scorer
    runtime: Runtime

    def carry_out(self, runs: list[Run]) -> None:
        scoring, init = SCORING_SHARE / (len(runs) + 2), self.request.init
        weights = {run: 1.6 if run.start == "sdedit" else 1 for run in runs}  # SDEdit trains a prior too.
        stages: list[tuple[str, float, Callable[[float | None], object]]] = []
        if self.settings.encoder != "none" and not init:
            stages.append((CODEC, _CODEC_SHARE, partial(self._train, Run(CODEC, "ot", runs[0].epsilon))))
        for run in runs:
            stages.append(
                (run.name, _RUNS_SHARE * weights[run] / sum(weights.values()), partial(self._train, run))
            )
            stages.append((f"scoring {run.name}", scoring, partial(self._score_run, run)))
        stages.append(("references", scoring, lambda _: self._score_references()))
        stages.append((DIAL, DIAL_SHARE, self._make_dial))
        stages.append((f"scoring the {DIAL}", scoring, lambda _: self._score_dial()))
        for number, (name, _, work) in enumerate(stages, 1):
            if name not in self.record.done:
                self.runtime.display.say(f"Stage {number} of {len(stages)}: {name}")
                with self.record.stage(self.out, name, {each: share for each, share, _ in stages}) as minutes:
                    work(minutes)

    def _train(self, run: Run, minutes: float | None) -> None:
        shared = self._load(f"runs/{CODEC}") if CODEC in self.record.done else self.request.init
        train(run.request(self.request, shared, minutes), problem=self.problem)

    def _load(self, file: str) -> Model:
        return model_file.load(self.out / file, self.settings.device)

    def _score_run(self, run: Run, minutes: float | None) -> None:
        """Score the first fit and the last iteration, and some between, which lie closer early on."""
        paths = sorted((self.out / "runs" / run.name / "iterations").glob("*.safetensors"))
        chosen = np.unique(np.geomspace(1, len(paths), MOST_SCORED).round().astype(int) - 1)
        for path in paths if len(paths) <= MOST_SCORED else (paths[index] for index in chosen):
            file, stage = path.relative_to(self.out).as_posix(), stage_name(int(path.stem)).lower()
            y = self.scorer.translated(self._load(file))
            self.record.points.append(self.scorer.point(run.name, stage, y, file))

    def _score_references(self) -> None:
        scorer, points = self.scorer, self.record.points
        reseed(self.settings.seed, "references")
        model = self._load(points[0].model or "") if points else self.request.init
        assert model is not None
        points += [
            scorer.point(COPY, "", scorer.x),
            scorer.point(CLOSED_FORM, "", scorer.in_closed_form(model)),
            scorer.point(REAL, "", self.problem.marginals[1].draw(len(scorer.x), "view")),
        ]

    def _make_dial(self, minutes: float | None) -> None:
        is_compared = any(point.model for point in self.record.points)
        file = best_balanced(self.record.points).model if is_compared else None
        model = self._load(file) if file else self.request.init
        assert model is not None
        model = replace(model, own_dial=None)
        settings = replace(self.settings, minutes=minutes and minutes / DIAL_SHARE)
        reseed(settings.seed, "coordinates")
        problem = in_coordinates(self.problem, model)
        add_rungs(
            model, smoothing.smoothed(problem) if settings.smooth else problem, settings, self.runtime, []
        )
        model_file.save(model, self.out / model_file.NAME_IN_RUN)

    def _score_dial(self) -> None:
        scorer, file = self.scorer, model_file.NAME_IN_RUN
        model = self._load(file)
        own = scorer.translated(model)
        self.record.points += [
            *(
                scorer.point(DIAL, f"similarity {at:g}", scorer.translated(model.at(at, 0)), file)
                for at in POSITIONS
            ),
            *(scorer.point(FADE, f"{share:.0%}", scorer.x.lerp(own, share)) for share in FADES),
        ]
