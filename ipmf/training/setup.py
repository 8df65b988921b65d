"""Builds a run's settings, model and initial couplings, and refuses whatever would fail later."""

import math
import sys
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from ipmf.data.problem import Problem
from ipmf.encoders.codec import CodecConfig
from ipmf.encoders.external import External, Pretrained, open_autoencoder
from ipmf.errors import InputError
from ipmf.evaluation.figures import preview
from ipmf.hardware import has_fast_bfloat16, module_to_device
from ipmf.model import Model
from ipmf.nn import registry
from ipmf.nn.endpoint import Moments
from ipmf.noise import reseed
from ipmf.settings import Settings
from ipmf.starts import START_NAMES, STARTS, CustomStart, Start, StoredPairs
from ipmf.training import potentials
from ipmf.training.checks import try_named, try_own
from ipmf.training.defaults import Defaults
from ipmf.training.distributed import Distributed
from ipmf.training.inheritance import Inherited, load_weights, misfit
from ipmf.training.kind import Kind
from ipmf.training.pairs import match_notices
from ipmf.training.request import Request
from ipmf.training.resolution import RunContext, learns_gradient, resolve
from ipmf.training.sdedit import Editor
from ipmf.training.stages import Pretraining

_MOMENT_VALUES, _MOMENT_ROWS = 2**23, 16384


@dataclass(frozen=True)
class Setup:
    """A run that is ready to launch."""

    kind: Kind
    problem: Problem
    settings: Settings
    model: Model
    starts: list[Start]
    """Each direction's initial coupling. Empty for SDEdit, until its pairs are made."""
    editor: Editor | None
    """SDEdit's pretrained editor, if it has one."""
    trains_encoder: bool
    stages: list[Pretraining]
    """The kind's stages that are still to be trained."""
    warm_start: bool
    """Whether the model's weights begin as an init model's."""
    defaults: dict[str, Any]
    """The settings that the user did not give."""
    implied: dict[str, Any]
    """The defaults that the user's choices have changed."""

    @property
    def pairs_before_encoding(self) -> bool:
        """Whether the initial coupling pairs states, where the bridge moves their latents."""
        start, prior = self.settings.start, self.settings.prior
        return bool(self.model.codec and (prior or start not in (*STARTS, "potential", "sdedit")))


