"""ipmf translate"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, echo

from ipmf.cli import options


def translate(
    model: options.Model,
    source: Annotated[Path, Argument(metavar="INPUT", help="An image, a folder of images or a table file.")],
    out: Annotated[Path, Option(help="A file for a file; a folder for a folder.")],
    direction: Annotated[str, Option(help="forward or backward.")] = "forward",
    steps: Annotated[int | None, Option(help="Network calls for each sample. Default: the model's.")] = None,
    seed: Annotated[int, Option(help="Another seed gives other translations.")] = 0,
    similarity: options.Similarity = None,
    sampler: Annotated[str | None, Option(help="bridge, half-noise, euler or torchsde:METHOD.")] = None,
    batch_size: Annotated[int | None, Option(help="Lower it to save memory.")] = None,
    device: Annotated[str, Option(help="auto takes CUDA or MPS if present.")] = "auto",
) -> None:
    """Translate INPUT with a trained bridge."""
    from rich.console import Console
    from rich.progress import Progress

    from ipmf.storage import hub, model_file
    from ipmf.translation.files import translate_files
    from ipmf.translation.options import SamplingOptions

    sampling = SamplingOptions.checked(
        model_file.load(hub.locate(model), device), direction, steps, sampler, seed, batch_size, similarity
    )
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Translating", total=None)
        outcome = translate_files(
            sampling, source, out, lambda done, total: bar.update(task, completed=done, total=total)
        )
    for notice, count in outcome.notices.items():
        echo(f"Note: {notice}" + (f" ({count} files)" if count > 1 else ""), err=True)
    echo(f"Wrote {outcome.written} file(s) to {out}", err=True)
    if outcome.faults:
        echo(
            "\n".join(
                [f"Error: {len(outcome.faults)} file(s) were not translated:", *map(str, outcome.faults)]
            ),
            err=True,
        )
        raise Exit(2)
