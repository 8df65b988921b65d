"""Results in the kind and shape that the samples came in."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from ipmf.data.samples import Samples
from ipmf.spaces.base import Encoded, OnFault
from ipmf.translation.options import SamplingOptions


def translated_batches(
    sampling: SamplingOptions, accepted: Samples, on_fault: OnFault = None
) -> Iterator[tuple[Encoded, Iterator[Any]]]:
    """Each batch of the samples, and the parts that it became."""
    space = sampling.model.space
    for batch in space.encode_batches(accepted, sampling.origin, sampling.batch_size, on_fault):
        (states,) = sampling.states_at([1 - sampling.origin], batch.states, batch.keys, batch.rows_per_key)
        yield batch, space.decode_batch(states, batch)


def translate(sampling: SamplingOptions, samples: Samples) -> Any:
    accepted = sampling.model.space.accept(samples, sampling.origin)
    return accepted.assemble(part for _, parts in translated_batches(sampling, accepted) for part in parts)


def trace(sampling: SamplingOptions, samples: Samples, times: Sequence[float]) -> Any:
    """The samples at each time: stacked if they are arrays or tensors, and otherwise in a list."""
    space = sampling.model.space
    accepted = space.accept(samples, sampling.origin)
    parts: list[list[Any]] = [[] for _ in times]
    for batch in space.encode_batches(accepted, sampling.origin, sampling.batch_size):
        path = sampling.states_at(times, batch.states, batch.keys, batch.rows_per_key)
        for of_frame, t, states in zip(parts, times, path, strict=True):
            of_frame += space.decode_batch(states, batch, t)
    frames = [accepted.assemble(parts.pop(0)) for _ in times]
    if isinstance(frames[0], torch.Tensor):
        return torch.stack(frames)
    return np.stack(frames) if isinstance(frames[0], np.ndarray) else frames
