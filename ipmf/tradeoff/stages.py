"""The work of a study: one ancestor, a run from it for each start, their scores, and the dial."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from ipmf.dial import CHANGES
from ipmf.model import Model
from ipmf.settings import Settings
from ipmf.spaces.problem import Problem
from ipmf.storage import model_file
from ipmf.tradeoff import dialling
from ipmf.tradeoff.plan import Run
from ipmf.tradeoff.scoring import COLOUR_MAP, COPY, DIAL, UNRELATED, Point, Scorer, best_balanced
from ipmf.tradeoff.state import StudyState
from ipmf.training import sdedit_pairs
from ipmf.training.fit import train
from ipmf.training.request import Request
from ipmf.training.runtime.display import Display, stage_name
from ipmf.training.runtime.seeding import reseed
from ipmf.training.setup import Prepared

_ANCESTOR, _RUNS, _FINE_TUNES, SCORING_SHARE = 0.35, 0.35, 0.12, 0.18  # Shares of the study's time.
POSITIONS = (0, 0.25, 0.5, 0.625, 0.75, 0.875, 1)
"""The positions at which the dial is scored."""


@dataclass
class Stages:
    request: Request
    out: Path
    problem: Problem
    base: Settings
    record: StudyState
    scorer: Scorer
    display: Display
    trials: dict[Run, Prepared]

    def carry_out(self, ancestor: Run) -> None:
        runs, scoring = list(self.trials), SCORING_SHARE / (len(self.trials) + 3)
        weights = {run: 1.6 if run.start == "sdedit" else 1 for run in runs}  # SDEdit trains a prior too.
        stages: list[tuple[str, float, Callable[[float | None], object]]] = []
        if not self.request.init:
            stages.append(("ancestor", _ANCESTOR, partial(self._train, ancestor, lambda: None)))
        stages.append(("references", scoring, lambda _: self._score_references()))
        for run in runs:
            share = _RUNS * weights[run] / sum(weights.values())
            stages.append((run.name, share, partial(self._train, run, self._ancestor)))
            stages.append((f"scoring {run.name}", scoring, partial(self._score_run, run)))
        for change, share in zip(CHANGES, (0.6, 0.4), strict=True):
            stages.append((change, share * _FINE_TUNES, partial(self._fine_tune, change)))
        stages.append((DIAL, 2 * scoring, lambda _: self._make_dial()))
        for number, (name, _, work) in enumerate(stages, 1):
            if name not in self.record.done:
                self.display.say(f"Stage {number} of {len(stages)}: {name}")
                with self.record.stage(self.out, name, {each: share for each, share, _ in stages}) as minutes:
                    work(minutes)

    def _train(self, run: Run, parent: Callable[[], Model | None], minutes: float | None) -> None:
        train(run.request(self.request, self.base, parent(), minutes), problem=self.problem)

    def _load(self, file: str) -> Model:
        return model_file.load(self.out / file, self.base.device)

    def _ancestor(self) -> Model:
        return self.request.init or self._load("runs/ancestor")

    def _centre(self) -> Model:
        return self._load(best_balanced(self.record.points).model or "")

    def _score_references(self) -> None:
        scorer, file = self.scorer, f"runs/ancestor/{model_file.NAME_IN_RUN}"
        if self.request.init:
            model_file.save(replace(self.request.init, dial=None), self.out / file)
        reseed(self.base.seed, "unrelated")
        self.record.points += [
            scorer.point(COPY, "", scorer.x),
            scorer.point(UNRELATED, "", self.problem.marginals[1].draw(len(scorer.x), "view")),
            *(scorer.point(COLOUR_MAP, "", each(scorer.x)) for each in self.problem.colour_maps[:1]),
            scorer.trained("ancestor", "", self._load(file), file),
        ]

    def _score_run(self, run: Run, minutes: float | None) -> None:
        points = [] if self.base.encoder != "none" else self._score_start(run)
        for path in sorted((self.out / "runs" / run.name / "iterations").glob("*.safetensors")):
            file = path.relative_to(self.out).as_posix()
            points.append(
                self.scorer.trained(run.name, stage_name(int(path.stem)).lower(), self._load(file), file)
            )
        self.record.points += points

    def _score_start(self, run: Run) -> list[Point]:
        x, y = self._start_pairs(run)
        stage = "the coupling" + (f" (only {len(x)} pairs)" if len(x) < len(self.scorer.x) else "")
        comparable = x.shape[1:] == self.scorer.x.shape[1:]  # Photos are paired as crops, and scored whole.
        return [Point(run.name, stage, self.scorer.figures(x, y))] if comparable else []

    def _start_pairs(self, run: Run) -> tuple[Tensor, Tensor]:
        """Return real source samples and their partners, as the start gives them to the backward network."""
        trial, count = self.trials[run], len(self.scorer.x)
        if run.start == "sdedit":
            x, y = sdedit_pairs.read_edits(self.out / "runs" / run.name / sdedit_pairs.PAIRS_FILE)
        else:
            reseed(self.base.seed, "coupling")
            size = self.base.match_size if run.start == "ot" else count  # As in training.
            drawn = (
                [marginal.draw(size) for marginal in self.problem.marginals] for _ in range(0, count, size)
            )
            pairs = [trial.starts[1](y, x, trial.model.reference) for x, y in drawn]
            y, x = (torch.cat(end) for end in zip(*pairs, strict=True))
        return x[:count], y[:count]

    def _fine_tune(self, change: str, minutes: float | None) -> None:
        centre = self._centre()
        start = dialling.copies if change == "close" else dialling.loose_start(centre.bridge_space)
        self._train(Run(change, start, centre.epsilon, False), lambda: centre, minutes)

    def _make_dial(self) -> None:
        reseed(self.base.seed, DIAL)
        count = dialling.samples_for_stops(self.problem.space, len(self.scorer.x))
        samples = [marginal.draw(count, "view") for marginal in self.problem.marginals]
        loose, close = (self._load(f"runs/{change}") for change in CHANGES)
        model, file = dialling.with_dial(self._centre(), loose, close, samples), model_file.NAME_IN_RUN
        model_file.save(model, self.out / file)
        self.record.points += [
            self.scorer.trained(DIAL, f"similarity {position:g}", model.at(position, 0), file)
            for position in POSITIONS
        ]
