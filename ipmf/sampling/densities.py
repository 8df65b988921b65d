"""Quantities computed from a bridge's drifts: its paths' KL divergence, its marginals' scores and its SDE."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ipmf.core.samplers import uniform_grid
from ipmf.core.sde import SDE
from ipmf.data.annotations import as_accepted
from ipmf.data.arrays import ArraySpace, check_finite
from ipmf.data.samples import Samples, Table
from ipmf.data.space import Space
from ipmf.errors import InputError
from ipmf.hardware import memory_advice, own_modes, rows_per_call
from ipmf.model import Model
from ipmf.noise import derive_seed, keyed_noise
from ipmf.sampling.options import SamplingOptions, checked_times
from ipmf.sampling.samples import LESS_MEMORY, warn_of

_INTERVALS = 32


def check_has_drift(model: Model, what: str) -> None:
    if model.solver.takes_latent:
        raise InputError(f"An adversarial model is a chain of a few steps, and has no {what}. Use sample.")


@own_modes()
@memory_advice(LESS_MEMORY)
@torch.no_grad()
def control_energies(sampling: SamplingOptions, samples: Samples) -> Tensor:
    """Draw a path from each sample, and integrate |control|^2 / (2 epsilon) on it by the midpoint rule."""
    model, origin, found = sampling.model, sampling.origin, [torch.empty(0).double()]
    accepted = model.space.accept(samples, origin)
    sampling = sampling.of(as_accepted(samples, accepted))
    notices = [*sampling.notices, *accepted.notices]
    for batch in model.space.encode_batches(accepted, origin, sampling.batch_size):
        notices += model.space.notices(batch)
        codes = sampling.at_rows(batch.indices).codes
        noise = keyed_noise(derive_seed(sampling.seed, origin), batch.keys, batch.rows_per_key)
        noise, codes = model.for_latents(batch.states, noise, codes)
        z, process = model.encode(batch.states, origin).to(model.device), model.process(origin, codes)
        end = model.simulate(z, origin, noise, sampling.steps, sampling.sampler, condition=codes)
        total, now, change = z.new_zeros(len(z)), 0.0, model.time_change_from(origin)
        gain, zero = change.gains[0] if change else 1, model.zero(z)
        grid = change.times[::2] if change else uniform_grid(2 * _INTERVALS)  # Even on the reference's clock.
        for before, t, after in zip(grid[::2], grid[1::2], grid[2::2], strict=False):
            z, now = model.reference.step(z, end, now, t, noise(z)) if now < t else z, t
            free = (gain - 1) / (1 + t * (gain - 1)) * (z - zero)  # The reference's drift, on this clock.
            total += (after - before) * (process.drift(z, t) - free).flatten(1).square().sum(1)
        total = total.view(len(batch.states), -1).sum(1)
        found.append(total.cpu().double() / (2 * model.state_epsilon))
    warn_of(notices)
    return torch.cat(found)


@own_modes()
@memory_advice(LESS_MEMORY)
def scores(sampling: SamplingOptions, given: Samples, t: Any) -> Any:
    """Return the gradient of the log density at each point, in the kind and shape that the points came in."""
    model, space = sampling.model, sampling.model.latent_space
    table = _points(given, space)
    sampling = sampling.of(as_accepted(given, table))
    times = np.array(checked_times(t if np.ndim(t) else [float(t)]))
    if len(times) not in (1, len(table)):
        raise InputError(f"t must be one time, or one for each of the {len(table)} points, not {len(times)}.")
    found = np.empty(table.values.shape)
    for time in np.unique(times).tolist():
        rows = np.flatnonzero(np.broadcast_to(times == time, len(table)))
        for part in np.split(rows, range(0, len(rows), rows_per_call(space.shape)))[1:]:
            values = torch.from_numpy(np.array(table.values[part], float))
            found[part] = _score(model, values, time, sampling.at_rows(part.tolist()).codes).numpy()
    warn_of([*sampling.notices, *table.notices])
    return table.convert(table.restore(table.in_result_type(found)))


def _points(given: Samples, space: Space) -> Table:
    """Accept points as the latents of `Bridge.encode`, or as samples if the bridge moves those."""
    size = math.prod(space.shape)
    if isinstance(given, Table):
        shape = given.values.shape
        if len(space.shape) > 1 and shape[1:] == (size,):
            check_finite(given, "a point needs all its coordinates")
            on_grid = given.values.reshape(-1, *space.shape)
            return given.reshaped(on_grid, lambda result: result.reshape(shape))
        if isinstance(space, ArraySpace):
            check_finite(table := space.accept(given, 0), "a point needs all its coordinates")
            return table
    raise InputError(f"x_t must hold this model's latents, (n, {size}), such as `encode` returns.")


def _score(model: Model, values: Tensor, t: float, codes: Tensor | None) -> Tensor:
    """The two drifts add up to epsilon times the states' score, which is then changed to the user's units."""
    space = model.latent_space
    with torch.enable_grad():
        values.requires_grad_()
        states = space.from_units(values, t)
        (slope,) = torch.autograd.grad(states.sum(), values, create_graph=True)
        (bend,) = torch.autograd.grad((slope + 0 * values).sum(), values)
    with torch.no_grad():
        x = states.float().to(model.device)
        scale, s = (change.scale(t), change.brownian_time(t)) if (change := model.time_change) else (1, t)
        x = model.zero(x).lerp(x, 1 / scale) if change else x
        drifts = (model.process(0, codes).drift(x, s) + model.process(1, codes).drift(x, 1 - s)) / scale
        return drifts.cpu().double() / model.state_epsilon * slope + bend / slope.where(slope > 0, 1)


def as_sde(sampling: SamplingOptions) -> SDE:
    """Return one direction's SDE in the user's units, by Itô's rule."""
    model, origin, space = sampling.model, sampling.origin, sampling.model.latent_space
    process, change = model.process(origin, sampling.codes), model.time_change_from(origin)

    def of_units(y: Tensor, t: Tensor) -> list[Tensor]:
        values = y.reshape(-1, *space.shape)
        first, second = ((each + torch.zeros_like(values)).flatten(1) for each in space.slopes(values))
        return [1 + abs(t - origin) * (first - 1) if space.from_noise else first, second]

    def slopes(y: Tensor, t: Tensor) -> list[Tensor]:
        (first, second), unit = of_units(y, t), space.scale
        unit /= change.scale(float(t)) * change.rates(float(t))[0] ** 0.5 if change else 1
        return [first / unit, second / unit**2]

    def drift(y: Tensor, t: Tensor) -> Tensor:
        # Tracing would fix a float's value, so `t` stays a tensor where it can.
        time = abs(float(t) - origin) if space.from_noise else origin
        states = space.from_units(y.reshape(-1, *space.shape), time)
        x = states.float().to(model.device)
        if change:
            zero = model.zero(x)
            found = change.drift(x - zero, float(t), lambda centred, s: process.drift(centred + zero, s))
        else:
            found = process.drift(x, t.float().to(model.device))
        stretching = space.to_units(states, 1 - origin) - space.to_units(states, origin)  # Only from noise.
        return of_units(y, t)[0] * found.flatten(1).to(y.device).to(y.dtype) + stretching.flatten(1)

    return SDE(drift, model.epsilon, slopes)
