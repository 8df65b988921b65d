"""A run's clock and its reasons to stop, which all ranks share, and the callbacks that it tells."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ipmf.training.callbacks.base import Callback, TrainingState
from ipmf.training.run import Run
from ipmf.training.runtime.interrupts import deferred_interrupts


class Pace:
    def __init__(self, run: Run, callbacks: Sequence[Callback], clock_start: float) -> None:
        """`clock_start` is the `time.monotonic` at which the run would have begun, had it never stopped."""
        self.run, self.callbacks, self.clock_start = run, callbacks, clock_start
        self.state, self.interrupts = TrainingState(run), list[int]()
        self.stopping = False
        """Whether every rank knows of a signal, or of a callback's wish to stop."""

    @contextmanager
    def stoppable(self) -> Iterator[None]:
        """Within it, a signal waits for the next `tick`, and ends the program on leaving."""
        with deferred_interrupts() as self.interrupts:
            yield

    def tick(self) -> None:
        """All ranks take the same decisions, since they share this clock and any reason to stop."""
        self.run.progress.seconds, signal, requested = self.run.runtime.distributed.all_max(
            time.monotonic() - self.clock_start, max(self.interrupts, default=0), self.run.stop_requested
        )
        self.stopping = bool(signal or requested)
        if signal and not self.interrupts:
            self.interrupts.append(int(signal))

    def notify(self, *events: str) -> None:
        for event in events:
            for callback in self.callbacks:
                getattr(callback, event)(self.state)
