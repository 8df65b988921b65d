"""Trains a bridge for each interval between snapshots, under one reference process.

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

from ipmf.cells.series import Chain, Series, save_chain
from ipmf.data.annotations import annotation, as_numbers
from ipmf.data.arrays import align, fingerprint, with_rows
from ipmf.data.conditions import Conditions
from ipmf.data.layouts import grid_axes, holds_images
from ipmf.data.samples import Schema, Table
from ipmf.data.sides import Annotations
from ipmf.errors import InputError
from ipmf.fitting import train
from ipmf.hardware import own_modes
from ipmf.io import inputs
from ipmf.settings import standardising
from ipmf.storage import atomic, model_file, run_folder
from ipmf.tables.kind import TableDefaults, Tables
from ipmf.tables.scales import ColumnScales
from ipmf.tables.statistics import fit_snapshot_space, is_wide
from ipmf.training.display import Display
from ipmf.training.distributed import Distributed
from ipmf.training.request import Request, Shared, column_names, given_values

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
    verbose: bool = False,
    **settings: Any,
) -> Series:
    """Train one process through snapshots of vectors at several times, which may be unevenly spaced.

    Args:
        snapshots: A dict from each time to its samples (n, d); or, with `time`, one table or AnnData.
        time: The name of the column that holds each row's time.
        epsilon: The variance that the reference process gains in one unit of time. By default the longest
            interval gets what `fit` would choose.
        minutes: The time for the whole call, shared equally among the intervals. By default 2 for each.
        iterations: The number of iterations for each interval, in place of `minutes`.
        out: A run folder to write, or to resume.
        seed: As in `fit`.
        network: As in `fit`.
        condition: A column's name, or a dict from each time to an array (n,).
        weights: A column's name, a dict from each time to an array (n,), or "unbalanced" to estimate the
            growth over each interval.
        carry: As in `fit`. A series copies all columns of text in any case.
        progress: Whether to report on standard error.
        verbose: As in `fit`.
        **settings: As in `fit`.

    Returns:
        The series, with a bridge for each interval between neighbouring times.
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
        verbose=verbose,
        condition=condition,
        weights=weights,
        carry=column_names(carry),
    )
    return Series(train_series(request, time))


@own_modes()
def train_series(request: Request, column: str | None) -> Chain:
    """Train a model for each interval between the snapshots in `request.source`."""
    out, distributed = request.out, Distributed(given_values(request).get("device", "auto"))
    first = distributed.on_rank_zero(lambda: run_folder.inspect(out / "gaps" / "0", ()) if out else None)
    if first and not request.settings.get("encoder"):  # A resumed series keeps its encoder.
        resumed = first["model"]["settings"]["encoder"]
        request = replace(request, settings={**request.settings, "encoder": resumed})
    given = given_values(request)
    if given.get("dial"):
        raise InputError("A series has no dial. Leave it out.")
    if grid_axes(given.get("layout", "n d")):
        raise InputError('A series is of vectors. Give the layout "n ...", or fit each pair of times.')
    tables = _snapshots(request.source, column, request.carry)
    times, intervals = list(tables), [*pairwise(tables)]
    lengths = [late - early for early, late in intervals]
    named = column, request.condition, request.weights, *request.carry
    aside = {each for each in named if isinstance(each, str)}
    tables = dict(zip(times, _in_one_order([*tables.values()], aside), strict=True))
    requests = [_of_interval(request, tables, *interval) for interval in intervals]
    codings = []
    for each in requests:  # Read all annotations now, so that a late interval's mistake shows early.
        sides = {"source": each.source, "target": each.target}
        codings.append(Annotations(each.condition, each.weights).read(sides).conditions)
    standardise: bool | ColumnScales | None = standardising(given)
    if first and standardise is None:
        standardise = getattr(model_file.space_of(first["model"]), "scales", None) or False
    space, states = fit_snapshot_space([*tables.values()], standardise)
    encoder = given.get("encoder", "pca" if is_wide(space) else "none")
    defaults = TableDefaults(space, states)
    if encoder == "pca":
        defaults = replace(defaults, codec=defaults.codec_config("pca", given))
    scales, rate = space.scales, given.get("epsilon") or defaults.epsilon() / max(lengths)
    if (conditions := Conditions.spanning(codings)) and first:
        conditions = conditions.resuming(model_file.conditions_of(first["model"]))
    shared = Shared(Tables(scales, copies_text=True), column, conditions)
    record = {"times": times, "column": column, "data": [*map(fingerprint, tables.values())]}
    models, display = [], Display(request.shown, distributed.is_main)
    with ExitStack() as stack:
        if out:
            distributed.on_rank_zero(lambda: stack.enter_context(_claimed(out, record, request.source)))
        for index, (each, length) in enumerate(zip(requests, lengths, strict=True)):
            early, late = intervals[index]
            display.say(f"From time {early:g} to {late:g}: interval {index + 1} of {len(intervals)}")
            own = {"epsilon": rate * length, "standardise": True if scales else None}
            own |= {"minutes": given["minutes"] / len(intervals)} if "minutes" in given else {}
            folder = out / "gaps" / str(index) if out else None
            models.append(train(replace(each, settings={**each.settings, **own}, out=folder, shared=shared)))
        chain = Chain(times, models, column)
        if out:
            distributed.on_rank_zero(lambda: save_chain(chain, out / model_file.NAME_IN_RUN))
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
    samples = inputs.read(data, name, Schema(carry))
    if not isinstance(samples, Table) or holds_images(samples.values):
        raise InputError(f"{samples.name} holds images, and a series is of vectors. Fit each pair of times.")
    if len(samples) < 2:
        raise InputError(f"{samples.name} has {len(samples)} sample(s). Training needs at least two.")
    return samples


def _of_interval(request: Request, tables: dict[float, Table], early: float, late: float) -> Request:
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
    """Hold the folder for this series. Each interval's own run checks its settings."""
    run_folder.holds(out, _RECORD, [source])
    with run_folder.claim(out, {}, {}, _RECORD):
        if (path := out / _RECORD).exists():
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
