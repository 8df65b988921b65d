"""Turns a request into an untrained model, refusing whatever would fail later."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ipmf.codec import CodecConfig
from ipmf.encoders import External
from ipmf.encoders.pretrained import Pretrained, open_autoencoder
from ipmf.errors import InputError
from ipmf.evaluation.previews import preview
from ipmf.hardware import has_fast_bfloat16, placed
from ipmf.model import Model
from ipmf.nn import registry
from ipmf.nn.endpoint import Moments
from ipmf.refiner.features import FrozenFeatures, load_features
from ipmf.settings import LENGTHS, OF_CODEC, Settings
from ipmf.solvers import SOLVERS, Solver, name_of
from ipmf.spaces.base import Space
from ipmf.spaces.pairs import read_pairs
from ipmf.spaces.problem import Problem
from ipmf.starts import STARTS, Start
from ipmf.starts.colour import colour, colour_of_a_label
from ipmf.starts.custom import CustomStart
from ipmf.starts.stored import StoredPairs
from ipmf.training import potentials, scales, warm_start
from ipmf.training.defaults import RunContext, resolve
from ipmf.training.pairs import match_notices
from ipmf.training.recipes import recipe_for
from ipmf.training.request import Request, given_values
from ipmf.training.runtime.distributed import Distributed
from ipmf.training.runtime.seeding import reseed
from ipmf.training.trial import blaming_network, try_named, try_own

_MOMENT_VALUES, _MOMENT_ROWS = 2**23, 16384


@dataclass(frozen=True)
class Prepared:
    problem: Problem
    settings: Settings
    model: Model
    starts: list[Start]
    """The start of each direction. Empty for SDEdit, until its pairs are made."""
    defaults: dict[str, Any]
    """The settings that the user left to us."""
    features: FrozenFeatures | None = None
    """The features that the refiner is judged in, if it is to be trained."""
    stages: tuple[str, ...] = ()
    """The stages that are trained before the bridge."""
    inherits: bool = False
    """Whether the model's weights begin as an init model's."""
    implied: dict[str, Any] = field(default_factory=dict)
    """The defaults that the user's choices have changed."""

    @property
    def starts_from_pictures(self) -> bool:
        """Whether the start pairs pictures, where the bridge moves their coordinates."""
        start, prior = self.settings.start, self.settings.prior
        return bool(self.model.codec and (prior or start not in (*STARTS, "potential", "sdedit")))


