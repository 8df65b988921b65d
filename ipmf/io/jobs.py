"""Translates a file to a file, or a folder to a folder with the same relative names."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
from einops import rearrange

from ipmf import background
from ipmf.data.samples import Samples, Table
from ipmf.data.sparse import as_values
from ipmf.errors import InputError
from ipmf.hardware import batch_multiplier, memory_advice
from ipmf.images.dataset import ImageDataset
from ipmf.images.files import formats as image_files
from ipmf.images.files.picture import Picture
from ipmf.io.manifest import OutputManifest
from ipmf.model import Model
from ipmf.sampling.options import SamplingOptions
from ipmf.sampling.samples import LESS_MEMORY, Notify, collect, translated_batches
from ipmf.tables.files import formats as table_files

_MOST_WRITERS = 4


def for_files(samples: Samples) -> Samples:
    """Make `samples` give results that a writer takes: pictures, or a table with the layout of its input."""
    if isinstance(samples, ImageDataset):
        return replace(samples, to_files=True)
    table = cast(Table, samples)
    return replace(table, restore=lambda result: replace(table, values=as_values(result)))


def is_folder_for(path: Path, samples: Samples) -> bool:
    """Whether `path` is an output folder: `samples` are pictures, and its suffix names no file format."""
    is_file = image_files.is_image(path) or path.suffix.lower() in table_files.FORMATS
    return isinstance(samples, ImageDataset) and not is_file


def numbered(path: Path, draws: int | None) -> list[Path]:
    """Return a numbered path for each draw, or just `path` if `draws` is None."""
    if draws is None:
        return [path]
    return [path.with_stem(f"{path.stem}-{draw:0{len(str(draws - 1))}d}") for draw in range(draws)]


def earlier_draws(paths: Iterable[Path]) -> list[Path]:
    """Find the files that are named as `numbered` names the draws of any of `paths`."""
    wanted = set(paths)
    files = (file for folder in {path.parent for path in wanted} for file in folder.glob("*-[0-9]*"))
    return [file for file in files if file.with_name(re.sub(r"-\d+(\.\w+)$", r"\1", file.name)) in wanted]


def planned(path: Path, like: Samples, draws: int | None) -> list[Path]:
    """Check that `path` names a format that suits the results, and return the files to write."""
    if not isinstance(like, ImageDataset) or (like.from_array and path.suffix.lower() in (".npy", ".npz")):
        table_files.format_of(path)
        return [path]
    if path.suffix.lower() not in image_files.FORMATS:
        raise InputError(f"{path} names no image format. End it in one of {', '.join(image_files.FORMATS)}.")
    return numbered(path, draws)


def encoded(
    paths: Sequence[Path], like: Samples, accepted: Samples, results: Sequence[list[Any]], drawn: bool
) -> Iterator[tuple[bytes | IO[bytes], list[str]]]:
    """Yield the content and notices of each planned file. `results` has each draw's parts for `accepted`."""
    if paths[0].suffix.lower() in image_files.FORMATS:
        for path, pictures in zip(paths, results, strict=True):
            picture = pictures[0] if len(pictures) == 1 else _sheet(pictures)
            yield image_files.encode_picture(path, picture), image_files.losses(path, picture)
    else:
        tables = [accepted.assemble(parts) for parts in results]
        if not isinstance(like, Table):
            tables = [Table(like.name, np.asarray(each)) for each in tables]
        content = table_files.format_of(paths[0]).encode(paths[0], tables, drawn)
        yield content, table_files.losses(paths[0], tables[0])


def _sheet(pictures: Sequence[Picture]) -> Picture:
    """Tile pictures of one size into a roughly square sheet."""
    columns, tiles = math.ceil(math.sqrt(len(pictures))), [picture.pixels for picture in pictures]
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % columns)
    return Picture(rearrange(tiles, "(r k) h w c -> (r h) (k w) c", k=columns))


