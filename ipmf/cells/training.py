"""Trains a bridge for each gap between snapshots, under one reference process.

The reference is Markov, so the bridge through all snapshots chains the bridges between neighbours.
"""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from ipmf.cells import series_file
from ipmf.cells.chain import Chain
from ipmf.cells.growth import with_growth
from ipmf.cells.series import Series
from ipmf.data import inputs
from ipmf.data.annotations import annotation, as_numbers
from ipmf.data.samples import Table, holds_images
from ipmf.errors import InputError
from ipmf.hardware import own_modes
from ipmf.spaces.annotated_sides import Annotations
from ipmf.spaces.column_scales import ColumnScales
from ipmf.spaces.columns import align, with_rows
from ipmf.spaces.conditions import Conditions
from ipmf.spaces.vector_survey import fingerprint, is_wide, survey_snapshots
from ipmf.storage import atomic, model_file, run_folder
from ipmf.training.fit import train
from ipmf.training.request import Request, Shared, column_names, given_values, standardising
from ipmf.training.runtime.display import Display
from ipmf.training.runtime.distributed import Distributed
from ipmf.training.scales import codec_config, default_epsilon

_RECORD, _MOST_SNAPSHOTS = "series.json", 64


def fit_series(
    snapshots: Any,
    *,
    time: str | None = None,
    epsilon: float | None = None,
    minutes: float | None = None,
    iterations: int | None = None,
    out: str | os.PathLike[str] | None = None,
    seed: int = 0,
    network: nn.Module | str | None = None,
    condition: Any = None,
    weights: Any = None,
    carry: str | Sequence[str] | None = None,
    progress: bool = True,
    **settings: Any,
) -> Series:
    """Train one process through snapshots of vectors at several times, which may be unevenly spaced.

    Args:
        snapshots: A dict from each time to its samples; or, with `time`, one table or AnnData.
        time: The name of the column that holds each row's time.
        epsilon: The variance that the reference process gains in one unit of time. By default the longest
            gap gets what `fit` would choose.
        minutes: The time for the whole call, shared equally among the gaps. By default 2 for each gap.
        iterations: The number of iterations for each gap, in place of `minutes`.
        out: A run folder to write, or to resume.
        seed: As in `fit`.
        network: As in `fit`.
        condition: A column's name, or a dict from each time to an array.
        weights: A column's name, a dict from each time to an array, or "unbalanced" to estimate the growth
            over each gap.
        carry: As in `fit`. A series copies all columns of text in any case.
        progress: Whether to report on standard error.
        **settings: As in `fit`.
    """
    settings |= {"epsilon": epsilon, "seed": seed, "minutes": minutes, "iterations": iterations}
    if isinstance(network, str):
        settings["network"], network = network, None
    folder = None if out is None else Path(out).expanduser()
    request = Request(
        snapshots,
        None,
        settings,
        folder,
        network,
        shown=progress,
        condition=condition,
        weights=weights,
        carry=column_names(carry),
    )
    return Series(train_series(with_growth(request), time))


@own_modes()
def train_series(request: Request, column: str | None) -> Chain:
    """Train a model for each gap between the snapshots in `request.source`."""
    out, distributed = request.out, Distributed(given_values(request).get("device", "auto"))
    first = distributed.on_rank_zero(lambda: run_folder.inspect(out / "gaps" / "0", ()) if out else None)
    if first and not request.settings.get("encoder"):  # The choices of a series that has begun stand.
        request = replace(
            request, settings={**request.settings, "encoder": first["model"]["settings"]["encoder"]}
        )
    given = given_values(request)
    if given.get("dial"):
        raise InputError("A series has no dial. Leave it out.")
    tables = _snapshots(request.source, column, request.carry)
    times, gaps = list(tables), [*pairwise(tables)]
    lengths = [late - early for early, late in gaps]
    aside = {
        each for each in (column, request.condition, request.weights, *request.carry) if isinstance(each, str)
    }
    tables = dict(zip(times, _in_one_order([*tables.values()], aside), strict=True))
    requests = [_of_gap(request, tables, *gap) for gap in gaps]
    kinds = [  # Read every gap's annotations now, so that a mistake in a late gap shows before training.
        Annotations(each.condition, each.weights, estimate_masses=each.estimate_masses)
        .read({"source": each.source, "target": each.target})
        .conditions
        for each in requests
    ]
    standardise: bool | ColumnScales | None = standardising(given)
    if first and standardise is None:
        standardise = getattr(model_file.space_of(first["model"]), "scales", None) or False
    space, states = survey_snapshots([*tables.values()], standardise)
    encoder = given.get("encoder", "pca" if is_wide(space) else "none")
    config = codec_config("pca", given | {"device": "cpu"}, space, states) if encoder == "pca" else None
    scales, rate = space.scales, given.get("epsilon") or default_epsilon(space, states, config) / max(lengths)
    if (kind := Conditions.spanning(kinds)) and first:
        kind = kind.resuming(model_file.conditions_of(first["model"]))
    shared = Shared(scales, column, kind, is_series=True)
    record = {"times": times, "column": column, "data": [*map(fingerprint, tables.values())]}
    models, display = [], Display(request.shown, distributed.is_main)
    with ExitStack() as stack:
        if out:
            distributed.on_rank_zero(lambda: stack.enter_context(_claimed(out, record, request.source)))
        for index, (each, length) in enumerate(zip(requests, lengths, strict=True)):
            display.say("From time {:g} to {:g}:".format(*gaps[index]) + f" gap {index + 1} of {len(gaps)}")
            own = {"epsilon": rate * length, "standardise": True if scales else None}
            own |= {"minutes": given["minutes"] / len(gaps)} if "minutes" in given else {}
            folder = out / "gaps" / str(index) if out else None
            models.append(train(replace(each, settings={**each.settings, **own}, out=folder, shared=shared)))
        chain = Chain(times, models, column)
        if out and distributed.is_main:
            series_file.save(chain, out / model_file.NAME_IN_RUN)
            display.say(f"The series is in {out}.")
    return chain


