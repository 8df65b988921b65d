"""Checks the source and the target against each other, before any training."""

import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ipmf.colours import ColourMap, colour_maps, side_pixels
from ipmf.data import inputs, layouts
from ipmf.data.samples import ImageDataset, Samples, Table, holds_images, listed
from ipmf.errors import InputError
from ipmf.noise import generator
from ipmf.spaces.annotated_sides import Annotations, SideAnnotations
from ipmf.spaces.base import Loader, Space
from ipmf.spaces.column_scales import ColumnScales
from ipmf.spaces.conditions import Conditions
from ipmf.spaces.descriptions import describe
from ipmf.spaces.field_survey import survey_fields
from ipmf.spaces.fields import FieldSpace
from ipmf.spaces.image_survey import Framing, choose_encoder, choose_space, fit_into, image_statistics
from ipmf.spaces.images import ImageSpace
from ipmf.spaces.marginal import Marginal, gaussian, noise_loader, split
from ipmf.spaces.naming import naming
from ipmf.spaces.vector_survey import (
    check_choices,
    fingerprint,
    is_wide,
    refitted,
    survey_vectors,
    with_codes_as_numbers,
)
from ipmf.spaces.vectors import VectorSpace

SIDES = ("source", "target")
_SURVEYED_IMAGES, _SURVEYED_VECTORS = 128, 8192  # Samples drawn from a callable to learn its scale.
_Survey = tuple[Space, str, Sequence[Samples], list[str], list[str]]
"""The space, the encoder's name, each side's training samples, their fingerprints, and notices."""


@dataclass(frozen=True)
class Holding:
    """How much of each side is held out of training."""

    share: float = 0.05
    most_images: int = 128
    most_vectors: int = 1024
    fewest: int = 1
    exactly: int | None = None

    def of(self, count: int | None, space: Space) -> int:
        most = self.most_images if space.on_grid else self.most_vectors
        return self.exactly or (
            most if count is None else min(most, max(self.fewest, round(self.share * count)))
        )


@dataclass(frozen=True)
class Problem:
    space: Space
    marginals: tuple[Marginal, ...]
    """The source's marginal, then the target's."""
    fingerprints: dict[str, str]
    """Checksums that tell a resumed run whether each side's data is the same."""
    notices: list[str]
    held_out_names: list[str]
    """The file names, or else the positions, of the source's held-out samples."""
    colour_maps: Sequence[ColourMap] = ()
    """Each direction's colour map, for images."""
    conditions: Conditions | None = None
    runs_user_code: bool = False
    """Whether drawing samples runs the user's code: a callable or a Dataset."""
    encoder: str = "none"
    """The name of the encoder that was asked for, or else of the one that suits the data."""
    tables: Sequence[Table] = ()
    """For vectors, the rows that each side's indices refer to. Those of a callable are the ones surveyed."""
    latents_folder: Path | None = None
    """Where an external encoder's latents are kept, if several runs share them."""


