"""A file to a file, or a folder to a folder with the same relative names."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ipmf.data import image_files, inputs, table_files
from ipmf.data.samples import Album, Table
from ipmf.errors import InputError
from ipmf.spaces.images import ImageSpace
from ipmf.translation.images import carry_album
from ipmf.translation.journey import Journey
from ipmf.translation.samples import translate


@dataclass
class Outcome:
    written: int = 0
    faults: list[InputError] = field(default_factory=list)
    notices: Counter[str] = field(default_factory=Counter)


def translate_files(
    journey: Journey, source: Path, out: Path, advance: Callable[[int, int], None]
) -> Outcome:
    """`advance` is told how many inputs are done, and of how many."""
    samples, space = inputs.read(source, "the input"), journey.model.space
    source = table_files.split_selector(source)[0]
    if out.exists() and out.is_dir() != source.is_dir():
        kind = "folder" if source.is_dir() else "file"
        raise InputError(f"{source} is a {kind}, so the output must be one too, and {out} is not.")
    if out.resolve().is_relative_to(source.resolve()) or (out.exists() and out.samefile(source)):
        raise InputError(f"{out} is the input, or lies inside it. Choose an output elsewhere.")
    if isinstance(samples, Table):
        write = table_files.format_of(out).write
        write(out, np.asarray(translate(journey, samples)), samples)
        return Outcome(1, notices=Counter(samples.notices))
    album = space.accept(samples, journey.origin)
    assert isinstance(space, ImageSpace) and isinstance(album, Album)
    if source.is_dir():
        return _translate_folder(journey, space, album, source, out, advance)
    side = 1 - journey.origin
    ((_, original, (state,)),) = carry_album(journey, space, album, [side])
    image_files.write_picture(out, space.decode(state, original, journey.origin, side))
    return Outcome(1, notices=Counter(space.conversions(original, journey.origin)))


def _translate_folder(
    journey: Journey,
    space: ImageSpace,
    album: Album,
    source: Path,
    out: Path,
    advance: Callable[[int, int], None],
) -> Outcome:
    taken = {(source / str(key)).resolve() for key in album.keys}

    def reserve(path: Path) -> Path:
        if path.resolve() in taken:
            raise InputError(
                f"Writing {path} would overwrite an input or another output. Choose a new folder."
            )
        taken.add(path.resolve())
        return path

    outputs = [reserve(out / str(key)) for key in album.keys]
    outcome, side = Outcome(), 1 - journey.origin
    for index, original, (state,) in carry_album(journey, space, album, [side], outcome.faults.append):
        path, picture = outputs[index], space.decode(state, original, journey.origin, side)
        outcome.notices.update(space.conversions(original, journey.origin))
        try:
            if not image_files.can_hold(path, picture):
                path = reserve(path.with_name(f"{path.name}.tif"))
                outcome.notices[".tif added to a name whose format cannot hold the result"] += 1
            image_files.write_picture(path, picture)
            outcome.written += 1
        except InputError as error:
            outcome.faults.append(error)
        advance(index + 1, len(album))
    return outcome
