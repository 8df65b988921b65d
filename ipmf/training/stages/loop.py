"""Takes a stage's steps. Each is seeded by its number, so that a stage resumes exactly from any step."""

import torch

from ipmf.errors import TrainingError
from ipmf.storage import tensor_file
from ipmf.training.pace import Pace
from ipmf.training.runtime.seeding import reseed
from ipmf.training.schedule import rate_share
from ipmf.training.stages.base import Stage


def train_stage(stage: Stage, pace: Pace) -> None:
    """Train the stage from wherever the run has got to, until it is done or the run is stopped."""
    run = pace.run
    progress, schedule, distributed = run.progress, run.schedule, run.runtime.distributed
    seed = schedule.settings.seed, stage.name, distributed.rank
    if progress.stage_step:
        stage.restore(tensor_file.below("stage", run.saved))
    else:
        reseed(*seed, "begin")
        stage.begin()
        distributed.broadcast([*stage.live.state_dict().values(), *run.model.weights().values()])
        pace.tick()
        progress.stage_began = progress.seconds
    share = 1 if run.ends_with_stages and len(progress.stages) == 1 else stage.share
    with pace.stoppable():
        run.stage = stage
        while not pace.stopping and (done := schedule.stage_share(share)) < 1:
            reseed(*seed, progress.stage_step)
            run.stage_losses = stage.step(progress.stage_step, rate_share(progress.stage_step, done))
            _check_health(stage)
            progress.stage_step += 1
            progress.total_steps += 1
            pace.notify("on_step")
            run.stage_losses = []
            pace.tick()
            pace.notify("_on_resumable")
        if pace.stopping:
            pace.notify("_on_stop", "on_end")
            return
    run.stage = None
    reseed(*seed, "finish")
    stage.finish()
    close_stage(pace)


def close_stage(pace: Pace) -> None:
    run = pace.run
    run.runtime.distributed.broadcast(list(run.model.weights().values()))
    pace.tick()
    run.progress.stages.pop(0)
    run.progress.stage_step, run.progress.stage_began = 0, run.progress.seconds
    pace.notify("_on_resumable")


@torch.no_grad()
def _check_health(stage: Stage) -> None:
    if not torch.stack([weight.sum() for weight in stage.live.parameters()]).sum().isfinite():
        raise TrainingError(
            f"Training diverged: the {stage.name}'s weights stopped being finite. Try a lower learning_rate, "
            "or precision='float32'."
        )
