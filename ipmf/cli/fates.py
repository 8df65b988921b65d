"""ipmf fates"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from ipmf.cli import options, writing
from ipmf.errors import InputError


def fates(
    model: options.Model,
    cells: Annotated[Path, Argument(help="A table of the cells that leave.")],
    later: Annotated[Path, Argument(help="A table of real cells at the end.")],
    by: Annotated[str, Option(metavar="COLUMN", help="The column of both tables that holds the groups.")],
    out: Annotated[Path, Option(help="A folder, for the tables and the heat map.")],
    start: writing.Start = None,
    end: writing.End = None,
    draws: Annotated[int, Option(help="The number of draws for each cell.")] = 64,
    seed: writing.Seed = 0,
    condition: writing.Condition = None,
    device: writing.Device = "auto",
    overwrite: writing.Overwrite = False,
) -> None:
    """Find each cell's fate probabilities, and the transitions between groups."""
    import ipmf
    from ipmf.cells.fates import chain_of
    from ipmf.data.tables.annotated import with_obs
    from ipmf.data.tables.delimited import encode_frame
    from ipmf.evaluation import figures
    from ipmf.storage.manifest import OutputManifest, author_of
    from ipmf.translation.samples import read_for

    if out.is_file():
        raise InputError(f"The output must be a folder, and {out} is not.")
    trained = ipmf.load(model, device=device)
    samples = read_for(chain_of(trained).gaps[0], cells, "the cells")
    found = ipmf.fates(
        trained,
        samples,
        later,
        by,
        start=start,
        end=end,
        draws=draws,
        seed=seed,
        condition=condition,
    )
    files = {
        "transitions.csv": encode_frame(found.transitions, "from"),
        "transitions.png": figures.render(found.plot()),
        "fates.csv": encode_frame(found.probabilities, "id"),
        "plan.csv": None if found.plan is None else encode_frame(found.plan, "from"),
        "annotated.h5ad": with_obs(samples, found.probabilities.add_prefix("fate_")),
    }
    manifest, written = (
        OutputManifest(out, author_of(model, chain_of(trained).gaps), overwrite),
        {out / name: each for name, each in files.items() if each},
    )
    manifest.check(written)
    for path, content in written.items():
        manifest.write(path, content)
    echo(found.transitions.round(3).to_string())
    if found.plan is not None:
        gap = (found.transitions - found.plan).abs().max(axis=None)
        echo(f"POT's plan on the same cells differs by at most {gap:.3f}.")
    echo(f"Wrote {', '.join(path.name for path in written)} to {out}", err=True)
