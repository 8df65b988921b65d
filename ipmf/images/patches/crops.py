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
    """Keeps some pictures on the device, and cuts crops there, most often where their patches move far."""

    def __init__(
        self,
        views: Views,
        end: Tensor,
        size: Sequence[int],
        mirrors: bool,
        focus: float,
        device: torch.device,
    ) -> None:
        """`end` is where the latents of `views` arrive. Odds go as the power `focus` of the squared move."""
        self.views, self.mirrors, self.device = views, mirrors, device
        self.on_device, self.end = views.to(device), end.to(device)
        self.stride = views.x.shape[2] // views.z.shape[2]
        self.patches = [side // self.stride for side in size]
        self.moves = (end - views.z).square().mean(1, keepdim=True)
        self.odds = (avg_pool2d(self.moves * views.weights, self.patches, 1)[:, 0] ** focus + 1e-12).to(
            device
        )
        self.picture_odds = self.odds.sum((1, 2))

    def pictures(self, count: int, groups: Tensor | None = None) -> Tensor:
        """Draw the indices of `count` pictures, of the given `groups` if there are any."""
        odds = self.picture_odds.expand(count, -1)
        return drawn(odds if groups is None else odds * self.on_device.like(groups))

    def cut(self, pictures: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Cut a crop from each picture. Return their pixels, their latents, and where those arrive."""
        places, per_row = drawn(self.odds[pictures].flatten(1))[:, None], self.odds.shape[2]
        chance = torch.rand(places.shape, generator=generator(self.device), device=self.device)

        def crops(maps: Tensor, scale: int) -> Tensor:
            rows, columns = (torch.arange(scale * side, device=self.device) for side in self.patches)
            columns = columns.flip(0).where(chance < 0.5 * self.mirrors, columns)
            rows, columns = rows + scale * (places // per_row), columns + scale * (places % per_row)
            return maps[pictures[:, None, None], :, rows[:, :, None], columns[:, None]].movedim(-1, 1).float()

        return crops(self.on_device.x, self.stride), crops(self.on_device.z, 1), crops(self.end, 1)

    def whole(self, pictures: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return what `cut` does, for whole pictures."""
        return self.on_device.x[pictures].float(), self.on_device.z[pictures], self.end[pictures]


def drawn(odds: Tensor) -> Tensor:
    """Draw an index for each row of `odds`. Unlike `torch.multinomial`, it never waits for the device."""
    sums = odds.cumsum(1)
    share = torch.rand(len(odds), 1, generator=generator(odds.device), device=odds.device)
    return (sums < (1 - share) * sums[:, -1:]).sum(1)
