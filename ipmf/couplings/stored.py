"""A start that draws from a fixed set of pairs, such as the user's own."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import torch
from torch import Tensor

from ipmf.couplings.starts import Pairs
from ipmf.data import inputs
from ipmf.data.samples import Album
from ipmf.errors import InputError
from ipmf.spaces.base import Encoder, Space
from ipmf.spaces.image_survey import take_census
from ipmf.spaces.images import ImageSpace
from ipmf.spaces.vectors import fingerprint

_MOST_NAMED = 5


@dataclass(frozen=True)
class StoredPairs:
    ends: Sequence[Encoder]
    """The source's, then the target's. One index gives the two ends of a pair."""
    count: int
    origin: int

    def __call__(self, x_0: Tensor, x_1: Tensor, epsilon: float) -> Pairs:
        rows = torch.randint(self.count, (len(x_0),)).numpy()
        ends: list[Tensor] = []
        for side in (self.origin, 1 - self.origin):
            with torch.random.fork_rng(devices=[], enabled=not ends):  # Both ends get the same crop.
                ends.append(self.ends[side](rows).to(x_0.device))
        return ends[0], ends[1]


def read_pairs(pairs: Any, space: Space) -> tuple[list[Encoder], int, str]:
    """The ends of the user's (inputs, outputs), their number, and a fingerprint."""
    if not (isinstance(pairs, tuple | list) and len(pairs) == 2):
        raise InputError("pairs must be (inputs, outputs): two folders with matching names, or two arrays.")
    sides = [
        inputs.read(data, f"the pairs' {name}")
        for data, name in zip(pairs, ("inputs", "outputs"), strict=True)
    ]
    if isinstance(space, ImageSpace):
        albums = _matched([space.accept(samples, side) for side, samples in enumerate(sides)])
        digests, sides = [take_census(album, skip_bad=None).fingerprint for album in albums], [*albums]
        if space.crop:
            _check_sizes(*albums)
    else:
        digests = [fingerprint(space.accept(samples, side)) for side, samples in enumerate(sides)]
    first, second = sides
    if len(first) != len(second) or len(first) == 0:
        raise InputError(
            f"{first.name} has {len(first)} samples and {second.name} {len(second)}. Pairs need one of each."
        )
    ends = [space.encoder(samples, side) for side, samples in enumerate(sides)]
    return ends, len(first), f"{len(first)} pairs with checksums {' and '.join(digests)}"


def _matched(albums: list[Album]) -> list[Album]:
    """Files in one order, by their names without the suffix. Anything else is paired by position."""
    if not all(isinstance(key, str) for album in albums for key in album.keys):
        return albums
    stems = [[str(PurePosixPath(str(key)).with_suffix("")) for key in album.keys] for album in albums]
    for album, own, other, others in zip(albums, stems, albums[::-1], stems[::-1], strict=True):
        for stem, _ in (Counter(own) - Counter(set(own))).most_common(1):
            raise InputError(f"{album.name} has two images named {stem}, so its pair is unclear. Remove one.")
        if lonely := sorted(set(own) - set(others)):
            raise InputError(
                f"{len(lonely)} image(s) in {album.name} have no partner of the same name in {other.name}: "
                f"{', '.join(lonely[:_MOST_NAMED])}. Add the partners, or remove these."
            )
    orders = [sorted(range(len(names)), key=names.__getitem__) for names in stems]
    return [album.select(order) for album, order in zip(albums, orders, strict=True)]


def _check_sizes(first: Album, second: Album) -> None:
    for index in range(min(len(first), len(second))):
        if first.load(index).size != second.load(index).size:
            raise InputError(
                f"{first.describe(index)} and its partner differ in size, and must share a crop. Resize one."
            )
