"""The run folder. `state.safetensors` is the record that resuming trusts; the rest is for reading."""

import errno
import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import tomli_w
from torch import Tensor

from ipmf.data.problem import naming
from ipmf.errors import InputError
from ipmf.model import Model
from ipmf.settings import ADJUSTABLE, LENGTHS, RETIRED
from ipmf.storage import atomic, legacy, model_file, tensor_file

LEASE_SECONDS = 15.0
"""On a file system with no locks, a run that has been silent for so long is taken for dead."""
_STATE_KIND, _STATE, _LOCK, _LEASE = "ipmf run state", "state.safetensors", ".lock", ".lease"
_FREE = {*ADJUSTABLE, *LENGTHS, "tolerance"}  # What may change when a run is resumed.


class RunFolder:
    def __init__(self, path: Path, fingerprints: dict[str, str], defaults: dict[str, Any]) -> None:
        self.path, self.fingerprints, self.defaults = path, fingerprints, defaults

    @property
    def model_path(self) -> Path:
        return self.path / model_file.NAME_IN_RUN

    def read_state(
        self, settings: Mapping[str, Any]
    ) -> tuple[Path, dict[str, Any], dict[str, Tensor]] | None:
        """Read any saved run for `restore`, and refuse it unless it has these `settings` and this data."""
        if not (self.path / _STATE).exists():
            return None
        description, tensors = _read_state(self.path)
        before, after = _identity(description), {**settings, **self.fingerprints}
        retimed = {name for name in LENGTHS if (name in before) != (name in after)}
        free = _FREE - retimed | legacy.incomparable(description["format_version"], before, after)
        check_same(self.path, before, after, free)
        return self.path, description, tensors

    def state_writer(
        self, model: Model, progress: dict[str, Any], state: dict[str, Tensor]
    ) -> Callable[[], None]:
        description = {
            "model": model_file.describe(model),
            "progress": progress,
            "fingerprints": self.fingerprints,
            "defaults": self.defaults,
        }
        tensors = model_file.tensors_of(model, half=False)
        tensors |= tensor_file.under("loop", state)
        return tensor_file.writer(self.path / _STATE, _STATE_KIND, description, tensors)

    def write_settings(self, model: Model) -> None:
        atomic.write(self.path / "settings.toml", tomli_w.dumps(model.settings))

    def write_model(self, model: Model) -> None:
        model_file.save(model, self.model_path)

    def write_iteration(self, model: Model, preview: bytes, best: bool) -> None:
        name = f"{len(model.history) - 1:03d}"
        model_file.save(model, self.path / "iterations" / f"{name}.safetensors")
        if best:
            model_file.save(model, self.path / "best.safetensors")
        atomic.write(self.path / "previews" / f"{name}.png", preview)
        lines = "".join(f"{json.dumps(record)}\n" for record in model.history)
        atomic.write(self.path / "metrics.jsonl", lines)


def restore(
    model: Model, path: Path, description: dict[str, Any], tensors: dict[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Load a saved run's weights and history into `model`, and return the trainer's state."""
    version, components = description["format_version"], description["model"]["potentials"]
    model.blank_potentials(components)
    try:
        model.put_weights(legacy.weights(version, components, tensors))
    except KeyError as error:
        raise InputError(f"{path} holds a run of another network. Choose a new folder.") from error
    model.history = description["model"]["history"]
    model.postprocessors = model_file.postprocessors_of(tensors, model.space)
    model.dial_levels = model_file.levels_of(description["model"], tensors, model)
    return legacy.progress(version, components, description["progress"]), tensor_file.below("loop", tensors)


def check_part(path: Path, description: dict[str, Any], known: Mapping[str, Any]) -> None:
    """Refuse to resume if any of the settings or fingerprints that are `known` so far has changed."""
    before = {name: each for name, each in _identity(description).items() if name in known}
    check_same(path, before, known, _FREE)


def _identity(description: dict[str, Any]) -> dict[str, Any]:
    return description["model"]["settings"] | description["fingerprints"]


def check_same(
    path: Path, before: Mapping[str, Any], after: Mapping[str, Any], free: Collection[str]
) -> None:
    """Refuse to resume with other settings or data, except those named in `free`."""
    changes = [
        f"  {name}: {before.get(name, 'not set')} -> {after.get(name, 'not set')}"
        for name in dict.fromkeys([*before, *after])
        if before.get(name) != after.get(name) and name not in free
    ]
    if changes:
        cure = "Repeat them to resume it, or choose a new folder."
        raise InputError("\n".join([f"{path} holds a run with other settings or data:", *changes, cure]))


def inspect(path: Path, sides: Iterable[object]) -> dict[str, Any] | None:
    """Return the description of the run at `path`, or None if there is none."""
    return _read_state(path)[0] if holds(path, _STATE, sides) else None


def _read_state(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    cure = f"The run cannot resume. {_way_on(path)}"
    description, tensors = tensor_file.read(path / _STATE, _STATE_KIND, cure)
    model = description["model"]
    model["settings"] = legacy.settings(model["settings"])
    if retired := [name for name in RETIRED if name in model["settings"]]:
        way_on = "Train again in a new folder." if "colour_map" in retired else _way_on(path)
        raise InputError(
            f"{path} was trained with {' and '.join(retired)}, which an encoder and a refiner have replaced, "
            f"so it cannot resume. Its models still translate. {way_on}"
        )
    names = naming(model["data"].get("columns"), model_file.conditions_of(model))
    return legacy.run_description(description, names), tensors


def _way_on(path: Path) -> str:
    if (path / model_file.NAME_IN_RUN).is_file():
        return f"To go on from its model, choose a new folder and add --init {path / model_file.NAME_IN_RUN}."
    return "Choose a new or empty folder."


def holds(path: Path, record: str, sides: Iterable[Any]) -> bool:
    """Return whether the folder has the file `record`. Refuse a folder that a new run could harm."""
    for side in sides:
        is_path = isinstance(side, str | os.PathLike)
        if is_path and Path(side).expanduser().resolve() in path.resolve().parents:
            raise InputError(f"{path} lies inside {side}, so its previews would count as data. Move it out.")
    if (path / record).exists():
        return True
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. A run needs a folder.")
    if path.exists() and any(not each.name.startswith(".") for each in path.iterdir()):
        raise InputError(f"{path} holds other files, and no run to resume. {_way_on(path)}")
    return False


@contextmanager
def claim(
    path: Path, fingerprints: dict[str, str], defaults: dict[str, Any], record: str = _STATE
) -> Iterator[RunFolder]:
    """Lock the folder against other runs. It must be empty, or have this kind of run's `record`."""
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = _locked(path)
    except filelock.Timeout as error:
        raise InputError(f"Another run is using {path}. Wait for it, or choose a new folder.") from error
    try:
        holds(path, record, ())  # Another run may have come and gone while this one read its data.
        atomic.sweep(path)
        yield RunFolder(path, fingerprints, defaults)
    finally:
        lock.release()


def _locked(path: Path) -> filelock.BaseFileLock:
    """Take a lock that its holder's death frees: the system's, or else a lease that is renewed as it runs."""
    lock: filelock.BaseFileLock = filelock.FileLock(path / _LOCK, fallback_to_soft=False)
    try:
        lock.acquire(timeout=0)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        lock = filelock.SoftFileLease(path / _LEASE, lease_duration=LEASE_SECONDS)
        lock.acquire(timeout=1.5 * LEASE_SECONDS)
    return lock
