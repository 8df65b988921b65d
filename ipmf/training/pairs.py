"""Supplies the training pairs, one replay buffer at a time, from streams that are prefetched and seeded."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor

from ipmf.core.loop import Coupling
from ipmf.data.marginal import Marginal
from ipmf.data.problem import Problem
from ipmf.data.space import Extent, Space
from ipmf.hardware import autocast, batch_multiplier, rows_per_call, to_device
from ipmf.model import Model, in_batches
from ipmf.noise import derive_seed, generator
from ipmf.settings import Settings
from ipmf.solvers.batch import Batch, ReplayBuffer
from ipmf.starts import START_NAMES, Start, StoredPairs
from ipmf.training.latents import encoded
from ipmf.training.streams import Rows, Stream, loaders
from ipmf.training.trainer import Trainer

_BUFFER_BATCHES = 32
_SPARE = 4  # A small match has chance imbalances, which a network would learn. So match more than is used.
_BANDS = 16  # The number of bands that a continuous covariate is cut into, for the initial coupling.
_BUFFER_VALUES = 2**26  # The most values in one end of a replay buffer, or of a match: 256 MiB.
_MOST_ENCODED = 4096
_CHUNK_VALUES = 2**22  # The most values in a chunk of real samples that are loaded together.


class PairSource(ExitStack):
    """Supplies real samples and initial pairs, which it prefetches in threads until it is closed."""

    def __init__(
        self,
        trainer: Trainer,
        problem: Problem,
        starts: Sequence[Start],
        stored: Sequence[Rows] | None = None,
    ) -> None:
        """`starts` holds each direction's initial coupling, and `stored` any pairs made beforehand."""
        super().__init__()
        model, settings, taken = trainer.model, trainer.settings, trainer.progress.taken
        self.model, self.marginals, self.starts, self.settings = model, problem.marginals, starts, settings
        self.stored = stored
        # Only CUDA lets several threads give it work. The initial coupling then runs there.
        self.pairing_device = model.device if model.device.type == "cuda" else torch.device("cpu")

        def streams(name: str, make: Callable[[int, int], Rows], size: int, threaded: bool) -> list[Stream]:
            seed = derive_seed(settings.seed, trainer.runtime.distributed.rank)
            threaded = threaded and not problem.runs_user_code
            threads = (self.enter_context(loaders(model.device)) if threaded else None for _ in range(2))
            return [
                Stream(f"{name}.{side}", partial(make, side), size, seed, taken, model.device, thread)
                for side, thread in enumerate(threads)
            ]

        buffered = settings.batch_size * self._batch_count(settings.first_steps)
        loaded = min(buffered, max(1, _CHUNK_VALUES // math.prod(model.latent_space.shape)))
        wanted = settings.match_size * max(1, model.condition_size)
        matched = min(wanted, _SPARE * buffered, _room(model.latent_space))
        self.real = streams("real", self._real, loaded, True)
        # A custom coupling runs user code, and a potential is part of the model, so neither gets a thread.
        threaded = settings.start in START_NAMES and settings.start != "potential"
        self.initial = streams("start", self._initial, matched, threaded)

    def draw(self, side: int, count: int) -> tuple[Tensor, ...]:
        """Take `count` real samples, with any conditions, and prefetch the next `count`."""
        rows = _take_in_turn(self.real, side, count)
        self.real[side].expect(max(count, self.real[side].size))
        return rows

    def start(self, origin: int, count: int) -> tuple[Tensor, ...]:
        """Take `count` pairs of the initial coupling."""
        return _take_in_turn(self.initial, origin, count)

    @torch.no_grad()
    def simulate(self, origin: int, x: Tensor, condition: Tensor | None = None) -> Tensor:
        model, settings = self.model, self.settings
        most = rows_per_call(model.latent_space.shape) * batch_multiplier(model.device)
        parts = in_batches(x, condition, max(settings.batch_size // settings.accumulate, most))
        # With no sampler named, the model would wait for the device to learn whether its gate is closed.
        how = torch.randn_like, settings.simulation_steps, model.sampler
        with autocast(model.device, settings.precision):
            return torch.cat([model.simulate(part, origin, *how, condition=codes) for part, codes in parts])

    def batches(self, coupling: Coupling, origin: int, first_fit: bool, steps_left: int) -> Iterator[Batch]:
        """Yield one replay buffer's batches, for the direction that leaves from `origin`."""
        size, reuse, count = self.settings.batch_size, self.settings.reuse, self._batch_count(steps_left)
        anchored = 0 if first_fit else min(size - 1, round(self.settings.anchor * size))
        anchors = Batch(*self.start(origin, count * anchored)) if anchored else None
        buffer = ReplayBuffer(
            lambda rows: Batch(*coupling(origin, rows)), size - anchored, anchors, count, reuse
        )
        batches = buffer.stored() if first_fit else self.model.solver.batches(buffer)
        del anchors, buffer  # Or they would be held twice.
        if steps_left > count * reuse:
            following = self._batch_count(steps_left - count * reuse)
            self.initial[origin].expect(following * (size if first_fit else anchored))
        elif self.settings.anchor and self.settings.iterations != 0:  # For this direction's next phase.
            self.initial[origin].expect(round(count * self.settings.anchor * size))
        yield from batches

    def _batch_count(self, steps: int) -> int:
        """Return the number of batches in a replay buffer, when `steps` steps are left."""
        size, room = self.settings.batch_size, _room(self.model.latent_space)
        wanted = max(_BUFFER_BATCHES, self.settings.match_size // size)
        return max(1, min(wanted, room // size, math.ceil(steps / self.settings.reuse)))

    # What the streams make.

    def _real(self, side: int, count: int) -> Rows:
        drawn = self.marginals[side].draw_labelled(count)
        return [to_device(each, self.pairing_device) for each in drawn if each is not None]

    def _initial(self, origin: int, count: int) -> Rows:
        if self.stored:
            rows = torch.randint(len(self.stored[origin][0]), (count,), generator=generator())
            return [each[rows] for each in self.stored[origin]]
        # The OT solver runs on the host. The costs of vectors are not worth a wait for the device.
        on_host = self.settings.start == "ot" and not self.model.latent_space.on_grid
        device = torch.device("cpu") if on_host else self.pairing_device
        unrelated = [to_device(each, device) for each in _unrelated(self.marginals, origin, count)]
        return _paired(self.model, self.starts[origin], unrelated, self.settings.match_size)


def encoded_pairs(
    model: Model, problem: Problem, starts: Sequence[Start], settings: Settings, origin: int
) -> Rows:
    """Draw pairs from an initial coupling that works on states, and encode them as latents."""
    count = min(_MOST_ENCODED, settings.first_steps * settings.batch_size)
    assert model.codec is not None
    rows = model.codec.encoder.rows_per_sample(problem.marginals[0].held_out)
    if model.has_slow_encoder:  # Encode no more pairs than a side has samples, or than give enough rows.
        count = min(
            count, max(each.count or count for each in problem.marginals), 4 * _MOST_ENCODED // rows + 1
        )
    room = _BUFFER_VALUES // problem.marginals[0].held_out[0].numel()
    size, start, parts = max(1, min(count, settings.match_size, room)), starts[origin], []
    # The statistics of a crop are not those of its photo.
    start = StoredPairs(problem.pairs, origin, "view") if problem.pairs else start
    for _ in range(math.ceil(count / size)):
        x_0, x_1, *codes = _paired(model, start, _unrelated(problem.marginals, origin, size, "view"), size)
        codes = [each.repeat_interleave(rows) for each in codes]
        parts.append(
            [encoded(model, [x_0], origin, len(x_0)), encoded(model, [x_1], 1 - origin, len(x_1)), *codes]
        )
    return [torch.cat(each) for each in zip(*parts, strict=True)]


def _unrelated(marginals: Sequence[Marginal], origin: int, count: int, extent: Extent = "crop") -> Rows:
    """Draw real samples of both sides, which share only their condition, if they have one."""
    x_1, condition = marginals[1 - origin].draw_labelled(count, extent)
    if condition is None:
        return marginals[origin].draw(count, extent), x_1
    return marginals[origin].draw_given(condition, extent), x_1, condition


def _paired(model: Model, start: Start, unrelated: Rows, match_size: int) -> Rows:
    (x_0, x_1, *condition), reference = unrelated, model.reference
    if not model.conditions:
        return start(x_0, x_1, reference)
    groups = _alike(condition[0], bool(model.conditions.labels), match_size)
    pairs = [(*start(x_0[rows], x_1[rows], reference), condition[0][rows]) for rows in groups]
    order = torch.randperm(len(x_0), generator=generator())
    return [torch.cat(each)[order] for each in zip(*pairs, strict=True)]


def match_notices(settings: Settings, space: Space, condition_size: int) -> list[str]:
    """Return a notice if a coupling that matches samples has no room for `match_size` of them."""
    matches = settings.start == "ot" or settings.start not in START_NAMES
    room = _room(space) // max(1, condition_size)  # For each label.
    notice = (
        f"the start matches {room:,} samples at a time, and not match_size = {settings.match_size:,}: "
        "more of this size would take over 256 MiB a side. Its pairs are looser for that"
    )
    return [notice] if matches and room < settings.match_size else []


def _room(space: Space) -> int:
    return max(1, _BUFFER_VALUES // math.prod(space.shape))


def _take_in_turn(streams: Sequence[Stream], side: int, count: int) -> tuple[Tensor, ...]:
    """Take rows of one side, and prefetch the other side's first chunk for when its turn comes."""
    rows = streams[side].take(count)
    streams[1 - side].expect(1)
    return tuple(rows)


def _alike(codes: Tensor, labelled: bool, most: int) -> list[Tensor]:
    """Split the rows into groups of at most `most`, each with one label or nearly one value."""
    order, counts = codes.argsort(stable=True), codes.unique(return_counts=True)[1].tolist()
    groups = order.split(counts) if labelled or len(counts) <= _BANDS else order.chunk(_BANDS)
    shuffled = (group[torch.randperm(len(group), generator=generator())] for group in groups)
    return [rows for group in shuffled for rows in group.split(most)]