def pose(
    source: Any,
    target: Any,
    *,
    framing: Framing,
    standardise: bool | ColumnScales | None,
    annotations: Annotations,
    skip_bad: bool,
    holding: Holding,
    known: tuple[dict[str, str], Space] | None,
    imposed: Space | None,
    check: Callable[[Space, bool], None],
    agreed: Callable[[Callable[[], Any]], Any],
) -> Problem:
    """Read and check both sides, choose their space and encoder, and split off held-out samples.

    A `source` of None is noise. If the data matches the fingerprints in `known`, the space in `known` is
    reused. An `imposed` space, such as a trained model's, is kept whatever the data. `check` may refuse the
    space before any state is made, and is told whether pictures are encoded. `agreed` gives all processes one
    answer, since their callables may differ.
    """
    sides = dict(zip(SIDES, (source, target), strict=True))
    carried = tuple(dict.fromkeys([*annotations.carry, *getattr(imposed, "carried", ())]))
    earlier = imposed or (known[1] if known else None)
    framing = replace(framing, layout=framing.layout or getattr(earlier, "layout", None))
    grid = layouts.grid_axes(framing.layout) if framing.layout else []
    looked = [
        _look_at(data, name, carried, bool(grid))
        for name, data in sides.items()
        if data is not None or name == "target"
    ]
    looked = _interpreted(looked, framing, earlier)
    annotations.check_carried(looked)
    fixed = {
        name: None if data is None or _is_supplier(data) else looked[-side]
        for side, (name, data) in enumerate(sides.items())
    }
    annotated = annotations.read(fixed)
    aside = tuple(dict.fromkeys([*getattr(imposed, "aside", ()), *annotations.columns]))
    looked = [samples.without(aside) for samples in looked]
    first, second = looked[0], looked[-1]  # From noise, the target alone decides the space.
    if source is None:
        if framing.photos:
            raise InputError("Photographs are translated, not drawn from noise. Leave out photos.")
        if framing.encoder in ("pca", "colours"):
            raise InputError(
                f"The encoder {framing.encoder} would carry noise into its outputs. Leave it out."
            )
        usual = "autoencoder" if isinstance(second, ImageDataset) else "none"
        framing = replace(framing, photos=False, encoder=framing.encoder or usual)
    if isinstance(first, Table) and isinstance(second, Table) and grid:
        if annotations.copies_text:
            raise InputError('A series is of vectors. Give the layout "n ...", or fit each pair of times.')
        surveyed = _survey_fields([first, second], framing, standardise, imposed)
    elif isinstance(first, Table) and isinstance(second, Table):
        categories = None
        if isinstance(earlier, VectorSpace):
            categories = [*earlier.choices.categories]
            first, second = (with_codes_as_numbers(each, earlier) for each in (first, second))
        categories = [] if annotations.copies_text else categories
        surveyed = _survey_tables([first, second], framing, standardise, aside, categories)
    else:
        surveyed = _survey_images(sides, first, second, framing, skip_bad, imposed)
    space, encoder, found, digests, notices = surveyed
    if imposed and (imposed.pixels, imposed.on_grid) != (space.pixels, space.on_grid):
        raise InputError(f"The init model is for {describe(imposed)}, but the data is {describe(space)}.")
    tables = [each for each in found if isinstance(each, Table) and not grid]
    if isinstance(space, FieldSpace):
        space = replace(space, aside=aside, carried=carried)
    elif isinstance(space, VectorSpace):
        own = space
        if isinstance(imposed, VectorSpace):
            own = refitted(replace(imposed, aside=space.aside), tables)
            check_choices(imposed, space)
        space = replace(own, carried=tuple(dict.fromkeys([*carried, *space.carried])))
    fingerprints = {
        name: "noise" if data is None else "a callable" if _is_supplier(data) else digest
        for (name, data), digest in zip(sides.items(), digests, strict=True)
    }
    fingerprints |= {"carry": listed(sorted(annotations.carry), sys.maxsize)} if annotations.carry else {}
    fingerprints |= annotated.fingerprints() | (
        {"weights": "estimated"} if annotations.estimate_masses else {}
    )
    fingerprints |= {"layout": framing.layout} if framing.layout else {}
    fingerprints |= naming(getattr(space, "columns", None), annotated.conditions)
    if imposed and imposed.from_noise != (source is None):
        raise InputError(f"The init model is for {describe(imposed)}, so its source must be the same kind.")
    if not imposed and known and fingerprints.items() <= known[0].items():
        space = known[1]
        if isinstance(space, VectorSpace) and tables and not space.fills:
            space = refitted(space, tables)
    elif not imposed and source is None:
        space = space.with_noise_source(second)
    space, encoder = agreed(lambda: (space, encoder))
    check(space, space.pixels and encoder != "none")
    marginals = [_marginal(sides, side, found[side], space, holding, annotated) for side in (0, 1)]
    if estimate := annotations.estimate_masses:
        encode, count = space.loader(found[0], 0), len(found[0])
        marginals[0] = split(encode, count, holding.of(count, space), estimate(encode, count, marginals[1]))
    names = [str(found[0].keys[row]) for row in marginals[0].held_out_rows]
    maps: Sequence[ColourMap] = ()
    if space.pixels and source is not None:  # A callable's surveyed samples are reused here.
        seen = [
            each if each.count else split(space.loader(found[side], side, False), len(found[side]), 0)
            for side, each in enumerate(marginals)
        ]
        maps = agreed(lambda: colour_maps_of(seen, space.shape[0]))
    theirs = any(map(_is_supplier, sides.values())) or any(samples.runs_user_code for samples in looked)
    notices = [*dict.fromkeys(notices)]
    return Problem(
        space,
        tuple(marginals),
        fingerprints,
        notices,
        names,
        maps,
        annotated.conditions,
        theirs,
        encoder,
        tables,
    )


