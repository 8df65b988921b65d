"""The flags that `translate` and `generate` share, and how both write and report."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option, echo

from ipmf.errors import InputError

if TYPE_CHECKING:
    from ipmf.data.samples import Samples
    from ipmf.translation.files import Job

Steps = Annotated[int | None, Option(help="Network calls for each sample. Default: the model's.")]
Seed = Annotated[int, Option(help="Another seed gives other results.")]
Sampler = Annotated[str | None, Option(help="splitting, bridge, half-noise, euler or torchsde:METHOD.")]
BatchSize = Annotated[int | None, Option(help="Lower it to save memory.")]
Device = Annotated[str, Option(help="auto takes CUDA or MPS if present.")]
Deterministic = Annotated[bool, Option("--deterministic", help="No noise: follow the probability-flow ODE.")]
KeepBounds = Annotated[
    bool | None, Option(help="Make a table's results valid, as is the default, or give the raw values.")
]
Condition = Annotated[
    str | None, Option(help="A label or number for all, or a column. Default: the column of training.")
]
OneCondition = Annotated[str | None, Option(help="The label or number, for a model that has a condition.")]
Start = Annotated[
    float | None, Option(help="For a series, the inputs' time. Default: their own, or the first.")
]
End = Annotated[float | None, Option(help="For a series, the time to reach. Default: the last.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that this model did not write, too.")]


def carry_out(job: "Job", samples: "Samples", to_folder: bool, source: Path | None = None) -> None:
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
    report(job)


def report(job: "Job") -> None:
    for notice, count in job.notices.items():
        echo(f"Note: {notice}" + (f" ({count} files)" if count > 1 else ""), err=True)
    echo(f"Wrote {job.written} file(s) to {job.out}", err=True)
    if job.faults:
        echo(
            "\n".join([f"Error: {len(job.faults)} file(s) were not translated:", *map(str, job.faults)]),
            err=True,
        )
        raise Exit(2)
