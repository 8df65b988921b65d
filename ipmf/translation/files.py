"""A file to a file, or a folder to a folder with the same relative names."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ipmf.data import inputs
from ipmf.data.images import image_files
from ipmf.data.samples import ImageDataset, Table
from ipmf.data.tables import table_files
from ipmf.errors import InputError
from ipmf.spaces.images import ImageSpace
from ipmf.storage import atomic
from ipmf.translation.images import carry_images
from ipmf.translation.options import SamplingOptions
from ipmf.translation.samples import translate


@dataclass
class Outcome:
    written: int = 0
    faults: list[InputError] = field(default_factory=list)
    notices: Counter[str] = field(default_factory=Counter)


def translate_files(
    sampling: SamplingOptions, source: Path, out: Path, advance: Callable[[int, int], None]
) -> Outcome:
    """`advance` is told how many inputs are done, and of how many."""
    samples, space = inputs.read(source, "the input"), sampling.model.space
    source = table_files.split_selector(source)[0]
    if out.exists() and out.is_dir() != source.is_dir():
        kind = "folder" if source.is_dir() else "file"
        raise InputError(f"{source} is a {kind}, so the output must be one too, and {out} is not.")
    if out.resolve().is_relative_to(source.resolve()) or (out.exists() and out.samefile(source)):
        raise InputError(f"{out} is the input, or lies inside it. Choose an output elsewhere.")
    if isinstance(samples, Table):
        encode = table_files.format_of(out).encode
        atomic.write(out, encode(out, np.asarray(translate(sampling, samples)), samples))
        return Outcome(1, notices=Counter(samples.notices))
    dataset = space.accept(samples, sampling.origin)
    assert isinstance(space, ImageSpace) and isinstance(dataset, ImageDataset)
    if source.is_dir():
        return _translate_folder(sampling, space, dataset, source, out, advance)
    side = 1 - sampling.origin
    ((_, original, (state,)),) = carry_images(sampling, space, dataset, [side])
    atomic.write(out, image_files.encode_picture(out, space.decode(state, original, sampling.origin, side)))
    return Outcome(1, notices=Counter(space.conversions(original, sampling.origin)))


def _translate_folder(
    sampling: SamplingOptions,
    space: ImageSpace,
    dataset: ImageDataset,
    source: Path,
    out: Path,
    advance: Callable[[int, int], None],
) -> Outcome:
    taken = {(source / str(key)).resolve() for key in dataset.keys}

    def reserve(path: Path) -> Path:
        if path.resolve() in taken:
            raise InputError(
                f"Writing {path} would overwrite an input or another output. Choose a new folder."
            )
        taken.add(path.resolve())
        return path

    outputs = [reserve(out / str(key)) for key in dataset.keys]
    outcome, side = Outcome(), 1 - sampling.origin
    for index, original, (state,) in carry_images(sampling, space, dataset, [side], outcome.faults.append):
        path, picture = outputs[index], space.decode(state, original, sampling.origin, side)
        outcome.notices.update(space.conversions(original, sampling.origin))
        try:
            if not image_files.can_hold(path, picture):
                path = reserve(path.with_name(f"{path.name}.tif"))
                outcome.notices[".tif added to a name whose format cannot hold the result"] += 1
            atomic.write(path, image_files.encode_picture(path, picture))
            outcome.written += 1
        except InputError as error:
            outcome.faults.append(error)
        advance(index + 1, len(dataset))
    return outcome
