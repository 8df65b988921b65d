"""The crops that a decoder trains on, with their latents and where those arrive."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ipmf.images.patches.encoder import as_rows
from ipmf.images.patches.marginals import Views
from ipmf.images.patches.plan import entropic_maps
from ipmf.noise import generator


def planned_ends(sides: Sequence[Views]) -> list[Tensor]:
    """Return where the plan takes every patch of each side, among the pictures of its own condition."""
    ends = [torch.empty_like(each.z) for each in sides]
    for group in torch.cat([each.groups for each in sides]).unique():
        masks = [each.like(group[None])[0] for each in sides]
        chosen = [(each.z[mask], each.weights[mask]) for each, mask in zip(sides, masks, strict=True)]
        found = entropic_maps([as_rows(z) for z, _ in chosen], [weights.flatten() for _, weights in chosen])
        for views, end, rows in zip(sides, ends, found, strict=True):
            if (own := views.groups == group).any():
                end[own] = rows.view(-1, *end.shape[2:], end.shape[1]).movedim(-1, 1)
    return ends


class Crops:
    """Draws crops of some pictures, most often where their patches move far."""

    def __init__(self, views: Views, end: Tensor, size: Sequence[int], mirrors: bool, focus: float) -> None:
        """`end` is where the latents of `views` arrive. Odds go as the power `focus` of the squared move."""
        self.views, self.end, self.mirrors = views, end, mirrors
        self.stride = views.x.shape[2] // views.z.shape[2]
        self.patches = [side // self.stride for side in size]
        self.moves = (end - views.z).square().mean(1, keepdim=True)
        self.odds = avg_pool2d(self.moves * views.weights, self.patches, 1)[:, 0] ** focus + 1e-12

    def pictures(self, count: int, groups: Tensor | None = None) -> Tensor:
        """Draw the indices of `count` pictures, of the given `groups` if there are any."""
        odds = self.odds.sum((1, 2)).expand(count, -1)
        return torch.multinomial(
            odds if groups is None else odds * self.views.like(groups), 1, generator=generator()
        )[:, 0]

    def cut(self, pictures: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Cut a crop from each picture. Return their pixels, their latents, and where those arrive."""
        places = torch.multinomial(self.odds[pictures].flatten(1), 1, generator=generator())[:, 0].tolist()
        mirrored = torch.rand(len(pictures), generator=generator()) < 0.5 * self.mirrors
        (height, width), found = self.patches, []
        for picture, place, mirror in zip(pictures.tolist(), places, mirrored, strict=True):
            top, left = divmod(place, self.odds.shape[2])
            maps = (self.views.x, self.stride), (self.views.z, 1), (self.end, 1)
            parts = [
                each[picture, :, k * top : k * (top + height), k * left : k * (left + width)].float()
                for each, k in maps
            ]
            found.append([each.flip(2) for each in parts] if mirror else parts)
        x, z, end = map(torch.stack, zip(*found, strict=True))
        return x, z, end

    def whole(self, pictures: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return what `cut` does, for whole pictures."""
        return self.views.x[pictures].float(), self.views.z[pictures].float(), self.end[pictures].float()
