"""A run's messages and progress bar, on standard error."""

import html
import math
import time
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from ipmf.errors import warn

_CELL_SECONDS = 0.5
# With no terminal to redraw a bar in, a line marks each such share of progress, within these bounds of time.
_LINE_SHARE, _LEAST_SECONDS, _MOST_SECONDS = 0.1, 30, 600


class Display:
    """Prints a run's messages and progress bar, on rank 0 only.

    With `shown=False` it is silent, except that warnings become Python warnings.
    """

    def __init__(self, shown: bool, is_main: bool = True, verbose: bool = False) -> None:
        self.is_main, self.verbose, shown = is_main, verbose, shown and is_main
        plain: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False, "soft_wrap": True}
        # In a notebook rich would make a box of each line, and needs ipywidgets for its bar.
        self.cell = _Cell() if shown and Console().is_jupyter else None
        terminal = False if self.cell else None
        self.console = Console(
            stderr=True, quiet=not shown, force_jupyter=False, force_terminal=terminal, **plain
        )
        columns = TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[left]}")
        live = shown and self.console.is_terminal
        self.bar = Progress(
            *columns, console=self.console, transient=True, refresh_per_second=2, disable=not live
        )
        self.task = self.bar.add_task("", total=1, left="")
        self.last_line, self.last_share = time.monotonic(), 0.0

    def __enter__(self) -> "Display":
        if not self.bar.disable:
            self.bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self.bar.disable:
            self.bar.stop()
        if self.cell:
            self.cell.show("")

    def say(self, text: str) -> None:
        self.console.print(text)
        self.last_line = time.monotonic()

    def detail(self, text: str) -> None:
        if self.verbose:
            self.say(text)

    def warn(self, text: str, label: str = "Warning") -> None:
        if self.console.quiet and self.is_main:
            warn(text)
        self.say(f"{label}: {text}")

    def advance(self, stage: str, share: float, seconds_left: float) -> None:
        left = f"{share:.0%} done, {clock(seconds_left)} left"
        self.bar.update(self.task, description=stage, completed=share, left=left)
        is_news = abs(share - self.last_share) > _LINE_SHARE
        is_due = time.monotonic() - self.last_line > (_LEAST_SECONDS if is_news else _MOST_SECONDS)
        if self.cell:
            self.cell.advance(f"{stage}: {left}", share)
        elif self.bar.disable and is_due:
            self.say(f"{stage}: {left}")
            self.last_share = share


class _Cell:
    """One bar in a notebook's output, redrawn in place."""

    def __init__(self) -> None:
        self.handle: Any = None
        self.drawn_at = -math.inf

    def advance(self, text: str, share: float) -> None:
        if time.monotonic() - self.drawn_at > _CELL_SECONDS:
            self.show(f'<progress value="{share:.3f}"></progress> {html.escape(text)}')

    def show(self, markup: str) -> None:
        from IPython.display import display

        if self.handle:
            self.handle.update({"text/html": markup}, raw=True)
        elif markup:
            self.handle = display({"text/html": markup}, raw=True, display_id=True)
        self.drawn_at = time.monotonic()


def stage_name(iteration: int) -> str:
    return f"Iteration {iteration}" if iteration else "First fit"


def clock(seconds: float) -> str:
    return "{}:{:02d}".format(*divmod(round(seconds), 60))
