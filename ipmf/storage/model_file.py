"""The model file: one safetensors file that needs no flags, no data and no pickle to load."""

import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ipmf import dial
from ipmf.core.simulation import SAMPLERS
from ipmf.core.time_change import TimeChange
from ipmf.data.conditions import Conditions
from ipmf.data.space import SPACES, Space
from ipmf.encoders import codec
from ipmf.encoders.external import LOCAL
from ipmf.errors import InputError, TrainingError, check_choice, check_integer, check_positive
from ipmf.hardware import choose_device, memory_advice, module_to_device, own_modes
from ipmf.model import DIRECTIONS, Model, network_weights
from ipmf.nn.endpoint import BareEndpoint, Endpoint, Moments
from ipmf.settings import MAX_DEPTH
from ipmf.solvers import SOLVERS, Solver, name_of
from ipmf.storage import legacy, tensor_file
from ipmf.storage.legacy import ColourEndpoint, WeightDial
from ipmf.version import __version__

KIND = "ipmf model"
NAME_IN_RUN = "model.safetensors"
MAX_WEIGHTS = 4_000_000_000
MAX_LEVELS = 10
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")

OwnNetwork = nn.Module | Sequence[nn.Module] | None
"""A module with the architecture of the user's network, or one such module for each direction."""


def describe(model: Model) -> dict[str, Any]:
    return {
        "written_by": __version__,
        "data": model.space.as_dict(),
        "conditions": dataclasses.asdict(model.conditions) if model.conditions else None,
        "weighted": model.weighted,
        "epsilon": model.epsilon,
        "reference": dataclasses.asdict(model.time_change) if model.time_change else None,
        "solver": name_of(model.solver),
        "network": model.network_config,
        "bare": model.is_bare,
        "codec": model.codec_config,
        "weights": model.weight_count,
        "potentials": model.components,
        "steps": model.steps,
        "sampler": model.sampler,
        "dial": model.legacy_dial.stops if isinstance(model.legacy_dial, WeightDial) else None,
        "rungs": [*map(describe_for_others, model.dial_levels)],
        "iterations": max(0, len(model.history) - 1),
        "kept_iteration": model.kept_iteration,
        "untrained": model.untrained,
        "settings": model.settings,
        "history": model.history,
    }


def describe_for_others(model: Model) -> dict[str, Any]:
    """Describe a model without the local paths in its settings, since its file may be shared."""
    local = [name for name in ("critic_features", "prior") if _is_local(model.settings.get(name))]
    named = dict.fromkeys(local, LOCAL) | ({"encoder": model.external.identity[0]} if model.external else {})
    return describe(model) | {"settings": model.settings | named}


def checksum(model: Model) -> str:
    """Hash all that decides a model's outputs. The record of its training is left out."""
    description = describe(model)
    deciding = [
        "data",
        "conditions",
        "epsilon",
        "reference",
        "solver",
        "network",
        "codec",
        "steps",
        "sampler",
        "dial",
    ]
    tensors = {name: each.cpu().contiguous() for name, each in tensors_of(model, half=False).items()}
    return tensor_file.checksum(json.dumps([description[name] for name in deciding]), tensors)


def _is_local(name: str | None) -> bool:
    """Whether a setting names weights by a path, and not by a hub id."""
    return name not in (None, "pixels") and (not _HUB_ID.fullmatch(str(name)) or Path(str(name)).exists())


def save(model: Model, path: Path, half: bool = False) -> None:
    write(path, describe_for_others(model), tensors_of(model, half))


def write(path: Path, description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / NAME_IN_RUN}.")
    tensor_file.write(path, KIND, description, tensors)