@dataclass
class Job:
    """Writes translations to `out`, and counts the files written, the faults and the notices."""

    sampling: SamplingOptions
    out: Path
    models: Sequence[Model]
    """The whole model, or those of a series. Only its own results are replaced without `overwrite`."""
    overwrite: bool = False
    time: float | None = None
    """The time on the path to write, or None for the far end."""
    written: int = 0
    faults: list[InputError] = field(default_factory=list)
    notices: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.time = None if self.time == 1 - self.sampling.origin else self.time

    def check_apart_from(self, source: Path) -> None:
        draws, number = self.sampling.draws or 0, source.resolve().stem.rpartition("-")[2]
        is_drawn = number.isdecimal() and int(number) < draws and len(number) == len(str(draws - 1))
        whole = self.out.resolve()
        for out in {self.out, *([whole.with_stem(f"{whole.stem}-{number}")] if is_drawn else [])}:
            if out.resolve().is_relative_to(source.resolve()) or (out.exists() and out.samefile(source)):
                raise InputError(f"{out} is the input, or lies inside it. Choose an output elsewhere.")

    def write(self, make: Callable[[], bytes | IO[bytes]]) -> None:
        """Write one file, calling `make` for its content only once `out` is known to be free."""
        manifest = self._manifest([self.out], folder=False)
        manifest.write(self.out, make())
        self.written += 1

    @memory_advice(LESS_MEMORY)
    def to_file(self, samples: Samples) -> None:
        sampling = (self.sampling.for_results() if self.time is None else self.sampling).of(samples)
        accepted = sampling.model.space.accept(sampling.labelling(for_files(samples)), sampling.origin)
        sampling.check_room(accepted)
        self.notices.update(sampling.notices)
        self.write_results(
            samples,
            accepted,
            lambda tell: [ends for (ends,) in collect(sampling, accepted, [self.time], tell)],
        )

    def write_results(
        self, samples: Samples, accepted: Samples, make: Callable[[Notify], list[list[Any]]]
    ) -> None:
        """Write the results, calling `make` for each draw's parts once the paths are known to be free."""
        draws, notices = self.sampling.draws, [*accepted.notices]
        paths = planned(self.out, samples, draws)
        manifest = self._manifest(paths, folder=False)
        stale = self._stale(manifest, [self.out], paths)
        files = encoded(paths, samples, accepted, make(notices.extend), draws is not None)
        for path, (content, lost) in zip(paths, files, strict=True):
            manifest.write(path, content, is_draw=path != self.out)
            notices += lost
        self.written += len(paths)
        self._remove(stale)
        self.notices.update(dict.fromkeys(notices, 1))

    @memory_advice(LESS_MEMORY)
    def to_folder(self, samples: Samples, source: Path | None, advance: Callable[[int, int], None]) -> None:
        """Translate pictures into the folder `out`, reporting progress as `advance(done, total)`."""
        sampling, names = self.sampling.of(samples), [str(key) for key in samples.keys]
        sampling.check_room(samples, held=False)
        self.notices.update(sampling.notices)
        accepted = sampling.model.space.accept(for_files(samples), sampling.origin)
        taken = {(source / name).resolve() for name in names} if source else set()

        def reserve(path: Path) -> Path:
            if path.resolve() in taken:
                raise InputError(
                    f"Writing {path} would overwrite an input or another output. Choose a new folder."
                )
            taken.add(path.resolve())
            return path

        paths = [[*map(reserve, numbered(self.out / name, sampling.draws))] for name in names]
        manifest = self._manifest([path for each in paths for path in each], folder=True)
        stale = self._stale(manifest, [self.out / name for name in names], taken)

        def save(path: Path, picture: Picture) -> list[str] | InputError:
            """Write one picture, and return its notices, or the error that prevented it."""
            notices = []
            try:
                if not image_files.can_hold(path, picture):
                    manifest.check([path := reserve(path.with_name(f"{path.name}.tif"))])
                    notices.append(".tif added to a name whose format cannot hold the result")
                manifest.write(path, image_files.encode_picture(path, picture), bool(sampling.draws))
            except InputError as error:
                return error
            return [*notices, *image_files.losses(path, picture)]

        def results() -> Iterator[list[tuple[int, Path, Picture]]]:
            batches = translated_batches(sampling, accepted, [self.time], self.faults.append)
            for batch, draw, (pictures,) in batches:
                self.notices.update(() if draw else sampling.model.space.notices(batch))
                yield [(i, paths[i][draw], each) for i, each in zip(batch.indices, pictures, strict=True)]

        writers = min(_MOST_WRITERS, batch_multiplier(sampling.model.device))
        saved = background.mapped(
            lambda batch: [(i, save(path, picture)) for i, path, picture in batch], results(), writers
        )
        for index, outcome in chain.from_iterable(saved):
            if isinstance(outcome, InputError):
                self.faults.append(outcome)
            else:
                self.notices.update(outcome)
                self.written += 1
            advance(index + 1, len(samples))
        self._remove(() if self.faults else stale)

    def _stale(self, manifest: OutputManifest, outputs: list[Path], kept: Iterable[Path]) -> list[Path]:
        """Find another model's draws of these `outputs`, which would pass for more of this one's."""
        spared = {path.resolve() for path in kept}
        found = manifest.draws_of_others(
            each for each in earlier_draws(outputs) if each.resolve() not in spared
        )
        manifest.check(found)
        return found

    def _remove(self, stale: Iterable[Path]) -> None:
        for path in stale:
            path.unlink(missing_ok=True)
            self.notices.update(["another model's draw of the same output was removed"])

    def _manifest(self, paths: list[Path], folder: bool) -> OutputManifest:
        if self.out.exists() and self.out.is_dir() != folder:
            kind = "folder" if folder else "file"
            raise InputError(f"The output must be a {kind}, and {self.out} is not.")
        manifest = OutputManifest(self.out, self.models, self.overwrite)
        manifest.check(paths)
        return manifest