def prepare(
    request: Request, problem: Problem, distributed: Distributed, earlier: dict[str, Any] | None
) -> Prepared:
    """Resolve the settings, and build the model and its starts. `earlier` describes a run to be resumed."""
    values, init, space = (
        given_values(request) | {"device": str(distributed.device)},
        request.init,
        problem.space,
    )
    if earlier and not values.keys() & LENGTHS:
        values |= {name: value for name, value in earlier["model"]["settings"].items() if name in LENGTHS}
    if values.get("precision", "auto") == "auto":
        values["precision"] = "bfloat16" if has_fast_bfloat16(distributed.device) else "float32"
    kept = _standing_choices(values, init, earlier)
    solver = request.settings.get("solver")
    if not isinstance(solver, Solver):
        name = (kept | values).get("solver", "diffusion")
        solver = init.solver if init and name not in SOLVERS else SOLVERS[name]()

    reseed(values.get("seed", 0), "model")
    count = min(_MOMENT_ROWS, max(16, _MOMENT_VALUES // math.prod(space.shape)))
    real = [marginal.draw_up_to(count) for marginal in problem.marginals]
    misfit = _misfit(init, solver, problem, values) if init else None
    pretrained = init is not None and misfit is None
    opened = _opened(request, problem, earlier)
    if opened and opened.checksum:
        problem = replace(
            problem, fingerprints=problem.fingerprints | {"encoder's checksum": opened.checksum}
        )
    config = distributed.on_rank_zero(
        lambda: _codec_config(request, problem, kept | values, real, earlier, opened)
    )
    context = RunContext(
        space,
        real,
        config,
        solver,
        own_network=request.network is not None,
        conditioned=problem.conditions is not None,
        pretrained=pretrained,
        inherits_potential=bool(init.on_potentials) if init else None,
    )
    moved, (settings, implied) = (
        context.moved,
        distributed.on_rank_zero(lambda: resolve(kept | values, context)),
    )
    condition_size = problem.conditions.size if problem.conditions else 0
    doubts = [] if config else scales.swamped(space, real, settings.epsilon)
    doubts += match_notices(settings, moved, condition_size)
    problem = replace(problem, notices=problem.notices + doubts)
    stages = (
        ("encoder", "refiner")[: 1 + bool(settings.refine)]
        if config and not (request.codec_of or opened)
        else ()
    )
    due = earlier["progress"].get("stages", ()) if earlier else stages
    features = _features(settings, distributed) if "refiner" in stages and "refiner" in due else None
    chosen = {name: value for name, value in settings.as_dict().items() if name not in (*values, "minutes")}

    latent_size = registry.latent_size(moved.shape, moved.on_grid) * solver.takes_latent
    tried = torch.zeros(2, *moved.shape) if config else real[0][:2]
    network_config = _network_config(request, problem, moved, settings, earlier)
    if network_config and (settings.network or settings.depth):
        try_named(network_config, tried, latent_size, condition_size)
    model = Model(
        space,
        settings.epsilon,
        solver,
        network_config,
        settings.steps,
        settings.sampler,
        settings.as_dict(),
        conditions=problem.conditions,
        weighted=request.weights is not None or request.estimate_masses is not None,
        codec_config=config,
    )
    network = request.network
    if init and network_config is None:  # The init model has the user's own network, which comes frozen.
        network = copy.deepcopy(init.endpoint(0).network).requires_grad_(True)
    if network_config is None:
        try_own(network, tried, latent_size, condition_size)
        if settings.start == "sdedit" and not settings.prior:  # The prior is a copy, with no latent.
            try_own(network, tried, 0)
    model.build(
        [Moments.blank(moved.shape) if config else Moments.of(samples) for samples in real],
        [network] if network is not None else [],
    )
    placed(model.parts, distributed.device)
    if model.external:
        model.external.opened(opened)
    if model.codec and request.codec_of and request.codec_of.codec:
        model.codec.load_state_dict(request.codec_of.codec.state_dict())
    if init:
        problem = _with_parent(problem, model, init, misfit)
    starts, problem = _starts(request, problem, settings, model)
    return Prepared(
        problem, settings, model, starts, kept | chosen, features, stages, init is not None, implied
    )


def _opened(request: Request, problem: Problem, earlier: dict[str, Any] | None) -> Pretrained | None:
    """Open the run's autoencoder, if it was trained elsewhere."""
    if problem.encoder != External.name:
        return None
    given, parent = request.settings.get("encoder"), request.init or request.codec_of
    if parent and parent.external:
        return parent.external.opened(None if given is None or request.codec_of else open_autoencoder(given))
    if given is None:
        assert earlier is not None
        raise InputError(
            f"This run has the encoder {earlier['model']['settings']['encoder']}. Give it again."
        )
    return open_autoencoder(given)


def _codec_config(
    request: Request,
    problem: Problem,
    given: Mapping[str, Any],
    real: list[Tensor],
    earlier: dict[str, Any] | None,
    opened: Pretrained | None,
) -> CodecConfig | None:
    if opened and (given.get("refine") or request.settings.get("components")):
        raise InputError("An encoder that was trained elsewhere takes neither components nor refine.")
    if init := request.init or request.codec_of:
        compared = () if init.external and opened else OF_CODEC
        if any(given.get(name) not in (None, init.settings.get(name, False)) for name in compared):
            raise InputError("The encoder is the init model's. Leave out encoder, components and refine.")
        return init.codec_config
    if problem.encoder == "none":
        return None
    before = (
        earlier["model"]
        if earlier and problem.fingerprints.items() <= earlier["fingerprints"].items()
        else {}
    )
    if before.get("codec") and before["codec"]["encoder"]["name"] == problem.encoder:
        return before["codec"]  # Another device would size it otherwise.
    if opened:
        ends, device = real[problem.space.from_noise :], torch.device(given["device"])
        return {"encoder": External.configured(opened, problem.space, ends, device), "refiner": None}
    return scales.codec_config(problem.encoder, given, problem.space, real)


def _features(settings: Settings, distributed: Distributed) -> FrozenFeatures:
    """Load the refiner's frozen features. If any rank cannot load them, every rank raises."""
    assert settings.critic_features is not None
    features, fault = None, "Another process cannot get the refiner's pretrained features."
    try:
        features = load_features(settings.critic_features)
    except InputError as error:
        fault = str(error)
    if distributed.all_max(features is None)[0] or features is None:
        raise InputError(fault)
    return placed(features, distributed.device).to(getattr(torch, settings.precision))  # Not at every call.


def _standing_choices(
    values: Mapping[str, Any], init: Model | None, earlier: dict[str, Any] | None
) -> dict[str, Any]:
    """Return the defaults that come from the init model, and from the run being resumed."""
    kept: dict[str, Any] = {}
    if init:
        kept = {
            "epsilon": init.epsilon,
            "solver": name_of(init.solver),
            "precondition": init.settings["precondition"],
        }
        if values.get("solver", kept["solver"]) == kept["solver"]:
            kept |= init.solver.bound_settings(values.get("steps", init.steps))
    if earlier:
        resumed = kept | earlier["defaults"]
        # With another solver or start the run is refused, and its defaults would only muddle the message.
        if all(
            (resumed | values).get(name) == earlier["model"]["settings"][name] for name in ("solver", "start")
        ):
            return resumed
    return kept


def _network_config(
    request: Request, problem: Problem, space: Space, settings: Settings, earlier: dict[str, Any] | None
) -> registry.NetworkConfig | None:
    if request.init:
        rewired = settings.precondition != request.init.settings["precondition"]
        if request.network is not None or settings.network or settings.width or settings.depth or rewired:
            raise InputError(
                "The network is the init model's. Leave out network, width, depth and precondition."
            )
        return request.init.network_config
    if request.network is not None:
        if settings.depth:
            raise InputError("depth is for ipmf's networks, and this run has one of your own. Leave it out.")
        return None
    if (
        earlier
        and earlier["model"]["network"]
        and problem.fingerprints.items() <= earlier["fingerprints"].items()
    ):
        return earlier["model"]["network"]
    device, given = torch.device(settings.device), scales.bridge_width(problem.space, settings)
    usual, rows = (
        recipe_for(space).network,
        min((m.count for m in problem.marginals if m.count), default=None),
    )
    name = settings.network or usual
    width = given or (scales.small_table_width(space, rows) if name == usual else None)
    with blaming_network(name, space.shape):
        config = registry.configure(name, space.shape, device, width, settings.depth)
    sharp = scales.sharp_columns(problem.space, settings, rows) if name == usual else 0
    return {**config, "sharp": sharp} if sharp else config


def _misfit(init: Model, solver: Solver, problem: Problem, values: Mapping[str, Any]) -> str | None:
    """Return why the init model's weights are a poor starting point, or None if they suit."""
    if init.solver.turns != solver.turns:
        return (
            "the online solver has one network and the others two, so init suits only the forward direction"
        )
    if not warm_start.has_same_states(init, problem.space):
        return (
            "the init model is standardised, and the epsilon that is given is white, so its networks know "
            "little. To keep its noise, add standardise=True"
        )
    if init.on_potentials and (values.get("plain") or values.get("potential") is False or problem.conditions):
        return "the init model's networks only correct its potentials, so without those they know little"
    return None


def _with_parent(problem: Problem, model: Model, parent: Model, misfit: str | None) -> Problem:
    alike = warm_start.has_same_states(parent, model.space)
    if alike and model.settings["potential"]:
        model.blank_potentials(parent.components)
    warm_start.copy_weights(model, parent, keep_moments=not alike)
    return replace(
        problem,
        fingerprints=problem.fingerprints | {"init": f"weights with checksum {parent.checksum()}"},
        notices=problem.notices + ([misfit] if misfit else []),
    )


def _starts(
    request: Request, problem: Problem, settings: Settings, model: Model
) -> tuple[list[Start], Problem]:
    if settings.start == "sdedit":
        return [], problem
    if settings.start == "pairs":
        ends, count, digest, theirs = read_pairs(request.pairs, problem.space)
        fingerprints = problem.fingerprints | {"pairs": digest}
        problem = replace(problem, fingerprints=fingerprints, runs_user_code=problem.runs_user_code or theirs)
        return [StoredPairs(ends, count, origin, theirs) for origin in (0, 1)], problem
    if settings.start == "colour":
        mapped = colour_of_a_label if problem.conditions else colour
        return [partial(mapped, back) for back in reversed(problem.colour_maps)], problem
    if settings.start == "potential":
        return [partial(potentials.start, model, origin) for origin in (0, 1)], problem
    if settings.start in STARTS:
        return [STARTS[settings.start]] * 2, problem
    return [CustomStart(request.settings["start"], problem.space, origin) for origin in (0, 1)], problem


def rehearse(prepared: Prepared, previews: bool) -> None:
    """Try each part on two samples, so that faults show now and slow imports stay out of timed phases."""
    model, settings = prepared.model, prepared.settings
    ends = [marginal.draw(2) for marginal in prepared.problem.marginals]
    moved = [torch.zeros(2, *model.bridge_space.shape)] * 2 if model.codec else ends
    for start in prepared.starts[:1]:
        x_0, x_1 = ends if prepared.starts_from_pictures else moved
        start(x_0, x_1, model.reference)
    for steps in (settings.steps, settings.simulation_steps):
        with torch.no_grad():
            model.simulate(moved[0], 0, torch.randn_like, steps, condition=torch.zeros(1))
    torch.optim.Adam(model.directions.parameters())
    if previews:
        preview(model.space, ends, ends)