def tensors_of(model: Model, half: bool) -> dict[str, Tensor]:
    weights = model.weights()
    around = model.codec.named_parameters() if model.codec else ()
    for name, weight in (network_weights(weights) | dict(around)).items() if half else ():
        weights[name] = weight.half()
        if not weights[name].isfinite().all():
            raise InputError(f"The weight {name} is too large for 16 bits. Save it without half.")
    if isinstance(model.legacy_dial, WeightDial):
        weights |= tensor_file.under("dial", model.legacy_dial.tensors)
    for index, level in enumerate(model.dial_levels):
        weights |= tensor_file.under(f"rungs.{index}", tensors_of(level, half))
    return weights | nn.ModuleList(model.postprocessors).state_dict(prefix="correction.")


@own_modes()
def read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Read the description and the weights from a model file or a run folder."""
    if path.is_dir():
        if not (path / NAME_IN_RUN).is_file():
            raise InputError(
                f"{path} holds no {NAME_IN_RUN}. Give a model file, or a run past its first fit."
            )
        path /= NAME_IN_RUN
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a model file or a run folder.")
    description, tensors = tensor_file.read(path, KIND)
    with blaming(path):
        for each in description.get("gaps") or [description]:
            space_of(each)
    return description, tensors


def is_whole(path: Path) -> bool:
    """Whether a model file is there, and undamaged."""
    try:
        read(path)
    except InputError:
        return False
    return True


def is_series(description: dict[str, Any]) -> bool:
    return "gaps" in description


def gaps_of(description: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the description of each interval's bridge. A series stores them as "gaps"."""
    return [each | {"format_version": description["format_version"]} for each in description["gaps"]]


def space_of(description: dict[str, Any]) -> Space:
    fields: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in description["data"].items()
    }
    return SPACES[fields.pop("kind")](**fields)


def conditions_of(description: dict[str, Any]) -> Conditions | None:
    return Conditions(**description["conditions"]) if description.get("conditions") else None


def untrained_of(description: dict[str, Any]) -> list[str]:
    """List the untrained directions. Format 1 omits them, so there an empty history means both."""
    return description.get("untrained", [] if description["history"] else [*DIRECTIONS])


def load(path: Path, device: str) -> Model:
    description, tensors = read(path)
    with blaming(path):
        if is_series(description):
            raise InputError(
                "it is a series, and this needs a bridge between two ends. A series' run has those in gaps/."
            )
        return restore(description, tensors, device)


@own_modes()
@memory_advice("Free some, or open the model on another device.")
def restore(
    description: dict[str, Any],
    tensors: dict[str, Tensor],
    device: str,
    network: OwnNetwork = None,
    solver: Solver | None = None,
) -> Model:
    if (description["network"] is None) != (network is not None):
        raise InputError(
            "it was trained with a network of your own, which a model file cannot hold. In Python, "
            "pass one like it: ipmf.load(path, network=...)."
            if network is None
            else "it describes its own network. Leave out network=."
        )
    if solver is None:
        if description["solver"] not in SOLVERS:
            raise InputError(f"it needs the solver {description['solver']!r}: ipmf.load(path, solver=...).")
        solver = SOLVERS[description["solver"]]()
    check_positive("epsilon", description["epsilon"])
    check_integer("steps", description["steps"], 1)
    check_choice("sampler", description["sampler"], SAMPLERS)
    kept = {key: description[key] for key in ("epsilon", "steps", "sampler", "settings", "history")}
    model = Model(space_of(description), solver=solver, network_config=description["network"], **kept)
    model.settings = legacy.settings(model.settings)
    model.codec_config = description.get("codec")
    model.time_change = TimeChange(**description["reference"]) if description.get("reference") else None
    model.kept_iteration = description.get("kept_iteration")
    model.conditions = conditions_of(description)
    model.weighted = bool(description.get("weighted"))
    model.untrained = untrained_of(description)
    tensors = legacy.weights(description["format_version"], description["potentials"], tensors)
    if description.get("dial"):
        model.legacy_dial = WeightDial(tensor_file.below("dial", tensors), description["dial"])
    model.postprocessors = postprocessors_of(tensors, model.space)
    own = [network] if isinstance(network, nn.Module) else list(network or ())
    kind: type[Endpoint] = BareEndpoint if description.get("bare") else Endpoint
    if model.settings.get("colour_map"):
        kind = ColourEndpoint
    _check_request(model, own, kind, description["potentials"], tensors)
    with torch.random.fork_rng(devices=[]):  # Initial weights are drawn only to be replaced.
        model.build([Moments.blank(model.latent_space.shape)] * 2, own, kind)
    model.blank_potentials(description["potentials"])
    model.put_weights(tensors)
    module_to_device(model.parts, choose_device(device)).requires_grad_(False)
    model.dial_levels = levels_of(description, tensors, model)
    return model


