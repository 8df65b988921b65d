"""Which direction trains next, on which pairs, for how long and how fast.

Iteration 0 is the first fit, in which both directions learn from the initial coupling. In each later one
they learn from simulated pairs. An iteration has a phase for each of its turns: the forward network's
and then the backward one's, or a single turn in which both learn at once.
"""

import math
from dataclasses import dataclass, field

from ipmf.settings import Settings
from ipmf.solvers.base import TOGETHER, Turns

FEWEST_ITERATIONS, MOST_ITERATIONS = 2, 60
DIAL_SHARE = 0.05
"""The share of a timed run that is left for the dial's epsilon levels."""
_WARM_UP_STEPS = 10
_FINAL_RATE = 0.1  # The peak rate at the end of the run, as a share of iteration_rate.
_MOST_OVERHEAD = 0.15  # The share of an iteration that may go to measuring and saving it.


@dataclass
class Progress:
    """How far a run has come. With the weights and optimisers, it is all that resuming needs."""

    stages: list[str] = field(default_factory=list)
    """The stages still to be done before the bridge, with the one under way first."""
    stage_step: int = 0
    stage_began: float = 0.0
    """When the current stage began, in seconds. After the last stage, when the bridge's training began."""
    iteration: int = 0
    turn: int = 0
    pool: int = 0
    """The number of replay buffers used up in this phase."""
    step: int = 0
    """Gradient steps taken in this phase."""
    total_steps: int = 0
    taken: dict[str, int] = field(default_factory=dict)
    """The number of rows taken from each stream of samples or pairs."""
    seconds: float = 0.0
    window: list[float] = field(default_factory=list)
    """In a timed run, the seconds at which this phase began and is to end."""
    seconds_per_step: float = 0.0
    """In a timed run, the mean time of a step, including the making of pairs."""
    overhead_seconds: float = 0.0
    """The time that measuring and saving the last iteration took."""
    planned_minutes: float = 0.0
    iteration_seconds: float = 0.0
    """In a timed run, the planned length of an iteration."""
    closing_seconds: float = 0.0
    """In a timed run, the time that is kept for the work after the last iteration."""
    measured: int = 0
    """The most held-out samples that an iteration is measured on."""
    figures: list[dict[str, float]] = field(default_factory=lambda: [{}, {}])
    """The solver's mean metrics on each direction's last replay buffer."""
    best_iteration: int | None = None
    """For images, the iteration whose model the run returns."""
    finished_length: float | None = None
    """The minutes or iterations that the run was given, once it has ended."""

    @property
    def has_begun(self) -> bool:
        """Whether the bridge's training has begun."""
        return bool(self.iteration or self.turn or self.pool)


def rate_share(step: int, done: float) -> float:
    """Return the rate as a share of its peak. It warms up, holds, and falls to zero as `done` nears 1."""
    return min((step + 1) / _WARM_UP_STEPS, 1, (1 - done) / 0.7)


class Schedule:
    """Counts steps, so that a run is reproducible from its seed."""

    def __init__(self, settings: Settings, progress: Progress, turns: Turns) -> None:
        self.settings, self.progress, self.turns = settings, progress, turns

    @property
    def origins(self) -> tuple[int, ...]:
        return self.turns[self.progress.turn]

    @property
    def closes_iteration(self) -> bool:
        return self.progress.turn == len(self.turns) - 1

    @property
    def length(self) -> float:
        assert self.settings.iterations is not None
        return self.settings.iterations

    def is_over(self) -> bool:
        """Whether the run has reached its length. It is asked between iterations."""
        return self.progress.iteration > self.length

    def stage_share(self, allowed: float) -> float:
        """Return the stage's progress. A timed run gives it the share `allowed` of the time left."""
        return self.progress.stage_step / self.settings.first_steps

    def outlook(self) -> tuple[float, float]:
        """Return the share that is done of the current stage, and the seconds left of it at its pace so far.

        Stages differ too much in pace for one to predict the next.
        """
        share = self.stage_share(1) if self.progress.stages else self.run_share()
        return share, (self.progress.seconds - self.progress.stage_began) * (1 - share) / max(share, 1e-9)

    def open_phase(self) -> None:
        """Called before a phase's first replay buffer."""

    def close_buffer(self) -> None:
        self.progress.pool += 1

    def close_phase(self) -> None:
        progress = self.progress
        progress.iteration += self.closes_iteration
        progress.turn, progress.pool, progress.step = (progress.turn + 1) % len(self.turns), 0, 0

    def is_warming(self) -> bool:
        return self.progress.iteration == 0 and self.phase_share() < self.settings.warm_up

    def phase_share(self) -> float:
        """How much of the phase is done; it ends at 1."""
        return self.progress.step / self._phase_steps()

    def steps_left(self) -> int:
        return self._phase_steps() - self.progress.step

    def run_share(self) -> float:
        first, later = self.settings.first_steps, 2 * self.settings.iteration_steps  # Simulating doubles it.
        iteration = self.progress.iteration
        share = (self.progress.turn + self.phase_share()) / len(self.turns)
        done = first + (iteration - 1 + share) * later if iteration else share * first
        return done / (first + self.length * later)

    def learning_rate(self) -> float:
        """Return this step's learning rate. The phases' peak rate falls late in the run."""
        settings, settling = self.settings, min(1, _FINAL_RATE + (1 - self.run_share()) / 0.5)
        peak = settings.iteration_rate * settling if self.progress.iteration else settings.learning_rate
        return peak * rate_share(self.progress.step, self.phase_share())

    def _phase_steps(self) -> int:
        return self.settings.iteration_steps if self.progress.iteration else self.settings.first_steps