def prepare(
    request: Request, inherited: Inherited, kind: Kind, problem: Problem, distributed: Distributed
) -> Setup:
    """Resolve the settings, and build the model, the stages and the initial couplings."""
    given = inherited.given | {"device": str(distributed.device)}
    space, parent = problem.space, inherited.parent
    if given.get("precision", "auto") == "auto":
        given["precision"] = "bfloat16" if has_fast_bfloat16(distributed.device) else "float32"
    values = inherited.defaults | given
    reseed(given.get("seed", 0), "model")
    count = min(_MOMENT_ROWS, max(16, _MOMENT_VALUES // math.prod(space.shape)))
    defaults = kind.defaults(space, [marginal.draw_up_to(count) for marginal in problem.marginals])
    network = (inherited.network_config or {}).get("name")
    if inherited.own_network is None:
        defaults = replace(defaults, as_gradient=learns_gradient(values, network, space.from_noise))
    external = _external(request, inherited) if problem.encoder == External.name else None
    if problem.encoder != "none":
        config = inherited.codec_config or distributed.on_rank_zero(
            lambda: _codec_config(defaults, problem.encoder, values, external)
        )
        defaults = replace(defaults, codec=config)
    warning = misfit(inherited, bool(problem.conditions))
    context = RunContext(
        defaults,
        replace(defaults, as_gradient=learns_gradient({}, network, space.from_noise)),
        inherited.solver,
        own_network=request.network is not None,
        conditioned=bool(problem.conditions),
        pretrained=bool(parent and not warning),
        inherits_potential=bool(parent.on_potentials) if parent else None,
    )
    settings, implied, notices = distributed.on_rank_zero(lambda: resolve(values, context))
    _check_stages(inherited, [stage.name for stage in kind.stages(settings)])
    stages = [
        stage(settings, distributed, bool(parent))
        for stage in kind.stages(settings)
        if inherited.is_due(stage.name) and not request.shared.codec_of
    ]
    model = _model(inherited, defaults, problem, settings, weighted=request.weights is not None)
    module_to_device(model.parts, distributed.device)
    if model.external:
        model.external.opened(external)
    elif model.codec:
        distributed.on_every_rank(model.codec.encoder.load)
    load_weights(model, inherited)
    notices += [*match_notices(settings, model.latent_space, model.condition_size), *filter(None, [warning])]
    checksums = (
        {"encoder's checksum": checksum}
        if (checksum := model.external and model.external.identity[2])
        else {}
    )
    checksums |= {"init": f"weights with checksum {parent.checksum()}"} if parent else {}
    if change := inherited.time_change:
        table = np.array([change.times, change.scales]).round(4)
        checksums["reference"] = f"{change.name} with checksum {zlib.crc32(table.tobytes()):08x}"
    chosen = {name: value for name, value in settings.as_dict().items() if name not in (*given, "minutes")}
    return Setup(
        kind,
        replace(problem, notices=problem.notices + notices, fingerprints=problem.fingerprints | checksums),
        settings,
        model,
        _starts(request, kind, problem, settings, model),
        kind.editor(settings, model),
        trains_encoder=bool(model.codec) and not (external or request.shared.codec_of),
        stages=stages,
        warm_start=bool(parent),
        defaults=inherited.defaults | chosen,
        implied=implied,
    )


def _check_stages(inherited: Inherited, names: list[str]) -> None:
    due = inherited.saved["progress"].get("stages", ()) if inherited.saved else ()
    if gone := [name for name in due if name not in ("encoder", *names)]:
        raise InputError(
            f"This run stopped before its {gone[0]} was trained, and ipmf no longer trains that kind. Train "
            "again in a new folder."
        )


def _external(request: Request, inherited: Inherited) -> Pretrained:
    """Open the run's autoencoder, which was trained elsewhere."""
    given, parent = request.settings.get("encoder"), inherited.codec_parent
    if inherited.given.get("refine") or inherited.given.get("components"):
        raise InputError("An encoder that was trained elsewhere takes neither components nor refine.")
    if parent and parent.external:
        is_given_again = given is not None and inherited.parent
        return parent.external.opened(open_autoencoder(given) if is_given_again else None)
    if given is None:
        raise InputError(f"This run has the encoder {inherited.encoder}. Give it again.")
    return open_autoencoder(given)


def _codec_config(
    defaults: Defaults, name: str, given: Mapping[str, Any], external: Pretrained | None
) -> CodecConfig:
    if external is None:
        return defaults.codec_config(name, given)
    real, device = defaults.real[defaults.space.from_noise :], torch.device(given["device"])
    config = External.configured(external, defaults.space, real, device, given.get("batch_size", sys.maxsize))
    return {"encoder": config, "refiner": None}


def _model(
    inherited: Inherited, defaults: Defaults, problem: Problem, settings: Settings, weighted: bool
) -> Model:
    """Build the untrained model, after trying any network that the user chose."""
    own, solver, space, config = inherited.own_network, inherited.solver, defaults.latent_space, None
    x = torch.zeros(2, *space.shape) if defaults.codec else defaults.real[0][:2]
    latent_size = registry.latent_size(space.shape, space.on_grid) * solver.takes_latent
    condition_size = problem.conditions.size if problem.conditions else 0
    if own is None:
        rows = min((each.count for each in problem.marginals if each.count), default=None)
        config = inherited.network_config or defaults.network_config(settings, rows)
        if settings.network or settings.depth:
            try_named(config, x, latent_size, condition_size)
    elif settings.depth:
        raise InputError("depth is for ipmf's networks, and this run has one of your own. Leave it out.")
    else:
        try_own(own, x, latent_size, condition_size)
        if settings.start == "sdedit" and not settings.prior:  # The prior is a copy, with no latent.
            try_own(own, x, 0)
    model = Model(
        problem.space,
        settings.epsilon,
        solver,
        config,
        settings.steps,
        settings.sampler,
        settings.as_dict(),
        conditions=problem.conditions,
        weighted=weighted,
        codec_config=defaults.codec,
        time_change=inherited.time_change,
    )
    moments = [Moments.blank(space.shape) if defaults.codec else Moments.of(each) for each in defaults.real]
    model.build(moments, [] if own is None else [own])
    return model


def _starts(request: Request, kind: Kind, problem: Problem, settings: Settings, model: Model) -> list[Start]:
    if settings.start == "sdedit":
        return []
    if problem.pairs:
        return [StoredPairs(problem.pairs, origin) for origin in (0, 1)]
    if settings.start == "potential":
        return [partial(potentials.start, model, origin) for origin in (0, 1)]
    if settings.start in STARTS:
        return [STARTS[settings.start]] * 2
    if settings.start in START_NAMES:
        return kind.starts(settings.start, problem)
    return [CustomStart(request.settings["start"], problem.space, origin) for origin in (0, 1)]


def dry_run(setup: Setup, previews: bool) -> None:
    """Try each part on two samples, so that faults show now and slow imports stay out of timed phases."""
    model, settings = setup.model, setup.settings
    ends = [marginal.draw(2) for marginal in setup.problem.marginals]
    moved = [torch.zeros(2, *model.latent_space.shape)] * 2 if model.codec else ends
    for start in setup.starts[:1]:
        x_0, x_1 = ends if setup.pairs_before_encoding else moved
        start(x_0, x_1, model.reference)
    for steps in (settings.steps, settings.simulation_steps):
        with torch.no_grad():
            model.simulate(moved[0], 0, torch.randn_like, steps, condition=torch.zeros(1))
    torch.optim.Adam(model.directions.parameters())
    if previews:
        preview(model.space, ends, ends)