def postprocessors_of(tensors: dict[str, Tensor], space: Space) -> list[nn.Module]:
    stored = [tensor_file.below(f"correction.{index}", tensors) for index in range(2 + 2 * dial.LEVELS)]
    return space.postprocessors(stored if any(stored[2:]) else stored[:2]) if any(stored) else []


def levels_of(description: dict[str, Any], tensors: dict[str, Tensor], model: Model) -> list[Model]:
    """Restore the dial's epsilon levels, stored as "rungs". They have `model`'s solver and architecture."""
    levels = description.get("rungs", [])
    if len(levels) not in (0, dial.LEVELS):
        raise InputError("its similarity dial does not fit the network.")
    found = [
        restore(
            level | {"format_version": tensor_file.FORMAT_VERSION, "rungs": []},
            tensor_file.below(f"rungs.{index}", tensors),
            str(model.device),
            None if model.network_config else model.endpoint(0).network,
            model.solver,
        )
        for index, level in enumerate(levels)
    ]
    if any(level.space.shape != model.latent_space.shape for level in found):
        raise InputError("its similarity dial does not fit the network.")
    return found


def _check_request(
    model: Model,
    own: list[nn.Module],
    kind: type[Endpoint],
    components: list[int],
    tensors: dict[str, Tensor],
) -> None:
    """Refuse a description that asks for more than the file holds, before anything is allocated."""
    network_config = model.network_config or {}
    refiner = (model.codec_config or {}).get("refiner") or {}
    levels = max(len(each.get("widths", ())) for each in (network_config, refiner))
    if model.codec_config:
        codec.check(model.codec_config, model.space.shape, max(each.numel() for each in tensors.values()))
    if network_config.get("depth", 0) > MAX_DEPTH or levels > MAX_LEVELS:
        raise InputError(f"its network is past the limit of depth {MAX_DEPTH} and {MAX_LEVELS} levels.")
    sketch = dataclasses.replace(model, directions=nn.ModuleList())
    with torch.device("meta"):
        sketch.build([Moments.blank(model.latent_space.shape)] * 2, own, kind)
        sketch.blank_potentials(components)
    if sketch.weight_count > MAX_WEIGHTS:
        raise InputError(f"it asks for {sketch.weight_count:,} weights, past the limit of {MAX_WEIGHTS:,}.")
    wanted = {name: (each.shape, each.is_floating_point()) for name, each in sketch.weights().items()}
    others = ("dial.",) * bool(model.legacy_dial) + ("correction.", "rungs.")
    found = {
        name: (each.shape, each.is_floating_point())
        for name, each in tensors.items()
        if not name.startswith(others)
    }
    if isinstance(model.legacy_dial, WeightDial):
        model.legacy_dial.check(sketch.weights())
    for name, _ in sorted(wanted.items() ^ found.items())[:1]:
        raise InputError(f"its weights do not fit the network, beginning with {name}.")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError("its weights are not all finite.")


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except TrainingError:
        raise
    except InputError as error:
        raise InputError(f"Cannot load {path}: {error}") from error
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, RuntimeError) as error:
        raise InputError(
            f"Cannot load {path}: its description is damaged ({error!r}). Copy it again."
        ) from error
