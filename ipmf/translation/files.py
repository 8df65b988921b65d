"""A file to a file, or a folder to a folder with the same relative names."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ipmf.data import image_files, inputs, table_files
from ipmf.data.image_space import ImageSpace
from ipmf.data.samples import Album, Table
from ipmf.errors import InputError
from ipmf.translation.images import carry_album
from ipmf.translation.journey import Journey
from ipmf.translation.samples import translate


@dataclass
class Outcome:
    written: int = 0
    faults: list[str] = field(default_factory=list)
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
    if not source.is_dir():
        return _translate_images(journey, space, album, [out], advance)
    outputs = [out / str(key) for key in album.keys]
    taken = {(source / str(key)).resolve() for key in album.keys}
    for path in outputs:
        if path.resolve() in taken:
            raise InputError(
                f"Writing {path} would overwrite an input or another output. Choose a new folder."
            )
        taken.add(path.resolve())
    return _translate_images(journey, space, album, outputs, advance)


def _translate_images(
    journey: Journey,
    space: ImageSpace,
    album: Album,
    outputs: list[Path],
    advance: Callable[[int, int], None],
) -> Outcome:
    outcome, side = Outcome(), 1 - journey.origin

    def note(error: InputError) -> None:
        if len(album) == 1:
            raise error
        outcome.faults.append(str(error))

    for index, original, (state,) in carry_album(journey, space, album, [side], note):
        try:
            image_files.write_picture(outputs[index], space.decode(state, original, side))
            outcome.written += 1
        except InputError as error:
            note(error)
        outcome.notices.update(space.conversions(original, journey.origin))
        advance(index + 1, len(album))
    return outcome
