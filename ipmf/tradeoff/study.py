"""A study from end to end: one ancestor, a run from it for each start, the dial, and the report."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from ipmf import model_file
from ipmf.data.problem import Holding, Problem
from ipmf.dial import CHANGES
from ipmf.errors import InputError
from ipmf.evaluation.features import Features, choose_features
from ipmf.model import Model
from ipmf.tradeoff import dialling, ledger, report
from ipmf.tradeoff.ledger import Ledger
from ipmf.tradeoff.plan import Run, runs_of
from ipmf.tradeoff.scoring import COPY, DIAL, UNRELATED, Point, Scorer, best_balanced
from ipmf.training import editing, run_folder
from ipmf.training.display import Display, stage_name
from ipmf.training.preparation import Prepared, Request, prepare, read_problem
from ipmf.training.run import announce, train
from ipmf.training.seeding import borrowed_generators, reseed
from ipmf.training.settings import Settings, checked
from ipmf.training.team import Team

_HOLDING = Holding(share=0.1, most_images=512, most_vectors=4096, fewest=2)
_LENGTH = 3  # The default, in plain runs.
_ANCESTOR, _RUNS, _FINE_TUNES, _SCORING = 0.35, 0.35, 0.12, 0.18  # Shares of the time.
_POINTS_PER_RUN, _FEWEST_SCORED, _CALIBRATED = 4, 8, 64
POSITIONS = (0, 0.25, 0.5, 0.625, 0.75, 0.875, 1)


def study(
    request: Request, starts: Sequence[str], epsilons: Sequence[float], features: str | None, began: float
) -> str:
    """Carry the study out, or on, and return its table. `began` is a `time.monotonic`."""
    out, given, runs = request.out, checked(request.settings), runs_of(request, starts, epsilons)
    assert out is not None
    team, display = Team(given.get("device", "auto")), Display(request.shown)
    if team.size > 1:
        raise InputError(
            "tradeoff runs in one process. Use torchrun for train, and pass that model as --init."
        )
    resumed = run_folder.holds(out, ledger.NAME, request.folders)
    ancestor = Run("ancestor", "ot", runs[0].epsilon, iterated=False)
    with borrowed_generators():
        problem = read_problem(ancestor.request(request, None, request.init, None), team, None, _HOLDING)
        trials = {run: _trial(run, request, problem, team) for run in runs}
        chosen, first = choose_features(features, problem.space, team.device), trials[runs[0]]
        minutes = (
            None if "iterations" in given else given.get("minutes", _LENGTH * (first.settings.minutes or 0))
        )
        plan = given | {"minutes": minutes, "features": chosen.name, "data": problem.space.describe()}
        plan["runs"] = [f"{run.start} {run.epsilon or ''}".strip() for run in runs]
        for trial in trials.values():
            plan |= trial.problem.fingerprints
        with run_folder.claim(out, {}, {}):
            record = Ledger.read(out) if resumed else Ledger(plan)
            run_folder.check_same(out, record.plan, plan, run_folder.ADJUSTABLE)
            announce(problem, display)
            record.scored = record.scored or _affordable(first, chosen, minutes, len(runs))
            record.write(out)
            scorer = Scorer(problem, chosen, record.scored, out)
            record.seconds += 0 if resumed else time.monotonic() - began
            base = replace(first.settings, iterations=given.get("iterations"))
            _Study(request, out, problem, base, record, scorer, display, trials).carry_out(ancestor)
            return report.publish(out, record, chosen.name, problem.held_out_names)


def _trial(run: Run, request: Request, problem: Problem, team: Team) -> Prepared:
    """The run, prepared and no more, so that a mistake shows now and not after the runs before it."""
    if min(len(marginal.held_out) for marginal in problem.marginals) < 2:
        raise InputError(
            "tradeoff scores on held-out samples, and needs at least two a side. Raise held_out."
        )
    trial = prepare(run.request(request, None, request.init, None), problem, team, None)
    if request.init and type(request.init.solver) is not type(trial.model.solver):
        raise InputError(
            "A study keeps the solver of its init model. Leave out --solver, or first convert the model with "
            "`ipmf train --init`."
        )
    editing.pretrained_editor(trial)
    return trial


def _affordable(trial: Prepared, features: Features, minutes: float | None, runs: int) -> int:
    """How many of the held-out inputs can be scored at every point, within scoring's share of the time."""
    x, began = trial.problem.marginals[0].held_out, time.monotonic()
    if minutes is None:
        return len(x)
    tried = x[: 2 * _FEWEST_SCORED] if trial.model.images else x
    features(trial.model.carry(tried, 0, seed=0))
    seconds = (time.monotonic() - began) / len(tried) * (_POINTS_PER_RUN * runs + len(POSITIONS) + 4)
    return min(len(x), max(_FEWEST_SCORED, int(60 * minutes * _SCORING / max(seconds, 1e-9))))


