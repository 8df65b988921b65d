"""The commands that run a model on files: `translate`, `generate` and `fates`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, echo

from ipmf.cli import options
from ipmf.errors import InputError

if TYPE_CHECKING:
    from ipmf.data.samples import Samples
    from ipmf.io.jobs import Job


def _run(job: "Job", samples: "Samples", to_folder: bool, source: Path | None = None) -> None:
    from rich.console import Console
    from rich.progress import Progress

    from ipmf.evaluation.paths import animation

    if job.out.suffix.lower() == ".gif" and not job.out.is_dir():
        if job.sampling.draws or job.time is not None:
            raise InputError("An animation shows one draw at all times. Leave out --draws and --time.")
        job.notices.update(job.sampling.of(samples).notices)
        job.write(lambda: animation(job.sampling, samples))
    elif to_folder:
        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task("Writing", total=None)
            job.to_folder(samples, source, lambda done, total: bar.update(task, completed=done, total=total))
    else:
        job.to_file(samples)
    _report(job)


def _report(job: "Job") -> None:
    for notice, count in job.notices.items():
        echo(f"Note: {notice}" + (f" ({count} files)" if count > 1 else ""), err=True)
    echo(f"Wrote {job.written} file(s) to {job.out}", err=True)
    if job.faults:
        heading = f"Error: {len(job.faults)} file(s) were not translated:"
        echo("\n".join([heading, *map(str, job.faults)]), err=True)
        raise Exit(2)


def translate(
    model: options.Model,
    source: Annotated[Path, Argument(metavar="INPUT", help="An image, a folder of images or a table file.")],
    out: Annotated[Path, Option(help="A file for a file; a folder for a folder; or a .gif of the path.")],
    direction: Annotated[str, Option(help="forward or backward.")] = "forward",
    time: Annotated[float | None, Option(metavar="0..1", help="A point on the way. 0 is the source.")] = None,
    start: options.Start = None,
    end: options.End = None,
    draws: Annotated[int | None, Option(help="The number of results for each input.")] = None,
    deterministic: options.Deterministic = False,
    keep_bounds: options.KeepBounds = None,
    condition: options.Condition = None,
    steps: options.Steps = None,
    seed: options.SamplingSeed = 0,
    similarity: options.Similarity = None,
    mask: Annotated[
        Path | None,
        Option(help="An image, or a folder with matching names. Where it is black, nothing changes."),
    ] = None,
    sampler: options.Sampler = None,
    batch_size: options.BatchSize = None,
    device: options.SamplingDevice = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Translate INPUT with a trained bridge or series."""
    from ipmf.cells.series import Chain, SeriesOptions, load_models
    from ipmf.data.samples import Table
    from ipmf.io.inputs import read_for
    from ipmf.io.jobs import Job, for_files
    from ipmf.sampling.options import SamplingOptions
    from ipmf.tables.files.formats import split_selector

    trained = load_models(options.locate(model), device)
    is_series, place = isinstance(trained, Chain), split_selector(source)[0]
    if is_series and (time is not None or direction != "forward" or batch_size or similarity is not None):
        raise InputError(
            "A series takes --start and --end, not --time, --direction, --batch-size or --similarity."
        )
    if not is_series and (start, end) != (None, None):
        raise InputError("--start and --end are for a series. A bridge takes --direction and --time.")
    if time is not None and not 0 <= time <= 1:
        raise InputError(f"--time must be from 0 to 1, not {time}.")
    common: dict[str, Any] = {"steps": steps, "sampler": sampler, "seed": seed, "draws": draws}
    common |= {"condition": condition, "deterministic": deterministic, "keep_bounds": keep_bounds}
    if is_series:
        samples = for_files(read_for(trained.gaps[0].space, source, "the input", mask=mask))
        series = SeriesOptions.checked(trained, samples, start, end, **common)
        job = Job(series.sampling, out, trained.gaps, overwrite)
        job.check_apart_from(place)
        job.write_results(series.samples, series.accepted, series.parts)
        _report(job)
    else:
        sampling = SamplingOptions.checked(
            trained, direction, batch_size=batch_size, similarity=similarity, **common
        )
        job = Job(sampling, out, [trained], overwrite, time)
        samples = read_for(trained.space, source, "the input", sampling.origin, mask)
        if mask and out.suffix.lower() == ".gif":
            raise InputError("An animation shows whole pictures. Leave out --mask.")
        for each in filter(None, (place, mask)):
            job.check_apart_from(each)
        _run(job, samples, place.is_dir() and not isinstance(samples, Table), place)


