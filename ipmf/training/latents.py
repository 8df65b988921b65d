"""Restates a problem in the latents of its model's encoder."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ipmf.data.marginal import Marginal, noise_loader, split
from ipmf.data.problem import SIDES, Problem
from ipmf.data.space import Extent
from ipmf.errors import InputError
from ipmf.hardware import rows_per_call, to_device
from ipmf.model import Model
from ipmf.nn.endpoint import Moments
from ipmf.noise import generator
from ipmf.storage import tensor_file
from ipmf.training.distributed import Distributed
from ipmf.training.trainer import Runtime

_MOST_FROM_CALLABLE, _MOMENT_ROWS = 4096, 16384
_KIND = "ipmf latents"
_TOLERANCE = 0.1  # Room for another device's rounding, and for the noise of an encoder that samples.


def in_latents(problem: Problem, model: Model, runtime: Runtime) -> Problem:
    """Restate the problem in latents, encoding each sample once. With no encoder, return it as it is.

    An external encoder is slow, so rank 0 keeps its latents in the run's folder, and shares them.
    """
    if not model.codec:
        return problem
    folder = problem.latents_folder or (runtime.folder.path if runtime.folder else None)
    paths = [folder / f"latents-{name}.safetensors" if folder and model.external else None for name in SIDES]
    marginals = tuple(
        _marginal(model, side, problem.marginals[side], paths[side], runtime.distributed) for side in (0, 1)
    )
    return replace(problem, space=model.latent_space, marginals=marginals, runs_user_code=False, baseline=())


def precondition(model: Model, problem: Problem) -> None:
    """Give both directions the moments of the latents, which were unknown when they were built."""
    moments = [Moments.of(marginal.draw_up_to(_MOMENT_ROWS)) for marginal in problem.marginals]
    for origin in (0, 1):
        model.endpoint(origin).set_moments(moments[origin], moments[1 - origin])


@torch.no_grad()
def encoded(model: Model, batches: Iterable[Tensor], side: int, most: int) -> Tensor:
    """Encode up to `most` samples into one tensor. Small results kept apart would fragment the heap."""
    table, count = torch.empty(0, *model.latent_space.shape), 0
    for x in batches:
        z = model.encode(to_device(x, model.device), side)
        table = table if count else torch.empty(most * len(z) // max(1, len(x)), *z.shape[1:])
        table[count : count + len(z)] = z
        count += len(z)
    return table[:count]


def _marginal(
    model: Model, side: int, marginal: Marginal, cache: Path | None, distributed: Distributed
) -> Marginal:
    assert model.codec is not None
    space, held_out = model.space, encoded(model, marginal.held_out.split(8), side, len(marginal.held_out))
    if space.from_noise and side == 0:
        return marginal.through(noise_loader(torch.zeros(model.latent_space.shape), 1), held_out)
    if marginal.rows is None:
        minutes = model.settings.get("minutes")
        affordable = round(400 * minutes) if minutes else 2 * model.settings["first_steps"]
        count = min(_MOST_FROM_CALLABLE, max(64, affordable))
        drawn = encoded(model, marginal.batches(count, "view"), side, count)
        return replace(split(lambda indices, extent="crop": drawn[indices], count, 0), held_out=held_out)

    rows, load = np.sort(marginal.rows), marginal.supply(0)[0]
    size = 1 if model.codec.encoder.any_size else rows_per_call(space.shape)
    mirrors = bool(model.settings.get("flip")) and not model.codec.encoder.any_size
    batches = (load(rows[first : first + size], "whole") for first in range(0, len(rows), size))
    versions = (torch.stack([x, x.flip(3)], 1).flatten(0, 1) if mirrors else x for x in batches)

    def read_or_encode() -> Tensor:
        if cache and cache.exists():
            return _cached(cache, held_out, len(rows))
        table = encoded(model, versions, side, len(rows) * (1 + mirrors)).unflatten(0, (len(rows), -1))
        if cache:
            tensor_file.write(cache, _KIND, {}, {"latents": table, "held_out": held_out})
        return table

    table = distributed.on_rank_zero(read_or_encode)

    def look_up(indices: np.ndarray, extent: Extent = "crop") -> Tensor:
        version = torch.randint(table.shape[1], (len(indices),), generator=generator())
        return table[torch.from_numpy(rows.searchsorted(indices)), version]

    return marginal.through(look_up, held_out)


def _cached(path: Path, held_out: Tensor, count: int) -> Tensor:
    """Read a side's latents, checking by the `held_out` ones that the encoder is still the same."""
    saved = tensor_file.read(path, _KIND, "Delete it, and the samples are encoded again.")[1]
    fits = len(saved["latents"]) == count and saved["held_out"].shape == held_out.shape
    if not fits or (saved["held_out"] - held_out).norm() > _TOLERANCE * held_out.norm():
        raise InputError(
            f"{path} holds another encoder's latents. Give that encoder, or choose a new folder."
        )
    return saved["latents"]
