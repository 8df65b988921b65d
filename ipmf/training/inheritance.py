"""What a run takes over from the run that it resumes and from its init model, resolved in one place."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from torch import nn

from ipmf.core.time_change import TimeChange
from ipmf.data.conditions import Conditions
from ipmf.data.space import Space
from ipmf.encoders import ENCODERS
from ipmf.encoders.codec import CodecConfig
from ipmf.errors import InputError
from ipmf.model import Model, copy_weights
from ipmf.nn import registry
from ipmf.settings import LENGTHS, OF_CODEC, standardising
from ipmf.solvers import SOLVERS, name_of
from ipmf.solvers.base import Solver
from ipmf.storage import model_file
from ipmf.training.request import Request, given_values


@dataclass(frozen=True)
class Inherited:
    """Whatever is None here is chosen for the data. For a fresh run, that is all but the first three."""

    given: dict[str, Any]
    """The user's settings, with a resumed run's length if they give none."""
    solver: Solver
    own_network: nn.Module | None
    defaults: dict[str, Any]
    """Earlier choices, which take the place of the data's defaults."""
    encoder: str | None
    space: Space | None
    """The space that decides how the data is read."""
    base_space: Space | None
    """The init model's space, if the new one must have the same states."""
    conditions: Conditions | None
    network_config: registry.NetworkConfig | None
    codec_config: CodecConfig | None
    parent: Model | None
    """The model that all weights begin from."""
    codec_parent: Model | None
    """The model that the encoder comes from."""
    time_change: TimeChange | None
    saved: dict[str, Any] | None
    """The description of the run that is resumed."""

    def is_due(self, stage: str) -> bool:
        """Whether the run has yet to finish that stage."""
        return self.saved is None or stage in self.saved["progress"].get("stages", ())


def inherit(request: Request, saved: dict[str, Any] | None) -> Inherited:
    """Resolve what the request takes over from its init model and from the `saved` run."""
    given, parent, before = given_values(request), request.init, saved["model"] if saved else {}
    codec_parent = parent or request.shared.codec_of
    if saved and not given.keys() & LENGTHS:
        given |= {name: value for name, value in before["settings"].items() if name in LENGTHS}
    _check_parents(request, given, codec_parent)
    defaults = _defaults(given, parent, saved)
    solver, name = request.settings.get("solver"), (defaults | given).get("solver", "diffusion")
    if not isinstance(solver, Solver):
        solver = parent.solver if parent and name not in SOLVERS else SOLVERS[name]()
    own_network = request.network
    if parent and parent.network_config is None:  # It has the user's own network, which comes frozen.
        own_network = copy.deepcopy(parent.endpoint(0).network).requires_grad_(True)
    base_space = _base_space(parent, given)
    return Inherited(
        given=given,
        solver=solver,
        own_network=own_network,
        defaults=defaults,
        encoder=_encoder(request, given, before),
        space=base_space or (model_file.space_of(before) if saved else None),
        base_space=base_space,
        conditions=parent.conditions if parent else request.shared.conditions,
        network_config=parent.network_config if parent else before.get("network"),
        codec_config=codec_parent.codec_config if codec_parent else before.get("codec"),
        parent=parent,
        codec_parent=codec_parent,
        time_change=parent.time_change if parent and "epsilon" not in given else request.time_change,
        saved=saved,
    )


def _check_parents(request: Request, given: Mapping[str, Any], codec_parent: Model | None) -> None:
    # An external encoder may be given again. Its checksum is compared when it is opened.
    is_compared = codec_parent and (not codec_parent.external or given.get("encoder") in (*ENCODERS, "none"))
    for name in OF_CODEC if is_compared else ():
        if codec_parent and given.get(name) not in (None, codec_parent.settings.get(name, False)):
            raise InputError("The encoder is the init model's. Leave out encoder, components and refine.")
    if parent := request.init:
        rewired = given.get("precondition") not in (None, parent.settings["precondition"])
        if request.network is not None or given.keys() & {"network", "width", "depth"} or rewired:
            raise InputError(
                "The network is the init model's. Leave out network, width, depth and precondition."
            )


def _defaults(given: Mapping[str, Any], parent: Model | None, saved: dict[str, Any] | None) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    if parent:
        kept = {"epsilon": parent.epsilon, "solver": name_of(parent.solver)}
        kept["precondition"] = parent.settings["precondition"]
        if given.get("solver", kept["solver"]) == kept["solver"]:
            kept |= parent.solver.bound_settings(given.get("steps", parent.steps))
    if saved:
        resumed, before = kept | saved["defaults"], saved["model"]["settings"]
        # With another solver or start the run is refused, and its defaults would only muddle the message.
        if all((resumed | given).get(name) == before[name] for name in ("solver", "start")):
            return resumed
    return kept


def _encoder(request: Request, given: Mapping[str, Any], before: Mapping[str, Any]) -> str | None:
    """Name the encoder. Plain IPMF, tiles and a chosen network work on the states, so they imply none."""
    if "encoder" in given or request.init:
        return given.get("encoder") or cast(Model, request.init).settings["encoder"]
    tiled = given.get("crop") and not given.get("photos")
    if given.get("plain") or tiled or request.network is not None or "network" in given:
        return "none"
    return before["settings"]["encoder"] if before else None


def _base_space(parent: Model | None, given: Mapping[str, Any]) -> Space | None:
    """Return the init model's space, unless it is standardised and the user gives a new white epsilon."""
    if parent is None:
        return None
    is_white = standardising(given) is False and given.get("epsilon", parent.epsilon) != parent.epsilon
    return None if is_white and parent.settings.get("standardise") else parent.space


def misfit(inherited: Inherited, conditioned: bool) -> str | None:
    """Say why the init model's weights are a poor starting point, or return None if they suit."""
    parent, given = inherited.parent, inherited.given
    if parent is None:
        return None
    if parent.solver.turns != inherited.solver.turns:
        return (
            "the online solver has one network and the others two, so init suits only the forward direction"
        )
    if inherited.base_space is None:
        return (
            "the init model is standardised, and the epsilon that is given is white, so its networks know "
            "little. To keep its noise, add standardise=True"
        )
    if parent.on_potentials and (given.get("plain") or given.get("potential") is False or conditioned):
        return "the init model's networks only correct its potentials, so without those they know little"
    return None


def load_weights(model: Model, inherited: Inherited) -> None:
    """Give a new model the weights that it inherits. Those of a resumed run come later, from its folder."""
    if parent := inherited.parent:
        same_states = inherited.base_space is not None
        if same_states and model.settings["potential"]:
            model.blank_potentials(parent.components)
        copy_weights(model, parent, keep_moments=not same_states)
    elif model.codec and inherited.codec_parent and inherited.codec_parent.codec:
        model.codec.load_state_dict(inherited.codec_parent.codec.state_dict())