def _snapshots(data: Any, column: str | None, carry: Sequence[str]) -> dict[float, Table]:
    """Read the snapshots as one table for each time, in order of time."""
    if column is not None:
        whole = _table(data, "the table", carry)
        times = as_numbers(annotation(whole, column, "time"), f"times in {column!r}")
        _check_count(len(np.unique(times)))
        return {float(t): whole.part(times == t, f"{whole.name} at {column} {t:g}") for t in np.unique(times)}
    if not isinstance(data, Mapping):
        raise InputError(
            "Give the snapshots as a dict from time to samples, or name the table's column: time=."
        )
    times = as_numbers(np.array([*data], object), "keys of the snapshots, which are their times,")
    _check_count(len(set(times)))
    if len(set(times)) < len(times):
        raise InputError(f"Two snapshots have the same time, among {[*data]}.")
    samples = dict(zip(times.tolist(), data.values(), strict=True))
    return {t: _table(samples[t], f"the snapshot at time {t:g}", carry) for t in sorted(samples)}


def _in_one_order(tables: list[Table], aside: set[str]) -> list[Table]:
    """Align the tables to the first one that names its columns, keeping `aside` columns as annotations."""
    bare = [
        replace(
            with_rows(table.without(aside)),
            annotations={name: table.column(name) for name in aside & {*table.column_names}},
        )
        for table in tables
    ]
    named = next((table for table in bare if table.columns), bare[0])
    return [
        replace(align(t, named.values.shape[1:], named.columns, named.name), columns=named.columns)
        for t in bare
    ]


def _check_count(count: int) -> None:
    if not 2 <= count <= _MOST_SNAPSHOTS:
        raise InputError(f"A series needs from 2 to {_MOST_SNAPSHOTS} distinct times, and not {count:,}.")


def _table(data: Any, name: str, carry: Sequence[str]) -> Table:
    samples = inputs.read(data, name, carry)
    if not isinstance(samples, Table) or holds_images(samples.values):
        raise InputError(f"{samples.name} holds images, and a series is of vectors. Fit each pair of times.")
    if len(samples) < 2:
        raise InputError(f"{samples.name} has {len(samples)} sample(s). Training needs at least two.")
    return samples


def _of_gap(request: Request, tables: dict[float, Table], early: float, late: float) -> Request:
    def pair(given: Any, what: str) -> Any:
        if not isinstance(given, Mapping):
            if given is not None and not isinstance(given, str):
                raise InputError(
                    f"Give the {what} as a column's name, or as a dict from each time to an array."
                )
            return given
        if unknown := [time for time in given if time not in tables]:
            raise InputError(f"The {what} is given for time {unknown[0]!r}, which has no snapshot.")
        return given.get(early), given.get(late)

    condition, weights = pair(request.condition, "condition"), pair(request.weights, "weights")
    return replace(request, source=tables[early], target=tables[late], condition=condition, weights=weights)


@contextmanager
def _claimed(out: Path, record: dict[str, Any], source: Any) -> Iterator[None]:
    """Hold the folder for this series. Each gap's own run checks its settings."""
    path, resumed = out / _RECORD, run_folder.holds(out, _RECORD, [source])
    with run_folder.claim(out, {}, {}):
        if resumed:
            try:
                before = dict(json.loads(path.read_text("utf-8")))
            except (ValueError, TypeError) as error:
                raise InputError(
                    f"{path} is damaged ({error}), so the series cannot resume. Its models still open. Copy "
                    "the file again, or choose a new folder."
                ) from error
            run_folder.check_same(out, before, record, ())
        atomic.write(path, json.dumps(record))
        try:
            yield
        finally:
            if not (out / "gaps").exists():  # The call was refused, and the folder stays free.
                path.unlink()
