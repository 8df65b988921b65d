"""Both directions' networks and their simulation. A model works on states, and `Bridge` on users' data."""

import copy
import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, pairwise
from typing import Any, cast

import torch
from torch import Tensor, nn

from ipmf import dial
from ipmf.core import BrownianBridge, flow, simulate
from ipmf.core.process import Process, is_closed_form
from ipmf.core.simulation import whole_steps
from ipmf.core.time_change import TimeChange
from ipmf.data.conditions import Conditions
from ipmf.data.space import Space
from ipmf.dial import AS_TRAINED, Position
from ipmf.encoders import codec
from ipmf.encoders.codec import Codec, CodecConfig, Decoder
from ipmf.encoders.external import External
from ipmf.errors import InputError, check_choice
from ipmf.hardware import rows_per_call
from ipmf.nn import registry
from ipmf.nn.endpoint import BareEndpoint, Endpoint, LinearDrift, Moments, PotentialEndpoint, Wiring
from ipmf.nn.gradient import GradientMLP
from ipmf.nn.grids import tiled
from ipmf.nn.layers import conditioned, for_each_row
from ipmf.nn.mlp import MLP
from ipmf.nn.potential import Potential, blank
from ipmf.nn.spectral import SpectralPotential
from ipmf.noise import Noise, keyed_noise
from ipmf.solvers import Solver

DIRECTIONS = ("forward", "backward")
"""A direction's index is also that of the side it leaves from, its `origin`: 0 source, 1 target."""


def origin_of(direction: str) -> int:
    check_choice("direction", direction, DIRECTIONS)
    return DIRECTIONS.index(direction)


def in_batches(x: Tensor, condition: Tensor | None, size: int) -> Iterator[tuple[Tensor, Tensor | None]]:
    """Split states into batches of `size`, each with the codes of its conditions."""
    for first in range(0, len(x), size):
        yield x[first : first + size], None if condition is None else condition[first : first + size]


