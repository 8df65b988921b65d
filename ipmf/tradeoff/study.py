"""A study from end to end: check everything, resume or begin, carry out its stages, and report."""

import time
from collections.abc import Sequence
from dataclasses import replace

from ipmf.errors import InputError
from ipmf.evaluation.features import Features, choose_features
from ipmf.hardware import memory_advice
from ipmf.settings import ADJUSTABLE, OF_SDEDIT, checked
from ipmf.spaces.descriptions import describe
from ipmf.spaces.naming import NAMES
from ipmf.spaces.problem import Holding, Problem
from ipmf.storage import run_folder
from ipmf.tradeoff import report, state
from ipmf.tradeoff.plan import Run, runs_of
from ipmf.tradeoff.scoring import Scorer
from ipmf.tradeoff.stages import POSITIONS, SCORING_SHARE, Stages
from ipmf.tradeoff.state import StudyState
from ipmf.training import sdedit_pairs
from ipmf.training.announcements import announce_data
from ipmf.training.request import Request, read_problem
from ipmf.training.runtime.display import Display
from ipmf.training.runtime.distributed import Distributed
from ipmf.training.runtime.seeding import borrowed_generators
from ipmf.training.setup import Prepared, prepare

_HOLDING = Holding(share=0.1, most_images=512, most_vectors=4096, fewest=2)
_LENGTH = 3  # A study's default length, as a multiple of one plain run's.
_POINTS_PER_RUN, _FEWEST_SCORED = 4, 8
_TIMED_VALUES = 2**15  # The number of values scored beforehand, to measure how long scoring takes.


@memory_advice("Lower batch_size, or raise accumulate; or lower size, width or held_out.")
def study(
    request: Request,
    starts: Sequence[str],
    epsilons: Sequence[float],
    features: str | None,
    began: float,
    dial_only: bool = False,
) -> str:
    """Run or resume the study, and return its table. Its time counts from `began`, a `time.monotonic`."""
    out, given = request.out, checked(request.settings)
    assert out is not None
    compares = starts or epsilons or request.pairs or given.keys() & {"start", *OF_SDEDIT}
    if dial_only and (compares or not request.init):
        raise InputError("--dial-only gives a trained model a dial. Give --init, and no start or epsilon.")
    distributed, display = Distributed(given.get("device", "auto")), Display(request.shown)
    if distributed.world_size > 1:
        raise InputError(
            "tradeoff runs in one process. Use torchrun for train, and pass that model as --init."
        )
    resumed = run_folder.holds(out, state.NAME, request.folders)
    earlier = run_folder.inspect(out / "runs" / "ancestor", ()) if resumed and not request.init else None
    with borrowed_generators():
        reading = Run("ancestor", None, next(iter(epsilons), given.get("epsilon"))).request(
            request, None, request.init, None
        )
        problem = read_problem(reading, distributed, earlier, _HOLDING)
        runs = runs_of(request, starts, epsilons)[: 1 if dial_only else None]  # dial_only never trains it.
        ancestor = Run("ancestor", "ot", runs[0].epsilon, iterated=False)
        trials = {run: _trial(run, request, problem, distributed) for run in runs}
        chosen, first = choose_features(features, problem.space, distributed.device), trials[runs[0]]
        minutes = (
            None if "iterations" in given else given.get("minutes", _LENGTH * (first.settings.minutes or 0))
        )
        plan = given | {"minutes": minutes, "features": chosen.name, "data": describe(problem.space)}
        trials = {} if dial_only else trials
        plan["runs"] = [f"{run.start} {run.epsilon or ''}".strip() for run in trials]
        for trial in (first, *trials.values()):
            plan |= trial.problem.fingerprints
        with run_folder.claim(out, {}, {}):
            record = StudyState.read(out) if resumed else StudyState(plan)
            run_folder.check_same(out, record.plan, plan, [*ADJUSTABLE, *({*NAMES} - record.plan.keys())])
            announce_data(first.problem, display)
            record.scored = record.scored or _affordable(first, chosen, minutes, len(trials))
            record.write(out)
            scorer = Scorer(problem, chosen, record.scored, out)
            record.seconds += 0 if resumed else time.monotonic() - began
            base = replace(first.settings, iterations=given.get("iterations"))
            Stages(request, out, problem, base, record, scorer, display, trials).carry_out(ancestor)
            return report.publish(
                out, record, chosen.name, problem.held_out_names[: min(scorer.shown, record.scored)]
            )


def _trial(run: Run, request: Request, problem: Problem, distributed: Distributed) -> Prepared:
    """Prepare the run without training it, so that a mistake shows before any run has trained."""
    if min(len(marginal.held_out) for marginal in problem.marginals) < 2:
        raise InputError(
            "tradeoff scores on held-out samples, and needs at least two a side. Raise held_out."
        )
    trial = prepare(run.request(request, None, request.init, None), problem, distributed, None)
    if request.init and type(request.init.solver) is not type(trial.model.solver):
        raise InputError(
            "A study keeps the solver of its init model. Leave out --solver, or first convert the model with "
            "`ipmf train --init`."
        )
    sdedit_pairs.pretrained_editor(trial)
    return trial


def _affordable(trial: Prepared, features: Features, minutes: float | None, runs: int) -> int:
    """Estimate how many held-out inputs can be scored at every point, within scoring's share of the time."""
    x, began = trial.problem.marginals[0].held_out, time.monotonic()
    if minutes is None:
        return len(x)
    tried = x[: max(2 * _FEWEST_SCORED, _TIMED_VALUES // x[0].numel())]
    features(trial.model.carry(tried, 0, seed=0))
    seconds = (time.monotonic() - began) / len(tried) * (_POINTS_PER_RUN * runs + len(POSITIONS) + 4)
    return min(len(x), max(_FEWEST_SCORED, int(60 * minutes * SCORING_SHARE / max(seconds, 1e-9))))
