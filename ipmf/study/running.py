"""A study from end to end: check everything, resume or begin, run its stages, and report."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ipmf.data.problem import HoldOut, Problem
from ipmf.encoders.external import OWN, is_autoencoder
from ipmf.errors import InputError
from ipmf.evaluation.metrics import Features
from ipmf.fitting import set_up, train
from ipmf.hardware import memory_advice, own_modes
from ipmf.kinds import kind_of
from ipmf.model import Model
from ipmf.noise import borrowed_generators, reseed
from ipmf.reading import read_problem
from ipmf.settings import ADJUSTABLE, OF_SDEDIT, Settings, checked
from ipmf.storage import model_file, run_folder
from ipmf.study import report
from ipmf.study.scoring import CLOSED_FORM, COPY, DIAL, FADE, REAL, Scorer, best_balanced
from ipmf.study.state import CODEC, NAME, Run, StudyState, runs_of
from ipmf.training.dial import add_levels
from ipmf.training.display import Display, stage_name
from ipmf.training.distributed import Distributed
from ipmf.training.inheritance import inherit
from ipmf.training.log import announce_data
from ipmf.training.request import Request
from ipmf.training.schedule import DIAL_SHARE
from ipmf.training.setup import Setup
from ipmf.training.smoothing import smoothed
from ipmf.training.trainer import Runtime, Trainer

# With DIAL_SHARE, the shares of the study's time.
_CODEC_SHARE, _RUNS_SHARE, SCORING_SHARE = 0.45, 0.38, 0.12
MOST_SCORED = 6
"""The most iterations of a run that are scored."""
POSITIONS, FADES = (0, 0.25, 0.5, 0.75, 1), (0.25, 0.5, 0.75)

_HOLD_OUT = HoldOut(share=0.1, most_on_grid=512, most_vectors=4096, fewest=2)
_LENGTH = 3  # A study's default length, as a multiple of one plain run's.
_FEWEST_SCORED = 8
_TIMED_VALUES = 2**15  # The number of values scored beforehand, to measure how long scoring takes.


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
    trains_dial: bool

    def run_all(self, runs: list[Run]) -> None:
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
        stages.append(("references", scoring, lambda _: self._score_baselines()))
        stages.append((DIAL, DIAL_SHARE * self.trains_dial, self._make_dial))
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

    def _score_baselines(self) -> None:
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
        model = replace(model, legacy_dial=None, dial_levels=[])
        if self.trains_dial:
            settings = replace(self.settings, minutes=minutes and minutes / DIAL_SHARE)
            kind = kind_of(model.space)
            reseed(settings.seed, "coordinates")
            latents = kind.latents(self.problem, model, self.runtime)
            add_levels(model, smoothed(latents) if settings.smooth else latents, settings, self.runtime, [])
            for hook in kind.hooks(Trainer(model, settings, self.runtime), self.problem):
                hook.on_dial()
        model_file.save(model, self.out / model_file.NAME_IN_RUN)

    def _score_dial(self) -> None:
        scorer, file = self.scorer, model_file.NAME_IN_RUN
        model = self._load(file)
        own = scorer.translated(model)
        points = self.record.points
        for at in POSITIONS if model.dial_levels or model.space.bounded else ():
            points.append(scorer.point(DIAL, f"similarity {at:g}", scorer.translated(model, at), file))
        for share in FADES:
            points.append(scorer.point(FADE, f"{share:.0%}", scorer.x.lerp(own, share)))


@own_modes()
@memory_advice("Lower batch_size, or raise accumulate; or lower size, width or held_out.")
def study(
    request: Request,
    starts: Sequence[str],
    epsilons: Sequence[float],
    features: str | Callable[[Tensor], Tensor] | None,
    began: float,
    dial_only: bool = False,
) -> report.Report:
    """Run or resume the study. Its time counts from `began`, a `time.monotonic`."""
    parent = request.init.external if request.init else None
    if is_autoencoder(request.settings.get("encoder")) or (parent and parent.identity[0] == OWN):
        raise InputError(
            "A study reopens its models from files, so its encoder must have a name or a folder."
        )
    out, given = request.out, checked(request.settings)
    assert out is not None
    if request.source is None:
        raise InputError("A study compares outputs with their inputs, so its source cannot be noise.")
    compares = starts or epsilons or request.pairs or given.keys() & {"start", *OF_SDEDIT}
    if dial_only and (compares or not request.init):
        raise InputError("--dial-only gives a trained model a dial. Give --init, and no start or epsilon.")
    if (init := request.init) and (init.space.from_noise or init.conditions or (dial_only and init.weighted)):
        raise InputError(
            "A study is of a model that translates, with no condition or weights. For a dial, repeat this "
            "model's training command with --dial."
        )
    distributed = Distributed(given.get("device", "auto"))
    display = Display(request.shown, verbose=request.verbose)
    if distributed.world_size > 1:
        raise InputError(
            "tradeoff runs in one process. Use torchrun for train, and pass that model as --init."
        )
    resumed = run_folder.holds(out, NAME, request.folders)
    runs = runs_of(request, starts, epsilons)
    begun = [out / "runs" / name for name in (CODEC, runs[0].name) if resumed]
    earlier = next(filter(None, (run_folder.inspect(folder, ()) for folder in begun)), None)
    with borrowed_generators():
        reading = replace(runs[0].request(request, None, None), init=request.init)
        if dial_only:  # The model keeps its potentials.
            reading = replace(reading, settings={**reading.settings, "potential": None})
        problem = read_problem(reading, inherit(reading, earlier), distributed, _HOLD_OUT)
        problem = replace(problem, latents_folder=out)
        if min(len(marginal.held_out) for marginal in problem.marginals) < 2:
            raise InputError(
                "tradeoff scores on held-out samples, and needs at least two a side. Raise held_out."
            )
        # Every run is prepared now, so that a mistake shows before any has trained.
        requests = [reading] if dial_only else [run.request(request, request.init, None) for run in runs]
        dry_runs = [set_up(each, inherit(each, None), problem, distributed) for each in requests]
        runs = [] if dial_only else runs
        scores = dry_runs[0].kind.scores(dry_runs[0].model, features)
        first, chosen = dry_runs[0], scores.features
        usual_minutes = _LENGTH * (first.settings.minutes or 0)
        minutes = None if "iterations" in given else given.get("minutes", usual_minutes)
        plan = given | {"minutes": minutes, "features": chosen.name, "data": problem.space.describe()}
        plan["runs"] = [f"{run.start} {run.epsilon or ''}".strip() for run in runs]
        plan |= {"init": request.init.checksum()} if request.init else {}
        for dry_run in dry_runs:
            plan |= dry_run.problem.fingerprints
        with run_folder.claim(out, {}, {}, NAME), torch.enable_grad():
            record = StudyState.read(out) if (out / NAME).exists() else StudyState(plan)
            run_folder.check_same(out, record.plan, plan, ADJUSTABLE)
            announce_data(first, display)
            record.scored = record.scored or _affordable_count(first, chosen, minutes, len(runs))
            record.write(out)
            scorer, runtime = Scorer(problem, scores, record.scored, out), Runtime(distributed, display, None)
            record.seconds += 0 if resumed else time.monotonic() - began
            wants_dial = dial_only or given.get("dial") or not given.get("plain")
            trains_dial = wants_dial and first.kind.defaults.dial_needs_training
            Stages(request, out, problem, first.settings, record, scorer, runtime, trains_dial).run_all(runs)
            rows = problem.marginals[0].held_out_rows[: min(scorer.shown, record.scored)]
            names = [str(problem.samples[0].keys[row]) for row in rows]
            return report.publish(out, record, chosen.name, request.source, names)


def _affordable_count(dry_run: Setup, features: Features, minutes: float | None, runs: int) -> int:
    """Estimate how many held-out inputs can be scored at every point, within scoring's share of the time."""
    x, began = dry_run.problem.marginals[0].held_out, time.monotonic()
    if minutes is None:
        return len(x)
    tried = x[: max(2 * _FEWEST_SCORED, _TIMED_VALUES // x[0].numel())]
    features(dry_run.model.transport_all(tried, 0, seed=0))
    seconds = (time.monotonic() - began) / len(tried) * (MOST_SCORED * runs + len(POSITIONS) + len(FADES) + 3)
    return min(len(x), max(_FEWEST_SCORED, int(60 * minutes * SCORING_SHARE / max(seconds, 1e-9))))
