"""Reads the user's own pairs, and lines up their two ends."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, cast

import numpy as np
import torch

from ipmf.data import inputs
from ipmf.data.images.picture import Picture
from ipmf.data.samples import ImageDataset, Table
from ipmf.errors import InputError
from ipmf.spaces.base import Loader, Space
from ipmf.spaces.image_survey import image_statistics
from ipmf.spaces.images import ImageSpace
from ipmf.spaces.pixels import resized
from ipmf.spaces.vector_survey import fingerprint

_MOST_NAMED = 5


def read_pairs(pairs: Any, space: Space) -> tuple[list[Loader], int, str, bool]:
    """Read (inputs, outputs). Return their loaders, the pair count, a fingerprint and `runs_user_code`."""
    if not (isinstance(pairs, tuple | list) and len(pairs) == 2):
        raise InputError("pairs must be (inputs, outputs): two folders with matching names, or two arrays.")
    sides = [
        inputs.read(data, f"the pairs' {name}")
        for data, name in zip(pairs, ("inputs", "outputs"), strict=True)
    ]
    if isinstance(space, ImageSpace):
        datasets = _matched([space.accept(samples, side) for side, samples in enumerate(sides)])
        digests, sides = (
            [
                image_statistics(each, None, space.units_of(side).no_data).fingerprint
                for side, each in enumerate(datasets)
            ],
            [*datasets],
        )
        if space.crop:
            sides[1] = _at_partners_size(*datasets)
    else:
        digests = [
            fingerprint(cast(Table, space.accept(samples, side))) for side, samples in enumerate(sides)
        ]
    first, second = sides
    if len(first) != len(second) or len(first) == 0:
        raise InputError(
            f"{first.name} has {len(first)} samples and {second.name} {len(second)}. Pairs need one of each."
        )
    ends = [space.loader(samples, side) for side, samples in enumerate(sides)]
    digest = f"{len(first)} pairs with checksums {' and '.join(digests)}"
    return ends, len(first), digest, first.runs_user_code or second.runs_user_code


def _matched(datasets: list[ImageDataset]) -> list[ImageDataset]:
    """Pair image files by name, ignoring the suffix. Other images are paired by position."""
    if not all(isinstance(key, str) for dataset in datasets for key in dataset.keys):
        return datasets
    stems = [[str(PurePosixPath(str(key)).with_suffix("")) for key in dataset.keys] for dataset in datasets]
    for dataset, own, other, others in zip(datasets, stems, datasets[::-1], stems[::-1], strict=True):
        for stem, _ in (Counter(own) - Counter(set(own))).most_common(1):
            raise InputError(
                f"{dataset.name} has two images named {stem}, so its pair is unclear. Remove one."
            )
        if lonely := sorted(set(own) - set(others)):
            raise InputError(
                f"{len(lonely)} image(s) in {dataset.name} have no partner of the same name in {other.name}: "
                f"{', '.join(lonely[:_MOST_NAMED])}. Add the partners, or remove these."
            )
    orders = [sorted(range(len(names)), key=names.__getitem__) for names in stems]
    return [dataset.select(order) for dataset, order in zip(datasets, orders, strict=True)]


def _at_partners_size(inputs: ImageDataset, outputs: ImageDataset) -> ImageDataset:
    """Resize each output to its input's size: a pair shares a crop, and editors often change the size."""
    sizes = [inputs.load(index).size for index in range(min(len(inputs), len(outputs)))]
    for index, (height, width) in enumerate(sizes):
        other_height, other_width = outputs.load(index).size
        if not math.isclose(height * other_width, width * other_height, rel_tol=0.02):
            raise InputError(
                f"{inputs.describe(index)} and its partner differ in aspect, and must share a crop. Cut one."
            )

    def load(index: int) -> Picture:
        picture = outputs.load(index)
        if picture.size == sizes[index]:
            return picture
        planes = torch.from_numpy(np.atleast_3d(picture.joined()).astype(np.float32)).permute(2, 0, 1)
        array = resized(planes, sizes[index]).permute(1, 2, 0).numpy()
        return Picture.of(array.astype(picture.pixels.dtype), picture.alpha is not None)

    return replace(outputs, load=load)
