"""A study from end to end: check everything, resume or begin, carry out its stages, and report."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ipmf.encoders.pretrained import OWN, is_autoencoder
from ipmf.errors import InputError
from ipmf.evaluation.features import Features, choose_features
from ipmf.hardware import memory_advice, own_modes
from ipmf.noise import borrowed_generators
from ipmf.settings import ADJUSTABLE, OF_SDEDIT, checked
from ipmf.spaces.descriptions import describe
from ipmf.spaces.problem import Holding, Problem
from ipmf.storage import run_folder
from ipmf.study import report, state
from ipmf.study.plan import CODEC, runs_of
from ipmf.study.scoring import Scorer
from ipmf.study.stages import FADES, MOST_SCORED, POSITIONS, SCORING_SHARE, Stages
from ipmf.study.state import StudyState
from ipmf.training import sdedit_pairs
from ipmf.training.announcements import announce_data
from ipmf.training.request import Request, read_problem
from ipmf.training.run import Runtime
from ipmf.training.runtime.display import Display
from ipmf.training.runtime.distributed import Distributed
from ipmf.training.setup import Prepared, prepare

_HOLDING = Holding(share=0.1, most_images=512, most_vectors=4096, fewest=2)
_LENGTH = 3  # A study's default length, as a multiple of one plain run's.
_FEWEST_SCORED = 8
_TIMED_VALUES = 2**15  # The number of values scored beforehand, to measure how long scoring takes.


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
    distributed, display = Distributed(given.get("device", "auto")), Display(request.shown)
    if distributed.world_size > 1:
        raise InputError(
            "tradeoff runs in one process. Use torchrun for train, and pass that model as --init."
        )
    resumed = run_folder.holds(out, state.NAME, request.folders)
    runs = runs_of(request, starts, epsilons)
    begun = [out / "runs" / name for name in (CODEC, runs[0].name) if resumed]
    record = StudyState.read(out) if resumed else None
    earlier = next(filter(None, (run_folder.inspect(folder, ()) for folder in begun)), None)
    with borrowed_generators():
        reading = replace(runs[0].request(request, None, None), init=request.init)
        if dial_only:  # The model keeps its potentials.
            reading = replace(reading, settings={**reading.settings, "potential": None})
        problem = replace(read_problem(reading, distributed, earlier, _HOLDING), latents_folder=out)
        if min(len(marginal.held_out) for marginal in problem.marginals) < 2:
            raise InputError(
                "tradeoff scores on held-out samples, and needs at least two a side. Raise held_out."
            )
        # Every run is prepared now, so that a mistake shows before any has trained.
        requests = [reading] if dial_only else [run.request(request, request.init, None) for run in runs]
        trials = [_trial(each, problem, distributed) for each in requests]
        runs = [] if dial_only else runs
        chosen, first = choose_features(features, problem.space, distributed.device), trials[0]
        minutes = (
            None if "iterations" in given else given.get("minutes", _LENGTH * (first.settings.minutes or 0))
        )
        plan = given | {"minutes": minutes, "features": chosen.name, "data": describe(problem.space)}
        plan["runs"] = [f"{run.start} {run.epsilon or ''}".strip() for run in runs]
        plan |= {"init": request.init.checksum()} if request.init else {}
        for trial in trials:
            plan |= trial.problem.fingerprints
        with run_folder.claim(out, {}, {}), torch.enable_grad():
            record = record or StudyState(plan)
            run_folder.check_same(out, record.plan, plan, ADJUSTABLE)
            announce_data(first.problem, display)
            record.scored = record.scored or _affordable(first, chosen, minutes, len(runs))
            record.write(out)
            scorer, runtime = Scorer(problem, chosen, record.scored, out), Runtime(distributed, display, None)
            record.seconds += 0 if resumed else time.monotonic() - began
            Stages(request, out, problem, first.settings, record, scorer, runtime).carry_out(runs)
            names = problem.held_out_names[: min(scorer.shown, record.scored)]
            return report.publish(out, record, chosen.name, names)


def _trial(request: Request, problem: Problem, distributed: Distributed) -> Prepared:
    trial = prepare(request, problem, distributed, None)
    sdedit_pairs.pretrained_editor(trial)
    return trial


def _affordable(trial: Prepared, features: Features, minutes: float | None, runs: int) -> int:
    """Estimate how many held-out inputs can be scored at every point, within scoring's share of the time."""
    x, began = trial.problem.marginals[0].held_out, time.monotonic()
    if minutes is None:
        return len(x)
    tried = x[: max(2 * _FEWEST_SCORED, _TIMED_VALUES // x[0].numel())]
    features(trial.model.carry(tried, 0, seed=0))
    seconds = (time.monotonic() - began) / len(tried) * (MOST_SCORED * runs + len(POSITIONS) + len(FADES) + 3)
    return min(len(x), max(_FEWEST_SCORED, int(60 * minutes * SCORING_SHARE / max(seconds, 1e-9))))
