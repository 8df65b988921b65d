"""The run folder. `state.safetensors` is the record that resuming trusts; the rest is for reading."""

import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import tomli_w
from torch import Tensor

from ipmf import correction
from ipmf.errors import InputError
from ipmf.model import Model
from ipmf.settings import ADJUSTABLE, LENGTHS, RETIRED
from ipmf.spaces.naming import naming
from ipmf.storage import atomic, migrations, model_file, tensor_file

_STATE_KIND, _STATE, _LOCK = "ipmf run state", "state.safetensors", ".lock"


class RunFolder:
    def __init__(self, path: Path, fingerprints: dict[str, str], defaults: dict[str, Any]) -> None:
        self.path, self.fingerprints, self.defaults = path, fingerprints, defaults

    @property
    def model_path(self) -> Path:
        return self.path / model_file.NAME_IN_RUN

    def resume(self, model: Model) -> tuple[dict[str, Any], dict[str, Tensor]] | None:
        """Load any saved run's weights and history into `model`, and return the trainer's state."""
        if not (self.path / _STATE).exists():
            return None
        description, tensors = _read_state(self.path)
        before = description["model"]["settings"] | description["fingerprints"]
        after = model.settings | self.fingerprints
        kind = {name for name in LENGTHS if (name in before) != (name in after)}  # Timed or counted.
        version, components = description["format_version"], description["model"]["potentials"]
        free = {*ADJUSTABLE, *LENGTHS, "tolerance"} - kind
        check_same(self.path, before, after, free | migrations.incomparable(version, before, after))
        model.blank_potentials(components)
        try:
            model.put_weights(migrations.weights(version, components, tensors))
        except KeyError as error:
            raise InputError(f"{self.path} holds a run of another network. Choose a new folder.") from error
        model.history = description["model"]["history"]
        model.corrections = correction.from_tensors(tensors, model.space)
        model.rungs = model_file.rungs_of(description["model"], tensors, model)
        return migrations.progress(version, components, description["progress"]), tensor_file.below(
            "loop", tensors
        )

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
        tensors |= {f"loop.{name}": value for name, value in state.items()}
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
        atomic.write(
            self.path / "metrics.jsonl", "".join(f"{json.dumps(record)}\n" for record in model.history)
        )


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
    description, tensors = tensor_file.read(
        path / _STATE, _STATE_KIND, f"The run cannot resume. {_way_on(path)}"
    )
    model = description["model"]
    model["settings"] = migrations.settings(model["settings"])
    if retired := [name for name in RETIRED if name in model["settings"]]:
        way_on = "Train again in a new folder." if "colour_map" in retired else _way_on(path)
        raise InputError(
            f"{path} was trained with {' and '.join(retired)}, which an encoder and a refiner have replaced, "
            f"so it cannot resume. Its models still translate. {way_on}"
        )
    if description["format_version"] < 3:  # Older formats have names in the model, but no fingerprint.
        description["fingerprints"] |= naming(model["data"].get("columns"), model_file.conditions_of(model))
        description["defaults"] |= {"smooth": False, "dial": False}
    description["defaults"] = {
        name: each for name, each in description["defaults"].items() if name not in RETIRED
    }
    return description, tensors


def _way_on(path: Path) -> str:
    if (path / model_file.NAME_IN_RUN).is_file():
        return f"To go on from its model, choose a new folder and add --init {path / model_file.NAME_IN_RUN}."
    return "Choose a new or empty folder."


def holds(path: Path, record: str, sides: Iterable[object]) -> bool:
    """Return whether the folder has the file `record`. Refuse a folder that a new run could harm."""
    for side in sides:
        if (
            isinstance(side, str | os.PathLike)
            and Path(side).expanduser().resolve() in path.resolve().parents
        ):
            raise InputError(f"{path} lies inside {side}, so its previews would count as data. Move it out.")
    if (path / record).exists():
        return True
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. A run needs a folder.")
    if path.exists() and any(not each.name.startswith(".") for each in path.iterdir()):
        raise InputError(f"{path} holds other files, and no run to resume. {_way_on(path)}")
    return False


@contextmanager
def claim(path: Path, fingerprints: dict[str, str], defaults: dict[str, Any]) -> Iterator[RunFolder]:
    """Lock the folder against other runs. The system frees the lock when its holder dies."""
    path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path / _LOCK)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout as error:
        raise InputError(f"Another run is using {path}. Wait for it, or choose a new folder.") from error
    try:
        atomic.sweep(path)
        yield RunFolder(path, fingerprints, defaults)
    finally:
        lock.release()
