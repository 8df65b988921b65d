"""How rows of numbers become states: a shift, and one scale for all columns.

A single scale changes only the unit of epsilon, never the problem.
"""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ipmf.data.samples import ImageDataset, Samples, Table
from ipmf.errors import InputError
from ipmf.lightsb.potential import FEWEST_SAMPLES, MOST_NUMBERS
from ipmf.samplers.process import Predictor
from ipmf.spaces.base import Encoded, Encoder, OnFault

_CHUNK = 2**20  # Values looked at in one go, so that a memory-mapped file is never read whole.
_ROWS_PER_BATCH = 4096
_ROWS_PER_KEY = 64  # A noise stream for every row would cost more than the network does.
_MOST_CALIBRATED = 512
_DEFAULTS = {
    "minutes": 2.0,
    "batch_size": 512,
    "learning_rate": 0.02,
    "iteration_rate": 0.02,
    "reuse": 8,
    "first_share": 0.15,
    "first_steps": 600,
    "iteration_steps": 100,
    "anchor": 0.0,
    "edits": 32768,
    "match_size": 256,
    "sampler": "half-noise",
    "steps": 16,
    "simulation_steps": 16,
}

# A step on so little costs about the same at any smaller batch, and few steps fit it well.
_FEW_DIMENSIONS = {"batch_size": 1024, "iteration_steps": 60, "match_size": 128, "first_share": 0.1}