class TimedSchedule(Schedule):
    """Shares out the time that is left, so that a run ends when it should on any machine."""

    def __init__(self, settings: Settings, progress: Progress, turns: Turns) -> None:
        super().__init__(settings, progress, turns)
        if progress.planned_minutes != self.length:  # Resumed with another length.
            progress.planned_minutes, progress.iteration_seconds = self.length, 0.0
            if progress.pool:
                latest_end = progress.seconds + max(0, self._seconds_left()) / 4
                progress.window[1] = min(progress.window[1], latest_end)

    @property
    def length(self) -> float:
        assert self.settings.minutes is not None
        return self.settings.minutes

    def is_over(self) -> bool:
        if self.progress.iteration <= (FEWEST_ITERATIONS if self.settings.first_share < 1 else 0):
            return False
        shortest = max(self.progress.iteration_seconds / 4, 1.5 * self.progress.overhead_seconds)
        return self._seconds_left() < shortest

    def open_phase(self) -> None:
        progress, left = self.progress, self._seconds_left()
        if progress.turn:
            seconds = 2 * (progress.window[1] - progress.window[0]) - (progress.seconds - progress.window[0])
            seconds = min(seconds, left if progress.iteration else max(0.9, self.settings.first_share) * left)
        elif progress.iteration == 0:
            seconds = self.settings.first_share * left / len(self.turns)
        else:
            progress.iteration_seconds = progress.iteration_seconds or self._plan_iteration()
            owed = FEWEST_ITERATIONS + 1 - progress.iteration
            count = max(1, round(left / progress.iteration_seconds), owed)
            seconds = (left / count - progress.overhead_seconds) / len(self.turns)
        progress.window = [progress.seconds, progress.seconds + max(seconds, 1e-3)]

    def close_buffer(self) -> None:
        super().close_buffer()
        elapsed = self.progress.seconds - self.progress.window[0]
        self.progress.seconds_per_step = elapsed / self.progress.step

    def phase_share(self) -> float:
        begin, end = self.progress.window
        # However short the time, a phase takes a step.
        return min(1.0, (self.progress.seconds - begin) / (end - begin)) if self.progress.step else 0.0

    def steps_left(self) -> int:
        if not self.progress.seconds_per_step:
            return 1
        left = self.progress.window[1] - self.progress.seconds
        return max(1, math.ceil(left / self.progress.seconds_per_step))

    def run_share(self) -> float:
        began = self.progress.stage_began
        return min(1.0, (self.progress.seconds - began) / max(self._seconds - began, 1e-3))

    def stage_share(self, allowed: float) -> float:
        return self.run_share() / allowed if self.progress.stage_step else 0.0

    def outlook(self) -> tuple[float, float]:
        """Both are of the whole run."""
        share = min(1.0, self.progress.seconds / (60 * self.length))
        return share, 60 * self.length * (1 - share)

    @property
    def _seconds(self) -> float:
        return 60 * self.length * (1 - DIAL_SHARE * self.settings.dial) - self.progress.closing_seconds

    def _seconds_left(self) -> float:
        return self._seconds - self.progress.seconds

    def _plan_iteration(self) -> float:
        """Plan an iteration's seconds: enough for `iteration_steps` each way, within the iteration bounds."""
        settings, left = self.settings, self._seconds_left()
        # A network call costs about a third of a gradient step, and each pair is used `reuse` times.
        reuse = 1 if self.turns == TOGETHER else settings.reuse
        simulating = (1 - settings.anchor) * settings.simulation_steps / (3 * reuse)
        steps = len(self.turns) * settings.iteration_steps
        wanted = steps * self.progress.seconds_per_step * (1 + simulating)
        wanted = max(wanted, self.progress.overhead_seconds / _MOST_OVERHEAD, left / MOST_ITERATIONS)
        return max(1e-3, min(wanted, left / FEWEST_ITERATIONS))


def schedule_for(settings: Settings, progress: Progress, turns: Turns) -> Schedule:
    return (Schedule if settings.minutes is None else TimedSchedule)(settings, progress, turns)
