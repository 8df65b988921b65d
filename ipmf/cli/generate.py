"""ipmf generate"""

from pathlib import Path
from typing import Annotated

from typer import Option

from ipmf.cli import options, writing


def generate(
    model: options.Model,
    count: Annotated[int, Option(help="The number of new samples.")],
    out: Annotated[
        Path, Option(help="A table file; for images a folder, one sheet of them, or .npy; or a .gif.")
    ],
    deterministic: writing.Deterministic = False,
    keep_bounds: writing.KeepBounds = None,
    condition: writing.OneCondition = None,
    steps: writing.Steps = None,
    seed: writing.Seed = 0,
    sampler: writing.Sampler = None,
    batch_size: writing.BatchSize = None,
    device: writing.Device = "auto",
    overwrite: writing.Overwrite = False,
) -> None:
    """Draw new samples from a bridge that was trained with --from-noise."""
    from ipmf.data.outputs import is_folder_for
    from ipmf.storage import hub, model_file
    from ipmf.storage.manifest import author_of
    from ipmf.translation.files import Job
    from ipmf.translation.options import SamplingOptions

    trained = model_file.load(hub.locate(model), device)
    sampling = SamplingOptions.checked(
        trained,
        "forward",
        steps=steps,
        sampler=sampler,
        seed=seed,
        batch_size=batch_size,
        deterministic=deterministic,
        keep_bounds=keep_bounds,
        condition=condition,
    )
    noise = sampling.noise(count, held=bool(out.suffix) or not trained.space.pixels)
    job = Job(sampling, out, author_of(model, [trained]), overwrite)
    writing.carry_out(job, noise, is_folder_for(out, noise))