@dataclass(frozen=True)
class VectorSpace:
    shape: tuple[int, ...]
    offset: Sequence[float] = field(repr=False)
    scale: float
    """The length, in the user's units, of one unit of state."""
    range: tuple[float, float]
    columns: tuple[str, ...] | None = None
    kind: ClassVar[str] = "vectors"
    task: ClassVar[str] = "optimal-transport"
    pixels: ClassVar[bool] = False
    bounded: ClassVar[bool] = False
    sdedit_calls: ClassVar[int] = 128

    def accept(self, samples: Samples, side: int) -> Table:
        """`samples` as finite rows of the model's shape, with columns in the model's order."""
        if isinstance(samples, ImageDataset):
            raise InputError(
                f"{samples.name} holds images, but the model is for vectors of shape {self.shape}."
            )
        table = with_rows(samples) if self.shape == (1,) else samples
        if table.values.shape == self.shape:
            table = table.reshaped(table.values[None], lambda result: result[0])
        table = align(table, self.shape, self.columns, "the model")
        check_finite(table)
        return table

    def encode(self, rows: np.ndarray) -> Tensor:
        return self.from_units(torch.from_numpy(np.array(rows, np.float64))).float()

    def decode(self, states: Tensor) -> np.ndarray:
        return self.to_units(states.cpu().double()).numpy()

    def to_units(self, states: Tensor) -> Tensor:
        return states * self.scale + states.new_tensor(self.offset).view(self.shape)

    def from_units(self, values: Tensor) -> Tensor:
        return (values - values.new_tensor(self.offset).view(self.shape)) / self.scale

    def encode_batches(
        self, samples: Samples, side: int, batch_size: int | None, on_fault: OnFault = None
    ) -> Iterator[Encoded]:
        assert isinstance(samples, Table)
        wanted = batch_size or min(_ROWS_PER_BATCH, _CHUNK // math.prod(self.shape))
        size = _ROWS_PER_KEY * max(1, wanted // _ROWS_PER_KEY)
        for first in range(0, len(samples), size):
            rows = samples.values[first : first + size]
            indices = range(first, first + len(rows))
            yield Encoded(
                samples, side, indices, rows, self.encode(rows), indices[::_ROWS_PER_KEY], _ROWS_PER_KEY
            )

    def decode_batch(self, states: Tensor, batch: Encoded, t: float | None = None) -> Iterator[np.ndarray]:
        assert isinstance(batch.samples, Table)
        yield (batch.originals if t == batch.side else self.decode(states)).astype(batch.samples.result_type)

    def encoder(self, samples: Samples, side: int, cached: bool = True) -> Encoder:
        table = self.accept(samples, side)
        return lambda indices, extent="crop": self.encode(table.values[indices])

    def defaults(self, real: Sequence[Tensor], device: torch.device) -> dict[str, Any]:
        size = math.prod(self.shape)
        # Costs between unrelated pairs differ by an amount that grows as sqrt(size), so epsilon does too.
        epsilon = 0.1 * self.scale**2 * math.sqrt(size)
        return _DEFAULTS | (_FEW_DIMENSIONS if size <= 8 else {}) | {"epsilon": epsilon}

    def aids(self, real: Sequence[Tensor], epsilon: float) -> dict[str, Any]:
        tops = [torch.svd_lowrank((x - x.mean(0)).flatten(1), q=1, niter=8)[1][0] ** 2 / len(x) for x in real]
        widest_variance = self.scale**2 * float(sum(tops)) / 2
        # An IPF step removes about epsilon / variance of a marginal's error. Below this, fitting adds more.
        if epsilon >= widest_variance / 50:
            return {}
        small = math.prod(self.shape) <= _MOST_CALIBRATED
        return {"anchor": 0.1, "calibrate": True} if small else {"anchor": 0.25}

    def suits_potential(self, real: Sequence[Tensor]) -> bool:
        return math.prod(self.shape) <= MOST_NUMBERS and min(map(len, real)) >= FEWEST_SAMPLES

    def check_settings(self, settings: Mapping[str, Any]) -> None:
        if settings["calibrate"] and math.prod(self.shape) > _MOST_CALIBRATED:
            raise InputError(f"calibrate is for vectors of at most {_MOST_CALIBRATED} numbers. Leave it out.")
        for name in ("critic", "colour_map"):
            if settings.get(name):
                raise InputError(f"{name} is for images. Leave it out.")
        if settings["start"] == "colour":
            raise InputError("The colour start is for images. Choose another start.")
        if settings.get("prior"):
            raise InputError("A pretrained prior is for images. Leave prior out, and one is trained.")

    @property
    def network(self) -> str:
        return "mlp"

    @property
    def latent_size(self) -> int:
        return math.prod(self.shape)  # Vectors vary in every coordinate.

    def extended(self, predict: Predictor) -> Predictor:
        return predict

    def describe(self) -> str:
        return f"vectors of shape {self.shape}, values from {self.range[0]:.4g} to {self.range[1]:.4g}"


def with_rows(table: Table) -> Table:
    """A flat array is n samples of one number."""
    return table.reshaped(table.values[:, None], np.ravel) if table.values.ndim == 1 else table


def align(table: Table, shape: tuple[int, ...], columns: tuple[str, ...] | None, other: str) -> Table:
    if columns and table.columns and table.columns != columns:
        if set(table.columns) != set(columns):
            lacks, adds = sorted({*columns} - {*table.columns}), sorted({*table.columns} - {*columns})
            raise InputError(
                f"Against the columns of {other}, {table.name} lacks {lacks} and adds {adds}. "
                "Give both the same column names, in any order."
            )
        position = {name: index for index, name in enumerate(table.columns)}
        order = [position[name] for name in columns]
        table = table.reshaped(table.values[:, order], lambda result: result[:, np.argsort(order)])
        table = replace(table, columns=columns)
    if table.values.shape[1:] != shape:
        raise InputError(
            f"Samples of {table.name} have shape {table.values.shape[1:]}, but those of {other} have "
            f"shape {shape}. A bridge joins samples of one shape."
        )
    return table


def _chunks(table: Table) -> Iterator[tuple[int, np.ndarray]]:
    size = math.prod(table.values.shape[1:])
    rows = max(1, _CHUNK // size)
    for start in range(0, len(table), rows):
        yield start, table.values[start : start + rows].reshape(-1, size).astype(np.float64)


def check_finite(table: Table) -> None:
    for start, chunk in _chunks(table):
        for row, column in np.argwhere(~np.isfinite(chunk))[:1]:
            label = repr(table.columns[column]) if table.columns else column
            value = "NaN" if np.isnan(chunk[row, column]) else "an infinite value"
            raise InputError(
                f"{table.name} holds {value} at row {start + row}, column {label} (counting from 0). "
                "Remove that row or fill it in."
            )


def fingerprint(table: Table) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for _, chunk in _chunks(table):
        digest.update(chunk.tobytes())
    return digest.hexdigest()


def survey_vectors(source: Table, target: Table) -> VectorSpace:
    """The space in which both tables, taken with equal weight, are centred and of unit spread."""
    source, target = with_rows(source), with_rows(target)
    shape = source.values.shape[1:]
    tables = source, align(target, shape, source.columns, source.name)
    for table in tables:
        check_finite(table)
    means = [sum(chunk.sum(0) for _, chunk in _chunks(table)) / len(table) for table in tables]
    variances = [
        sum(np.square(chunk - mean).sum() for _, chunk in _chunks(table)) / table.values.size
        for table, mean in zip(tables, means, strict=True)
    ]
    return VectorSpace(
        shape,
        offset=np.mean(means, axis=0).tolist(),
        scale=math.sqrt(np.mean(variances)) or 1.0,
        range=(min(float(t.values.min()) for t in tables), max(float(t.values.max()) for t in tables)),
        columns=source.columns or target.columns,
    )
