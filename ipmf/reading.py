"""Builds a `Problem` from the user's data: reads both sides, chooses their kind, and fits their space."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ipmf.data.layouts import grid_axes, holds_images
from ipmf.data.marginal import Marginal, gaussian, noise_loader, split
from ipmf.data.problem import SIDES, HoldOut, Paired, Problem, naming
from ipmf.data.samples import UNKNOWN, Samples, Schema, Table
from ipmf.data.sides import Annotations, SideAnnotations, growth
from ipmf.data.space import Loader, Space
from ipmf.encoders import ENCODERS
from ipmf.encoders.external import External
from ipmf.errors import InputError
from ipmf.io import inputs
from ipmf.kinds import ENCODER_NAMES, KINDS, kind_of
from ipmf.noise import generator, reseed
from ipmf.settings import check_kind
from ipmf.storage import model_file, run_folder
from ipmf.training.distributed import Distributed
from ipmf.training.inheritance import Inherited
from ipmf.training.kind import DataOptions, Fitted, Kind
from ipmf.training.request import Request

_FIRST_DRAWN, _VECTORS_DRAWN = 128, 8192  # Samples drawn from a callable to fit the space to.


def read_problem(
    request: Request, inherited: Inherited, distributed: Distributed, hold_out: HoldOut
) -> Problem:
    """Read and check both sides, and split off held-out samples. A source of None is noise."""
    reseed(inherited.given.get("seed", 0), "preparation")
    sides, saved = dict(zip(SIDES, (request.source, request.target), strict=True)), inherited.saved
    annotations = Annotations(
        request.condition,
        request.weights,
        inherited.conditions,
        request.shared.time_column,
        request.carry,
        model_file.conditions_of(saved["model"]) if saved else None,
    )
    options = _options(sides, annotations, inherited, distributed.device)
    kind, read = _read_sides(sides, options, [request.shared.kind] if request.shared.kind else KINDS)
    annotations.check_carried(read)
    fixed = {
        name: None if data is None or _is_supplier(data) else read[-side]
        for side, (name, data) in enumerate(sides.items())
    }
    annotated = annotations.read(fixed)
    fitted = _fit_space(kind, [samples.without(options.aside) for samples in read], options)

    fingerprints = {
        name: "noise"
        if data is None
        else "a callable"
        if endless
        else f"{len(samples)} samples with checksum {checksum}"
        for (name, data), endless, samples, checksum in zip(
            sides.items(), options.endless, fitted.samples, fitted.checksums, strict=True
        )
    }
    fingerprints |= annotations.fingerprints() | annotated.fingerprints()
    fingerprints |= {"layout": options.layout} if options.layout else {}
    fingerprints |= naming(fitted.space.columns, annotated.conditions)
    space = fitted.space
    if saved and request.out:
        dropped = {name: "not set" for name in saved["fingerprints"] if name.startswith(SIDES)}
        run_folder.check_part(request.out, saved, dropped | fingerprints)
    if inherited.space and not inherited.base_space:  # A resumed run keeps its space.
        space = inherited.space.migrated(fitted.samples)
    space, encoder = distributed.on_rank_zero(lambda: (space, fitted.encoder))  # Their callables may differ.
    ours = not (inherited.own_network or inherited.parent or encoder == External.name)
    kind.defaults(space, ()).check_memory(inherited.given, distributed.device, encoder, ours)

    hold_out = replace(hold_out, exactly=inherited.given.get("held_out"))
    marginals = [_marginal(sides, side, fitted.samples[side], space, hold_out, annotated) for side in (0, 1)]
    if annotations.estimates_growth:
        load, count = space.loader(fitted.samples[0], 0), len(fitted.samples[0])
        marginals[0] = split(load, count, hold_out.of(count, space), growth(load, count, marginals[1]))
    problem = Problem(
        space,
        tuple(marginals),
        fitted.samples,
        encoder,
        annotated.conditions,
        fingerprints,
        notices=[*dict.fromkeys(fitted.notices)],
        runs_user_code=any(options.endless) or any(samples.runs_user_code for samples in read),
    )
    return replace(problem, baseline=distributed.on_rank_zero(lambda: kind.baseline(problem)))


def with_pairs(problem: Problem, pairs: Any) -> Problem:
    """Add the user's own `pairs`, if there are any, to the problem."""
    if pairs is None:
        return problem
    if not (isinstance(pairs, tuple | list) and len(pairs) == 2):
        raise InputError("pairs must be (inputs, outputs): two folders with matching names, or two arrays.")
    names = "the pairs' inputs", "the pairs' outputs"
    read = [inputs.read_for(problem.space, *each) for each in zip(pairs, names, strict=True)]
    (first, second), checksums = kind_of(problem.space).align_pairs(problem.space, read)
    if len(first) != len(second) or len(first) == 0:
        raise InputError(
            f"{first.name} has {len(first)} samples and {second.name} {len(second)}. Pairs need one of each."
        )
    ends = [problem.space.loader(first, 0), problem.space.loader(second, 1)]
    runs_user_code = first.runs_user_code or second.runs_user_code
    fingerprint = f"{len(first)} pairs with checksums {' and '.join(checksums)}"
    return replace(
        problem,
        pairs=Paired(ends, len(first), runs_user_code),
        fingerprints=problem.fingerprints | {"pairs": fingerprint},
        runs_user_code=problem.runs_user_code or runs_user_code,
    )


