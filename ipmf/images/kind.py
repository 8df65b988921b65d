"""Images as a kind of data."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import cast

import numpy as np
import torch

from ipmf.data.layouts import as_table, check_axes, grid_axes
from ipmf.data.marginal import split
from ipmf.data.problem import SIDES, Problem
from ipmf.data.samples import Samples
from ipmf.data.space import Space
from ipmf.errors import InputError
from ipmf.images.colours import ColourMap, colour, colour_maps_of, colour_of_a_label
from ipmf.images.dataset import ImageDataset, as_pictures, guessed, look_like_pictures
from ipmf.images.defaults import ImageDefaults
from ipmf.images.encoder import ColourStatistics
from ipmf.images.files.picture import Picture
from ipmf.images.framing import FOR_SCENES, REFINED, Framing, choose_encoder, choose_space, fit_into
from ipmf.images.patches.encoder import Patches, Textures
from ipmf.images.patches.marginals import in_patches
from ipmf.images.patches.stage import DecoderStage
from ipmf.images.prior import from_diffusers
from ipmf.images.scores import ImageScores
from ipmf.images.space import ImageSpace, PhotoSpace
from ipmf.images.statistics import image_statistics
from ipmf.images.validation import ImageValidator
from ipmf.model import Model
from ipmf.nn.grids import resized
from ipmf.settings import Settings
from ipmf.starts import Start
from ipmf.training.kind import DataOptions, Fitted, Kind
from ipmf.training.sdedit import Editor
from ipmf.training.stages import Pretraining
from ipmf.training.trainer import Runtime

_MOST_NAMED = 5
_FEWEST_CROPS = 4  # A picture can be a side by itself if it holds so many.


class Images(Kind):
    """Image files, PIL images, and arrays whose shape or layout says that they are pictures."""

    name, spaces, encoders = "images", (ImageSpace, PhotoSpace), (ColourStatistics, Patches, Textures)
    defaults, validator, scores = ImageDefaults, ImageValidator, ImageScores
    cuts_crops = True

    def claim(self, sides: Sequence[Samples], options: DataOptions) -> Sequence[Samples] | None:
        if layout := options.layout:
            for samples in sides:
                table = samples.first if isinstance(samples, ImageDataset) else as_table(samples)
                if table is not None:
                    check_axes(table, layout)
            are_pictures = len(grid_axes(layout)) == 2 and _are_pictures(sides, layout, options)
            return [as_pictures(samples, layout) for samples in sides] if are_pictures else None
        sides = [guessed(samples, strict=options.like is None) for samples in sides]
        images = [each.name for each in sides if isinstance(each, ImageDataset)]
        others = [each.name for each in sides if not isinstance(each, ImageDataset)]
        if images and others:
            raise InputError(
                f"{images[0]} holds images, but {others[0]} holds vectors. A bridge needs one shape."
            )
        return sides if images else None

    def fit(self, sides: Sequence[Samples], options: DataOptions) -> Fitted:
        framing, (first, second) = Framing.of(options), cast(Sequence[ImageDataset], sides)
        if options.from_noise:
            if framing.photos:
                raise InputError("Photographs are translated, not drawn from noise. Leave out photos.")
            framing = replace(framing, photos=False, encoder=framing.encoder or "autoencoder")
        faults = options.given.get("skip_bad", False), options.given.get("no_data")
        source = image_statistics(first, *faults)
        target = source if second is first else image_statistics(second, *faults)
        for name, statistics, endless in zip(SIDES, (source, target), options.endless, strict=True):
            if statistics.blank and endless:
                raise InputError(f"The {name} callable gives images that are mostly no-data. Skip those.")
        if (
            (source.has_maps or target.has_maps)
            and framing.photos is None
            and not (options.like or framing.size)
        ):
            framing = framing.at_own_scale()
        encoder = choose_encoder(source, target, framing)
        if isinstance(options.base, ImageSpace):
            space, notices = fit_into(options.base, source, target, framing)
        else:
            space, notices = choose_space(source, target, replace(framing, encoder=encoder))
        datasets, checksums = [source.dataset, target.dataset], [source.fingerprint, target.fingerprint]
        notices = source.notices + target.notices + notices
        for side, each in enumerate((source, target)):
            if len(each.dataset) == 1 and _holds_crops(space, each.dataset.load(0)):
                datasets[side] = each.dataset.select([0, 0])  # One of the two is held out.
                notices.append(f"{each.dataset.name} is one picture, so it is both trained on and scored")
        return Fitted(replace(space, layout=options.layout), encoder, datasets, checksums, notices)

    def describe(self, problem: Problem) -> list[str]:
        return ["Encoder: none, so the bridge moves the pixels"] if problem.encoder == "none" else []

    def baseline(self, problem: Problem) -> list[ColourMap]:
        if problem.space.from_noise:
            return []
        # For a callable, the samples that the space was fitted to serve again.
        sides = [
            marginal if marginal.count else split(problem.space.loader(samples, side, False), len(samples), 0)
            for side, (marginal, samples) in enumerate(zip(problem.marginals, problem.samples, strict=True))
        ]
        return colour_maps_of(sides, problem.space.shape[0])

    def align_pairs(self, space: Space, ends: Sequence[Samples]) -> tuple[Sequence[Samples], Sequence[str]]:
        return aligned_pairs(cast(ImageSpace, space), ends)

    def starts(self, name: str, problem: Problem) -> list[Start]:
        """Return the colour-map coupling, the only initial coupling that is particular to images."""
        mapped = colour_of_a_label if problem.conditions else colour
        return [partial(mapped, cast(ColourMap, back)) for back in reversed(problem.baseline)]

    def editor(self, settings: Settings, model: Model) -> Editor | None:
        if not (settings.prior and settings.strength):
            return None
        return from_diffusers(settings.prior, settings.strength, model.space.shape[0], model.device)

    def latents(self, problem: Problem, model: Model, runtime: Runtime) -> Problem:
        if model.codec and isinstance(model.codec.encoder, Patches):
            return in_patches(problem, model)
        return super().latents(problem, model, runtime)

    def stages(self, settings: Settings) -> Sequence[type[Pretraining]]:
        return [DecoderStage] if settings.encoder in REFINED else []


def _holds_crops(space: ImageSpace, picture: Picture) -> bool:
    return space.crop and math.prod(space.working_shape(picture)) >= _FEWEST_CROPS * math.prod(
        space.shape[1:]
    )


def _are_pictures(sides: Sequence[Samples], layout: str, options: DataOptions) -> bool:
    """Whether arrays on a grid of two axes are pictures, and not fields."""
    given = options.given
    if options.like:
        return isinstance(options.like, ImageSpace)
    has_image_setting = given.get("crop") or given.keys() & {"size", "photos", "flip", "no_data"}
    if has_image_setting or options.encoder in FOR_SCENES:
        return True
    return "standardise" not in given and all(look_like_pictures(each, layout) for each in sides)


def aligned_pairs(space: ImageSpace, ends: Sequence[Samples]) -> tuple[list[ImageDataset], list[str]]:
    """Return the inputs and the outputs in one order, with a checksum of each."""
    datasets = _matched([space.accept(samples, side) for side, samples in enumerate(ends)])
    checksums = [
        image_statistics(each, None, space.units_of(side).no_data).fingerprint
        for side, each in enumerate(datasets)
    ]
    return [datasets[0], _at_partners_size(*datasets)] if space.crop else datasets, checksums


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
        if alone := sorted(set(own) - set(others)):
            raise InputError(
                f"{len(alone)} image(s) in {dataset.name} have no partner of the same name in {other.name}: "
                f"{', '.join(alone[:_MOST_NAMED])}. Add the partners, or remove these."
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
