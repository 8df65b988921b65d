"""A file to a file, or a folder to a folder with the same relative names."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ipmf.data import inputs
from ipmf.data.images import image_files
from ipmf.data.outputs import file_encoder
from ipmf.data.samples import Samples
from ipmf.data.tables import table_files
from ipmf.errors import InputError
from ipmf.storage import atomic
from ipmf.translation.options import SamplingOptions
from ipmf.translation.samples import translated_batches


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
    accepted = space.accept(samples, sampling.origin)
    if source.is_dir():
        return _translate_folder(sampling, accepted, source, out, advance)
    notices = [*samples.notices]

    def results() -> Iterator[Any]:
        for batch, parts in translated_batches(sampling, accepted):
            notices.extend(batch.notices)
            yield from parts

    atomic.write(out, file_encoder(out, samples, accepted)(results()))
    return Outcome(1, notices=Counter(dict.fromkeys(notices, 1)))


def _translate_folder(
    sampling: SamplingOptions, samples: Samples, source: Path, out: Path, advance: Callable[[int, int], None]
) -> Outcome:
    names = [str(key) for key in samples.keys]
    taken = {(source / name).resolve() for name in names}

    def reserve(path: Path) -> Path:
        if path.resolve() in taken:
            raise InputError(
                f"Writing {path} would overwrite an input or another output. Choose a new folder."
            )
        taken.add(path.resolve())
        return path

    outputs, outcome = [reserve(out / name) for name in names], Outcome()
    for batch, pictures in translated_batches(sampling, samples, outcome.faults.append):
        outcome.notices.update(batch.notices)
        for index, picture in zip(batch.indices, pictures, strict=True):
            path = outputs[index]
            try:
                if not image_files.can_hold(path, picture):
                    path = reserve(path.with_name(f"{path.name}.tif"))
                    outcome.notices[".tif added to a name whose format cannot hold the result"] += 1
                atomic.write(path, image_files.encode_picture(path, picture))
                outcome.written += 1
            except InputError as error:
                outcome.faults.append(error)
            advance(index + 1, len(samples))
    return outcome
