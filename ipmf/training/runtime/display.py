"""What a run says as it goes, on standard error."""

import time
import warnings
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_LINE_SECONDS = 30  # Between lines of progress, where there is no terminal to redraw a bar in.


class Display:
    """With `shown=False` it is silent, except that warnings become Python warnings. Only rank 0 speaks."""

    def __init__(self, shown: bool, is_main: bool = True) -> None:
        self.is_main, shown = is_main, shown and is_main
        self.console = Console(
            stderr=True, quiet=not shown, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        columns = TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[left]}")
        live = shown and (self.console.is_terminal or self.console.is_jupyter)
        self.bar = Progress(
            *columns, console=self.console, transient=True, refresh_per_second=2, disable=not live
        )
        self.task = self.bar.add_task("", total=1, left="")
        self.last_line = time.monotonic()

    def __enter__(self) -> "Display":
        if not self.bar.disable:
            self.bar.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def say(self, text: str) -> None:
        self.console.print(text)
        self.last_line = time.monotonic()

    def warn(self, text: str, label: str = "Warning") -> None:
        if self.console.quiet and self.is_main:
            warnings.warn(text, stacklevel=2)
        self.say(f"{label}: {text}")

    def advance(self, stage: str, share: float, seconds: float) -> None:
        left = f"{share:.0%} done, {clock(seconds * (1 - share) / max(share, 1e-9))} left"
        self.bar.update(self.task, description=stage, completed=share, left=left)
        if self.bar.disable and time.monotonic() - self.last_line > _LINE_SECONDS:
            self.say(f"{stage}: {left}")


def stage_name(iteration: int) -> str:
    return f"Iteration {iteration}" if iteration else "First fit"


def clock(seconds: float) -> str:
    return "{}:{:02d}".format(*divmod(round(seconds), 60))
