"""Rows in, rows out."""

import math
from collections.abc import Sequence

import numpy as np

from ipmf.spaces.vectors import VectorSpace
from ipmf.translation.options import SamplingOptions

_ROWS_PER_KEY = 64  # A noise stream for every row would cost more than the network does.
_ROWS_PER_BATCH, _VALUES_PER_BATCH = 4096, 2**20


def carry_rows(
    sampling: SamplingOptions, space: VectorSpace, rows: np.ndarray, times: Sequence[float]
) -> np.ndarray:
    """(times, *rows.shape), of the rows' type if that is a float."""
    wanted = sampling.batch_size or min(_ROWS_PER_BATCH, _VALUES_PER_BATCH // math.prod(space.shape))
    size = _ROWS_PER_KEY * max(1, wanted // _ROWS_PER_KEY)
    frames = np.empty(
        (len(times), *rows.shape), rows.dtype.newbyteorder("=") if rows.dtype.kind == "f" else np.float64
    )
    for first in range(0, len(rows), size):
        batch = rows[first : first + size]
        keys = range(first, first + len(batch), _ROWS_PER_KEY)
        states = sampling.states_at(times, space.encode(batch), keys, _ROWS_PER_KEY)
        for frame, t, state in zip(frames, times, states, strict=True):
            frame[first : first + size] = batch if t == sampling.origin else space.decode(state)
    return frames
