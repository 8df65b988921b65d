"""ipmf translate"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ipmf.cli import options, writing
from ipmf.errors import InputError


def translate(
    model: options.Model,
    source: Annotated[Path, Argument(metavar="INPUT", help="An image, a folder of images or a table file.")],
    out: Annotated[Path, Option(help="A file for a file; a folder for a folder; or a .gif of the path.")],
    direction: Annotated[str, Option(help="forward or backward.")] = "forward",
    time: Annotated[float | None, Option(metavar="0..1", help="A point on the way. 0 is the source.")] = None,
    start: writing.Start = None,
    end: writing.End = None,
    draws: Annotated[int | None, Option(help="The number of results for each input.")] = None,
    deterministic: writing.Deterministic = False,
    keep_bounds: writing.KeepBounds = None,
    condition: writing.Condition = None,
    steps: writing.Steps = None,
    seed: writing.Seed = 0,
    similarity: options.Similarity = None,
    sampler: writing.Sampler = None,
    batch_size: writing.BatchSize = None,
    device: writing.Device = "auto",
    overwrite: writing.Overwrite = False,
) -> None:
    """Translate INPUT with a trained bridge or series."""
    from ipmf.cells import series_file
    from ipmf.cells.chain import Chain
    from ipmf.cells.sampling import SeriesOptions
    from ipmf.data.outputs import for_files
    from ipmf.data.samples import Table
    from ipmf.data.tables.table_files import split_selector
    from ipmf.storage import hub
    from ipmf.storage.manifest import author_of
    from ipmf.translation.files import Job
    from ipmf.translation.options import SamplingOptions
    from ipmf.translation.samples import read_for

    trained = series_file.load(hub.locate(model), device)
    is_series, place = isinstance(trained, Chain), split_selector(source)[0]
    if is_series and (time is not None or direction != "forward" or batch_size or similarity is not None):
        raise InputError(
            "A series takes --start and --end, not --time, --direction, --batch-size or --similarity."
        )
    if not is_series and (start, end) != (None, None):
        raise InputError("--start and --end are for a series. A bridge takes --direction and --time.")
    if time is not None and not 0 <= time <= 1:
        raise InputError(f"--time must be from 0 to 1, not {time}.")
    how: dict[str, Any] = {
        "steps": steps,
        "sampler": sampler,
        "seed": seed,
        "draws": draws,
        "condition": condition,
    }
    how |= {"deterministic": deterministic, "keep_bounds": keep_bounds}
    if is_series:
        samples = for_files(read_for(trained.gaps[0], source, "the input"))
        options = SeriesOptions.checked(trained, samples, start, end, **how)
        job = Job(options.sampling, out, author_of(model, trained.gaps), overwrite)
        job.check_apart_from(place)
        job.write_results(options.samples, options.accepted, options.parts)
        writing.report(job)
    else:
        sampling = SamplingOptions.checked(
            trained, direction, batch_size=batch_size, similarity=similarity, **how
        )
        job = Job(sampling, out, author_of(model, [trained]), overwrite, time)
        samples = read_for(trained, source, "the input")
        job.check_apart_from(place)
        writing.carry_out(job, samples, place.is_dir() and not isinstance(samples, Table), place)
