"""Encodes some of each side's pictures, and makes their patches the samples of the bridge."""

import math
from dataclasses import dataclass, field, replace
from typing import cast

import torch
from torch import Tensor

from ipmf.data.marginal import Marginal, split
from ipmf.data.problem import Problem
from ipmf.hardware import batch_multiplier, rows_per_call, to_device
from ipmf.images.patches.encoder import Patches, as_rows, to_multiple
from ipmf.images.patches.plan import balancing_weights
from ipmf.model import Model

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
    distinct: int
    """The number of pictures that the views are cut from."""

    def like(self, groups: Tensor) -> Tensor:
        """For each of `groups` (k,), mask the pictures of the nearest group that this side has: (k, n)."""
        distances = (groups[:, None] - self.groups).abs()
        return distances == distances.amin(1, keepdim=True)


@dataclass(frozen=True)
class PatchMarginal(Marginal):
    views: Views = field(kw_only=True)


def in_patches(problem: Problem, model: Model) -> Problem:
    """Restate a problem of pictures as one of their patches' latents."""
    assert model.codec is not None
    encoded = [_encoded(side, model, cast(Patches, model.codec.encoder)) for side in problem.marginals]
    sides = _grouped(encoded, bool(model.conditions and model.conditions.labels))
    for own, other in (sides, sides[::-1]):
        for group in own.groups.unique():
            mine, theirs = (each.like(group[None])[0] for each in (own, other))
            weights = balancing_weights(as_rows(other.z[theirs]), as_rows(own.z[mine]))
            own.weights[mine] = weights.view(-1, *own.weights.shape[1:])
    marginals = tuple(map(_marginal, sides))
    return replace(problem, space=model.latent_space, marginals=marginals, runs_user_code=False, baseline=())


@torch.no_grad()
def _encoded(side: Marginal, model: Model, encoder: Patches) -> Views:
    settings, like = model.settings, to_multiple(side.held_out[:1])
    minutes = (settings.get("minutes") or 0) * batch_multiplier(model.device)
    patches = _PATCHES_PER_MINUTE * minutes if minutes else _PATCHES_PER_STEP * settings["first_steps"]
    count = max(_FEWEST_VIEWS, int(min(patches / encoder.rows_per_sample(like), _MOST_VALUES / like.numel())))
    if side.count:  # A large picture holds several views.
        count = min(
            count, side.count * math.ceil(next(side.each_up_to(1)).numel() / side.held_out[0].numel())
        )
    x, z = (
        torch.empty(count, *like.shape[1:], dtype=torch.half),
        torch.empty(count, encoder.size, *encoder.grid(like)),
    )
    load, indices = side.supply(count)
    size = min(encoder.batch_size, 2 * rows_per_call(like.shape[1:]) * batch_multiplier(model.device))
    for part in (slice(first, first + size) for first in range(0, count, size)):
        views = to_multiple(load(indices[part], "view"))
        x[part], z[part] = (
            views,
            encoder.on_grid(to_device(views, model.device), getattr(torch, settings["precision"])),
        )
    codes = None if side.conditions is None else side.conditions[indices]
    return Views(x, z, codes, torch.zeros(count), torch.ones_like(z[:, :1]), len(set(indices.tolist())))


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