def generate(
    model: options.Model,
    count: Annotated[int, Option(help="The number of new samples.")],
    out: Annotated[
        Path, Option(help="A table file; for images a folder, one sheet of them, or .npy; or a .gif.")
    ],
    deterministic: options.Deterministic = False,
    keep_bounds: options.KeepBounds = None,
    condition: options.OneCondition = None,
    steps: options.Steps = None,
    seed: options.SamplingSeed = 0,
    sampler: options.Sampler = None,
    batch_size: options.BatchSize = None,
    device: options.SamplingDevice = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Draw new samples from a bridge that was trained with --from-noise."""
    from ipmf.images.space import ImageSpace
    from ipmf.io.jobs import Job, is_folder_for
    from ipmf.sampling.options import SamplingOptions
    from ipmf.storage import model_file

    trained = model_file.load(options.locate(model), device)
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
    noise = sampling.noise(count, held=bool(out.suffix) or not isinstance(trained.space, ImageSpace))
    job = Job(sampling, out, [trained], overwrite)
    _run(job, noise, is_folder_for(out, noise))


def fates(
    model: options.Model,
    cells: Annotated[Path, Argument(help="A table of the cells that leave.")],
    later: Annotated[Path, Argument(help="A table of real cells at the end.")],
    by: Annotated[str, Option(metavar="COLUMN", help="The column of both tables that holds the groups.")],
    out: Annotated[Path, Option(help="A folder, for the tables and the heat map.")],
    start: options.Start = None,
    end: options.End = None,
    draws: Annotated[int, Option(help="The number of draws for each cell.")] = 64,
    seed: options.SamplingSeed = 0,
    condition: options.Condition = None,
    device: options.SamplingDevice = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Find each cell's fate probabilities, and the transitions between groups."""
    import ipmf
    from ipmf.cells.fates import chain_of
    from ipmf.evaluation import figures
    from ipmf.io.inputs import read_for
    from ipmf.io.manifest import OutputManifest
    from ipmf.tables.files.anndata import with_obs
    from ipmf.tables.files.delimited import encode_frame

    if out.is_file():
        raise InputError(f"The output must be a folder, and {out} is not.")
    trained = ipmf.load(model, device=device)
    samples = read_for(chain_of(trained).gaps[0].space, cells, "the cells")
    found = ipmf.fates(
        trained, samples, later, by, start=start, end=end, draws=draws, seed=seed, condition=condition
    )
    files = {
        "transitions.csv": encode_frame(found.transitions, "from"),
        "transitions.png": figures.render(found.plot()),
        "fates.csv": encode_frame(found.probabilities, "id"),
        "plan.csv": None if found.plan is None else encode_frame(found.plan, "from"),
        "annotated.h5ad": with_obs(samples, found.probabilities.add_prefix("fate_")),
    }
    manifest = OutputManifest(out, chain_of(trained).gaps, overwrite)
    written = {out / name: each for name, each in files.items() if each}
    manifest.check(written)
    for path, content in written.items():
        manifest.write(path, content)
    echo(found.transitions.round(3).to_string())
    if found.plan is not None:
        difference = (found.transitions - found.plan).abs().max(axis=None)
        echo(f"POT's plan on the same cells differs by at most {difference:.3f}.")
    echo(f"Wrote {', '.join(path.name for path in written)} to {out}", err=True)
