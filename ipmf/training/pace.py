"""A run's clock and its reasons to stop, which all ranks share, and the callbacks that it notifies."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ipmf.training.callbacks.base import Callback, TrainingState
from ipmf.training.run import Run
from ipmf.training.runtime.interrupts import deferred_interrupts


class Pace:
    def __init__(self, run: Run, callbacks: Sequence[Callback], clock_start: float) -> None:
        """Count time from `clock_start`: the `time.monotonic` at which an unbroken run would have begun."""
        self.run, self.callbacks, self.clock_start = run, callbacks, clock_start
        self.state, self.interrupts = TrainingState(run), list[int]()
        self.stopping = False
        """Whether every rank knows of a signal, or of a callback's wish to stop."""

    @contextmanager
    def stoppable(self) -> Iterator[None]:
        """Defer signals: the next `tick` notices one, and it ends the program when the block is left."""
        with deferred_interrupts() as self.interrupts:
            yield

    def tick(self) -> None:
        """Share the clock and any reason to stop among the ranks, so that all take the same decisions."""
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