def network_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Select the weights that are trained by gradient descent."""
    learnt = {name: each for name, each in weights.items() if ".network." in name or name.endswith(".gate")}
    return {name: each for name, each in learnt.items() if each.is_floating_point()}


@dataclass
class Model:
    space: Space
    epsilon: float
    """The Brownian reference's variance, in the user's units."""
    solver: Solver
    network_config: registry.NetworkConfig | None
    """The networks' configuration, or None for a network of the user's own."""
    steps: int
    sampler: str
    settings: dict[str, Any]
    history: list[dict[str, Any]] = field(default_factory=list)
    """Held-out measurements after the first fit and after each iteration."""
    directions: nn.ModuleList = field(default_factory=nn.ModuleList)
    dial_levels: list["Model"] = field(default_factory=list)
    """The dial's epsilon levels, each a model on `latent_space` with no encoder."""
    legacy_dial: Callable[["Model", float, int], "Model"] | None = None
    """Replaces `at` in a model of format 1 or 2 with a dial."""
    kept_iteration: int | None = None
    """The iteration that the weights come from, if a run has chosen its best."""
    untrained: list[str] = field(default_factory=list)
    """The directions whose first fit had not ended when the run was stopped."""
    conditions: Conditions | None = None
    weighted: bool = False
    """Whether the training samples had unequal masses."""
    codec_config: CodecConfig | None = None
    """The encoder's and refiners' configuration, or None if the bridge moves the states themselves."""
    codec: Codec | None = None
    postprocessors: list[nn.Module] = field(default_factory=list)
    """Each side's module that turns raw outputs into valid samples, and then each level's two, on the CPU."""
    time_change: TimeChange | None = None
    """What turns the Brownian bridges into those of another reference, going forward."""

    @property
    def latent_space(self) -> Space:
        """The space that the bridge moves in: an encoder's latents, or else the states of `space`."""
        return codec.latent_space(self.space, self.codec_config)

    @property
    def parts(self) -> nn.ModuleList:
        """The modules that hold weights: the directions, and the codec if there is one."""
        return nn.ModuleList([self.directions, *([self.codec] if self.codec else [])])

    @property
    def external(self) -> External | None:
        """The encoder, if it was trained elsewhere."""
        return self.codec.encoder if self.codec and isinstance(self.codec.encoder, External) else None

    @property
    def has_slow_encoder(self) -> bool:
        return bool(self.codec and self.codec.encoder.is_slow)

    @property
    def is_bare(self) -> bool:
        """Whether its networks were trained elsewhere, and predict the far end with no preconditioning."""
        return isinstance(self.endpoint(0), BareEndpoint)

    def build(
        self, moments: Sequence[Moments], own: Sequence[nn.Module] = (), kind: type[Endpoint] = Endpoint
    ) -> None:
        """Build the directions and the codec. Networks follow `network_config`, or are copies of `own`."""
        space, latent, templates = self.latent_space, self.solver.takes_latent, cycle(own)
        shape = space.shape

        def make() -> nn.Module:
            if self.network_config is None:
                return copy.deepcopy(next(templates)).float()
            return conditioned(registry.build(self.network_config, shape, latent), self.condition_size)

        for origin, (inner, time_shift) in enumerate(self.solver.networks(make)):
            latent_map = self.network_config is not None and getattr(inner, "latent_map", False)
            latent_size = self.settings.get(
                "latent_size", registry.latent_size(shape, space.on_grid) * latent
            )
            draws_itself = latent and not latent_size
            wiring = Wiring(
                latent_size or int(draws_itself),
                time_shift,
                self.settings["precondition"],
                latent_map,
                draws_itself,
            )
            self.directions.append(kind(inner, moments[origin], moments[1 - origin], self.reference, wiring))
        if self.settings.get("calibrate"):  # "tilt" is the stored name of a direction's linear drift.
            for module in self.directions:
                module.add_module("tilt", LinearDrift(math.prod(shape)))
        if self.codec_config:
            self.codec = Codec(self.codec_config, self.space, self.condition_size).requires_grad_(False)
            self.codec.encoder.batch_size = self.settings["batch_size"]
        self.parts.eval()

    def put_potential(self, origin: int, potential: Potential, gate: float) -> None:
        """Give a direction a potential, which its network from now on only corrects."""
        self.directions[origin] = PotentialEndpoint(self.endpoint(origin), potential, gate)

    def blank_potentials(self, components: Sequence[int]) -> None:
        """Add blank potentials to load weights into, with `components` for each direction; 0 means none."""
        space, epsilon = self.latent_space, self.state_epsilon
        for origin, count in enumerate(components):
            if count and space.on_grid:
                self.put_potential(origin, SpectralPotential(space.shape, epsilon), 0.0)
            elif count:
                self.put_potential(origin, blank(count, math.prod(space.shape), epsilon), 0.0)

    @property
    def on_potentials(self) -> dict[int, PotentialEndpoint]:
        """The directions that have a potential, by origin."""
        return {
            origin: each for origin, each in enumerate(self.directions) if isinstance(each, PotentialEndpoint)
        }

    @property
    def components(self) -> list[int]:
        found = self.on_potentials
        return [len(found[origin].potential.means) if origin in found else 0 for origin in (0, 1)]

    @property
    def shares_network(self) -> bool:
        return self.endpoint(0).network is self.endpoint(1).network

    @property
    def state_epsilon(self) -> float:
        return self.epsilon / self.latent_space.scale**2

    @property
    def reference(self) -> BrownianBridge:
        """The reference process, on the states that the bridge moves."""
        return BrownianBridge(self.state_epsilon)

    def time_change_from(self, origin: int) -> TimeChange | None:
        return self.time_change.reversed() if self.time_change and origin else self.time_change

    def zero(self, like: Tensor) -> Tensor:
        """Return the state at which the latents are zero, about which a time change scales them."""
        space = self.latent_space
        return (
            torch.zeros_like(like[:1]) if space.from_noise else space.from_units(torch.zeros_like(like[:1]))
        )

    @property
    def device(self) -> torch.device:
        return self.endpoint(0).mean_0.device

    @property
    def weight_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parts.parameters())

    def weights(self) -> dict[str, Tensor]:
        """Return the weights by name, uncopied. A network that both directions share is under forward."""
        named: dict[int, tuple[str, Tensor]] = {}
        for direction, module in zip(DIRECTIONS, self.directions, strict=True):
            for name, tensor in module.state_dict(prefix=f"{direction}.", keep_vars=True).items():
                named.setdefault(id(tensor), (name, tensor.detach()))
        return dict(named.values()) | (self.codec.state_dict() if self.codec else {})

    def checksum(self) -> str:
        """Return a hash of the weights."""
        digest = hashlib.blake2b(digest_size=8)
        for tensor in self.weights().values():
            digest.update(tensor.cpu().double().numpy().tobytes())
        return digest.hexdigest()

    def put_weights(self, tensors: Mapping[str, Tensor]) -> None:
        """Copy `tensors` into the weights. Raises a KeyError if one is missing or has the wrong shape."""
        for name, weight in self.weights().items():
            if tensors[name].shape != weight.shape:
                raise KeyError(name)
            weight.copy_(tensors[name])

    def at(self, similarity: float | None, origin: int) -> tuple["Model", Position]:
        """Return the bridge that serves a position of the dial in one direction, and how it is used."""
        if similarity is None:
            return self, AS_TRAINED
        position = dial.position_at(similarity := dial.checked(similarity))
        if self.legacy_dial:
            return self.legacy_dial(self, similarity, origin), AS_TRAINED
        if self.space.from_noise:
            raise InputError("This model generates from noise, so it has no similarity dial. Leave it out.")
        if not self.dial_levels and self.space.bounded:
            return self, position
        if not self.dial_levels:
            raise InputError(
                "This model has no similarity dial. Repeat the training with --dial, or run "
                "`ipmf tradeoff SOURCE TARGET --init MODEL --dial-only --out RUN`."
            )
        return self.at_level(dial.level_at(similarity)), Position(position.weight)

    def at_level(self, level: int) -> "Model":
        """Return the model with that epsilon level, counting from 1, in the place of its own bridge."""
        bridge = [self, *self.dial_levels][level]
        return replace(
            self,
            epsilon=bridge.epsilon,
            directions=bridge.directions,
            settings=bridge.settings,
            postprocessors=self.postprocessors[2 * level :][:2] or self.postprocessors,
            dial_levels=[],
        )

    @property
    def condition_size(self) -> int:
        return self.conditions.size if self.conditions else 0

    def features(self, condition: Tensor | None) -> Tensor | None:
        """Turn the codes of conditions into the features that the networks take."""
        if condition is None or not self.conditions:
            return None
        return self.conditions.features(condition.to(self.device))

    def with_weights(self, weights: Mapping[str, Tensor], iteration: int | None) -> "Model":
        """Return a copy with the `weights` of `iteration`, or this model if `iteration` is None."""
        if iteration is None:
            return self
        model = replace(self, directions=copy.deepcopy(self.directions), kept_iteration=iteration)
        model.put_weights(model.weights() | dict(weights))
        return model

    def endpoint(self, origin: int) -> Endpoint:
        return cast(Endpoint, self.directions[origin])

    def process(self, origin: int, condition: Tensor | None = None, in_tiles: bool = True) -> Process:
        """Return one direction's SDE, before any time change.

        Here and below, `condition` has a code for each state, or one for all.
        """
        endpoint, based, space = self.endpoint(origin), self.on_potentials.get(origin), self.latent_space
        learnt, features = based.correction if based else endpoint, self.features(condition)

        def network(x: Tensor, t: Tensor, *latent: Tensor) -> Tensor:
            # All rows share one time, and embedding it for each would double a small MLP's work.
            time = t[:1] if type(endpoint.network) in (MLP, GradientMLP) and features is None else t
            x_1 = learnt(x, time, *latent, condition=features)
            return x_1 + self.linear_drift(origin)(x, t) if self.settings.get("calibrate") else x_1

        on_own_clock = self.is_bare and not is_closed_form(endpoint.network)  # Ours learn on the Brownian.
        change = self.time_change_from(origin) if on_own_clock else None
        brownian = change.on_brownian(network) if change else network
        return Process(
            tiled(brownian, space.tile) if space.tile and in_tiles else brownian,
            endpoint.reference,
            bounded=space.bounded and not (origin == 1 and space.from_noise),
            latents=endpoint.latents,
            potential=based.potential if based else None,
        )

    def linear_drift(self, origin: int) -> LinearDrift:
        return cast(LinearDrift, self.directions[origin].tilt)

    def encode(self, x: Tensor, side: int) -> Tensor:
        """Map states of `space` to states of `latent_space`."""
        return self.codec.encode(x.to(self.device), side) if self.codec else x

    def for_latents(self, x: Tensor, noise: Noise, condition: Tensor | None) -> tuple[Noise, Tensor | None]:
        """Adapt the noise and the conditions of the states `x` to their latents, which may have more rows."""
        if not self.codec:
            return noise, condition
        encoder = self.codec.encoder
        if condition is not None and len(condition) > 1:
            condition = for_each_row(condition, x)["condition"].repeat_interleave(encoder.rows_per_sample(x))
        return encoder.latent_noise(noise, x), condition

    def simulate(
        self,
        x: Tensor,
        origin: int,
        noise: Noise,
        steps: int | None = None,
        sampler: str | None = None,
        since: float = 0.0,
        condition: Tensor | None = None,
        in_tiles: bool = True,
    ) -> Tensor:
        """Simulate states of `latent_space` from side `origin` to the far end, starting at time `since`."""
        based = self.on_potentials.get(origin)
        if based and sampler is None and based.is_alone:
            return based.potential.sample(x.to(self.device), noise, since)
        process = self.process(origin, condition, in_tiles).since(since)
        steps = steps or whole_steps(self.steps, sampler)
        x, sampler = x.to(self.device), sampler or self.sampler
        return simulate(
            process, x, process.reference, steps, sampler=sampler, noise=noise, differentiable=True
        )

    def decoder(
        self,
        x: Tensor,
        start: Tensor,
        end: Tensor,
        origin: int,
        noise: Noise,
        condition: Tensor | None = None,
        weight: float = 1.0,
        in_tiles: bool = True,
    ) -> Decoder:
        """Return the decoder back to `space`, for the states `x` whose latents move from `start` to `end`."""
        if not self.codec:
            return lambda z, t: z
        given = for_each_row(self.features(condition), x)
        return self.codec.decoder(x.to(self.device), start, end, origin, noise, weight, in_tiles, **given)

    def transport(
        self,
        x: Tensor,
        origin: int,
        noise: Noise,
        times: Sequence[float] = (1.0,),
        *,
        steps: int | None = None,
        sampler: str | None = None,
        deterministic: bool = False,
        condition: Tensor | None = None,
        since: float = 0.0,
        position: Position = AS_TRAINED,
        in_tiles: bool = True,
        latents: Tensor | None = None,
    ) -> list[Tensor]:
        """Encode, simulate and decode states `x` (n, ...), and return one path's states at each of `times`.

        Times are on the direction's own clock, and `x` is at time `since`. `position` is the
        dial's. `deterministic` follows the probability-flow ODE, or zeroes a chain's noise. `latents` are
        those of `x`, if they are known.
        """
        z = (self.encode(x, origin) if latents is None else latents).to(self.device)
        noise = torch.zeros_like if deterministic else noise
        latent_noise, codes = self.for_latents(x, noise, condition)
        added = latent_noise if deterministic else self.for_latents(x, position.draw, None)[0]
        start = self.endpoint(origin).noised(z, position.noise, added) if position.noise else z
        change, is_local = self.time_change_from(origin), self.codec and self.codec.encoder.is_local
        weight = position.local_weight if is_local else position.weight
        scales = [change.scale(t) if change else 1 for t in times]
        times = [*map(change.brownian_time, times)] if change else times
        if deterministic and not self.endpoint(origin).draws:
            ahead, back = (self.process(side, codes, in_tiles) for side in (origin, 1 - origin))
            states = flow.probability_flow(ahead, back, start, steps or flow.CALLS, [*times, 1], since)
            path = dict(zip([*times, 1], states, strict=True))
        else:
            path = {1: self.simulate(start, origin, latent_noise, steps, sampler, since, codes, in_tiles)}
        path[since] = z

        def interpolated(t: float) -> Tensor:
            return path[t] if weight == 1 or is_local else z.to(path[t]).lerp(path[t], weight)

        decode = self.decoder(x, z, interpolated(1), origin, noise, condition, weight * (1 - since), in_tiles)
        # Given its two ends, the process is a Brownian bridge, so the times between are drawn exactly.
        for t, u in pairwise([since, *sorted(set(times) - set(path))]):
            path[u] = self.reference.step(path[t], path[1], t, u, latent_noise(z))
        scaled = (
            interpolated(t) if k == 1 else self.zero(z).lerp(interpolated(t), k)
            for t, k in zip(times, scales, strict=True)
        )
        return [decode(each, (t - since) / (1 - since)) for each, t in zip(scaled, times, strict=True)]

    @torch.no_grad()
    def transport_all(
        self,
        x: Tensor,
        origin: int,
        seed: int,
        condition: Tensor | None = None,
        position: Position = AS_TRAINED,
    ) -> Tensor:
        """Transport any number of states in batches, with seeded noise, and return their ends on the CPU."""
        ends = []
        for index, (part, codes) in enumerate(in_batches(x, condition, rows_per_call(x.shape[1:]))):
            noise, added = (keyed_noise(each, [(origin, index)], len(part)) for each in (seed, ~seed))
            position = position._replace(draw=added)
            ends.append(self.transport(part, origin, noise, condition=codes, position=position)[0].cpu())
        return torch.cat(ends)

    def postprocess(self, states: Tensor, side: int, condition: Tensor | None = None) -> Tensor:
        """Turn the states that arrive at `side` into valid samples, in the user's units."""
        postprocessor = self.postprocessors[side] if self.postprocessors else None
        labels = for_each_row(condition, states) if self.conditions and self.conditions.labels else {}
        return self.space.postprocess(states, side, postprocessor, labels.get("condition"))


def copy_weights(model: Model, parent: Model, keep_moments: bool = False) -> None:
    """Copy the parent's weights that the model also has. Latent or condition weights it lacks are zero.

    With `keep_moments`, the model keeps its own preconditioning.
    """
    weights = model.weights()
    for name in (name for name in weights if name.endswith(".given")):
        weights[name].zero_()
    if model.codec and parent.codec:
        model.codec.load_state_dict(parent.codec.state_dict(), strict=False)
    for direction, module in zip(DIRECTIONS, parent.directions, strict=True):
        for name, tensor in module.state_dict(prefix=f"{direction}.").items():
            if name not in weights or (keep_moments and ".network." not in name):
                continue
            if tensor.shape != weights[name].shape:
                raise InputError(f"The init model's weights do not fit the network, beginning with {name}.")
            weights[name].copy_(tensor)
