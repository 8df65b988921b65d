"""ipmf translate"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ipmf.cli import options, writing
from ipmf.errors import InputError


def translate(
    model: options.Model,
    source: Annotated[Path, Argument(metavar="INPUT", help="An image, a folder of images or a table file.")],
    out: Annotated[Path, Option(help="A file for a file; a folder for a folder; or a .gif of the path.")],
    direction: Annotated[str, Option(help="forward or backward.")] = "forward",
    time: Annotated[float | None, Option(metavar="0..1", help="A point on the way. 0 is the source.")] = None,
    draws: Annotated[int | None, Option(help="So many results for each input.")] = None,
    deterministic: writing.Deterministic = False,
    keep_bounds: writing.KeepBounds = False,
    steps: writing.Steps = None,
    seed: writing.Seed = 0,
    similarity: options.Similarity = None,
    sampler: writing.Sampler = None,
    batch_size: writing.BatchSize = None,
    device: writing.Device = "auto",
    overwrite: writing.Overwrite = False,
) -> None:
    """Translate INPUT with a trained bridge."""
    from ipmf.data import inputs
    from ipmf.data.tables.table_files import split_selector
    from ipmf.storage import hub, model_file
    from ipmf.translation.files import Job
    from ipmf.translation.options import SamplingOptions

    if time is not None and not 0 <= time <= 1:
        raise InputError(f"--time must be from 0 to 1, not {time}.")
    trained = model_file.load(hub.locate(model), device)
    sampling = SamplingOptions.checked(
        trained,
        direction,
        steps=steps,
        sampler=sampler,
        seed=seed,
        batch_size=batch_size,
        similarity=similarity,
        draws=draws,
        deterministic=deterministic,
        keep_bounds=keep_bounds,
    )
    job, samples, place = (
        Job(sampling, out, overwrite, time),
        inputs.read(source, "the input"),
        split_selector(source)[0],
    )
    job.check_apart_from(place)
    writing.carry_out(job, samples, place.is_dir(), place)