@dataclass
class _Study:
    request: Request
    out: Path
    problem: Problem
    base: Settings
    record: Ledger
    scorer: Scorer
    display: Display
    trials: dict[Run, Prepared]

    def carry_out(self, ancestor: Run) -> None:
        runs, scoring = list(self.trials), _SCORING / (len(self.trials) + 3)
        weights = {run: 1.6 if run.start == "sdedit" else 1 for run in runs}  # It trains a prior too.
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
            scorer.point(UNRELATED, "", self.problem.marginals[1].draw(len(scorer.x))),
            scorer.trained("ancestor", "", self._load(file), file),
        ]

    def _score_run(self, run: Run, minutes: float | None) -> None:
        x, y = self._start_pairs(run)
        stage = "the coupling" + (f" (only {len(x)} pairs)" if len(x) < len(self.scorer.x) else "")
        points = [Point(run.name, stage, self.scorer.figures(x, y))]
        for path in sorted((self.out / "runs" / run.name / "iterations").glob("*.safetensors")):
            file = path.relative_to(self.out).as_posix()
            points.append(
                self.scorer.trained(run.name, stage_name(int(path.stem)).lower(), self._load(file), file)
            )
        self.record.points += points

    def _start_pairs(self, run: Run) -> tuple[Tensor, Tensor]:
        """Real source samples and their partners, as the backward network first meets them."""
        trial, count = self.trials[run], len(self.scorer.x)
        if run.start == "sdedit":
            x, y = editing.read_edits(self.out / "runs" / run.name / editing.PAIRS_FILE)
        else:
            reseed(self.base.seed, "coupling")
            size = self.base.match_size if run.start == "ot" else count  # As in training.
            drawn = (
                [marginal.draw(size) for marginal in self.problem.marginals] for _ in range(0, count, size)
            )
            pairs = [trial.starts[1](y, x, trial.model.state_epsilon) for x, y in drawn]
            y, x = (torch.cat(end) for end in zip(*pairs, strict=True))
        return x[:count], y[:count]

    def _fine_tune(self, change: str, minutes: float | None) -> None:
        centre = self._centre()
        loose = dialling.by_quarters if centre.images else "independent"
        run = Run(change, loose if change == "loose" else dialling.copies, centre.epsilon, iterated=False)
        self._train(run, lambda: centre, minutes)

    def _make_dial(self) -> None:
        reseed(self.base.seed, DIAL)
        count = min(len(self.scorer.x), _CALIBRATED) if self.scorer.x.ndim == 4 else len(self.scorer.x)
        samples = [marginal.draw(count) for marginal in self.problem.marginals]
        loose, close = (self._load(f"runs/{change}") for change in CHANGES)
        model, file = dialling.with_dial(self._centre(), loose, close, samples), model_file.NAME_IN_RUN
        model_file.save(model, self.out / file)
        self.record.points += [
            self.scorer.trained(DIAL, f"similarity {position:g}", model.at(position, 0), file)
            for position in POSITIONS
        ]