def _options(
    sides: dict[str, Any], annotations: Annotations, inherited: Inherited, device: torch.device
) -> DataOptions:
    base, like = inherited.base_space, inherited.space
    return DataOptions(
        given=inherited.given,
        device=device,
        layout=inherited.given.get("layout") or (like.layout if like else None),
        encoder=inherited.encoder if inherited.encoder in (None, *ENCODER_NAMES) else External.name,
        from_noise=sides["source"] is None,
        endless=tuple(map(_is_supplier, sides.values())),
        aside=tuple(dict.fromkeys([*(base.aside if base else ()), *annotations.columns])),
        carried=tuple(dict.fromkeys([*annotations.carry, *(base.carried if base else ())])),
        like=like,
        base=base,
    )


def _read_sides(
    sides: dict[str, Any], options: DataOptions, kinds: Sequence[Kind]
) -> tuple[Kind, Sequence[Samples]]:
    """Read each side that is not noise, and choose the first of `kinds` that claims them."""
    on_grid = bool(options.layout and grid_axes(options.layout))
    schema = replace(options.like.schema if options.like else UNKNOWN, carried=options.carried)
    read = [_look_at(sides[name], name, schema, on_grid) for name in SIDES[options.from_noise :]]
    kind, claimed = next((kind, claimed) for kind in kinds if (claimed := kind.claim(read, options)))
    for samples in () if kind.cuts_crops else claimed:
        _check_count(samples)
    return kind, claimed


def _fit_space(kind: Kind, sides: Sequence[Samples], options: DataOptions) -> Fitted:
    check_kind(options.given, kind.name, sides[0].name)
    base, encoder = options.base, ENCODERS.get(options.encoder or "")
    if options.from_noise and encoder and encoder.keeps_residual:
        raise InputError(f"The encoder {encoder.name} would carry noise into its outputs. Leave it out.")
    if any(encoder in other.encoders for other in KINDS if other.name != kind.name):
        raise InputError(f"The encoder {options.encoder} is not for {kind.name}. Leave out encoder.")
    is_same_kind = type(base) in kind.spaces
    fitted = kind.fit([sides[0], sides[-1]], options if is_same_kind else replace(options, base=None))
    if base and not is_same_kind:
        raise InputError(
            f"The init model is for {base.describe()}, but the data is {fitted.space.describe()}."
        )
    if base and base.from_noise != options.from_noise:
        raise InputError(f"The init model is for {base.describe()}, so its source must be the same kind.")
    if options.from_noise and not base:
        return fitted._replace(space=fitted.space.with_noise_source(sides[-1]))
    return fitted


def _marginal(
    sides: dict[str, Any],
    side: int,
    samples: Samples,
    space: Space,
    hold_out: HoldOut,
    annotated: SideAnnotations,
) -> Marginal:
    """Build one side's marginal. A noise source gets the target's `samples`, and shares their conditions."""
    name, count = SIDES[side], len(samples)
    data = sides[name]
    masses, codes = annotated.of("target" if data is None else name, samples)
    held = hold_out.of(count if masses is None else int(np.count_nonzero(masses)), space)
    if annotated.conditions and codes is None:
        raise InputError(f"The {name} has no condition. Give both sides one; a callable cannot have any.")
    if data is None and codes is None:
        return gaussian(torch.zeros(space.shape), 1, held)
    if data is None:
        return split(noise_loader(torch.zeros(space.shape), 1), count, held, masses, codes)
    if _is_supplier(data):
        endless = Marginal(_fresh_supply(data, space, side), torch.empty(0), None)
        return replace(endless, held_out=endless.draw(hold_out.of(None, space), "view"))
    _check_count(samples, held)
    return split(space.loader(samples, side), count, held, masses, codes)


def _is_supplier(data: Any) -> bool:
    return callable(data) and not hasattr(data, "__len__")


def _look_at(data: Any, name: str, schema: Schema, on_grid: bool) -> Samples:
    samples = _call(data, _FIRST_DRAWN, name) if _is_supplier(data) else inputs.read(data, name, schema)
    if not len(samples):  # Whether one is enough depends on the kind.
        _check_count(samples)
    is_small = isinstance(samples, Table) and not (on_grid or holds_images(samples.values))
    return _call(data, _VECTORS_DRAWN, name) if is_small and _is_supplier(data) else samples


def _check_count(samples: Samples, held_out: int = 0) -> None:
    if len(samples) < 2:
        raise InputError(f"{samples.name} has {len(samples)} sample(s). Training needs at least two a side.")
    if held_out >= len(samples):
        raise InputError(
            f"{samples.name} has {len(samples)} samples, so {held_out} cannot be held out. Lower held_out."
        )


def _call(supplier: Callable[[int], Any], count: int, name: str) -> Samples:
    samples = inputs.read(supplier(count), name)
    if len(samples) != count:
        raise InputError(f"The {name} callable was asked for {count} samples and gave {len(samples)}.")
    return samples


def _fresh_supply(
    supplier: Callable[[int], Any], space: Space, side: int
) -> Callable[[int], tuple[Loader, np.ndarray]]:
    def supply(count: int) -> tuple[Loader, np.ndarray]:
        order = torch.randperm(count, generator=generator())  # A callable may give its samples sorted.
        return space.loader(_call(supplier, count, SIDES[side]), side, False), order.numpy()

    return supply
