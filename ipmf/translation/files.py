"""Translates a file to a file, or a folder to a folder with the same relative names."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO, Any

from ipmf import background
from ipmf.data import outputs
from ipmf.data.images import image_files
from ipmf.data.images.picture import Picture
from ipmf.data.samples import Samples
from ipmf.errors import InputError
from ipmf.hardware import batch_multiplier, memory_advice
from ipmf.spaces.descriptions import notices_of
from ipmf.storage.manifest import OutputManifest
from ipmf.translation.options import SamplingOptions
from ipmf.translation.samples import LESS_MEMORY, Tell, collect, translated_batches

_MOST_WRITERS = 4


@dataclass
class Job:
    """Writes translations to `out`, and counts the files written, the faults and the notices."""

    sampling: SamplingOptions
    out: Path
    author: Sequence[str]
    """The model's names, from `author_of`. Only its own results are replaced without `overwrite`."""
    overwrite: bool = False
    time: float | None = None
    """The time on the path to write, or None for the far end."""
    written: int = 0
    faults: list[InputError] = field(default_factory=list)
    notices: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.time = None if self.time == 1 - self.sampling.origin else self.time

    def check_apart_from(self, source: Path) -> None:
        for out in {
            self.out,
            *outputs.numbered(self.out.resolve(), None if source.is_dir() else self.sampling.draws),
        }:
            if out.resolve().is_relative_to(source.resolve()) or (out.exists() and out.samefile(source)):
                raise InputError(f"{out} is the input, or lies inside it. Choose an output elsewhere.")

    def write(self, make: Callable[[], bytes | IO[bytes]]) -> None:
        """Write one file, calling `make` for its content only once `out` is known to be free."""
        manifest = self._manifest([self.out], folder=False)
        manifest.write(self.out, make())
        self.written += 1

    @memory_advice(LESS_MEMORY)
    def to_file(self, samples: Samples) -> None:
        sampling = self.sampling.of(samples)
        accepted = sampling.model.space.accept(
            sampling.labelling(outputs.for_files(samples)), sampling.origin
        )
        self.notices.update(sampling.notices)
        self.write_results(
            samples,
            accepted,
            lambda tell: [ends for (ends,) in collect(sampling, accepted, [self.time], tell)],
        )

    def write_results(
        self, samples: Samples, accepted: Samples, make: Callable[[Tell], list[list[Any]]]
    ) -> None:
        """Write the results, calling `make` for each draw's parts once the paths are known to be free."""
        draws, notices = self.sampling.draws, [*accepted.notices]
        paths = outputs.planned(self.out, samples, draws)
        manifest = self._manifest(paths, folder=False)
        files = outputs.encoded(paths, samples, accepted, make(notices.extend), draws is not None)
        for path, (content, lost) in zip(paths, files, strict=True):
            manifest.write(path, content)
            notices += lost
        self.written += len(paths)
        self.notices.update(dict.fromkeys(notices, 1))

    @memory_advice(LESS_MEMORY)
    def to_folder(self, samples: Samples, source: Path | None, advance: Callable[[int, int], None]) -> None:
        """Translate pictures into the folder `out`, reporting progress as `advance(done, total)`."""
        sampling, names = self.sampling.of(samples), [str(key) for key in samples.keys]
        self.notices.update(sampling.notices)
        accepted = sampling.model.space.accept(outputs.for_files(samples), sampling.origin)
        taken = {(source / name).resolve() for name in names} if source else set()

        def reserve(path: Path) -> Path:
            if path.resolve() in taken:
                raise InputError(
                    f"Writing {path} would overwrite an input or another output. Choose a new folder."
                )
            taken.add(path.resolve())
            return path

        paths = [[*map(reserve, outputs.numbered(self.out / name, sampling.draws))] for name in names]
        manifest = self._manifest([path for each in paths for path in each], folder=True)

        def save(path: Path, picture: Picture) -> list[str] | InputError:
            """Write one picture, and return its notices, or the error that prevented it."""
            notices = []
            try:
                if not image_files.can_hold(path, picture):
                    manifest.check([path := reserve(path.with_name(f"{path.name}.tif"))])
                    notices.append(".tif added to a name whose format cannot hold the result")
                manifest.write(path, image_files.encode_picture(path, picture))
            except InputError as error:
                return error
            return [*notices, *image_files.losses(path, picture)]

        def results() -> Iterator[list[tuple[int, Path, Picture]]]:
            for batch, draw, (pictures,) in translated_batches(
                sampling, accepted, [self.time], self.faults.append
            ):
                self.notices.update(() if draw else notices_of(sampling.model.space, batch))
                yield [
                    (i, paths[i][draw], picture) for i, picture in zip(batch.indices, pictures, strict=True)
                ]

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

    def _manifest(self, paths: list[Path], folder: bool) -> OutputManifest:
        if self.out.exists() and self.out.is_dir() != folder:
            kind = "folder" if folder else "file"
            raise InputError(f"The output must be a {kind}, and {self.out} is not.")
        manifest = OutputManifest(self.out, self.author, self.overwrite)
        manifest.check(paths)
        return manifest
