"""Translates samples, and returns the results in the kind and shape that the samples came in."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ipmf import background
from ipmf.data.annotations import as_accepted
from ipmf.data.samples import Samples
from ipmf.data.space import Encoded, OnFault
from ipmf.errors import InputError, warn
from ipmf.hardware import batch_multiplier, memory_advice, own_modes
from ipmf.model import Model
from ipmf.sampling.options import SamplingOptions

LESS_MEMORY = "Lower batch_size or draws."

Times = Sequence[float | None]
"""Times to return. None means the far end, as a finished sample and not as a point on a path."""
Notify = Callable[[Sequence[str]], None]
"""A callback that receives notices for the user."""


def translated_batches(
    sampling: SamplingOptions, accepted: Samples, times: Times, on_fault: OnFault = None
) -> Iterator[tuple[Encoded, int, list[Iterator[Any]]]]:
    """Translate in batches. For each batch and draw, yield the batch, the draw and its parts by time."""
    space, clock = sampling.model.space, [1 - sampling.origin if t is None else t for t in times]
    batches = space.encode_batches(
        accepted, sampling.origin, sampling.batch_size, on_fault, batch_multiplier(sampling.model.device)
    )
    for batch in batches if accepted.runs_user_code or len(accepted) < 2 else background.ahead(batches):
        own = sampling.at_rows(batch.indices)
        postprocess = partial(own.postprocessed, batch.states) if sampling.keep_bounds else None
        paths = own.paths(clock, batch.states, batch.keys, batch.rows_per_key)
        for draw, path in enumerate(paths):
            parts = [space.decode_batch(x, batch, t, postprocess) for x, t in zip(path, times, strict=True)]
            yield batch, draw, parts


def collect(
    sampling: SamplingOptions, accepted: Samples, times: Times, notify: Notify
) -> list[list[list[Any]]]:
    """Gather the parts for `accepted.assemble`, by draw and time. `notify` receives the batches' notices."""
    sampling.check_room(accepted)
    found: list[list[list[Any]]] = [[[] for _ in times] for _ in range(sampling.draws or 1)]
    for batch, draw, path in translated_batches(sampling, accepted, times):
        notify(sampling.model.space.notices(batch) if not draw else ())
        for so_far, parts in zip(found[draw], path, strict=True):
            so_far += parts
    return found


@own_modes()
@memory_advice(LESS_MEMORY)
def translate(sampling: SamplingOptions, samples: Samples, times: Sequence[float] | None = None) -> Any:
    """Translate `samples`, with leading axes for any draws and then any `times`. Notices become warnings."""
    sampling = sampling if times else sampling.for_results()
    accepted = sampling.model.space.accept(samples, sampling.origin)
    sampling = sampling.of(given := as_accepted(samples, accepted))
    if (labelled := sampling.labelling(given)) is not given:
        accepted = sampling.model.space.accept(labelled, sampling.origin)
    notices, results = [*sampling.notices, *accepted.notices], []
    for path in collect(sampling, accepted, times or [None], notices.extend):
        frames = [accepted.assemble(path.pop(0)) for _ in range(len(path))]
        results.append(stacked(frames) if times else frames[0])
    warn_of(notices)
    return stacked(results) if sampling.draws else results[0]


@own_modes()
@memory_advice(LESS_MEMORY)
@torch.no_grad()
def latents(model: Model, samples: Samples, side: int) -> Tensor:
    """Return the latents (n, d) that the bridge moves, in the units of `Bridge.sde`."""
    accepted, space = model.space.accept(samples, side), model.latent_space
    parts = [
        space.to_units(model.encode(batch.states, side).cpu().double(), side).flatten(1).float()
        for batch in model.space.encode_batches(accepted, side, None)
    ]
    if len({part.shape[1] for part in parts}) > 1:
        raise InputError("This model moves the pixels themselves, and these pictures differ in size.")
    return torch.cat(parts) if parts else torch.empty(0, math.prod(space.shape))


def warn_of(notices: Sequence[str]) -> None:
    for notice in dict.fromkeys(notices):
        warn(notice)


def stacked(results: list[Any]) -> Any:
    """Stack arrays or tensors along a new first axis. Other results stay a list."""
    if isinstance(results[0], torch.Tensor):
        return torch.stack(results)
    return np.stack(results) if isinstance(results[0], np.ndarray) else results