def _marginal(
    sides: dict[str, Any],
    side: int,
    samples: Samples,
    space: Space,
    holding: Holding,
    annotated: SideAnnotations,
) -> Marginal:
    """Build one side's marginal. A noise source gets the target's `samples`, and shares their conditions."""
    name, count = SIDES[side], len(samples)
    data = sides[name]
    masses, codes = annotated.of("target" if data is None else name, samples)
    held = holding.of(count if masses is None else int(np.count_nonzero(masses)), space)
    if annotated.conditions and codes is None:
        raise InputError(f"The {name} has no condition. Give both sides one; a callable cannot have any.")
    if data is None and codes is None:
        return gaussian(torch.zeros(space.shape), 1, held)
    if data is None:
        return split(noise_loader(torch.zeros(space.shape), 1), count, held, masses, codes)
    if _is_supplier(data):
        endless = Marginal(_fresh_supply(data, space, side), torch.empty(0), None)
        return replace(endless, held_out=endless.draw(holding.of(None, space), "view"))
    _check_count(samples, held)
    return split(space.loader(samples, side), count, held, masses, codes)


def _survey_tables(
    given: Sequence[Table],
    framing: Framing,
    standardise: bool | ColumnScales | None,
    aside: Sequence[str],
    categories: Collection[str] | None,
) -> _Survey:
    _refuse_picture_settings(given[0].name, framing)
    space, found, notices = survey_vectors(given[0], given[1], standardise, aside, categories)
    encoder = framing.encoder or ("pca" if is_wide(space) else "none")
    suits = {"none": True, "pca": len(space.shape) == 1, "external": not space.choices}
    if not suits.get(encoder):
        raise InputError(f"The encoder {encoder} is not for {describe(space)}. Leave out encoder.")
    digests = [_digest(len(table), fingerprint(table, space.choices.categories)) for table in given]
    return space, encoder, found, digests, [*given[0].notices, *given[1].notices, *notices]


def _survey_fields(
    given: Sequence[Table], framing: Framing, standardise: bool | ColumnScales | None, imposed: Space | None
) -> _Survey:
    assert framing.layout is not None and not isinstance(standardise, ColumnScales)
    _refuse_picture_settings(given[0].name, framing)
    space = survey_fields(
        given, framing.layout, standardise, imposed if isinstance(imposed, FieldSpace) else None
    )
    if framing.encoder == "colours":
        raise InputError(f"The encoder colours is not for {describe(space)}. Leave out encoder.")
    digests = [_digest(len(table), fingerprint(table)) for table in given]
    return space, framing.encoder or "none", given, digests, [*given[0].notices, *given[1].notices]


def _refuse_picture_settings(name: str, framing: Framing) -> None:
    if framing.size is not None or framing.crop:
        raise InputError(f"size and crop are for images, but {name} holds vectors. Leave them out.")
    if framing.no_data:
        raise InputError(f"no_data is for images, but {name} holds vectors. Make missing cells NaN.")


