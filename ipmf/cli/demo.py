"""ipmf demo"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from ipmf.demos import DEMOS, run_demo


def demo(
    name: Annotated[str, Argument(help=f"One of: {', '.join(DEMOS)}.")] = "shoes",
    out: Annotated[Path | None, Option(help="Where results go. Default: ipmf-demo/NAME.")] = None,
    minutes: Annotated[float | None, Option(help="Training time, for the demos that train.")] = None,
) -> None:
    """Run a demo that needs no data of yours. The default turns sneakers into ankle boots."""
    echo(run_demo(name, out or Path("ipmf-demo", name), minutes))
