"""Trains both directions' decoders on crops, against critics that see each crop's latents.

The discrete entropic plan between the patches stands in for the bridge, which IPMF then converges to. So a
decoder depends on no initial coupling, and every iteration's model is whole.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ipmf.data.problem import Problem
from ipmf.hardware import by_device, laid_out, to_device
from ipmf.images.colours import ColourMap
from ipmf.images.patches.decoder import PatchDecoder, spread_over
from ipmf.images.patches.encoder import MULTIPLE, Patches, as_rows, smooth_noise
from ipmf.images.patches.marginals import PatchMarginal, Views
from ipmf.images.patches.plan import entropic_maps
from ipmf.images.patches.tone import gap_left, weighted_colour_map
from ipmf.images.refiner.batches import Examples, noise_like
from ipmf.images.refiner.cost import new_texture
from ipmf.images.refiner.network import Refiner
from ipmf.images.refiner.stage import Direction, RefinerStage
from ipmf.model import Model
from ipmf.noise import generator

_FOCUS = 1.5  # A crop is drawn in proportion to this power of its mean squared move.
# The critic sees so many of the latents, with this noise in units of their spread.
_JUDGED, _JUDGED_NOISE = 16, 0.2
_CHANGE_COST, _STREAK_COST, _LEAST_COST = 0.2, 0.1, 0.001


class DecoderStage(RefinerStage):
    share = 0.82

    def make_directions(self, model: Model, problem: Problem, latents: Problem) -> Sequence[Direction]:
        sides = [cast(PatchMarginal, each).views for each in latents.marginals]
        ends = _ends(sides)
        crop = [math.ceil(side / MULTIPLE) * MULTIPLE for side in model.space.shape[1:]]
        crops = [
            Crops(views, end, crop, bool(self.settings.flip)) for views, end in zip(sides, ends, strict=True)
        ]
        return [PatchDirection(self, model, problem, origin, crops) for origin in (0, 1)]


def _ends(sides: Sequence[Views]) -> list[Tensor]:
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
    """Draws crops of one side, most often where its patches move far."""

    def __init__(self, views: Views, end: Tensor, size: Sequence[int], mirrors: bool) -> None:
        self.views, self.end, self.mirrors = views, end, mirrors
        self.stride = views.x.shape[2] // views.z.shape[2]
        self.patches = [side // self.stride for side in size]
        self.moves = (end - views.z).square().mean(1, keepdim=True)
        self.odds = avg_pool2d(self.moves * views.weights, self.patches, 1)[:, 0] ** _FOCUS + 1e-12

    def pictures(self, count: int, groups: Tensor | None = None) -> Tensor:
        """Draw the indices of `count` pictures, of the given `groups` if there are any."""
        odds = self.odds.sum((1, 2)).expand(count, -1)
        return torch.multinomial(
            odds if groups is None else odds * self.views.like(groups), 1, generator=generator()
        )[:, 0]

    def cut(self, pictures: Tensor) -> list[Tensor]:
        """Cut a crop from each picture. Return their pixels, their latents, and where those arrive."""
        places = torch.multinomial(self.odds[pictures].flatten(1), 1, generator=generator())[:, 0].tolist()
        mirrored = torch.rand(len(pictures), generator=generator()) < 0.5 * self.mirrors
        (height, width), found = self.patches, []
        for picture, place, mirror in zip(pictures.tolist(), places, mirrored, strict=True):
            top, left = divmod(place, self.odds.shape[2])
            maps = (self.views.x, self.stride), (self.views.z, 1), (self.end, 1)
            parts = [
                each[picture, :, k * top : k * (top + height), k * left : k * (left + width)]
                for each, k in maps
            ]
            found.append([each.flip(2) for each in parts] if mirror else parts)
        return [torch.stack(each).float() for each in zip(*found, strict=True)]

    def whole(self, pictures: Tensor) -> list[Tensor]:
        """Return what `cut` does, for whole pictures."""
        return [each[pictures].float() for each in (self.views.x, self.views.z, self.end)]


class PatchDirection(Direction):
    frechet_weight, most_scored = 1.5, 96
    live: PatchDecoder
    average: PatchDecoder

    def __init__(
        self, stage: DecoderStage, model: Model, problem: Problem, origin: int, crops: Sequence[Crops]
    ) -> None:
        self.model, self.problem, self.own, self.other = model, problem, crops[origin], crops[1 - origin]
        self.judged_spread = self.other.views.z.std((0, 2, 3))[:_JUDGED, None, None].to(model.device)
        size = [self.own.stride * side for side in self.own.patches]
        super().__init__(stage, model, problem, origin, size, by_device(model.device, cpu=8, mps=8, cuda=16))

    @torch.no_grad()
    def begin(self) -> None:
        plain = cast(ColourMap, self.problem.baseline[self.origin])
        gap = torch.tensor(gap_left(plain, self.own.views, self.other.views, self._encoded))
        # Past a small gap, the map would also change what the sides share, such as the sky.
        colour_map = plain if gap < 2 else weighted_colour_map(self.own.views, self.other.views)
        found = dict(zip(("gain", "shift", "curves"), colour_map.parts(self.live.gain), strict=True))
        found["tone"], found["chance"] = (2 - gap).clamp(0, 1), (1 - gap).clamp(0, 1)
        found["mean_move"] = (self.own.moves.mean() + self.other.moves.mean()) / 2 + 1e-6
        for decoder in (self.live, self.average):
            for name, value in found.items():
                decoder.get_buffer(name).copy_(value)
        super().begin()

    def draw(self) -> Examples:
        own = self.own.pictures(self.count)
        return self._examples(own, self.own.cut(own), self.other.cut(self._partners(own)))

    def real_crops(self) -> tuple[Tensor, Tensor]:
        x, z, _ = self.other.cut(self._partners(self.own.pictures(self.count)))
        return to_device(x, self.device), to_device(z, self.device)

    def views(self) -> Examples:
        own = torch.randint(len(self.own.end), (self.count,), generator=generator())
        others = torch.multinomial(
            self.other.views.like(self.own.views.groups[own]).float(), 1, generator=generator()
        )
        return self._examples(own, self.own.whole(own), self.other.whole(others[:, 0]))

    def held_out(self, rows: slice) -> Examples:
        x, real = (
            to_device(self.problem.marginals[side].held_out[rows], self.device)
            for side in (self.origin, 1 - self.origin)
        )
        return Examples(x, self.live.toned(x), real, None)

    def refined(self, refiner: Refiner, drawn: Examples) -> Tensor:
        noise = noise_like(drawn.base[:, :1])
        return drawn.base + cast(PatchDecoder, refiner).change(
            drawn.base, noise, *_moves(drawn), drawn.condition
        )

    def cost(self, drawn: Examples, y: Tensor) -> Tensor:
        """Penalise change where the latents hardly move, and above all streaks in what was smooth."""
        move = (1 - self.live.chance) * self.live.relative_move(*_moves(drawn))
        at_rest, spread = (-move.square()).exp(), self.live.spread
        change = ((y - drawn.base) / spread).square()
        streaks = new_texture(*(avg_pool2d(each / spread, 2) for each in (drawn.base, y))).square()
        of_change = ((_CHANGE_COST * spread_over(at_rest, y) + _LEAST_COST) * change).mean()
        return of_change + _STREAK_COST * (spread_over(at_rest.sqrt(), streaks) * streaks).mean()

    def judged(self, maps: list[Tensor], latents: Tensor | None) -> list[Tensor]:
        """Append the latents to each map of features, or zeros if they are unknown."""
        if latents is None:
            z = maps[0].new_zeros(len(maps[0]), len(self.judged_spread), 1, 1)
        else:
            z = latents[:, :_JUDGED] + _JUDGED_NOISE * self.judged_spread * noise_like(latents[:, :_JUDGED])
        z = laid_out(z.to(maps[-1].dtype))
        return [torch.cat([each.to(z.dtype), spread_over(z, each)], 1) for each in maps]

    def choose_strength(self) -> float:
        """A gap that no colour map closes is evidence enough, however few pictures are held out."""
        least = 1 - float(self.average.tone)
        found = least if least == 1 else max(least, super().choose_strength())
        return float(self.average.strength.fill_(found))

    def _encoded(self, x: Tensor) -> Tensor:
        assert self.model.codec is not None
        encoder, dtype = cast(Patches, self.model.codec.encoder), getattr(torch, self.settings.precision)
        return encoder.on_grid(to_device(x, self.device), dtype).cpu()

    def _partners(self, own: Tensor) -> Tensor:
        return self.other.pictures(len(own), self.own.views.groups[own])

    def _examples(self, pictures: Tensor, own: list[Tensor], other: list[Tensor]) -> Examples:
        x, start, end, real, real_latents = (to_device(each, self.device) for each in (*own, *other[:2]))
        end = end + self.model.state_epsilon**0.5 * smooth_noise(noise_like, end)
        codes = self.own.views.codes
        condition = self.model.features(None if codes is None else to_device(codes[pictures], self.device))
        drawn = Examples(x, self.live.toned(x), real, condition)
        return replace(drawn, start=start, end=end, real_latents=real_latents)


def _moves(drawn: Examples) -> tuple[Tensor, Tensor]:
    assert drawn.start is not None and drawn.end is not None
    return drawn.start, drawn.end