def _survey_images(
    sides: dict[str, Any],
    first: Samples,
    second: Samples,
    framing: Framing,
    skip_bad: bool,
    imposed: Space | None,
) -> _Survey:
    if not (isinstance(first, ImageDataset) and isinstance(second, ImageDataset)):
        images, vectors = (first, second) if isinstance(first, ImageDataset) else (second, first)
        raise InputError(
            f"{images.name} holds images, but {vectors.name} holds vectors. A bridge needs one shape."
        )
    of_first = image_statistics(first, skip_bad, framing.no_data)
    of_second = of_first if second is first else image_statistics(second, skip_bad, framing.no_data)
    for (name, data), statistics in zip(sides.items(), (of_first, of_second), strict=True):
        if statistics.blank and _is_supplier(data):
            raise InputError(f"The {name} callable gives images that are mostly no-data. Skip those.")
    encoder = choose_encoder(of_first, of_second, framing)
    if isinstance(imposed, ImageSpace):
        space, notices = fit_into(imposed, of_first, of_second, framing)
    else:
        space, notices = choose_space(of_first, of_second, replace(framing, encoder=encoder))
    space = replace(space, layout=framing.layout)
    notices, found = of_first.notices + of_second.notices + notices, [of_first.dataset, of_second.dataset]
    digests = [_digest(len(each.dataset), each.fingerprint) for each in (of_first, of_second)]
    return space, encoder, found, digests, notices


def _digest(count: int, checksum: str) -> str:
    return f"{count} samples with checksum {checksum}"


def colour_maps_of(sides: Sequence[Marginal], channels: int, most: int = sys.maxsize) -> list[ColourMap]:
    """Fit each direction's colour map, from at most `most` pictures a side."""
    return colour_maps(
        [side_pixels(side.each_up_to, min(side.count or most, most), channels) for side in sides]
    )


def _is_supplier(data: Any) -> bool:
    return callable(data) and not hasattr(data, "__len__")


def _look_at(data: Any, name: str, as_text: Collection[str], on_grid: bool) -> Samples:
    samples = _call(data, _SURVEYED_IMAGES, name) if _is_supplier(data) else inputs.read(data, name, as_text)
    _check_count(samples)
    is_small = isinstance(samples, Table) and not (on_grid or holds_images(samples.values))
    return _call(data, _SURVEYED_VECTORS, name) if is_small and _is_supplier(data) else samples


def _interpreted(looked: list[Samples], framing: Framing, earlier: Space | None) -> list[Samples]:
    """Read arrays as images or leave them as tables, by the layout. An `earlier` model's reading stands."""
    if not (layout := framing.layout):
        return [layouts.guessed(samples, strict=earlier is None) for samples in looked]
    for samples in looked:
        if (table := samples if isinstance(samples, Table) else samples.first) is not None:
            layouts.check_axes(table, layout)
    if len(layouts.grid_axes(layout)) == 2 and (
        earlier.pixels
        if earlier
        else framing.asks_for_pictures
        or (not framing.asks_for_fields and all(layouts.look_like_pictures(each, layout) for each in looked))
    ):
        return [layouts.as_pictures(samples, layout) for samples in looked]
    return [*map(layouts.as_table, looked)]


def _check_count(samples: Samples, held_out: int = 0) -> None:
    if len(samples) < 2:
        raise InputError(f"{samples.name} has {len(samples)} sample(s). Training needs at least two a side.")
    if held_out >= len(samples):
        raise InputError(
            f"{samples.name} has {len(samples)} samples, so {held_out} cannot be held out. Lower held_out."
        )


def _call(supplier: Callable[[int], Any], count: int, name: str) -> Samples:
    samples = inputs.read(supplier(count), name)
    if len(samples) != count:
        raise InputError(f"The {name} callable was asked for {count} samples and gave {len(samples)}.")
    return samples


def _fresh_supply(
    supplier: Callable[[int], Any], space: Space, side: int
) -> Callable[[int], tuple[Loader, np.ndarray]]:
    def supply(count: int) -> tuple[Loader, np.ndarray]:
        order = torch.randperm(count, generator=generator())  # A callable may give its samples sorted.
        return space.loader(_call(supplier, count, SIDES[side]), side, False), order.numpy()

    return supply
