"""Encodes some of each side's pictures, and makes their patches the samples of the bridge."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from ipmf.data.marginal import Marginal, split
from ipmf.data.problem import Problem
from ipmf.hardware import batch_multiplier, rows_per_call, to_device
from ipmf.images.patches.encoder import Patches, as_rows, to_multiple
from ipmf.images.patches.plan import balancing_weights
from ipmf.model import Model
from ipmf.starts import StoredPairs

_PATCHES_PER_MINUTE, _PATCHES_PER_STEP = 10240, 64  # Of each side, for a timed run and for `first_steps`.
_FEWEST_VIEWS, _MOST_VALUES = 16, 2**28
_BANDS = 8  # A covariate is cut into so many groups.


@dataclass(frozen=True)
class Views:
    """Pictures of one side, with their latents."""

    x: Tensor
    """(n, c, h, w), in float16."""
    z: Tensor
    """(n, size, *grid)."""
    codes: Tensor | None
    """Each picture's condition."""
    groups: Tensor
    """A number for each picture. Pictures of either side with about the same condition share it."""
    weights: Tensor
    """The mass of each patch, (n, 1, *grid)."""
    pictures: Tensor
    """The index of the picture that each view is cut from."""

    def to(self, device: torch.device) -> "Views":
        tensors = {name: each for name, each in vars(self).items() if isinstance(each, Tensor)}
        return replace(self, **{name: each.to(device) for name, each in tensors.items()})  # type: ignore[arg-type]

    def like(self, groups: Tensor) -> Tensor:
        """For each of `groups` (k,), mask the pictures of the nearest group that this side has: (k, n)."""
        distances = (groups[:, None] - self.groups).abs()
        return distances == distances.amin(1, keepdim=True)

    def one_of_each(self, views: Tensor) -> Tensor:
        """Of these indices of views, keep the first of each picture, in order."""
        return views[np.sort(np.unique(self.pictures[views], return_index=True)[1])]


@dataclass(frozen=True)
class PatchMarginal(Marginal):
    views: Views = field(kw_only=True)


def in_patches(problem: Problem, model: Model) -> Problem:
    """Restate a problem of pictures as one of their patches' latents."""
    encoded = [_encoded(side, model) for side in problem.marginals]
    sides = _grouped(encoded, bool(model.conditions and model.conditions.labels))
    for own, other in (sides, sides[::-1]) if model.settings["reweight"] else ():
        for group in own.groups.unique():
            mine, theirs = (each.like(group[None])[0] for each in (own, other))
            weights = balancing_weights(as_rows(other.z[theirs]), as_rows(own.z[mine]))
            own.weights[mine] = weights.view(-1, *own.weights.shape[1:])
    marginals = tuple(map(_marginal, sides))
    return replace(problem, space=model.latent_space, marginals=marginals, runs_user_code=False, baseline=())


def paired_views(problem: Problem, model: Model) -> list[tuple[Views, Tensor]]:
    """Encode the user's pairs. A direction gets views with both ends' channels, and the far end's latents."""
    if not problem.pairs:
        return []
    pairs = StoredPairs(problem.pairs, 0, "view")
    count = _view_count(problem.marginals[0], problem.pairs.size, model)
    x, z = _with_latents((torch.stack(pairs.draw(1), 1)[0] for _ in range(count)), 2 * count, model)
    x, z, indices = x.unflatten(0, (count, 2)), z.unflatten(0, (count, 2)), torch.arange(count)
    return [
        (_views(torch.cat([x[:, own], x[:, 1 - own]], 1), z[:, own], None, indices), z[:, 1 - own])
        for own in (0, 1)
    ]


def _encoded(side: Marginal, model: Model) -> Views:
    load, indices = side.supply(count := _view_count(side, side.count, model))
    size = 2 * rows_per_call(side.held_out.shape[1:]) * batch_multiplier(model.device)
    size = min(size, model.settings["batch_size"])
    parts = (load(indices[first : first + size], "view") for first in range(0, count, size))
    codes = None if side.conditions is None else side.conditions[indices]
    return _views(*_with_latents(parts, count, model), codes, torch.from_numpy(indices))


def _view_count(side: Marginal, pictures: int | None, model: Model) -> int:
    """Choose how many views to encode, of so many `pictures` like those of `side`."""
    settings, like = model.settings, to_multiple(side.held_out[:1])
    minutes = (settings.get("minutes") or 0) * batch_multiplier(model.device)
    patches = _PATCHES_PER_MINUTE * minutes if minutes else _PATCHES_PER_STEP * settings["first_steps"]
    affordable = min(patches / _encoder(model).rows_per_sample(like), _MOST_VALUES / like.numel())
    count = max(_FEWEST_VIEWS, int(affordable))
    if pictures is None:
        return count
    # A large picture holds several views.
    return min(count, pictures * math.ceil(next(side.each_up_to(1)).numel() / side.held_out[0].numel()))


@torch.no_grad()
def _with_latents(parts: Iterable[Tensor], count: int, model: Model) -> tuple[Tensor, Tensor]:
    """Gather `count` pictures in float16, and their latents."""
    x, z, last = torch.empty(0), torch.empty(0), 0
    for part in map(to_multiple, parts):
        found = _encoder(model).on_grid(
            to_device(part, model.device), getattr(torch, model.settings["precision"])
        )
        if not last:
            x, z = torch.empty(count, *part.shape[1:], dtype=torch.half), torch.empty(count, *found.shape[1:])
        first, last = last, last + len(part)
        x[first:last], z[first:last] = part, found
    return x, z


def _views(x: Tensor, z: Tensor, codes: Tensor | None, pictures: Tensor) -> Views:
    return Views(x, z, codes, torch.zeros(len(x)), torch.ones_like(z[:, :1]), pictures)


def _encoder(model: Model) -> Patches:
    assert model.codec is not None
    return cast(Patches, model.codec.encoder)


def _grouped(sides: list[Views], labelled: bool) -> list[Views]:
    codes = [each.codes for each in sides if each.codes is not None]
    if codes and not labelled:
        edges = torch.cat(codes).quantile(torch.arange(1, _BANDS) / _BANDS)
        codes = [torch.bucketize(each, edges).float() for each in codes]
    return [replace(views, groups=each) for views, each in zip(sides, codes, strict=True)] if codes else sides


def _marginal(views: Views) -> PatchMarginal:
    rows, masses = as_rows(views.z), views.weights.flatten().double().numpy()
    codes = None if views.codes is None else views.codes.repeat_interleave(len(rows) // len(views.z))
    found = split(
        lambda indices, extent="crop": rows[indices], len(rows), 1 + len(rows) // 1000, masses, codes
    )
    return PatchMarginal(**vars(found), views=views)
